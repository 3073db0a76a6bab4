"""Plans the export of members that take a table's rows, or arrays of one shape."""

from typing import Any

from demur.errors import ExportError
from demur.files.long_table import EXPORTED_SEQUENCE, EXPORTED_STEP
from demur.files.sequences import is_long_export
from demur.files.sources import Source, open_source
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan, plan_with_rows
from demur_export.members.opening import OpenedMembers
from demur_export.schema.inputs import plan_schemas
from demur_export.schema.table_columns import (
    are_named_after_columns,
    pick_table_columns,
    table_schema,
)


class Tables(InputFamily):
    """Rows that all hold the same numbers and categories."""

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        source = open_source(data, [*asked.features, *asked.targets], asked.decimal)
        if is_long_export(source):
            raise ExportError(
                f"{source.name} has a line for each step of a sequence. Give "
                f'`sequence_column="{EXPORTED_SEQUENCE}"` and `step_column="{EXPORTED_STEP}"`.'
            )
        return source

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        members = opened.members
        if pick_table_columns(members) or are_named_after_columns(members, source):
            schema = table_schema(members, source, asked.features, asked.targets)
            return plan_with_rows(members, [schema], source, asked, by_column=True)
        schemas = plan_schemas(members, asked.shapes, source, asked.features, asked.targets)
        return plan_with_rows(members, schemas, source, asked)
