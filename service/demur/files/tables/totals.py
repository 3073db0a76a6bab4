"""Tells a row of totals from a row whose category is called `total` or `average`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from demur.spellings import MARKS, read_number, read_time

LABEL = r"(?:(?:grand |sub[ -]?)?totals?(?: ?\(.*\))?|sum|summe|gesamt|average|mean) ?:?"

_SAMPLED_CELLS = 1000
_FEW = 20  # so few different words may be categories, even if none repeats


def is_label(cell: str) -> bool:
    """Tells whether a cell is a word with which a row of totals begins."""
    return bool(re.fullmatch(LABEL, cell.strip(), re.IGNORECASE))


def holds_no_categories(column: Iterable[str], at_foot: bool) -> bool:
    """Tells whether a column holds numbers, dates or ids, among which a label is no category."""
    sample = map(str.strip, islice(column, _SAMPLED_CELLS))
    cells = [cell for cell in sample if cell and not is_label(cell)]
    numbers_and_dates = sum(1 for cell in cells if read_time(cell))
    if numbers_and_dates > 0.9 * len(cells):
        return True
    if not cells or len(set(cells)) < len(cells):
        return False
    return all(re.search(r"\d", cell) for cell in cells) or (at_foot and len(cells) > _FEW)


def sums_up(row: Sequence[str], above: Iterable[Sequence[str]]) -> bool:
    """Tells whether a row's numbers look like totals of those above, or it alone has a gap."""
    lone_gaps = {position for position, cell in enumerate(row) if not cell.strip()}
    # The decimal mark isn't settled yet, so each column is added up under both.
    tallies = [
        _Tally(position=position, mark=mark, candidate=number)
        for position, cell in enumerate(row)
        for mark, number in read_number(cell).items()
    ]
    rows_above = 0
    for cells in above:
        rows_above += 1
        lone_gaps = {position for position in lone_gaps if cells[position].strip()}
        for tally in tallies:
            tally.add(cells)
    for mark in MARKS:
        matches = [tally.matches() for tally in tallies if tally.mark == mark and tally.is_telling]
        if matches and sum(matches) >= len(matches) / 2:
            return True
    return rows_above > 1 and bool(lone_gaps)


@dataclass
class _Tally:
    """The running sum and range of one column, to compare with a `candidate` for its total."""

    position: int
    mark: str
    candidate: float
    count: int = 0
    total: float = 0.0
    low: float = float("inf")
    high: float = float("-inf")

    @property
    def is_telling(self) -> bool:
        """A single number is its own total, and so are zeros."""
        return self.count > 1 and (self.low, self.high) != (0, 0)

    def add(self, cells: Sequence[str]) -> None:
        number = read_number(cells[self.position]).get(self.mark)
        if number is not None:
            self.count += 1
            self.total += number
            self.low = min(self.low, number)
            self.high = max(self.high, number)

    def matches(self) -> bool:
        """Tells whether the candidate is the column's sum or mean, but for its rounding."""
        size = abs(self.candidate)
        largest = max(-self.low, self.high)
        # A total of other rows too, or of unrounded ones, still dwarfs any one of them.
        if self.count > _FEW and size > 5 * largest:
            return True
        if self.candidate.is_integer():
            # A small whole number would too often be the rounded mean by chance.
            slack = min(0.5, size / 100)
        else:
            slack = 0.5 * 10.0 ** int(Decimal(repr(self.candidate)).as_tuple().exponent)
        is_mean = self.low < self.high and abs(self.candidate - self.total / self.count) <= slack
        is_sum = abs(self.candidate - self.total) <= slack + 1e-9 * largest and size != largest
        return is_mean or is_sum
