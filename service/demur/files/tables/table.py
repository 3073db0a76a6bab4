"""What every format shares: finding columns by name, and turning their cells into chunks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from demur.arrays import Floats
from demur.core.names import folded, loose
from demur.errors import DataError, listed, quoted
from demur.files.tables.cells import CellError, Notation
from demur.spellings import DATES, MARKS, read_number, read_time

Role = Literal["number", "text", "time"]
Cells = Sequence[str] | Floats
Block = tuple[Sequence[int], Sequence[Cells]]  # each row's place in the file, and the columns

# What pandas calls an index that has no name.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_FRACTION = re.compile(r"-?\d*[.,]\d+")


@dataclass
class Chunk:
    """Consecutive rows of a table. An empty cell is NaN, or None among the texts."""

    numbers: Floats  # (rows, number columns)
    texts: dict[str, list[str | None]]
    times: dict[str, Floats]  # seconds since 1970, or plain numbers as they are
    prefix: str
    places: Sequence[int]

    def where(self, row: int) -> str:
        """Where a row of this chunk is in the file, such as "data.csv line 17"."""
        return f"{self.prefix} {self.places[row]}"

    def take(self, rows: slice) -> "Chunk":
        texts = {name: cells[rows] for name, cells in self.texts.items()}
        times = {name: cells[rows] for name, cells in self.times.items()}
        return Chunk(self.numbers[rows], texts, times, self.prefix, self.places[rows])


class Table(ABC):
    """A file of rows under named `columns`, which is never held in memory whole."""

    unit = "row"
    favours_point = True  # whether 1.234 is a fraction when no other cell says
    forgiving = False  # whether a cell that is no number is left for the check of its row
    takes_all_gaps = False  # whether a line of empty cells could be a row
    stride = 1  # of rows that are pictures, only one in so many is read

    def __init__(self, path: Path, header: Sequence[str], decimal: str | None) -> None:
        self.path = path
        self.name = path.name
        self._names = [name.strip() for name in header]
        self._marks = (decimal,) if decimal else MARKS
        self.columns = [name for name in self._names if not _UNNAMED.fullmatch(name)]

    @abstractmethod
    def _blocks(self, wanted: Sequence[tuple[int, Role]], rows: int) -> Iterator[Block]:
        """The wanted columns, by position: as text, or as floats where the file holds those."""

    def find(self, name: str) -> str | None:
        """The column that `name` means: the same name, or else one spelled nearly like it."""
        for key in (str, folded, loose):
            meant = key(name)
            found = [column for column in self.columns if key(column) == meant]
            if len(found) > 1:
                raise DataError(
                    f"{self.path.name} has more than one column for {quoted(name)}: "
                    f"{listed(found)}. Rename or remove all but one."
                )
            if found:
                return found[0]
        return None

    def nameless(self) -> list[int]:
        """The columns, counted from 1, that hold values but have no name and are no index."""
        blank = [at for at, name in enumerate(self._names) if not name]
        if not blank:
            return []
        _, block = next(self._blocks([(at, "text") for at in blank], 1024), ((), ()))
        # An index comes first, and holds no fractions.
        return [
            at + 1
            for at, cells in zip(blank, block, strict=False)
            if any(cell.strip() if at else _FRACTION.fullmatch(cell) for cell in cells)
        ]

    def chunks(
        self,
        numbers: Sequence[str],
        texts: Sequence[str] = (),
        times: Sequence[str] = (),
        *,
        rows: int = 4096,
    ) -> Iterator[Chunk]:
        """Read the named columns from the start, at most `rows` rows at a time."""
        at = self._locate(numbers, texts, times)
        wanted: list[tuple[int, Role]] = [(at[name], "number") for name in numbers]
        wanted += [(at[name], "text") for name in texts]
        wanted += [(at[name], "time") for name in times]
        # A file has one decimal mark, but each column of dates has its own order.
        evidence = self._evidence(wanted[: len(numbers)])
        decimals = Notation(read_number, self._marks, evidence, self.favours_point, self.forgiving)
        prefix = f"{self.path.name} {self.unit}"
        dates = {}
        for name in times:
            evidence = self._evidence([(at[name], "time")])
            dates[name] = Notation(read_time, self._marks + DATES, evidence, self.favours_point)

        def floats(name: str, notation: Notation, cells: Cells, chunk: Chunk) -> Floats:
            try:
                return notation.column(cells)
            except CellError as error:
                where = f"{chunk.where(error.row)}, column {quoted(self._names[at[name]])}"
                raise DataError(f"{where}: {error}", feature=name) from None

        chunk = None
        for places, block in self._blocks(wanted, rows):
            columns = iter(block)
            chunk = Chunk(np.empty((len(places), len(numbers))), {}, {}, prefix, places)
            for index, name in enumerate(numbers):
                chunk.numbers[:, index] = floats(name, decimals, next(columns), chunk)
            for name in texts:
                chunk.texts[name] = [cell.strip() or None for cell in next(columns)]
            for name in times:
                chunk.times[name] = floats(name, dates[name], next(columns), chunk)
            yield chunk
        if chunk is None:
            raise DataError(f"{self.path.name} has a header but no rows.")

    def _locate(self, *groups: Sequence[str]) -> dict[str, int]:
        found = {name: self.find(name) for group in groups for name in group}
        if missing := [name for name, column in found.items() if column is None]:
            joined = len(self.columns) == 1 and " " in self.columns[0]
            advice = " Separate them with commas, semicolons, tabs or bars." if joined else ""
            raise DataError(
                f"{self.path.name} has no column named {listed(missing)}. "
                f"Its columns are {listed(self.columns, 30)}.{advice}"
            )
        for group in groups:
            claimed: dict[str | None, str] = {}
            for name in group:
                if (other := claimed.setdefault(found[name], name)) != name:
                    raise DataError(
                        f"{self.path.name} has one column, {quoted(found[name])}, for both "
                        f"{quoted(other)} and {quoted(name)}. Give each its own."
                    )
        return {name: self._names.index(column) for name, column in found.items() if column}

    def _evidence(self, wanted: Sequence[tuple[int, Role]]) -> Iterator[str]:
        """A second pass over some columns, which starts only if a cell is ambiguous."""
        for _, block in self._blocks(wanted, 1024):
            for cells in block:
                if not isinstance(cells, np.ndarray):
                    yield from cells
