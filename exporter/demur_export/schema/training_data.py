"""Reads the rows that the members were trained on, and finds where they have missing values.

A member gets each gap filled in, and after its inputs a flag for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Input, Schema
from demur.core.batch import Batch
from demur.core.maths.anonymity import typical
from demur.core.records import DataSource
from demur.errors import DataError, listed
from demur.files.array_files import Tensors
from demur.files.sources import Source, located, read_parts
from demur.inputs import input_of
from demur.inputs.gathering import GatheredRows
from demur.inputs.kind import InputKind

_MIN_ROWS = 5


@dataclass(frozen=True)
class TrainingData:
    """The rows that the members were trained on."""

    source: DataSource
    batch: Batch
    rows: Floats  # the same, made flat. Where rows vary in size, these are only summaries.
    targets: Floats  # (rows, targets), with no columns unless they were asked for
    first_gap: str | None = None  # says where the first missing value is, if there is one

    def of_parts(self, kind: InputKind) -> list["TrainingData"]:
        """Returns the rows as each of the kind's parts has them, with no copy."""
        flat = np.hsplit(self.rows, np.cumsum([part.width for part in kind.parts[:-1]], dtype=int))
        pairs = zip(kind.split(self.batch), flat, strict=True)
        return [replace(self, batch=batch, rows=rows) for batch, rows in pairs]


def target_width(source: Source, targets: Sequence[str]) -> int | None:
    """Counts the values that a row holds for the targets, or returns None if it lacks them."""
    if not targets or not all(map(source.find, targets)):
        return None
    if isinstance(source, Tensors):
        return sum(math.prod(source.row_shape(name)) for name in targets)
    return len(targets)


def require_targets(source: Source, targets: Sequence[str]) -> None:
    """Refuses data that lacks a target, since a misspelt one would become a feature."""
    if isinstance(source, Tensors) and (
        len(source.columns) == 1 or any(map(source.row_shape, source.columns))
    ):
        return
    if missing := [name for name in targets if source.find(name) is None]:
        raise DataError(
            f"{source.name} has no column named {listed(missing)}. "
            f"Its columns are {listed(source.columns, 30)}."
        )


def read_with_gaps(
    source: Source, schemas: list[Schema], targets: Sequence[str], with_targets: bool
) -> tuple[list[Schema], TrainingData]:
    """Reads the training rows. Where they have gaps, it returns a schema that allows those."""
    try:
        return schemas, read_training_data(source, schemas[0], targets, with_targets)
    except DataError as error:
        lenient = with_any_gaps(schemas[0])
        if not lenient:
            raise
        first_gap = str(error).removesuffix(" Send a number.").removesuffix(" Send a category.")
    data = read_training_data(source, lenient, targets, with_targets)
    return [with_gaps_of(lenient, data.rows)], replace(data, first_gap=first_gap)


def read_training_data(
    source: Source, schema: Schema, targets: Sequence[str], with_targets: bool
) -> TrainingData:
    """Reads every row, and refuses any that the schema doesn't allow."""
    kind = input_of(schema)
    rows, truth = GatheredRows(kind), []
    for batch, chunk in read_parts(source, kind, targets if with_targets else (), ignore=targets):
        with located(chunk, first=None):
            kind.check(batch)
        rows.add(batch)
        truth.append(chunk.numbers)
    flat = rows.flat()
    if len(flat) < _MIN_ROWS:
        raise DataError(
            f"{source.name} has {len(flat)} rows, and novelty needs at least {_MIN_ROWS}. "
            "Give the rows that the members were trained on."
        )
    return TrainingData(
        source=DataSource(name=source.name, rows=len(flat)),
        batch=rows.whole() or kind.from_flat(flat),
        rows=flat,
        targets=np.concatenate(truth),
    )


def with_any_gaps(schema: Schema) -> Schema | None:
    """Lets every feature have gaps, to read the rows that will show which of them do.

    It returns None if none of them can.
    """
    may_have_gaps = input_of(schema).columns_that_may_have_gaps()
    if not may_have_gaps:
        return None
    names = tuple(map(schema.column_name, range(schema.width)))
    return _with_fills(schema, names, dict.fromkeys(may_have_gaps, 0.0))


def with_gaps_of(schema: Schema, rows: Floats) -> Schema:
    """Allows gaps only where training had them, since the members have learnt of no others."""
    fills = {}
    for name, values in zip(schema.features or (), rows.T, strict=False):
        known = values[~np.isnan(values)]
        if len(known) < len(values):
            fills[name] = _typical(known, schema.categories.get(name))
    return _with_fills(schema, schema.features, fills)


def as_members_take(schema: Schema) -> Schema:
    """Returns the schema of filled rows, which has a last input with a flag for each gap."""
    inputs = list(schema.inputs)
    if schema.imputation:
        inputs.append(Input(name="gaps", dtype="float32", shape=(len(schema.imputation),)))
    return Schema(inputs=tuple(inputs))


def _with_fills(
    schema: Schema, features: tuple[str, ...] | None, fills: dict[str, float]
) -> Schema:
    return Schema.model_validate(schema.model_dump() | {"features": features, "imputation": fills})


def _typical(values: Floats, categories: Sequence[str] | None) -> float:
    if categories is None:
        return typical(values)
    return float(np.bincount(values.astype(int), minlength=1)[: len(categories)].argmax())
