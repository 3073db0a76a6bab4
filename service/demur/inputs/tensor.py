"""Rows that are nested arrays: one for each of the members' inputs."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, is_numbers
from demur.bundle.schema import Input, Schema
from demur.errors import RowError, listed, quoted
from demur.inputs.kind import Cells, InputKind

_LISTS = (list, tuple)


class TensorInput(InputKind):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._inputs = frozenset(schema.names)
        # Whether a flat array can't be mistaken for anything else.
        self._takes_flat = self.takes_numbers = all(len(it.shape) < 2 for it in schema.inputs)

    @staticmethod
    def takes(schema: Schema) -> bool:
        return True

    def flatten(self, row: Any, index: int) -> Sequence[Any]:
        schema = self.schema
        if isinstance(row, Mapping):
            if row.keys() != self._inputs:
                raise self._wrong_keys(row, index)
            parts = [row[name] for name in schema.names]
        elif self._takes_flat and isinstance(row, _LISTS) and not _is_nested(row):
            return row
        elif len(schema.inputs) == 1:
            parts = [row]
        elif isinstance(row, _LISTS) and len(row) == len(schema.inputs):
            parts = list(row)
        else:
            names = listed(schema.names)
            raise RowError(f"Row {index} must be an object with the keys {names}.", row=index)
        pairs = zip(parts, schema.inputs, strict=True)
        return list(chain.from_iterable(_tensor(part, item, index) for part, item in pairs))

    def read_numbers(self, rows: object) -> Floats | None:
        first, *others = self.schema.inputs
        if others or self.categories or not (is_numbers(rows) and rows.shape[1:] == first.shape):
            return None
        return as_floats([rows.reshape(len(rows), -1)])

    def as_instance(self, cells: Cells) -> Any:
        pairs = zip(self.schema.inputs, self.schema.spans, strict=True)
        return {
            it.name: np.array(cells[span], object).reshape(it.shape).tolist() for it, span in pairs
        }

    def _keys_meant(self, row: Mapping[Any, Any]) -> Sequence[str]:
        return self.schema.names

    def _wrong_keys(self, row: Mapping[Any, Any], index: int) -> RowError:
        names = self._keys_meant(row)
        known = {*names, *self.context_columns}
        unknown = [str(key) for key in row if key not in known]
        lacking = (name for name in names if name not in row and name not in self.schema.imputation)
        key = unknown[0] if unknown else next(lacking)
        problem = "has the unknown key" if unknown else "lacks"
        message = f"Row {index} {problem} {quoted(key)}. The model takes {listed(names)}."
        if unknown and self.context_columns:
            message += f" A row may also hold the context {listed(self.context_columns)}."
        return RowError(message, row=index, feature=key[:200])


def as_floats(parts: Sequence[Array]) -> Floats:
    """Side by side."""
    if len(parts) == 1 and parts[0].dtype == np.float64:
        return parts[0]
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.concatenate(parts, axis=1, dtype=np.float64)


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
