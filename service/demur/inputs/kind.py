"""What every input kind offers. Each fault names its row and its feature."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.context import UNKNOWN, Contexts, moments_of, read_contexts, value_in
from demur.core.maths.products import sum_of_squares
from demur.core.names import loose
from demur.errors import RequestError, RowError, quoted
from demur.inputs.categories import Categories

Cells = list[Any]  # a row as the journal keeps it
Faults = dict[int, str | None]  # by row, the feature at fault

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class InputKind(ABC):
    takes_numbers = False  # whether a flat array of numbers is a row as it stands
    needs_given = False  # whether `cells` or `contexts` needs the rows as they were sent
    reads_slowly = False  # whether even a small request must be read off the event loop
    context_columns: Sequence[str] = ()
    context_features: Sequence[str] = ()  # those of them that are also features
    amounts: Sequence[str] = ()  # keys of context that hold numbers
    time_column: str | None = None

    def __init__(self, schema: Schema) -> None:
        self.schema, self.width = schema, schema.width
        self.categories: Mapping[int, Categories] = {}  # by column
        self.has_quick_path = not (schema.whole_numbers or schema.imputation)
        pairs = zip(schema.inputs, schema.spans, strict=True)
        self._layout = [(span, np.dtype(item.dtype), (-1, *item.shape)) for item, span in pairs]
        spans = schema.whole_numbers
        sizes = [span.stop - span.start for span in spans]
        self._whole = np.array([c for span in spans for c in range(span.start, span.stop)], int)
        self._low = np.repeat([span.low for span in spans], sizes)
        self._high = np.repeat([span.high for span in spans], sizes)

    @staticmethod
    @abstractmethod
    def takes(schema: Schema) -> bool:
        """Whether a bundle's input is of this kind."""

    @abstractmethod
    def flatten(self, row: Any, index: int) -> Sequence[Any]:
        """The values of a row as it was sent. One of the wrong form raises RowError."""

    @abstractmethod
    def as_instance(self, cells: Cells) -> Any:
        """A row as a caller would send it."""

    def read(self, rows: Sequence[Any], first: int = 0, faults: Faults | None = None) -> Floats:
        """Checks the rows' form and types, and counts them from `first`. `check` does values.

        With `faults`, a wrong row is noted there, and is read as NaN.
        """
        if not len(rows):
            raise RequestError("instances is empty. Send at least one row.")
        if faults is not None:
            matrix = np.full((len(rows), self.width), np.nan)
            for index, row in enumerate(rows):
                try:
                    matrix[index] = self.read([row], first + index)
                except RowError as error:
                    faults[first + index] = error.feature
            return matrix
        return self._matrix(rows, first)

    def read_numbers(self, rows: object) -> Floats | None:
        """From an array, or a mapping of columns, whose form and types leave nothing to check."""
        return None

    def _matrix(self, rows: Sequence[Any], first: int) -> Floats:
        plain = (row.tolist() if isinstance(row, np.ndarray) else row for row in rows)
        values: list[Any] = []
        for index, row in enumerate(plain, first):
            # Checked here, so that no kind can let one row's values slip into the next.
            if len(own := self.flatten(row, index)) != self.width:
                message = f"Row {index} has {len(own)} values, and the model takes {self.width}."
                raise RowError(message, row=index)
            values += own
        if self.categories or self.schema.imputation or set(map(type, values)) != {float}:
            places = enumerate(values, first * self.width)
            values = [self._number(value, *divmod(at, self.width)) for at, value in places]
        return np.array(values, np.float64).reshape(len(rows), -1)

    def weigh(self, rows: Sequence[Any]) -> int:
        """The bytes that `read` will take. It raises LimitError for more than a request may ask.

        A server asks this of a kind that `reads_slowly`, before it reads a request's rows.
        """
        return 8 * self.width * len(rows)

    def check(self, rows: Floats) -> None:
        """Refuses what the runtime would answer wrongly: an LSTM hides NaN, and id -1 wraps."""
        if self.schema.imputation:
            rows = self.schema.filled(rows)
        # The sum of squares clears almost every batch in one quick pass.
        if not sum_of_squares(rows) <= _FLOAT32_MAX**2:
            for row, column in np.argwhere(~(abs(rows) <= _FLOAT32_MAX))[:1].tolist():
                if math.isfinite(value := rows[row, column]):
                    raise self._wrong(row, column, f"is {value:g}, too large for float32")
                problem = f"is missing or not finite ({value}). Send {self._wanted(column)}"
                raise self._wrong(row, column, problem)
        if len(self._whole):
            ids = rows[:, self._whole]
            wrong = (ids < self._low) | (ids > self._high) | (ids != np.rint(ids))
            if wrong.any():
                row, at = np.argwhere(wrong)[0].tolist()
                allowed = f"a whole number from {self._low[at]} to {self._high[at]}"
                raise self._wrong(row, self._whole[at], f"is {ids[row, at]:.17g}. Send {allowed}")

    def tensors(self, rows: Floats) -> list[Array]:
        """As the members take them."""
        rows = self.schema.filled(rows)
        return [
            rows[:, span].astype(dtype, "C").reshape(shape) for span, dtype, shape in self._layout
        ]

    def accept_context(self, columns: Sequence[str]) -> None:
        """Lets rows hold these columns themselves, if the kind has columns."""
        return

    def may_have_context(self, sent: Any, given: Sequence[Any]) -> bool:
        return sent is not None or bool(self.context_features or (given and self.context_columns))

    def contexts(
        self, sent: Any, rows: Floats, given: Sequence[Any], faults: Faults | None = None
    ) -> Contexts:
        """From a request's `context`, and from its rows."""
        if not self.may_have_context(sent, given):
            return ()
        needed = [*self.amounts, loose(self.time_column)] if self.time_column else self.amounts
        contexts = read_contexts(sent, len(rows), self._context_in(rows, given), needed)
        self.check_times(contexts, faults)
        return contexts

    def check_times(self, contexts: Contexts, faults: Faults | None) -> None:
        """A row may lack its time, but one that names it must hold a time there."""
        if (column := self.time_column) is None:
            return
        for row, context in enumerate(contexts):
            value = value_in(context, column)
            if value is None or moments_of(value):
                continue
            if faults is None:
                said = "missing" if value == UNKNOWN else f"{quoted(value)}, which is no time"
                problem = f"is {said}. Send a time such as 2024-01-31 or 2024-01-31T09:30:00Z"
                raise RowError(f"Row {row}: {quoted(column)} {problem}.", row=row, feature=column)
            faults.setdefault(row, column)

    def _context_in(self, rows: Floats, given: Sequence[Any]) -> Contexts:
        """What the rows hold for `context_columns`."""
        return ()

    @cached_property
    def columns(self) -> Mapping[str, type]:
        """The name and type of each of a row's `cells`."""
        names = map(self.schema.column_name, range(self.width))
        return {name: str if name in self.schema.categories else float for name in names}

    def cells(self, rows: Floats, given: Sequence[Any]) -> list[Cells]:
        table: list[Cells] = rows.tolist()
        return table

    def from_cells(self, table: list[Cells]) -> Floats:
        return np.array(table, float)

    def shown(self, cells: Cells) -> dict[str, Any]:
        """For a reviewer."""
        return dict(zip(self.columns, cells, strict=False))

    def _number(self, value: object, row: int, column: int) -> float:
        if value is None:
            wanted = self._wanted(column)
            problem = f"is null, and the model has no imputation for it. Send {wanted}"
        elif isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool:
            try:
                return float(value)
            except OverflowError:
                problem = "is too large for float32"
        else:
            problem = f"is {quoted(value)}. Send a number, without quotes"
        raise self._wrong(row, column, problem)

    def _wanted(self, column: int) -> str:
        return "a category" if column in self.categories else "a number"

    def _wrong(self, row: int, column: int, problem: str) -> RowError:
        feature = self.schema.column_name(column)
        return RowError(f"Row {row}: {quoted(feature)} {problem}.", row=row, feature=feature)
