"""Rows that are nested arrays of numbers: one array for each of the members' inputs."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, is_numbers
from demur.bundle.schema import Input, Schema
from demur.core.batch import Batch, Faults
from demur.errors import RequestError, RowError, listed, quoted
from demur.inputs.kind import Cells, InputKind, TensorSpec

_LISTS = (list, tuple)


class TensorInput(InputKind):
    """A row is an object with an array for each input, or the array alone if there is one."""

    name = "tensor"
    views_a_tensor = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._input_names = frozenset(schema.names)
        # Only then can a flat list not be mistaken for anything else.
        self._takes_flat_list = all(len(item.shape) < 2 for item in schema.inputs)
        self.takes_flat_numbers = self._takes_flat_list

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        return True

    def _read_columns(
        self, rows: Sequence[Any], first: int, faults: Faults | None
    ) -> dict[str, Array]:
        if faults is None:
            return self.from_flat(self._read_flat(rows, first)).columns
        matrix = np.full((len(rows), self.width), np.nan)
        for place, row in enumerate(rows):
            try:
                matrix[place] = self._read_flat([row], first + place)
            except RowError as error:
                faults[place] = error.feature
        return self.from_flat(matrix).columns

    def _read_flat(self, rows: Sequence[Any], first: int) -> Floats:
        values: list[Any] = []
        for index, row in enumerate(rows, first):
            row_values = self._flatten(row.tolist() if isinstance(row, np.ndarray) else row, index)
            # Or else one row's values would slip into the next.
            if len(row_values) != self.width:
                raise RowError(
                    f"Row {index} has {len(row_values)} values, and the model takes {self.width}.",
                    row=index,
                )
            values += row_values
        if self.categories or self.schema.imputation or set(map(type, values)) != {float}:
            values = [
                self._number(value, place // self.width, place % self.width)
                for place, value in enumerate(values, first * self.width)
            ]
        return np.array(values, np.float64).reshape(len(rows), -1)

    def _flatten(self, row: Any, index: int) -> Sequence[Any]:
        """Returns the values of one row in the order of a flat row, whatever their types."""
        inputs = self.schema.inputs
        if isinstance(row, Mapping):
            if row.keys() != self._input_names:
                raise self._wrong_keys(row, index)
            arrays = [row[item.name] for item in inputs]
        elif self._takes_flat_list and isinstance(row, _LISTS) and not _is_nested(row):
            return row
        elif len(inputs) == 1:
            arrays = [row]
        elif isinstance(row, _LISTS) and len(row) == len(inputs):
            arrays = list(row)
        else:
            names = listed(self.schema.names)
            raise RowError(f"Row {index} must be an object with the keys {names}.", row=index)
        pairs = zip(arrays, inputs, strict=True)
        return list(chain.from_iterable(_values_of(array, item, index) for array, item in pairs))

    def _number(self, value: object, row: int, column: int) -> float:
        if value is None:
            wanted = self._wanted_in(column)
            problem = f"is null, and the model has no imputation for it. Send {wanted}"
        elif isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool:
            try:
                return float(value)
            except OverflowError:
                problem = "is too large for float32"
        else:
            problem = f"is {quoted(value)}. Send a number, without quotes"
        raise self._fault(row, column, problem)

    def _keys_meant(self, row: Mapping[Any, Any]) -> Sequence[str]:
        return self.schema.names

    def _wrong_keys(self, row: Mapping[Any, Any], index: int) -> RowError:
        names = self._keys_meant(row)
        known = {*names, *self.context_columns}
        unknown = [str(key) for key in row if key not in known]
        if unknown:
            key, problem = unknown[0], "has the unknown key"
        else:
            required = (name for name in names if name not in self.schema.imputation)
            key, problem = next(name for name in required if name not in row), "lacks"
        message = f"Row {index} {problem} {quoted(key)}. The model takes {listed(names)}."
        if unknown and self.context_columns:
            message += f" A row may also hold the context {listed(self.context_columns)}."
        return RowError(message, row=index, feature=key[:200])

    def read_numbers(self, rows: object, *, forgiving: bool = False) -> Batch | None:
        item, *others = self.schema.inputs
        if others or self.categories or not (is_numbers(rows) and rows.shape[1:] == item.shape):
            return None
        return Batch({item.name: rows}, len(rows), faults={} if forgiving else None)

    def tensor_specs(self) -> list[TensorSpec]:
        return [
            TensorSpec(name=item.name, dtype=item.dtype, shape=item.shape)
            for item in self.schema.inputs
        ]

    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        inputs = self.schema.inputs
        if len(tensors) == len(inputs) == 1:  # then its name can't mislead
            tensors = dict(zip(self.schema.names, tensors.values(), strict=True))
        if self.categories or tensors.keys() != self._input_names:
            names = listed([spec.name for spec in self.tensor_specs()], 30)
            raise RequestError(
                f"The model takes the inputs {names}, each with its rows on the first axis."
            )
        row_count = len(tensors[inputs[0].name])
        columns = {}
        for item in inputs:
            tensor = tensors[item.name]
            if tensor.dtype.kind == "O" or _long_axes(tensor.shape[1:]) != _long_axes(item.shape):
                raise RequestError(
                    f"The input {quoted(item.name)} must be numbers of shape {[-1, *item.shape]}.",
                    feature=item.name,
                )
            columns[item.name] = tensor.reshape(row_count, *item.shape)
        return Batch(columns, row_count, faults={} if forgiving else None)

    def columns_that_may_have_gaps(self) -> list[str]:
        """Names the quantities and the categories of flat rows. A sequence may have no gaps."""
        schema = self.schema
        if any(len(item.shape) > 1 for item in schema.inputs):
            return []
        counts = {span.start for span in schema.whole_numbers if not span.is_id}
        return [
            schema.column_name(column)
            for column in range(self.width)
            if column not in counts and schema.input_at(column)[0].dtype == "float32"
        ]

    def cells_are_flat(self) -> bool:
        return True

    def as_instance(self, cells: Cells) -> Any:
        return {
            item.name: np.array(cells[span], object).reshape(item.shape).tolist()
            for item, span in zip(self.schema.inputs, self.schema.spans, strict=True)
        }


def _is_nested(row: Sequence[Any]) -> bool:
    return bool(row) and isinstance(row[0], (*_LISTS, np.ndarray))


def _long_axes(shape: Sequence[int]) -> list[int]:
    """Leaves out the axes of length 1, which can't change the order of the values."""
    return [size for size in shape if size != 1]


def _values_of(array: Any, item: Input, index: int) -> list[Any]:
    """Flattens one input of one row, an axis at a time, and checks its shape on the way."""
    level = [array.tolist() if isinstance(array, np.ndarray) else array]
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
