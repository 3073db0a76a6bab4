"""Rows with named features, some of which may be categories or have gaps."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Floats, is_numbers
from demur.bundle.schema import Schema
from demur.core.context import Contexts, usable
from demur.errors import RowError, quoted
from demur.inputs.categories import Categories
from demur.inputs.kind import Cells
from demur.inputs.tensor import TensorInput, as_floats

_UNSEEN = "(not seen in training)"
_HALF = re.compile("[\ud800-\udfff]")  # of a character, which JSON can escape and UTF-8 can't hold

_OBJECT = (dict, Mapping)  # a dict is recognised several times faster


class TableInput(TensorInput):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._names = schema.features or ()
        self._features, self._imputed = frozenset(self._names), frozenset(schema.imputed_columns)
        self._required, self._allowed = self._features - schema.imputation.keys(), self._features
        self.categories = {
            column: Categories(schema.categories[name])
            for column, name in enumerate(self._names)
            if name in schema.categories
        }
        self._takes_flat, self.needs_given = True, bool(self.categories)
        self.takes_numbers = not self.categories
        if flags := len(schema.imputation):  # of the gaps, which are the members' last input
            self._layout.append((slice(self.width, None), np.dtype("float32"), (-1, flags)))

    @staticmethod
    def takes(schema: Schema) -> bool:
        return bool(schema.features)

    def flatten(self, row: Any, index: int) -> Sequence[Any]:
        if isinstance(row, _OBJECT):
            if self._required <= row.keys() <= self._allowed:
                return list(map(row.get, self._names))
        elif self.width > 1 and not isinstance(row, list | tuple):
            message = f"Row {index} must be an array or an object. For a single row, send [row]."
            raise RowError(message, row=index)
        return super().flatten(row, index)

    def read_numbers(self, rows: object) -> Floats | None:
        if not isinstance(rows, dict):
            return super().read_numbers(rows)
        if self.needs_given or rows.keys() != self._features:
            return None
        columns = [rows[name] for name in self._names]
        if not all(is_numbers(it) and it.shape == (len(columns[0]),) for it in columns):
            return None
        return as_floats([it[:, None] for it in columns])

    def accept_context(self, columns: Sequence[str]) -> None:
        self.context_columns, self._allowed = columns, self._features.union(columns)
        self.context_features = [name for name in columns if name in self._features]
        self.needs_given |= bool(columns)

    def _context_in(self, rows: Floats, given: Sequence[Any]) -> Contexts:
        found: list[dict[str, Any]] = [{} for _ in range(len(rows))]
        for name in self.context_columns:
            for own, row in zip(found, given, strict=False):
                if isinstance(row, _OBJECT) and name in row:
                    own[name] = row[name]
        for name in self.context_features:
            values = rows[:, self._names.index(name)].tolist()
            names = dict(enumerate(self.schema.categories.get(name, ())))
            for own, value in zip(found, values, strict=True):
                if name not in usable(own):
                    own[name] = names.get(value) if names else value
        return found

    def as_instance(self, cells: Cells) -> Any:
        flat = all(len(item.shape) < 2 for item in self.schema.inputs)
        return self.shown(cells) if flat else super().as_instance(cells)

    def cells(self, rows: Floats, given: Sequence[Any]) -> list[Cells]:
        """Categories are text. Only `given` knows that of one which training never saw."""
        table = super().cells(rows, given)
        for column, categories in self.categories.items():
            names = self.schema.categories[self._names[column]]
            for index, row in enumerate(table):
                if row[column] == categories.unknown:
                    sent = self.flatten(given[index], index)[column] if given else _UNSEEN
                    row[column] = str(sent)
                elif not math.isnan(row[column]):
                    row[column] = names[int(row[column])]
        return table

    def from_cells(self, table: list[Cells]) -> Floats:
        table = [list(row) for row in table]
        for column, categories in self.categories.items():
            for row in table:
                if row[column] is not None:
                    row[column] = categories.code(row[column])
        return super().from_cells(table)

    def _number(self, value: object, row: int, column: int) -> float:
        if column in self._imputed:
            if value is None:
                return math.nan
            if isinstance(value, float) and math.isnan(value):
                raise self._wrong(row, column, "is NaN. For a missing value, send null")
        if isinstance(value, bool | np.bool_) and self._names[column] in self.schema.flags:
            return float(value)
        if value is None or column not in self.categories:
            return super()._number(value, row, column)
        if isinstance(value, str | int | float | np.generic) and not _HALF.search(str(value)):
            return self.categories[column].code(str(value))
        raise self._wrong(row, column, f"is {quoted(value)}. Send a category's name")

    def _keys_meant(self, row: Mapping[Any, Any]) -> Sequence[str]:
        by_input = row.keys() & self._inputs and not row.keys() & self._features
        return super()._keys_meant(row) if by_input else self._names
