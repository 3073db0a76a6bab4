"""Settles how a file writes its numbers or dates, and holds every cell to that."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from demur.arrays import Floats
from demur.errors import quoted
from demur.spellings import MARKS, Readings, read_number

MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "+nan", "nat", "null", "none"}
PLAIN_NUMBERS = "Write a plain number, with no unit or symbol, and leave a missing value empty."


class CellError(Exception):
    def __init__(self, row: int, cell: str, fault: str) -> None:
        super().__init__(f"{quoted(cell.strip())} {fault}")
        self.row = row


class Notation:
    """The styles (decimal marks, orders of day and month) that fit every cell read so far.

    A cell on which they disagree is settled by `evidence`, all the cells from the start of the
    file, so the answer is the same wherever the chunks are cut.
    """

    def __init__(
        self,
        read: Callable[[str], Readings],
        styles: Iterable[str],
        evidence: Iterable[str],
        favours_point: bool,
        forgiving: bool = False,
    ) -> None:
        """If `forgiving`, a cell that means nothing in any style is read as infinite."""
        self._forgiving = forgiving
        self._read = read
        self._styles = set(styles)
        self._evidence = evidence
        self._favours_point = favours_point

    def column(self, cells: Sequence[str] | Floats) -> Floats:
        values = cells if isinstance(cells, np.ndarray) else self._parse(cells)
        if not self._forgiving and len(infinite := np.flatnonzero(np.isinf(values))):
            row = int(infinite[0])
            raise CellError(row, str(cells[row]), "is infinite. Correct it or remove the row.")
        return values

    def _parse(self, cells: Sequence[str]) -> Floats:
        # float() is the fast path wherever it agrees with the careful one. It takes 1_000 too.
        joined = "".join(cells)
        no_point = "." not in joined and self._styles <= set(MARKS)
        if "_" in joined or not (no_point or self._styles == {"."}):
            return np.array([self._cell(row, cell) for row, cell in enumerate(cells)])
        plain = [cell.replace(",", ".") for cell in cells] if self._styles == {","} else cells
        with suppress(ValueError):
            return np.fromiter(map(float, plain), np.float64, len(cells))
        values = np.empty(len(cells))
        for row, cell in enumerate(plain):
            try:
                values[row] = float(cell)
            except ValueError:
                values[row] = self._cell(row, cells[row])
        return values

    def _cell(self, row: int, cell: str) -> float:
        if cell.strip().lower() in MISSING:
            return np.nan
        readings = self._read(cell)
        if self._forgiving and not readings:
            return np.inf
        if len({readings[style] for style in self._styles & readings.keys()}) > 1:
            self._settle()
        self._styles &= readings.keys()
        values = {readings[style] for style in self._styles}
        if len(values) == 1:
            return values.pop()
        raise CellError(row, cell, self._fault(readings))

    def _settle(self) -> None:
        commas = False
        for cell in self._evidence:
            commas = commas or "," in cell
            self._styles = self._styles & self._read(cell).keys() or self._styles
            if len(self._styles) == 1:
                return
        if self._favours_point and not commas and "." in self._styles:
            self._styles = {"."}

    def _fault(self, readings: Readings) -> str:
        if self._styles >= set(MARKS):
            return (
                f"could be {readings['.']:g} or {readings[',']:g}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        if self._read is read_number:
            if readings:
                return (
                    "does not fit the decimal mark of the other numbers, or of --decimal. "
                    "Use one mark throughout."
                )
            return f"is not a number. {PLAIN_NUMBERS}"
        if self._styles:
            fault = "has no clear order of day, month and year"
        else:
            fault = "is not written like the rest of the column" if readings else "is not a date"
        return f"{fault}. Write dates like 2024-01-31 or 2024-01-31 09:30:00."
