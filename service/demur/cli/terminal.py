"""Prints tables and users' text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demur.evaluation.formatting import TextTable


def printable(text: str) -> str:
    """Escapes control characters, so that a column's name can't steer the terminal."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def print_table(table: "TextTable") -> None:
    """Prints a table after a blank line, with names to the left and figures to the right."""
    lines = [[printable(str(cell)) for cell in row] for row in (table.header, *table.rows)]
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    print()
    for name, *cells in lines:
        print(name.ljust(name_width), *map(str.rjust, cells, widths), sep="  ")
