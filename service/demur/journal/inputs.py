"""Rows as the journal keeps them: flat JSON lists, with categories as text and gaps as null."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.pipeline.inputs.tensor import RowReader
from demur.pipeline.pieces import encoded, pieces

Cells: TypeAlias = list[Any]


def stored(reader: RowReader, rows: Floats, given: Sequence[Any]) -> bytes:
    """`given` is the rows as sent. Only they know the text of an unseen category."""
    places = pieces(range(len(rows)), reader.width)
    return msgspec.json.encode(encoded(_table(reader, rows, given, it) for it in places))


def _table(reader: RowReader, rows: Floats, given: Sequence[Any], places: range) -> list[Cells]:
    table: list[Cells] = rows[places.start : places.stop].tolist()
    for column, categories in reader.categories.items():
        names = reader.schema.categories[reader.schema.column_name(column)]
        for index, row in zip(places, table, strict=True):
            if row[column] == categories.unknown:
                row[column] = str(reader.flatten(given[index], index)[column])
            elif not math.isnan(row[column]):
                row[column] = names[int(row[column])]
    return table


def cells(inputs: bytes) -> list[Cells]:
    return msgspec.json.decode(inputs, type=list[Cells])


def named(schema: Schema, row: Cells) -> dict[str, Any]:
    return {schema.column_name(column): cell for column, cell in enumerate(row)}


def as_rows(reader: RowReader, table: list[Cells]) -> Floats:
    """The numbers that the ensemble was given."""
    table = [list(row) for row in table]
    for column, categories in reader.categories.items():
        for row in table:
            if row[column] is not None:
                row[column] = categories.code(row[column])
    return np.array(table, dtype=float)
