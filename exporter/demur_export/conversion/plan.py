"""Converts opened members by the chosen method, and finds the schema that they take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.errors import ExportError, listed, quoted
from demur.files.options import names
from demur.heads.head import HeadType
from demur_export.conversion.graphs import Conversion, convert_all, convert_on_tensors
from demur_export.conversion.id_ranges import find_whole_numbers, with_id_ranges
from demur_export.conversion.input_steps import MemberWithInputSteps
from demur_export.members.axis import MembersAxis
from demur_export.members.member import Member, MemberFailedError
from demur_export.members.onnx.onnx_member import OnnxMember
from demur_export.options import member_count
from demur_export.schema import samples
from demur_export.schema.inputs import channels
from demur_export.schema.scalers import Scaler
from demur_export.schema.training_data import TrainingData, as_members_take
from demur_export.schema.varied_rows import VariedRows

_METHODS = ("ensemble", "mc-dropout", "tta")
_CODES = 50  # a named column with no more whole values than this may hold flags or ids


@dataclass(frozen=True)
class Method:
    """How the given networks become members: as they are, by MC dropout, or by augmentation."""

    name: str
    count: int | None  # of the members that one network makes or holds
    augment: Sequence[object]
    seed: int
    axis: MembersAxis | None

    @classmethod
    def checked(
        cls, name: str, count: int | None, augment: object, seed: int, axis: object
    ) -> "Method":
        """Reads the options of a method, and refuses those that don't go together."""
        if name not in _METHODS:
            raise ExportError(f"`method=` is {quoted(name)}. Give one of: {', '.join(_METHODS)}.")
        if augment and name != "tta":
            raise ExportError('`augment=` needs `method="tta"`.')
        if count is not None and name == "ensemble" and axis is None:
            raise ExportError('`count=` needs `method="mc-dropout"` or tta, or `members_axis=`.')
        if axis is not None and name != "ensemble":
            raise ExportError(f'`method="{name}"` takes one network, and no `members_axis=`.')
        member_count(count, 2, seed, "`count=`")
        return cls(
            name=name,
            count=count,
            augment=_augmentations(augment),
            seed=seed,
            axis=MembersAxis.checked(axis, count),
        )

    def require_networks(self, networks: int) -> None:
        """Refuses a number of networks that this method can't use."""
        if self.name == "ensemble" and networks < (1 if self.axis else 2):
            raise ExportError(
                f"An ensemble needs at least two members, and {networks} came. "
                'For one network, pass `method="mc-dropout"` or tta. If it holds all the members, '
                "give their axis in its output as `members_axis=`."
            )
        if self.name != "ensemble" and networks != 1:
            raise ExportError(f"`method={self.name!r}` takes one network, and {networks} came.")

    def members(
        self, given: Sequence[Member], schema: Schema, rows: Floats | None
    ) -> Sequence[Member]:
        """Makes the members from the `given` networks. `rows` set the scale of any added noise."""
        if self.name == "ensemble":
            return given
        if isinstance(given[0], OnnxMember):
            raise ExportError(f"`method={self.name!r}` needs the network in PyTorch, not as ONNX.")
        from demur_export.members.pytorch import augment, dropout, torch_member

        (network,) = given
        assert isinstance(network, torch_member.TorchMember)
        if self.name == "mc-dropout":
            return dropout.dropout_members(network, self.count or 20, self.seed)
        asked = augment.parse(self.augment)
        spreads = None if rows is None else _spreads(schema, rows)
        count = self.count or asked.usual_members
        return augment.augmented_members(network, asked, count, self.seed, spreads)


@dataclass(frozen=True)
class ConversionPlan:
    """All that the user has said of how to convert the members."""

    method: Method
    head: HeadType
    outputs: Sequence[str]
    classes: Sequence[str]
    scaler: Scaler | None
    by_column: bool  # whether each member's inputs are picked from one row of a table

    def convert(
        self, given: Sequence[Member], schemas: Sequence[Schema], data: TrainingData | None
    ) -> tuple[Schema, Conversion]:
        """Converts with the first schema that the members accept, and adds its ids' ranges."""
        schema, *others = schemas
        try:
            return self._convert(given, schema, data)
        except ExportError as error:
            if others:
                return self.convert(given, others, data)
            if data and isinstance(error, MemberFailedError):
                read = listed(schema.features or schema.names, 8)
                raise ExportError(
                    f"{error.problem} It was given {read} from {data.source.name}. Check "
                    "`target=`, `features=` and `input_shape=`, and that any ids are in range."
                ) from error
            raise

    def convert_varied(
        self,
        given: Sequence[Member],
        rows: VariedRows,
        adapt: Callable[[Member, int], Member] | None,
    ) -> Conversion:
        """Converts for rows that vary in size. `adapt` has a member take their kind's tensors."""
        members = self.method.members(given, rows.kind.schema, rows=None)
        if adapt:
            # Many members may have been made from one network.
            members = [adapt(member, place % len(given)) for place, member in enumerate(members)]
        example = rows.example()
        return convert_on_tensors(
            members,
            rows.member_schema(example),
            [example, *rows.other_lengths()],
            self.head,
            self.outputs,
            self.classes,
        )

    def convert_beside(
        self,
        given: Sequence[Member],
        schema: Schema,
        data: TrainingData,
        adapt: Callable[[Member, int], Member],
    ) -> Conversion:
        """Converts for rows of one size with values beside them, which are never augmented."""
        _, main_rows = np.hsplit(data.rows, [schema.of_values().width])
        members = self.method.members(given, schema.without_values(), main_rows)
        adapted = [adapt(member, place % len(given)) for place, member in enumerate(members)]
        example = schema.filled(samples.example_rows(schema, data.rows))
        member_schema = as_members_take(schema)
        return convert_all(adapted, member_schema, example, self.head, self.outputs, self.classes)

    def _convert(
        self, given: Sequence[Member], schema: Schema, data: TrainingData | None
    ) -> tuple[Schema, Conversion]:
        scaling = self.scaler.over_inputs(schema) if self.scaler else None
        rows = schema.filled(data.rows)[:, : schema.width] if data else None
        example = samples.example_rows(schema, rows)
        member_schema = schema
        if scaling is not None and rows is not None:
            rows = (rows - scaling[0]) / scaling[1]
        members = self.method.members(given, schema, rows)
        if self.by_column or self.scaler or schema.imputation:
            members = [
                MemberWithInputSteps(member, schema, scaling, self.by_column) for member in members
            ]
            member_schema = as_members_take(schema)
            example = np.pad(example, [(0, 0), (0, len(schema.imputation))])
        conversion = convert_all(
            members, member_schema, example, self.head, self.outputs, self.classes
        )
        id_spans = find_whole_numbers(member_schema, conversion.originals, example[0])
        return with_id_ranges(schema, id_spans), conversion


def _augmentations(given: object) -> list[object]:
    """Reads one augmentation or several. A text may name several, with commas between them."""
    if not given:
        return []
    augmentations: list[object] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        augmentations += names(item) if isinstance(item, str) else [item]
    return augmentations


def _spreads(schema: Schema, rows: Floats) -> Floats:
    """Returns the standard deviation of each column's channel, or 0 for a column of codes."""
    groups = channels(schema)
    spreads: Floats = np.sqrt(np.bincount(groups, rows.var(axis=0)) / np.bincount(groups))[groups]
    if schema.features:
        for column, values in enumerate(map(np.unique, rows.T)):
            if len(values) <= _CODES and (values == np.rint(values)).all():
                spreads[column] = 0
    return spreads
