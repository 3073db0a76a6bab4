"""The rows that the members were trained on, as --data gives them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import DataSource
from demur.bundle.schema import Schema
from demur.errors import DataError, listed
from demur.files.array_files import Tensors
from demur.files.pictures import picture_column
from demur.files.sources import Source, checked_rows, open_rows, open_source, read_chunks
from demur.inputs import input_of
from demur_export.schema.gaps import with_any_gaps, with_gaps_of

_MIN_ROWS = 5
_MOST_PICTURE_VALUES = 2**27

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    source: DataSource
    rows: Floats
    targets: Floats  # (rows, targets), with no columns unless they were asked for


def open_data(
    data: Any,
    pictures: Schema | None,
    features: Sequence[str],
    targets: Sequence[str],
    decimal: str | None,
) -> Source:
    """Of very many pictures only some are read, since all must fit in memory as numbers."""
    if not pictures:
        return open_source(data, [*features, *targets], decimal)
    source = open_rows(data, pictures, targets, decimal)
    column = picture_column(source, pictures.names[0])
    count = sum(len(chunk.places) for chunk in source.chunks([], [column]))
    source.stride = math.ceil(count * pictures.width / _MOST_PICTURE_VALUES)
    if source.stride > 1:
        log.info("Of the %d pictures, one in %d is read.", count, source.stride)
    return source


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


def read_with_gaps(
    source: Source, schemas: list[Schema], targets: Sequence[str], with_targets: bool
) -> tuple[list[Schema], TrainingData, str | None]:
    """Where the rows have gaps, the schemas allow those, and the text says where the first is."""
    try:
        return schemas, read_training_data(source, schemas[0], targets, with_targets), None
    except DataError as error:
        if not (lenient := with_any_gaps(schemas[0])):
            raise
        first_gap = str(error).removesuffix(" Send a number.").removesuffix(" Send a category.")
    known = read_training_data(source, lenient, targets, with_targets)
    return [with_gaps_of(lenient, known.rows)], known, first_gap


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
