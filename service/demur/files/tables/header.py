"""Finds the header of delimited text, and refuses one that is in doubt.

The standard library's sniffer tells the separator from the header's line alone, since rows would
mislead it with their decimal commas. No sniffer is asked where the header is: they look for the
most regular rows, and so can pass over rows of data as a title.
"""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from demur.core.names import loose
from demur.errors import listed
from demur.files.tables.cells import MISSING
from demur.spellings import read_number, read_time

Rows = Sequence[Sequence[str]]

_SEPARATORS = "\t;|,"  # the comma is last, since a name may hold one
_SNIFFED_LENGTH = 1000  # the sniffer's time grows faster than a line's length
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*$', re.IGNORECASE)


class Header(NamedTuple):
    """A file's column names, and where they stand."""

    names: list[str]
    separator: str
    lines_above: int


def find_header(lines: Sequence[str], expect: Sequence[str], decimal: str | None) -> Header | None:
    """Finds the header among a file's first lines, or returns None if they are all blank.

    It is the first line with the most of the names that the caller expects. Among equals, a line
    that is as wide as the next one goes before a title or a comment.
    """
    declared = _EXCEL_SEPARATOR_LINE.match(lines[0]) if lines else None
    expected = {loose(name) for name in expect}
    header, best = None, (-1, False, False)
    for lines_above in range(1 if declared else 0, len(lines)):
        separator = declared[1] if declared else _sniffed_separator(lines[lines_above:], decimal)
        records = csv.reader(lines[lines_above:], delimiter=separator, skipinitialspace=True)
        cells = next(records)
        if not filled_width(cells):
            continue
        below = next(filter(filled_width, records), [])
        is_comment = cells[0].startswith("#")
        if is_comment and loose(cells[0]) not in expected and loose(cells[0][1:]) in expected:
            cells[0] = cells[0][1:]  # numpy.savetxt writes its header as a comment
        known_names = len(expected.intersection(map(loose, cells)))
        could_be_names = header is None or not any(map(read_number, cells))
        likeness = (known_names, could_be_names and _is_as_wide(cells, below), not is_comment)
        if likeness > best:
            header, best = Header(cells, separator=separator, lines_above=lines_above), likeness
        # The rows have begun, and to choose a later header would drop them silently.
        if known_names and any(map(read_number, below)):
            break
    return header


def filled_width(cells: Sequence[str]) -> int:
    """Counts the cells, leaving out empty ones at the end."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def _sniffed_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Returns the separator of the first line."""
    sniffer = csv.Sniffer()
    # A mark that the next lines lack is more likely part of a name, as in `TP53|7157`.
    next_lines = "".join(lines[1:10])
    sniffer.preferred = sorted(_SEPARATORS, key=lambda mark: mark not in next_lines)
    try:
        return sniffer.sniff(lines[0][:_SNIFFED_LENGTH], _SEPARATORS).delimiter
    except csv.Error:  # a single column, in which 1,5 is either a ragged row or a number
        return ";" if decimal == "," else ","


def _is_as_wide(names: Sequence[str], below: Sequence[str]) -> bool:
    return 1 < filled_width(names) <= len(below) and filled_width(below) <= len(names)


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
