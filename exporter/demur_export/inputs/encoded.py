"""Plans the export of members whose rows are decoded, such as by a kind that was added to Demur."""

from collections.abc import Sequence
from typing import Any

from demur.bundle.schema import Input, Schema
from demur.errors import BundleError, ExportError
from demur.files.sources import Source, open_rows, thin_out
from demur.inputs import input_of
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan, plan_with_rows
from demur_export.members.opening import OpenedMembers
from demur_export.schema.inputs import StatedInput

_MOST_DECODED_VALUES = 2**27


class EncodedRows(InputFamily):
    """Rows that are each one value, which is decoded to the shape that `schema` gives."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        source = open_rows(data, self.schema, asked.targets, asked.decimal)
        thin_out(source, input_of(self.schema), _MOST_DECODED_VALUES)
        return source

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        return plan_with_rows(opened.members, [self.schema], source, asked)


def schema_of_kind(kind: str, stated: Sequence[StatedInput]) -> Schema:
    """Describes the input of a kind that is asked for by name, whose rows are decoded."""
    if len(stated) != 1:
        raise ExportError("`input_kind=` needs one `input_shape=`, for a row once it is decoded.")
    (only,) = stated
    item = Input.model_validate(
        {"name": only.name or kind, "dtype": only.dtype or "float32", "shape": only.shape}
    )
    schema = Schema(inputs=(item,), kind=kind)
    try:
        input_of(schema)
    except BundleError as error:
        raise ExportError(str(error)) from None
    return schema
