"""Rows with named features, some of which may be categories or have gaps.

In a batch, a category is its position among the feature's categories, or one past them if
training never saw it. A gap is NaN.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, is_numbers
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.context import Contexts, usable
from demur.errors import BundleError, RowError, quoted
from demur.inputs.categories import Categories
from demur.inputs.kind import Cells, InputKind, TensorSpec
from demur.inputs.tensor import TensorInput

_UNSEEN = "(not seen in training)"
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # which JSON can escape and UTF-8 can't hold
_OBJECT = (dict, Mapping)  # a dict is recognised several times faster


class TableInput(TensorInput):
    """A row is an object of features by name, or a list of them in the model's order."""

    name = "table"
    views_a_tensor = False  # it may be one feature's, and then its rows are read one by one

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if not schema.features:
            raise BundleError("A table needs the names of its features.")
        self._names = schema.features
        self._features = frozenset(self._names)
        self._required_keys = self._features - schema.imputation.keys()
        self._allowed_keys = self._features
        self._imputed_columns = frozenset(schema.imputed_columns)
        self._takes_flat_list = True
        self.categories = {
            column: Categories(schema.categories[name])
            for column, name in enumerate(self._names)
            if name in schema.categories
        }
        self.keeps_sent_rows = bool(self.categories)
        self.takes_flat_numbers = not self.categories

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        return bool(schema.features)

    def _flatten(self, row: Any, index: int) -> Sequence[Any]:
        if isinstance(row, _OBJECT):
            if self._required_keys <= row.keys() <= self._allowed_keys:
                return list(map(row.get, self._names))
        elif self.width > 1 and not isinstance(row, list | tuple):
            message = f"Row {index} must be an array or an object. For a single row, send [row]."
            raise RowError(message, row=index)
        return super()._flatten(row, index)

    def _number(self, value: object, row: int, column: int) -> float:
        if column in self._imputed_columns:
            if value is None:
                return math.nan
            if isinstance(value, float) and math.isnan(value):
                raise self._fault(row, column, "is NaN. For a missing value, send null")
        if isinstance(value, bool | np.bool_) and self._names[column] in self.schema.flags:
            return float(value)
        if value is None or column not in self.categories:
            return super()._number(value, row, column)
        is_plain = isinstance(value, str | int | float | np.generic)
        if is_plain and not _HALF_A_CHARACTER.search(str(value)):
            return self.categories[column].code(str(value))
        raise self._fault(row, column, f"is {quoted(value)}. Send a category's name")

    def _keys_meant(self, row: Mapping[Any, Any]) -> Sequence[str]:
        if row.keys() & self._input_names and not row.keys() & self._features:
            return super()._keys_meant(row)
        return self._names

    def read_numbers(self, rows: object, *, forgiving: bool = False) -> Batch | None:
        if not isinstance(rows, dict):
            return super().read_numbers(rows, forgiving=forgiving)
        if self.keeps_sent_rows or rows.keys() != self._features:
            return None
        columns = [rows[name] for name in self._names]
        if not all(is_numbers(column) and column.shape == (len(columns[0]),) for column in columns):
            return None
        with np.errstate(invalid="ignore"):  # a signalling NaN
            matrix = np.stack(columns, axis=1, dtype=np.float64)
        return self.from_flat(matrix, forgiving=forgiving)

    def tensor_specs(self) -> list[TensorSpec]:
        """Describes a tensor for each feature where some are text, since a tensor has one type."""
        if not self.categories:
            return super().tensor_specs()
        return [
            TensorSpec(name=name, dtype="text" if name in self.schema.categories else "float32")
            for name in self._names
        ]

    def read_tensors(self, tensors: Mapping[str, Array], *, forgiving: bool = False) -> Batch:
        one_value_a_row = all(tensor.size == len(tensor) for tensor in tensors.values())
        if one_value_a_row and tensors.keys() & self._features:
            by_feature = {name: tensor.ravel() for name, tensor in tensors.items()}
            return self.read_arrays(by_feature, forgiving=forgiving)
        return super().read_tensors(tensors, forgiving=forgiving)

    def imputed(self, batch: Batch, row: int) -> list[str]:
        (values,) = self.flat(batch.take(slice(row, row + 1)))
        return [self._names[column] for column in np.flatnonzero(np.isnan(values))]

    def from_other_version(self, batch: Batch, other: InputKind) -> Batch:
        """Numbers each category anew, since the other version may have learnt other ones."""
        rows = other.flat(batch).copy()
        for column, categories in self.categories.items():
            names = other.schema.categories[self._names[column]]
            new_codes = np.array([*map(categories.code, names), categories.unknown])
            known = ~np.isnan(rows[:, column])
            rows[known, column] = new_codes[rows[known, column].astype(int)]
        return self.from_flat(rows, batch.contexts)

    def expect_context(
        self, columns: Sequence[str], amounts: Sequence[str], time_column: str | None
    ) -> None:
        """Also lets a row hold its context beside its features."""
        super().expect_context(columns, amounts, time_column)
        self.context_columns = columns
        self.context_features = [name for name in columns if name in self._features]
        self._allowed_keys = self._features.union(columns)
        self.keeps_sent_rows |= bool(columns)

    def _inline_contexts(self, batch: Batch) -> Contexts:
        contexts: list[dict[str, Any]] = [{} for _ in range(batch.row_count)]
        for name in self.context_columns:
            for context, row in zip(contexts, batch.sent, strict=False):
                if isinstance(row, _OBJECT) and name in row:
                    context[name] = row[name]
        for name in self.context_features:
            values = self.flat(batch)[:, self._names.index(name)].tolist()
            categories = dict(enumerate(self.schema.categories.get(name, ())))
            for context, value in zip(contexts, values, strict=True):
                if name not in usable(context):
                    context[name] = categories.get(value) if categories else value
        return contexts

    def cells_are_flat(self) -> bool:
        return not self.categories

    def cells(self, batch: Batch) -> list[Cells]:
        """Keeps categories as text, with the caller's own word for one that training never saw."""
        table = super().cells(batch)
        for column, categories in self.categories.items():
            names = self.schema.categories[self._names[column]]
            for index, row in enumerate(table):
                code = row[column]
                if code == categories.unknown and batch.sent:
                    row[column] = str(self._flatten(batch.sent[index], index)[column])
                elif code == categories.unknown:
                    row[column] = _UNSEEN
                elif not math.isnan(code):
                    row[column] = names[int(code)]
        return table

    def from_cells(self, table: list[Cells]) -> Batch:
        table = [list(row) for row in table]
        for column, categories in self.categories.items():
            for row in table:
                if row[column] is not None:
                    row[column] = categories.code(row[column])
        return super().from_cells(table)

    def as_instance(self, cells: Cells) -> Any:
        if all(len(item.shape) < 2 for item in self.schema.inputs):
            return self.named_cells(cells)
        return super().as_instance(cells)
