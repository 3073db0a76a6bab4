"""Finds a header that is really a row of data, and a first row that is really more header."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest

from demur.errors import listed
from demur.files.tables.cells import MISSING
from demur.spellings import read_number, read_time

Rows = Sequence[Sequence[str]]


def header_fault(names: Sequence[str], rows: Rows) -> str | None:
    """`rows` are the first few under the `names`."""
    columns = [_values(cells) for cells in zip_longest(*rows, fillvalue="")]
    named = [(name, cells) for name, cells in zip(names, columns, strict=False) if _values([name])]
    if any(not _number(name) and _holds_numbers(cells) for name, cells in named):
        return None
    numbers = [_number(name)[0] for name, _ in named if _number(name)]
    steps = {after - before for before, after in pairwise(numbers)}
    in_order = all(step > 0 for step in steps) or all(step < 0 for step in steps)

    def belongs(name: str, cells: list[str]) -> bool:
        if not _number(name):
            return name in cells or bool(read_time(name) and cells and read_time(cells[0]))
        # Names may be numbers too: positions, years or wavelengths.
        counts = steps == {1} or (len(names) == 1 and name == "0")
        return _holds_numbers(cells) and not counts and (not in_order or _among(name, cells))

    # A column may well be named after one of its values, as `spam` is.
    alike = sum(belongs(name, cells) for name, cells in named)
    if 2 * alike < len(named) or alike < (1 if numbers else 3):
        return None
    return (
        f"looks like a row of data ({listed(names, 4)}), so the file has no header. Add a first "
        "line that names the columns, with a letter in each name."
    )


def first_row_fault(rows: Rows) -> str | None:
    """Units or descriptions under the names would otherwise be read as values."""
    if len(rows) < 3 or any(map(read_time, rows[0])):
        return None
    below = zip_longest(*rows[1:], fillvalue="")
    pairs = [(cell, _values(cells)) for cell, cells in zip(rows[0], below, strict=False)]
    words = [
        cell for cell, cells in pairs if _values([cell]) and cells and all(map(_number, cells))
    ]
    # One word among other values is more likely a slip.
    if not words or (len(words) == 1 and (len(rows[0]) == 1 or len(_values(rows[0])) > 1)):
        return None
    return (
        f"has words above columns of numbers ({listed(words, 4)}), as a second line of header "
        "does. Keep one line of names, and remove the other."
    )


def _values(cells: Sequence[str]) -> list[str]:
    return [cell for cell in map(str.strip, cells) if cell.lower() not in MISSING]


def _number(cell: str) -> list[float]:
    return list(read_number(cell).values())


def _holds_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(_number, cells))) > len(cells)


def _among(name: str, cells: Sequence[str]) -> bool:
    values = [value for cell in cells for value in _number(cell)[:1]]
    low, high = min(values), max(values)
    return 2 * low - high <= _number(name)[0] <= 2 * high - low
