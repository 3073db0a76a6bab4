"""What each family of input, such as tables or pictures, does for an export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.errors import DataError
from demur.files.sources import Source
from demur_export.assembly.likeness import AddLikeness, add_likeness
from demur_export.members.member import Member
from demur_export.members.opening import OpenedMembers
from demur_export.schema.inputs import StatedInput
from demur_export.schema.scalers import Scaler
from demur_export.schema.training_data import TrainingData, read_with_gaps


@dataclass(frozen=True)
class DataOptions:
    """What the user has said of the rows, whatever their family."""

    features: Sequence[str]
    targets: Sequence[str]
    decimal: str | None
    shapes: Sequence[StatedInput]
    scaler: Scaler | None  # of the features
    needs_truth: bool  # whether the head is fitted to the targets


@dataclass(frozen=True)
class InputPlan:
    """What the members take, with the training rows read as that.

    Attributes:
        members: The given networks, wrapped where their own inputs have another form.
        schemas: Those to try in turn, until the members accept one.
        training: The training rows, if there are any.
        by_column: Whether each member's inputs are picked from one row of a table.
        files: What the input kind needs in the bundle, such as a tokenizer, by name.
        probes: Where rows vary in size, those to try beside the training rows: the shortest and
            the longest that the bundle will serve, and a few between. Without training rows,
            members are tried on these alone.
        scaling: Where rows vary in size, the means and scales that `adapt` applies to the columns
            of the kind's `value_table`.
        adapt: Wraps a member so that it takes the input kind's tensors, if its own differ.
            It applies any scaler, and comes after MC dropout or augmentation has made members.
            Its second argument is the place of the member's network among the given ones.
        add_likeness: Gives the members their measure of how like the training rows a row is.
        values_scaling: The means and the scales of any values beside a picture or a sequence.
    """

    members: Sequence[Member]
    schemas: Sequence[Schema]
    training: TrainingData | None
    by_column: bool = False
    files: Mapping[str, bytes] = field(default_factory=dict)
    probes: Batch | None = None
    scaling: Floats | None = None
    adapt: Callable[[Member, int], Member] | None = None
    add_likeness: AddLikeness = add_likeness
    values_scaling: Floats | None = None


class InputFamily(ABC):
    """Opens one family's training data, and works out what its members take."""

    @abstractmethod
    def open_data(self, data: Any, asked: DataOptions) -> Source:
        """Opens the training data. The members aren't loaded yet, so that a slip shows at once."""

    @abstractmethod
    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        """Works out the members' inputs, and reads the training rows as those."""


def plan_with_rows(
    members: Sequence[Member],
    schemas: list[Schema],
    source: Source | None,
    asked: DataOptions,
    *,
    by_column: bool = False,
) -> InputPlan:
    """Completes a plan by reading the training rows, whose gaps the schema then allows."""
    training = None
    if source:
        try:
            schemas, training = read_with_gaps(source, schemas, asked.targets, asked.needs_truth)
        except DataError as error:
            if error.feature and not asked.features:
                error.args = (f"{error} If it is no feature, name those that are in `features=`.",)
            raise
    return InputPlan(members=members, schemas=schemas, training=training, by_column=by_column)
