"""Tells a row of totals from a row whose category is called `total` or `average`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from demur.spellings import MARKS, read_number, read_time

LABEL = r"(?:(?:grand |sub[ -]?)?totals?(?: ?\(.*\))?|sum|summe|gesamt|average|mean) ?:?"

_SAMPLE = 1000
_FEW = 20  # so few different words may be categories, even if none repeats


def names_rows(column: Iterable[str], at_foot: bool) -> bool:
    """Whether the cells are numbers, dates or ids, among which a label can be no category."""
    cells = [it for it in map(str.strip, islice(column, _SAMPLE)) if it and not is_label(it)]
    if sum(map(bool, map(read_time, cells))) > 0.9 * len(cells):
        return True
    numbered = bool(cells) and all(re.search(r"\d", it) for it in cells)
    return len(set(cells)) == len(cells) and (numbered or (at_foot and len(cells) > _FEW))


def is_label(cell: str) -> bool:
    return bool(re.fullmatch(LABEL, cell.strip(), re.IGNORECASE))


def sums_up(row: Sequence[str], above: Iterable[Sequence[str]]) -> bool:
    """Whether the row has holes that none above has, or its numbers look like their totals."""
    holes = {at for at, cell in enumerate(row) if not cell.strip()}
    tallies = {(at, mark): _Tally() for at, cell in enumerate(row) for mark in read_number(cell)}
    count = 0
    for cells in above:
        count += 1
        holes = {at for at in holes if cells[at].strip()}
        for (at, mark), tally in tallies.items():
            tally.add(read_number(cells[at]).get(mark))
    for mark in MARKS:
        verdicts = [
            tally.gives(read_number(row[at])[mark])
            for (at, own), tally in tallies.items()
            if own == mark and tally.count > 1 and (tally.low, tally.high) != (0, 0)
        ]
        if verdicts and 2 * sum(verdicts) >= len(verdicts):
            return True
    return count > 1 and bool(holes)


@dataclass
class _Tally:
    count: int = 0
    total: float = 0.0
    low: float = float("inf")
    high: float = float("-inf")

    def add(self, value: float | None) -> None:
        if value is not None:
            self.count, self.total = self.count + 1, self.total + value
            self.low, self.high = min(self.low, value), max(self.high, value)

    def gives(self, value: float) -> bool:
        largest = max(-self.low, self.high)
        # A total of other rows too, or of unrounded ones, still dwarfs any one of them.
        if self.count > _FEW and abs(value) > 5 * largest:
            return True
        # A small whole number would too often be the rounded mean by chance.
        rounding = 0.5 * 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
        slack = min(0.5, abs(value) / 100) if value.is_integer() else rounding
        is_mean = self.low < self.high and abs(value - self.total / self.count) <= slack
        is_sum = abs(value - self.total) <= slack + 1e-9 * largest and abs(value) != largest
        return is_mean or is_sum
