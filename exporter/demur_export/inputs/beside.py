"""Plans the export of members that take a table's values beside a picture or a sequence."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.arrays import Array
from demur.bundle.schema import Input, Schema
from demur.core.batch import Batch
from demur.errors import DataError, ExportError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.sources import Source
from demur.heads.head import HeadType
from demur.inputs import input_of
from demur_export.conversion.value_feeds import Arrangement, MemberWithValues, ValuesFeed
from demur_export.inputs.arrangements import ValueColumns, find_arrangement
from demur_export.inputs.family import DataOptions, InputPlan
from demur_export.members.member import GivenMember, InputHint, Member
from demur_export.members.opening import OpenedMembers
from demur_export.schema.scalers import Scaler
from demur_export.schema.table_columns import require_no_people, table_schema
from demur_export.schema.training_data import read_training_data, read_with_gaps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValuesBeside(ABC):
    """Plans the values, and leaves to a subclass what they stand beside."""

    opened: OpenedMembers
    source: Source
    asked: DataOptions
    columns: ValueColumns
    head: HeadType
    outputs: Sequence[str]

    @abstractmethod
    def try_out(self, member: GivenMember, arrangement: Arrangement) -> None:
        """Runs a member on made-up rows, and raises ExportError unless it takes them so."""

    @abstractmethod
    def plan_main(
        self, arrangements: Sequence[Arrangement], values: Sequence[dict[str, Array]]
    ) -> InputPlan:
        """Plans the picture or the steps, given a row of each member's `values` for trials.

        The plan needs no training rows. Its `adapt` must pass the inputs of values through.
        """

    @abstractmethod
    def values_scaler(self) -> Scaler | None:
        """Returns the part of the feature scaler that is for the values."""

    def first_gap(self) -> str | None:
        """Says where the picture or the steps have a gap, if they have any."""
        return None

    def plan(self, offered: Sequence[Sequence[InputHint]]) -> InputPlan:
        """Plans it all. `offered` has each member's inputs, without any mask or lengths."""
        arrangements = [
            self._arrangement_of(member, hints)
            for member, hints in zip(self.opened.members, offered, strict=True)
        ]
        table, values = self._table(arrangements)
        scaler = self.values_scaler()
        if scaler and self.columns.array and not set(scaler.names) & set(self.columns.names):
            scaler = replace(scaler, names=())  # an array's values have none that could match
        scaling = scaler.over_inputs(table) if scaler else None
        feeds = [ValuesFeed(arrangement, table, scaling) for arrangement in arrangements]
        complete = input_of(table).tensors(_fullest_row(values, table))
        main = self.plan_main(arrangements, [feed.values(complete) for feed in feeds])
        schema = _joined(main.schemas[0], table)
        asked = self.asked
        training = read_training_data(self.source, schema, asked.targets, asked.needs_truth)
        return replace(
            main,
            schemas=[schema],
            training=replace(training, first_gap=self.first_gap()),
            probes=main.probes and _with_values(schema, main.probes, values),
            adapt=partial(_adapted, main.adapt, feeds),
            values_scaling=scaling,
        )

    def _arrangement_of(self, member: GivenMember, hints: Sequence[InputHint]) -> Arrangement:
        if len(hints) < 2:
            raise ExportError(
                f"{member.label} takes only {listed([hint.name for hint in hints])}, and others "
                "take values beside that. All members need the same inputs."
            )
        try_out = partial(self.try_out, member)
        return find_arrangement(member.label, hints, self.columns, self.asked.shapes, try_out)

    def _table(self, arrangements: Sequence[Arrangement]) -> tuple[Schema, Batch]:
        """Describes the values as a table, with its categories and gaps, and reads them."""
        columns, targets = self.columns, self.asked.targets
        first, *others = arrangements
        features = columns.in_order_of(first)
        if columns.array and features != list(columns.names):
            raise ExportError(
                f"{first.label} takes {listed(features)} in that order. Put the values of "
                f"{quoted(columns.array)} in it too, or give each as a column of its own."
            )
        if unlike := [other.label for other in others if columns.in_order_of(other) != features]:
            raise ExportError(
                f"{unlike[0]} takes the values in another order than {first.label}, or takes other "
                "ones. All members need the same inputs."
            )
        if repeated := [name for name in features if name in targets or features.count(name) > 1]:
            raise ExportError(
                f"{quoted(repeated[0])} comes twice among {columns.option} and `target=`."
            )
        table = table_schema(arrangements, self.source, features, targets)
        row = Input(name=_list_name(first.values), dtype="float32", shape=(len(features),))
        table = Schema.model_validate(table.model_dump() | {"inputs": [row]})
        if not columns.are_chosen:
            require_no_people(list(table.categories))
            log.info("The members get %s beside each row, in that order.", listed(features, 30))
        try:
            (table,), training = read_with_gaps(self.source, [table], targets, with_targets=False)
        except DataError as error:
            if error.feature and not columns.are_chosen:
                advice = f"If it is no feature, name those that are in {columns.option}."
                error.args = (f"{error} {advice}",)
            raise
        return table, training.batch


