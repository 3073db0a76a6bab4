"""Turns cells into numbers or times, and holds them all to one way of writing."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from demur.arrays import Floats
from demur.errors import quoted
from demur.spellings import DATES, MARKS, Readings, read_number, read_time

MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "+nan", "nat", "null", "none"}
PLAIN_NUMBERS = "Write a plain number, with no unit or symbol, and leave a missing value empty."


class CellError(Exception):
    """A cell that can't be read. The caller knows the file and the column, and adds them."""

    def __init__(self, row: int, cell: str, fault: str) -> None:
        super().__init__(f"{quoted(cell.strip())} {fault}")
        self.row = row


class Notation(ABC):
    """Reads cells in the styles (decimal marks, orders of day and month) that fit all so far.

    A cell on which those styles disagree is settled by `evidence`, which gives all the cells from
    the start of the file, so the answer is the same wherever the chunks are cut. A cell that is
    still ambiguous is refused.

    If `favours_point`, 1.234 is a fraction where no cell holds a comma. If `forgiving`, a cell that
    means nothing in any style is read as infinite.
    """

    def __init__(
        self, styles: Iterable[str], evidence: Iterable[str], favours_point: bool, forgiving: bool
    ) -> None:
        self._styles = set(styles)
        self._evidence = evidence
        self._favours_point = favours_point
        self._forgiving = forgiving

    @abstractmethod
    def _read(self, cell: str) -> Readings:
        """Returns the cell's value in each style that fits it."""

    @abstractmethod
    def _fault(self, readings: Readings) -> str:
        """Says why a cell with these readings is refused, and what to do."""

    def column(self, cells: Sequence[str] | Floats) -> Floats:
        """Returns the cells' values, with NaN for a missing one, or raises CellError."""
        values = cells if isinstance(cells, np.ndarray) else self._parse_column(cells)
        infinite = np.isinf(values)
        if infinite.any() and not self._forgiving:
            row = int(infinite.argmax())
            raise CellError(row, str(cells[row]), "is infinite. Correct it or remove the row.")
        return values

    def _parse_column(self, cells: Sequence[str]) -> Floats:
        if not self._float_can_read(cells):
            return np.array([self._parse_cell(row, cell) for row, cell in enumerate(cells)])
        with_points = [cell.replace(",", ".") for cell in cells] if self._styles == {","} else cells
        with suppress(ValueError):
            return np.fromiter(map(float, with_points), np.float64, len(cells))
        values = np.empty(len(cells))
        for row, cell in enumerate(with_points):
            try:
                values[row] = float(cell)
            except ValueError:
                values[row] = self._parse_cell(row, cells[row])
        return values

    def _float_can_read(self, cells: Sequence[str]) -> bool:
        """Tells whether the much quicker float() is right about each cell that it accepts."""
        text = "".join(cells)
        if "_" in text:  # it would take 1_000
            return False
        return self._styles == {"."} or ("." not in text and self._styles <= set(MARKS))

    def _parse_cell(self, row: int, cell: str) -> float:
        if cell.strip().lower() in MISSING:
            return np.nan
        readings = self._read(cell)
        if self._forgiving and not readings:
            return np.inf
        if len({readings[style] for style in self._styles & readings.keys()}) > 1:
            self._settle_style()
        self._styles &= readings.keys()
        values = {readings[style] for style in self._styles}
        if len(values) == 1:
            return values.pop()
        if self._styles >= set(MARKS):
            raise CellError(
                row,
                cell,
                f"could be {readings['.']:g} or {readings[',']:g}. "
                'Name the decimal mark with `decimal="."` or `decimal=","`',
            )
        raise CellError(row, cell, self._fault(readings))

    def _settle_style(self) -> None:
        """Reads the evidence until only one style is left."""
        saw_comma = False
        for cell in self._evidence:
            if "," in cell:
                saw_comma = True
            # A cell that fits no style is no evidence. It is refused when its own turn comes.
            if fitting := self._styles & self._read(cell).keys():
                self._styles = fitting
            if len(self._styles) == 1:
                return
        if self._favours_point and not saw_comma and "." in self._styles:
            self._styles = {"."}


class NumberNotation(Notation):
    """Reads numbers that all have the same decimal mark, which is one of `marks`."""

    def __init__(
        self, evidence: Iterable[str], *, marks: Sequence[str], favours_point: bool, forgiving: bool
    ) -> None:
        super().__init__(marks, evidence, favours_point, forgiving)

    def _read(self, cell: str) -> Readings:
        return read_number(cell)

    def _fault(self, readings: Readings) -> str:
        if not readings:
            return f"is not a number. {PLAIN_NUMBERS}"
        return (
            "does not fit the decimal mark of the other numbers, or of `decimal=`. "
            "Use one mark throughout."
        )


class TimeNotation(Notation):
    """Reads a column of dates in one order, of times of day, or of plain numbers."""

    def __init__(
        self, evidence: Iterable[str], *, marks: Sequence[str] = MARKS, favours_point: bool = True
    ) -> None:
        super().__init__([*marks, *DATES], evidence, favours_point, forgiving=False)

    def _read(self, cell: str) -> Readings:
        return read_time(cell)

    def _fault(self, readings: Readings) -> str:
        if not readings:
            fault = "is not a date"
        elif self._styles:
            fault = "has no clear order of day, month and year"
        else:
            fault = "is not written like the rest of the column"
        return f"{fault}. Write dates like 2024-01-31 or 2024-01-31 09:30:00."
