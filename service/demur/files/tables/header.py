"""Finds the separator and the header in the first lines of delimited text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from demur.core.names import loose
from demur.spellings import read_number


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines_above: int


def find_header(lines: Sequence[str], expect: Sequence[str], decimal: str | None) -> Header | None:
    """The record that looks most like a header, under any separator; the first of equals."""
    declared = re.match(r'"?sep=([^"\r\n])"?[,;\s]*$', lines[0], re.IGNORECASE) if lines else None
    if declared:
        separators, lines = declared[1], ["", *lines[1:]]
    else:
        # The order matters only in a file of one column, where 1,5 is either ragged or a number.
        separators = ";\t|," if decimal == "," else ",;\t|"
    wanted = {loose(name) for name in expect}
    ranked = [each for separator in separators for each in _candidates(lines, separator, wanted)]
    return max(ranked, key=lambda each: each[0])[1] if ranked else None


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _candidates(
    lines: Sequence[str], separator: str, wanted: set[str]
) -> Iterator[tuple[tuple[int, ...], Header]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    for cells in reader:
        if filled_width(cells):
            records.append((cells, start))
        start = reader.line_num
    for index, ((cells, start), (below, _)) in enumerate(pairwise([*records, ([], 0)])):
        comment = cells[0].startswith("#")
        if comment and loose(cells[0]) not in wanted and loose(cells[0][1:]) in wanted:
            cells = [cells[0][1:], *cells[1:]]  # numpy.savetxt writes its header as a comment
        named = wanted.intersection(map(loose, cells))
        width = filled_width(cells)
        wordy = index == 0 or not any(map(read_number, cells))
        fits = wordy and width > 1 and filled_width(below) <= len(cells) and width <= len(below)
        yield (len(named), fits, not comment, wordy, width), Header(cells, separator, start)
        # The rows have begun, and to choose a later header would drop them silently.
        if named and any(map(read_number, below)):
            return
