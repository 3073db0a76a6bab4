"""Finds the columns that members use as ids, and their range, by asking the members.

The runtime reads id -1 as a table's last row, where PyTorch raises. So the service has to refuse
such ids itself, and this works for any way of looking one up.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema, WholeNumbers
from demur.errors import ExportError

RunMember = Callable[[Floats], Floats]
Range = tuple[int, int]

_FAR = 2**24  # beyond any table, and still exact in float32
_ANY: Range = (-(2**53), 2**53)


def find_whole_numbers(
    schema: Schema, members: Sequence[RunMember], valid_row: Floats
) -> tuple[WholeNumbers, ...]:
    """Finds the runs of columns that hold whole numbers, and the range that all members accept."""
    spans = []
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        columns = range(span.start, span.stop)
        ranges = dict.fromkeys(columns if item.dtype == "int64" else (), _ANY)
        for member in members:
            for column, (low, high) in _Probe(member, valid_row).ranges(columns).items():
                before = ranges.get(column, _ANY)
                ranges[column] = max(low, before[0]), min(high, before[1])
        for limits, group in groupby(columns if ranges else (), ranges.get):
            if limits:
                run = list(group)
                low, high = limits
                spans.append(
                    WholeNumbers(
                        start=run[0], stop=run[-1] + 1, low=low, high=high, is_id=high < _FAR
                    )
                )
    return tuple(spans)


def with_id_ranges(schema: Schema, found: Sequence[WholeNumbers]) -> Schema:
    """Puts the spans that were `found` in place of any that the schema had for those columns."""
    columns = {column for span in found for column in range(span.start, span.stop)}
    others = (span for span in schema.whole_numbers if span.start not in columns)
    return schema.model_copy(update={"whole_numbers": (*found, *others)})


class _Probe:
    """Changes the values of one valid row, to see which of them a member refuses."""

    def __init__(self, member: RunMember, valid_row: Floats) -> None:
        self._member = member
        self._row = valid_row

    def ranges(self, columns: range) -> dict[int, Range]:
        """Returns the range of ids in each of the columns that holds some."""
        ranges: dict[int, Range] = {}
        last: Range | None = None
        for column in self._failing(columns):
            # Tokens share one table, so the last column's range saves a search.
            if last is None or not self._ends_at(column, last):
                last = self._search(column)
            if last:
                ranges[column] = last
        return ranges

    def _answer(self, columns: int | range, value: float) -> Floats | None:
        """Returns the member's answer with `value` in the columns, or None if it fails."""
        rows = np.array([self._row, self._row])
        rows[:, columns] = value
        try:
            with np.errstate(all="ignore"):
                return self._member(rows)
        except ExportError:
            return None

    def _failing(self, columns: range) -> list[int]:
        """Finds by bisection the columns in which a huge value makes the member fail."""
        if self._answer(columns, _FAR) is not None:
            return []
        if len(columns) == 1:
            return list(columns)
        half = len(columns) // 2
        return self._failing(columns[:half]) + self._failing(columns[half:])

    def _ends_at(self, column: int, limits: Range) -> bool:
        """Tells whether a column's ids have just these limits."""
        low, high = limits
        return (
            self._answer(column, high + 1) is None
            and self._answer(column, high) is not None
            and self._answer(column, low) is not None
            and self._same(column, low, low + 0.25)
        )

    def _same(self, column: int, first: float, second: float) -> bool:
        one = self._answer(column, first)
        other = self._answer(column, second)
        return one is not None and other is not None and np.array_equal(one, other, equal_nan=True)

    def _search(self, column: int) -> Range | None:
        """Finds the range of ids in a column by bisection."""
        start = int(self._row[column])
        high = self._last_accepted(column, start, _FAR)
        if not self._same(column, high, high + 0.25):
            return None  # a quantity that fails when huge, not a number cut down to an id
        low = self._last_accepted(column, start, -_FAR)
        half, odd = divmod(high - low + 1, 2)
        # Where negative ids count from the end, the accepted range holds the table twice.
        wraps = low < 0 and not odd and self._same(column, low + half - 1, high)
        return (low + half if wraps else low), high

    def _last_accepted(self, column: int, accepted: int, refused: int) -> int:
        if self._answer(column, refused) is not None:
            return min(accepted, 0)  # the member clamps these itself, which hides a wrong id
        while abs(refused - accepted) > 1:
            middle = (accepted + refused) // 2
            if self._answer(column, middle) is None:
                refused = middle
            else:
                accepted = middle
        return accepted
