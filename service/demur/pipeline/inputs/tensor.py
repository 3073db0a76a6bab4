"""Turns callers' rows into one flat float64 matrix, or says which value is wrong."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Input, Schema
from demur.errors import RequestError, RowError, listed, quoted
from demur.pipeline.inputs.categories import Categories

FLOAT32_MAX = float(np.finfo(np.float32).max)
_LISTS = (list, tuple)
_HALF = re.compile("[\ud800-\udfff]")  # of a character, which JSON can escape and UTF-8 can't hold


class RowReader:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.width = schema, schema.width
        self._features = frozenset(schema.features or ())
        self._input_names = frozenset(item.name for item in schema.inputs)
        # Whether a flat array can't be mistaken for anything else.
        self._takes_flat = bool(self._features) or all(len(i.shape) < 2 for i in schema.inputs)
        self.takes_numbers = self._takes_flat and not schema.categories
        self.categories = {
            column: Categories(schema.categories[name])
            for column, name in enumerate(schema.features or ())
            if name in schema.categories
        }
        self._required = self._features - schema.imputation.keys()
        self._imputed = frozenset(schema.imputed_columns)
        spans = schema.whole_numbers
        sizes = [span.stop - span.start for span in spans]
        self._whole = np.array([c for span in spans for c in range(span.start, span.stop)], int)
        self._low = np.repeat([span.low for span in spans], sizes)
        self._high = np.repeat([span.high for span in spans], sizes)

    def read(self, rows: Sequence[Any], first: int = 0) -> Floats:
        """Checks the rows' form and types, and counts them from `first`. `check` does values."""
        if not len(rows):
            raise RequestError("instances is empty. Send at least one row.")
        flat = [self.flatten(row, index) for index, row in enumerate(rows, first)]
        values = list(chain.from_iterable(flat))
        if self.categories or self._imputed or set(map(type, values)) != {float}:
            values = [
                self._number(value, at) for at, value in enumerate(values, first * self.width)
            ]
        return np.array(values, np.float64).reshape(len(rows), -1)

    def check(self, rows: Floats) -> None:
        """Refuses what the runtime would answer wrongly: an LSTM hides NaN, and id -1 wraps."""
        if self._imputed:
            rows = self.schema.filled(rows)
        # The sum of squares clears almost every batch in one quick pass.
        if not np.vdot(rows, rows) <= FLOAT32_MAX**2 and not abs(rows).max() <= FLOAT32_MAX:
            row, column = np.argwhere(~(abs(rows) <= FLOAT32_MAX))[0].tolist()
            value = rows[row, column]
            if np.isfinite(value):
                raise self._wrong(row, column, f"is {value:g}, too large for float32")
            wanted = "a category" if column in self.categories else "a number"
            raise self._wrong(row, column, f"is missing or not finite ({value}). Send {wanted}")
        if len(self._whole):
            ids = rows[:, self._whole]
            wrong = (ids < self._low) | (ids > self._high) | (ids != np.rint(ids))
            if wrong.any():
                row, at = np.argwhere(wrong)[0].tolist()
                allowed = f"a whole number from {self._low[at]} to {self._high[at]}"
                raise self._wrong(row, self._whole[at], f"is {ids[row, at]:.17g}. Send {allowed}")

    def flatten(self, row: Any, index: int) -> Sequence[Any]:
        schema = self.schema
        if isinstance(row, np.ndarray):
            row = row.tolist()
        if isinstance(row, Mapping):
            if schema.features and self._required <= row.keys() <= self._features:
                return list(map(row.get, schema.features))
            if row.keys() != self._input_names:
                raise self._wrong_keys(row, index)
            parts = [row[item.name] for item in schema.inputs]
        elif self._takes_flat and isinstance(row, _LISTS) and not _is_nested(row):
            if len(row) != schema.width:
                raise RowError(
                    f"Row {index} has {len(row)} values, and the model takes {schema.width}.",
                    row=index,
                )
            return row
        elif schema.features and schema.width > 1 and not isinstance(row, _LISTS):
            raise RowError(
                f"Row {index} must be an array or an object. For a single row, send [row].",
                row=index,
            )
        elif len(schema.inputs) == 1:
            parts = [row]
        elif isinstance(row, _LISTS) and len(row) == len(schema.inputs):
            parts = list(row)
        else:
            names = listed([item.name for item in schema.inputs])
            raise RowError(f"Row {index} must be an object with the keys {names}.", row=index)
        pairs = zip(parts, schema.inputs, strict=True)
        return list(chain.from_iterable(_tensor(part, item, index) for part, item in pairs))

    def _number(self, value: object, at: int) -> float:
        row, column = divmod(at, self.width)
        categories = self.categories.get(column)
        if value is None:
            if column in self._imputed:
                return math.nan
            wanted = "a category" if categories else "a number"
            problem = f"is null, and the model has no imputation for it. Send {wanted}"
        elif isinstance(value, float) and math.isnan(value) and column in self._imputed:
            problem = "is NaN. For a missing value, send null"
        elif categories:
            if isinstance(value, str | int | float | np.generic) and not _HALF.search(str(value)):
                return categories.code(str(value))
            problem = f"is {quoted(value)}. Send a category's name"
        elif isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool:
            try:
                return float(value)
            except OverflowError:
                problem = "is too large for float32"
        else:
            problem = f"is {quoted(value)}. Send a number, without quotes"
        raise self._wrong(row, column, problem)

    def _wrong(self, row: int, column: int, problem: str) -> RowError:
        feature = self.schema.column_name(column)
        return RowError(f"Row {row}: {quoted(feature)} {problem}.", row=row, feature=feature)

    def _wrong_keys(self, row: Mapping[Any, Any], index: int) -> RowError:
        names: Sequence[str] = [item.name for item in self.schema.inputs]
        if self.schema.features and (self._features & row.keys() or not row.keys() & set(names)):
            names = self.schema.features
        known = set(names)
        unknown = [str(key) for key in row if key not in known]
        lacking = (name for name in names if name not in row and name not in self.schema.imputation)
        key = unknown[0] if unknown else next(lacking)
        problem = "has the unknown key" if unknown else "lacks"
        return RowError(
            f"Row {index} {problem} {quoted(key)}. The model takes {listed(names)}.",
            row=index,
            feature=key[:200],
        )


def _is_nested(row: Sequence[Any]) -> bool:
    return bool(row) and isinstance(row[0], (*_LISTS, np.ndarray))


def _tensor(value: Any, item: Input, index: int) -> list[Any]:
    level = [value.tolist() if isinstance(value, np.ndarray) else value]
    if item.size == 1 and not isinstance(level[0], _LISTS) and len(item.shape) < 2:
        return level
    for size in item.shape:
        if not all(isinstance(part, (*_LISTS, np.ndarray)) and len(part) == size for part in level):
            raise RowError(
                f"Row {index}: {quoted(item.name)} must be an array of shape {list(item.shape)}. "
                "Each row is one item of the list, as in [[1, 2], [3, 4]] for two rows.",
                row=index,
                feature=item.name,
            )
        level = list(chain.from_iterable(level))
    return level
