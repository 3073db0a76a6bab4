"""From opened members to converted ones, with the schema that they turn out to take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.bundle.heads import Head
from demur.bundle.schema import Schema
from demur.errors import ExportError, listed
from demur_export.conversion.front import Fronted
from demur_export.conversion.graphs import Conversion, convert_all
from demur_export.conversion.ids import find_whole_numbers
from demur_export.conversion.methods import Method
from demur_export.members.member import Member, MemberFailedError
from demur_export.schema import samples
from demur_export.schema.gaps import as_members_take
from demur_export.schema.scalers import Scaler
from demur_export.schema.training_data import TrainingData


@dataclass(frozen=True)
class Plan:
    method: Method
    head: Head
    outputs: Sequence[str]
    classes: Sequence[str]
    scaler: Scaler | None
    by_column: bool  # whether each member's inputs are picked from one row of a table

    def convert(
        self, given: list[Member], schemas: Sequence[Schema], known: TrainingData | None
    ) -> tuple[Schema, Conversion]:
        """With the first schema that the members accept, completed by the ranges of its ids."""
        schema, *others = schemas
        try:
            return self._convert(given, schema, known)
        except ExportError as error:
            if others:
                return self.convert(given, others, known)
            if known and isinstance(error, MemberFailedError):
                read = listed(schema.features or schema.names, 8)
                raise ExportError(
                    f"{error.problem} It was given {read} from {known.source.name}. Check "
                    "--target, --features and --input-shape, and that any ids are in range."
                ) from error
            raise

    def _convert(
        self, given: list[Member], schema: Schema, known: TrainingData | None
    ) -> tuple[Schema, Conversion]:
        scaling = self.scaler.over_inputs(schema) if self.scaler else None
        rows = schema.filled(known.rows)[:, : schema.width] if known else None
        example, taken = samples.example(schema, rows), schema
        if scaling is not None and rows is not None:
            rows = (rows - scaling[0]) / scaling[1]
        members = self.method.members(given, schema, rows)
        if self.by_column or self.scaler or schema.imputation:
            members = [Fronted(member, schema, scaling, self.by_column) for member in members]
            taken = as_members_take(schema)
            example = np.pad(example, [(0, 0), (0, len(schema.imputation))])
        conversion = convert_all(members, taken, example, self.head, self.outputs, self.classes)
        found = find_whole_numbers(taken, conversion.originals, example[0])
        ids = {column for it in found for column in range(it.start, it.stop)}
        spans = (*found, *(it for it in schema.whole_numbers if it.start not in ids))
        return schema.model_copy(update={"whole_numbers": spans}), conversion
