"""Prints tables and users' text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demur.evaluation.wording import Grid


def printable(text: str) -> str:
    """A column's name must not steer the terminal."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def print_grid(grid: "Grid") -> None:
    lines = [list(map(printable, line)) for line in (grid.header, *grid.rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    print()
    for name, *cells in lines:
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")