def offered_inputs(
    hints: list[InputHint], source: Source | None, are_chosen: bool
) -> list[InputHint]:
    """Picks the inputs that a member is to get. An optional one needs a sign from the user."""
    offered = [hint for hint in hints if hint.required or (source and source.find(hint.name))]
    return hints[:2] if are_chosen and len(offered) < 2 else offered


def _list_name(hints: Sequence[InputHint]) -> str:
    """Names the bundle's input of values after the member's, if that has only one."""
    return hints[0].name if len(hints) == 1 else "values"


def values_among(
    source: Source, others: Collection[str], chosen: Sequence[str], option: str
) -> ValueColumns:
    """Takes the `chosen` columns, or else all the `others`, or else one array among those."""
    arrays = [name for name in others if isinstance(source, Tensors) and source.row_shape(name)]
    if not arrays or (chosen and all(map(source.find, chosen)) and not set(chosen) & set(arrays)):
        names = list(chosen or others)
        if not names:
            raise ExportError(
                f"The members take further values, and {source.name} has no column left for them."
            )
        return ValueColumns(names, are_chosen=bool(chosen), option=option)
    assert isinstance(source, Tensors)
    array, *more = [name for name in arrays if name in chosen] or arrays
    count, *further_axes = source.row_shape(array)
    if more or further_axes:
        raise ExportError(
            f"{source.name} has {listed(arrays)}. Give the values beside each row as one array "
            "of (rows, values), or each as a column of its own."
        )
    names = [name for name in chosen if name != array]
    if len(names) not in (0, count):
        raise ExportError(
            f"{quoted(array)} has {count} value(s) a row, and {option} names {listed(names)}."
        )
    names = names or [f"{array}[{place}]" for place in range(count)]
    return ValueColumns(names, are_chosen=True, option=option, array=array)


def _joined(main: Schema, table: Schema) -> Schema:
    """Joins the two parts, which share the keys of a row and the columns of a file."""
    of_values = [*table.names, *(table.features or ())]
    if shared := [name for name in of_values if name in (*main.names, *main.channels)]:
        raise ExportError(f"{quoted(shared[0])} names two of the model's inputs. Rename one.")
    return main.with_values(table)


def _fullest_row(values: Batch, table: Schema) -> Batch:
    gaps = np.isnan(input_of(table).flat(values)).sum(axis=1)
    return values.take([int(gaps.argmin())])


def _with_values(schema: Schema, probes: Batch, values: Batch) -> Batch:
    places = np.resize(np.arange(values.row_count), probes.row_count)
    return input_of(schema).merge([values.take(places.tolist()), probes])


def _adapted(
    adapt_main: Callable[[Member, int], Member] | None,
    feeds: Sequence[ValuesFeed],
    member: Member,
    place: int,
) -> Member:
    assert adapt_main
    inner, feed = adapt_main(member, place), feeds[place]
    of_values = {hint.name for hint in feed.arrangement.values}
    main_inputs = [
        hint.name
        for hint in inner.inputs()
        if hint.name not in of_values and (hint.required or hint.name == feed.arrangement.main.name)
    ]
    return MemberWithValues(inner, feed, main_inputs)
