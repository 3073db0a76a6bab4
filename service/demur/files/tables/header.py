"""Finds the separator and the header of delimited text, and refuses a header that is in doubt.

No library's sniffer does this safely. They look for the most regular rows, so they can pass over
rows of data as a title, or cut 1,5;2,5 at its commas. Here the caller's own column names decide.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from demur.core.names import loose
from demur.errors import listed
from demur.files.tables.cells import MISSING
from demur.spellings import read_number, read_time

Rows = Sequence[Sequence[str]]

_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*$', re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines_above: int


class _Likeness(NamedTuple):
    """How much a record looks like the header. An earlier field outweighs all later ones."""

    expected_names: int
    heads_the_next_record: bool
    is_no_comment: bool
    could_be_names: bool
    width: int


def find_header(lines: Sequence[str], expect: Sequence[str], decimal: str | None) -> Header | None:
    """Returns the record that looks most like a header, under any separator.

    Of equals it takes the first. It returns None if all the lines are blank.
    """
    declared = _EXCEL_SEPARATOR_LINE.match(lines[0]) if lines else None
    if declared:
        separators = declared[1]
        lines = ["", *lines[1:]]
    else:
        # The order matters only in a file of one column, where 1,5 is either ragged or a number.
        separators = ";\t|," if decimal == "," else ",;\t|"
    expected = {loose(name) for name in expect}
    by_likeness: dict[_Likeness, Header] = {}
    for separator in separators:
        for likeness, header in _candidates(lines, separator, expected):
            by_likeness.setdefault(likeness, header)
    return by_likeness[max(by_likeness)] if by_likeness else None


def filled_width(cells: Sequence[str]) -> int:
    """Counts the cells, leaving out empty ones at the end."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def _candidates(
    lines: Sequence[str], separator: str, expected: set[str]
) -> Iterator[tuple[_Likeness, Header]]:
    """Rates each record that could be the header under this separator."""
    records = list(_filled_records(lines, separator))
    for index, record in enumerate(records):
        cells = record.names
        below = records[index + 1].names if index + 1 < len(records) else []
        is_comment = cells[0].startswith("#")
        if is_comment and loose(cells[0]) not in expected and loose(cells[0][1:]) in expected:
            cells = [cells[0][1:], *cells[1:]]  # numpy.savetxt writes its header as a comment
        width = filled_width(cells)
        could_be_names = index == 0 or not any(map(read_number, cells))
        same_width = width <= len(below) and filled_width(below) <= len(cells)
        likeness = _Likeness(
            expected_names=len(expected.intersection(map(loose, cells))),
            heads_the_next_record=could_be_names and width > 1 and same_width,
            is_no_comment=not is_comment,
            could_be_names=could_be_names,
            width=width,
        )
        yield likeness, record._replace(names=cells)
        # The rows have begun, and to choose a later header would drop them silently.
        if likeness.expected_names and any(map(read_number, below)):
            return


def _filled_records(lines: Sequence[str], separator: str) -> Iterator[Header]:
    """Yields each record that isn't blank, as the header that it would be."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    lines_above = 0
    for cells in reader:
        if filled_width(cells):
            yield Header(names=cells, separator=separator, lines_above=lines_above)
        lines_above = reader.line_num


def header_fault(names: Sequence[str], rows: Rows) -> str | None:
    """Says so if the header is really a row of data, judging by the first few rows under it."""
    columns = [
        (name, cells)
        for name, cells in zip(names, _columns(rows), strict=False)
        if not _is_missing(name)
    ]
    if any(not read_number(name) and _mostly_numbers(cells) for name, cells in columns):
        return None  # a word above numbers is a name

    # Names may be numbers too: positions, years or wavelengths.
    numeric_names = _numbers([name for name, _ in columns])
    steps = {after - before for before, after in pairwise(numeric_names)}
    names_count_up = steps == {1} or list(names) == ["0"]
    names_are_sorted = all(step > 0 for step in steps) or all(step < 0 for step in steps)

    def is_like_its_column(name: str, cells: list[str]) -> bool:
        if not read_number(name):
            return name in cells or bool(cells and read_time(name) and read_time(cells[0]))
        if names_count_up or not _mostly_numbers(cells):
            return False
        return not names_are_sorted or _is_near(name, cells)

    alike = sum(is_like_its_column(name, cells) for name, cells in columns)
    # Words need more evidence: a column may well be named after one of its values, as `spam` is.
    fewest_alike = 1 if numeric_names else 3
    if alike < max(fewest_alike, len(columns) / 2):
        return None
    return (
        f"looks like a row of data ({listed(names, 4)}), so the file has no header. Add a first "
        "line that names the columns, with a letter in each name."
    )


def first_row_fault(rows: Rows) -> str | None:
    """Says so if the first row is really a second line of header, with units or descriptions."""
    if len(rows) < 3 or any(map(read_time, rows[0])):
        return None
    first_row = rows[0]
    words = [
        cell
        for cell, below in zip(first_row, _columns(rows[1:]), strict=False)
        if not _is_missing(cell) and below and all(map(read_number, below))
    ]
    # One word is more likely a slip, unless the row's other cells are all empty.
    others_are_empty = len(first_row) > 1 and len(_present(first_row)) == 1
    if len(words) < (1 if others_are_empty else 2):
        return None
    return (
        f"has words above columns of numbers ({listed(words, 4)}), as a second line of header "
        "does. Keep one line of names, and remove the other."
    )


def _columns(rows: Rows) -> list[list[str]]:
    """Returns the cells of each column, without the missing ones."""
    return [_present(cells) for cells in zip_longest(*rows, fillvalue="")]


def _present(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if not _is_missing(cell)]


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def _numbers(cells: Sequence[str]) -> list[float]:
    """Returns the cells that are numbers, each under the first decimal mark that fits it."""
    return [next(iter(readings.values())) for readings in map(read_number, cells) if readings]


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return len(_numbers(cells)) > len(cells) / 2


def _is_near(name: str, cells: Sequence[str]) -> bool:
    """Tells whether a number lies no further outside the cells' range than that range is wide."""
    (number,) = _numbers([name])
    values = _numbers(cells)
    low, high = min(values), max(values)
    return 2 * low - high <= number <= 2 * high - low
