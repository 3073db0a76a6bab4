"""Plans the export of members that take pictures, and perhaps a table's values beside each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle.schema import Schema
from demur.errors import ExportError, listed, quoted
from demur.files.encoded_rows import Folder, encoded_column, holds_rows
from demur.files.input_columns import other_columns
from demur.files.sources import Source, open_rows
from demur.heads.head import HeadType
from demur.inputs.picture import PictureInput
from demur_export.conversion.input_steps import TO_CHANNELS_LAST, with_channels_first
from demur_export.conversion.value_feeds import Arrangement
from demur_export.inputs.arrangements import blank_values
from demur_export.inputs.beside import ValuesBeside, offered_inputs, values_among
from demur_export.inputs.encoded import EncodedRows
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan
from demur_export.inputs.pictures import DEFAULT_NAME, Pictures, require_picture_input
from demur_export.members.member import GivenMember, MemberFailedError
from demur_export.members.opening import OpenedMembers
from demur_export.schema.scalers import Scaler


@dataclass(frozen=True)
class PicturesWithAnyValues(InputFamily):
    """Rows of pictures, which have values too if the members take a further input."""

    pictures: Pictures
    head: HeadType
    outputs: Sequence[str]

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        schema = self.pictures.schema
        if len(asked.features) > 1:
            source = open_rows(data, schema, asked.targets, asked.decimal)
            schema = _named_after_paths(schema, source, asked.features)
        return EncodedRows(schema).open_data(data, asked)

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        are_chosen = len(asked.features) > 1
        offered = [offered_inputs(member.inputs(), source, are_chosen) for member in opened.members]
        widest = max(offered, key=len)
        if len(widest) < 2:
            return self.pictures.plan(opened, source, asked)
        if source is None or isinstance(source, Folder):
            raise ExportError(
                f"The members take {listed([hint.name for hint in widest])}. For values beside a "
                "picture, give `data=` a table with a column of paths, and one for each value."
            )
        schema = _named_after_paths(self.pictures.fitted(opened), source, asked.features)
        paths = encoded_column(source, PictureInput(schema))
        columns = values_among(
            source,
            others=other_columns(source, [paths, *asked.targets]),
            chosen=[name for name in asked.features if source.find(name) != paths],
            option="`features=`",
        )
        planner = _BesidePicture(opened, source, asked, columns, self.head, self.outputs, schema)
        return planner.plan(offered)


@dataclass(frozen=True)
class _BesidePicture(ValuesBeside):
    schema: Schema  # of the picture

    def try_out(self, member: GivenMember, arrangement: Arrangement) -> None:
        main, shape = arrangement.main, self.schema.inputs[0].shape
        require_picture_input(member.label, main, shape)
        picture = np.zeros((1, *shape), np.float32)
        if main.channels_last:
            picture = picture.transpose(TO_CHANNELS_LAST)
        row = {main.name: picture, **blank_values(arrangement)}
        run = member.runner(self.head, self.outputs)
        try:
            two, three = (
                run({name: np.repeat(values, count, axis=0) for name, values in row.items()})
                for count in (2, 3)
            )
        except MemberFailedError as error:
            raise ExportError(f"{error.problem} {self.columns.advice()}") from error
        # Values of shape (rows, 1), where a member wants (rows), spread over all the rows.
        if any(less.shape[1:] != more.shape[1:] for less, more in zip(two, three, strict=True)):
            raise ExportError(
                f"{member.label} returns {list(three[0].shape)} for 3 rows, and "
                f"{list(two[0].shape)} for 2. Give the shape of its values in `input_shape=`."
            )

    def plan_main(
        self, arrangements: Sequence[Arrangement], values: Sequence[dict[str, Array]]
    ) -> InputPlan:
        return InputPlan(
            members=self.opened.members,
            schemas=[self.schema],
            training=None,
            adapt=lambda member, place: with_channels_first(member, arrangements[place].main),
        )

    def values_scaler(self) -> Scaler | None:
        return self.asked.scaler


def _named_after_paths(schema: Schema, source: Source, features: Sequence[str]) -> Schema:
    """Calls the picture's input after the one of the `features` that holds paths, if any does."""
    kind = PictureInput(schema)
    columns = filter(source.find, features)
    name, *others = [name for name in columns if holds_rows(source, name, kind)] or [DEFAULT_NAME]
    if others:
        raise ExportError(
            f"{quoted(name)} and {quoted(others[0])} both hold pictures, and a row has only one."
        )
    item = schema.inputs[0].model_copy(update={"name": name})
    return Schema.model_validate(schema.model_dump() | {"inputs": [item]})
