"""The rows that the members were trained on, as --data gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import DataSource
from demur.bundle.schema import Schema
from demur.errors import DataError, listed
from demur.files.array_files import Tensors
from demur.files.sources import Source, checked_rows, read_chunks
from demur.pipeline.inputs import input_of

_MIN_ROWS = 5


@dataclass(frozen=True)
class TrainingData:
    source: DataSource
    rows: Floats
    targets: Floats  # (rows, targets), with no columns unless they were asked for


def target_width(source: Source, targets: Sequence[str]) -> int | None:
    """The values that a row holds for these targets, or None where the data lacks them."""
    if not targets or not all(map(source.find, targets)):
        return None
    if isinstance(source, Tensors):
        return sum(math.prod(source.row_shape(name)) for name in targets)
    return len(targets)


def require_targets(source: Source, targets: Sequence[str]) -> None:
    """Where every other column is a feature, a misspelt target would become one."""
    if isinstance(source, Tensors) and (
        len(source.columns) == 1 or any(map(source.row_shape, source.columns))
    ):
        return
    if missing := [name for name in targets if source.find(name) is None]:
        raise DataError(
            f"{source.name} has no column named {listed(missing)}. "
            f"Its columns are {listed(source.columns, 30)}."
        )


def read_training_data(
    source: Source, schema: Schema, targets: Sequence[str], with_targets: bool
) -> TrainingData:
    reader = input_of(schema)
    parts = []
    for chunk in read_chunks(source, schema, targets if with_targets else (), ignore=targets):
        checked_rows(chunk, reader)
        parts.append(chunk.numbers)
    table = np.concatenate(parts)
    if len(table) < _MIN_ROWS:
        raise DataError(
            f"{source.name} has {len(table)} rows, and novelty needs at least {_MIN_ROWS}. "
            "Give the rows that the members were trained on."
        )
    rows, known = np.hsplit(table, [schema.width])
    return TrainingData(DataSource(name=source.name, rows=len(table)), rows, known)
