"""What every format shares: finding columns by name, and turning their cells into chunks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.core.names import folded, loose
from demur.errors import DataError, listed, quoted
from demur.files.tables.cells import CellError, Notation, NumberNotation, TimeNotation
from demur.spellings import MARKS

Cells = Sequence[str] | Floats  # floats where the file holds those, and otherwise text

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # pandas' words for a nameless index
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_SCANNED_ROWS = 1024  # at a time, where cells are only looked at


class WantedColumn(NamedTuple):
    """A column for a format to read."""

    position: int  # from 0
    read_as: Literal["number", "text", "time"]


class Block(NamedTuple):
    """Consecutive rows as a format supplies them, before their text is parsed."""

    places: Sequence[int | str]  # each row's number in the file, or its name
    columns: Sequence[Cells]  # in the order in which they were wanted


@dataclass
class Chunk:
    """Consecutive rows of a table. An empty cell is NaN, or None among the texts."""

    numbers: Floats  # (rows, number columns)
    texts: dict[str, list[str | None]]
    times: dict[str, Floats]  # seconds since 1970, or plain numbers as they are
    prefix: str  # of a place in a message, such as "data.csv line"
    places: Sequence[int | str]

    def where(self, row: int) -> str:
        """Says where a row of this chunk is in the file, such as "data.csv line 17"."""
        return f"{self.prefix} {self.places[row]}"

    def take(self, rows: slice) -> "Chunk":
        return Chunk(
            numbers=self.numbers[rows],
            texts={name: cells[rows] for name, cells in self.texts.items()},
            times={name: cells[rows] for name, cells in self.times.items()},
            prefix=self.prefix,
            places=self.places[rows],
        )


class Table(ABC):
    """A file of rows under named `columns`, which is never held in memory whole."""

    unit = "row"  # what a message calls a place in the file
    favours_point = True  # whether 1.234 is a fraction when no other cell says
    forgiving = False  # whether a cell that is no number is left for the check of its row
    takes_all_gaps = False  # whether a line of empty cells could be a row
    holds_live_context = False  # whether an empty cell is a key that the caller didn't send
    free_text: str | None = None  # a column whose cells may say anything, or nothing
    stride = 1  # of rows that are pictures, only one in so many is read

    def __init__(self, path: Path, header: Sequence[str], decimal: str | None) -> None:
        self.path = path
        self.name = path.name
        self._names = [name.strip() for name in header]
        self._marks = (decimal,) if decimal else MARKS
        self.columns = [name for name in self._names if not _UNNAMED.fullmatch(name)]

    @abstractmethod
    def _blocks(self, wanted: Sequence[WantedColumn], rows: int) -> Iterator[Block]:
        """Reads the wanted columns from the start of the file, at most `rows` rows at a time."""

    def find(self, name: str) -> str | None:
        """Returns the column that `name` means: the same name, or else one spelled nearly so."""
        for spelling in (str, folded, loose):
            meant = spelling(name)
            matches = [column for column in self.columns if spelling(column) == meant]
            if len(matches) > 1:
                raise DataError(
                    f"{self.name} has more than one column for {quoted(name)}: "
                    f"{listed(matches)}. Rename or remove all but one."
                )
            if matches:
                return matches[0]
        return None

    def nameless(self) -> list[int]:
        """Lists the columns, counted from 1, that hold values but have no name and are no index."""
        wanted = [
            WantedColumn(position, "text") for position, name in enumerate(self._names) if not name
        ]
        block = next(self._blocks(wanted, _SCANNED_ROWS), None) if wanted else None
        if block is None:
            return []
        nameless = []
        for column, cells in zip(wanted, block.columns, strict=True):
            # An index comes first, and holds no fractions.
            is_value = _FRACTION.fullmatch if column.position == 0 else str.strip
            if any(is_value(cell) for cell in cells):
                nameless.append(column.position + 1)
        return nameless

    def chunks(
        self,
        numbers: Sequence[str],
        texts: Sequence[str] = (),
        times: Sequence[str] = (),
        *,
        rows: int = 4096,
    ) -> Iterator[Chunk]:
        """Reads the named columns from the start, at most `rows` rows at a time."""
        positions = self._positions(numbers, texts, times)
        number_columns = [WantedColumn(positions[name], "number") for name in numbers]
        text_columns = [WantedColumn(positions[name], "text") for name in texts]
        time_columns = [WantedColumn(positions[name], "time") for name in times]
        # A file has one decimal mark, but each column of dates has its own order.
        number_notation = NumberNotation(
            self._evidence(number_columns),
            marks=self._marks,
            favours_point=self.favours_point,
            forgiving=self.forgiving,
        )
        time_notations = [
            TimeNotation(
                self._evidence([column]), marks=self._marks, favours_point=self.favours_point
            )
            for column in time_columns
        ]

        def parse(name: str, notation: Notation, cells: Cells, chunk: Chunk) -> Floats:
            try:
                return notation.column(cells)
            except CellError as error:
                where = f"{chunk.where(error.row)}, column {quoted(self._names[positions[name]])}"
                raise DataError(f"{where}: {error}", feature=name) from None

        chunk = None
        for block in self._blocks([*number_columns, *text_columns, *time_columns], rows):
            chunk = Chunk(
                numbers=np.empty((len(block.places), len(numbers))),
                texts={},
                times={},
                prefix=f"{self.name} {self.unit}",
                places=block.places,
            )
            columns = iter(block.columns)
            for index, name in enumerate(numbers):
                chunk.numbers[:, index] = parse(name, number_notation, next(columns), chunk)
            for name in texts:
                chunk.texts[name] = [cell.strip() or None for cell in next(columns)]
            for name, notation in zip(times, time_notations, strict=True):
                chunk.times[name] = parse(name, notation, next(columns), chunk)
            yield chunk
        if chunk is None:
            raise DataError(f"{self.name} has a header but no rows.")

    def _positions(self, *groups: Sequence[str]) -> dict[str, int]:
        """Finds each name's column. No two names of one group may share a column."""
        columns = {name: self.find(name) for group in groups for name in group}
        if missing := [name for name, column in columns.items() if column is None]:
            message = (
                f"{self.name} has no column named {listed(missing)}. "
                f"Its columns are {listed(self.columns, 30)}."
            )
            if len(self.columns) == 1 and " " in self.columns[0]:
                message += " Separate them with commas, semicolons, tabs or bars."
            raise DataError(message)
        for group in groups:
            first_names: dict[str | None, str] = {}
            for name in group:
                first_name = first_names.setdefault(columns[name], name)
                if first_name != name:
                    raise DataError(
                        f"{self.name} has one column, {quoted(columns[name])}, for both "
                        f"{quoted(first_name)} and {quoted(name)}. Give each its own."
                    )
        return {name: self._names.index(column) for name, column in columns.items() if column}

    def _evidence(self, wanted: Sequence[WantedColumn]) -> Iterator[str]:
        """Yields some columns' text in a second pass, which starts only if a cell is ambiguous."""
        for block in self._blocks(wanted, _SCANNED_ROWS):
            for cells in block.columns:
                if not isinstance(cells, np.ndarray):
                    yield from cells
