"""A table with a line for each step of each sequence, read as one with a line for each sequence.

Lines may come in any order, so the columns that are read are held in memory whole.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.core.answer_view import number
from demur.core.batch import Faults
from demur.core.context import meaning_of
from demur.core.ragged import as_column
from demur.errors import DataError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.tables import Chunk, Table
from demur.files.tables.cells import MISSING

# The columns of the journal's labelled export. A caller's own ids are context there, since one
# stay may be answered many times.
EXPORTED_SEQUENCE = "demur_sequence"
EXPORTED_STEP = "demur_step"

_LINES_AT_ONCE = 16_384


class _Layout(NamedTuple):
    """Where each sequence's lines are. Sequences are in the order of their first lines."""

    ids: list[str]
    order: Ints  # of all the lines, by sequence and then by step
    starts: Ints  # of each sequence, in that order
    repeats: Ints  # the places, in that order, of lines with the same step as the line before
    unordered: Ints  # those of lines with no step
    first_unordered: str  # where in the file, or empty

    def owner(self, place: int) -> int:
        return int(self.starts.searchsorted(place, "right")) - 1


class LongTable(Tensors):
    """Each line is one step. The step column only orders them, so a skipped number adds none.

    Any other column that is asked for must have one value for a whole sequence, on every line or
    on only some. The step column and a column of times give that of the last step.

    Where it is `forgiving`, a fault that belongs to one sequence is noted in `faults`.
    """

    time_column: str | None = None

    def __init__(self, lines: Table | Tensors, sequence_column: str, step_column: str) -> None:
        super().__init__(lines.name, {})
        if missing := [name for name in (sequence_column, step_column) if not lines.find(name)]:
            raise DataError(
                f"{lines.name} has no column named {listed(missing)}. Its columns are "
                f"{listed(lines.columns, 30)}. Name the column that tells the sequences apart in "
                "`sequence_column=`, and the one that orders their steps in `step_column=`."
            )
        self._lines = lines
        self.faults: Faults = {}  # by sequence, in the columns that have been read
        self.columns = lines.columns
        self.sequence_column = str(lines.find(sequence_column))
        self.step_column = str(lines.find(step_column))
        if self.sequence_column == self.step_column:
            raise DataError("`sequence_column=` and `step_column=` must name different columns.")

    def find(self, name: str) -> str | None:
        return self._lines.find(name)

    def row_shape(self, name: str) -> tuple[int, ...]:
        return ()

    def holds_integers(self, name: str) -> bool:
        return False

    @property
    def first_steps(self) -> Ints:
        """The line, counted from 0, that holds each sequence's first step."""
        return self._layout.order[self._layout.starts]

    @cached_property
    def _layout(self) -> _Layout:
        numbers: dict[str, int] = {}
        owners: list[int] = []
        steps = []
        first_unordered = ""
        id_column, step_column = self.sequence_column, self.step_column
        for chunk in self._lines.chunks([], [id_column], [step_column], rows=_LINES_AT_ONCE):
            for line, cell in enumerate(chunk.texts[id_column]):
                if cell is None:
                    raise DataError(f"{chunk.where(line)} has no {quoted(id_column)}. Fill it in.")
                owners.append(numbers.setdefault(cell, len(numbers)))
            steps.append(chunk.times[step_column])
            if not (first_unordered or (is_known := np.isfinite(steps[-1])).all()):
                first_unordered = chunk.where(int(is_known.argmin()))
        step_of_line, owner_of_line = np.concatenate(steps), np.array(owners)
        step_of_line[np.isinf(step_of_line)] = np.nan
        order = np.lexsort([step_of_line, owner_of_line])
        goes_on = np.diff(owner_of_line[order]) == 0
        return _Layout(
            ids=list(numbers),
            order=order,
            starts=np.flatnonzero(np.append(True, ~goes_on)),
            repeats=1 + np.flatnonzero(goes_on & (np.diff(step_of_line[order]) == 0)),
            unordered=np.flatnonzero(np.isnan(step_of_line[order])),
            first_unordered=first_unordered,
        )

    def sequences(self, channels: Sequence[str]) -> Array:
        """Returns a column of arrays of (steps, channels)."""
        layout = self._layout
        if layout.first_unordered and not self.forgiving:
            step_column = quoted(self.step_column)
            raise DataError(f"{layout.first_unordered} has no {step_column}. Fill it in.")
        if len(layout.repeats) and not self.forgiving:
            place = int(layout.repeats[0])
            step = self._read([], [self.step_column]).texts[self.step_column][place]
            raise DataError(
                f"{self._name_of(layout.owner(place))} has two lines whose "
                f"{quoted(self.step_column)} is {quoted(step)}. Merge them, or order the steps by "
                "a column that tells them apart."
            )
        for place in (*layout.repeats, *layout.unordered):
            self.faults[layout.owner(place)] = self.step_column
        values = self._read(channels).numbers
        if values.shape[1] != len(channels):
            raise DataError(f"Each channel of {self.name} must hold one value for each line.")
        return as_column(np.split(values, layout.starts[1:]))

    def chunks(
        self,
        numbers: Sequence[str],
        texts: Sequence[str] = (),
        times: Sequence[str] = (),
        *,
        rows: int = 4096,
    ) -> Iterator[Chunk]:
        ids = self._layout.ids
        lines = self._read(numbers, texts, times)
        moving = {self.step_column, *map(self.find, [*times, self.time_column or self.step_column])}
        whole = Chunk(
            numbers=np.empty((len(ids), len(numbers))),
            texts={},
            times={name: self._last(lines.times[name]) for name in times},
            prefix=f"{self.name} {self.sequence_column}",
            places=list(map(quoted, ids)),
        )
        for column, name in enumerate(numbers):
            values = lines.numbers[:, column]
            if self.find(name) not in moving:
                self._require_constant(name, values, spell=lambda value: number(value, 9))
            whole.numbers[:, column] = self._last(values)
        for name in texts:
            whole.texts[name] = self._one_text_each(name, lines.texts[name], moving)
        return (whole.take(slice(start, start + rows)) for start in range(0, len(ids), rows))

    def constant_columns(self, columns: Sequence[str]) -> list[str]:
        """Keeps the columns in which no sequence has two different values."""
        texts = self._read([], columns).texts
        return [name for name in columns if not self._varying(_coded(texts[name])[0])]

    def _one_text_each(
        self, name: str, cells: Sequence[str | None], moving: set[str | None]
    ) -> list[str | None]:
        codes, spellings = _coded(cells)
        if self.find(name) not in moving:
            self._require_constant(name, codes, spell=lambda code: spellings[int(code)])
        # Where all its lines say "NA" or "none", that may be a category's name.
        lines = self._last(np.where(np.isnan(codes), np.nan, np.arange(len(cells))))
        return [cells[int(line)] for line in np.fmax(lines, self._layout.starts)]

    def _read(
        self, numbers: Sequence[str], texts: Sequence[str] = (), times: Sequence[str] = ()
    ) -> Chunk:
        """Reads whole columns, with each sequence's lines together and in order."""
        order = self._layout.order
        whole = Chunk(np.empty((len(order), 0)), texts={}, times={}, prefix=self.name, places=())
        if not (numbers or texts or times):
            return whole
        self._lines.forgiving = self.forgiving
        parts = list(self._lines.chunks(numbers, texts, times, rows=_LINES_AT_ONCE))
        whole.numbers = np.concatenate([part.numbers for part in parts])[order]
        for name in texts:
            cells = [cell for part in parts for cell in part.texts[name]]
            whole.texts[name] = list(map(cells.__getitem__, order.tolist()))
        for name in times:
            whole.times[name] = np.concatenate([part.times[name] for part in parts])[order]
        return whole

    def _last(self, values: Floats) -> Floats:
        """Returns each sequence's last value that is no gap, or NaN if it has none."""
        places = np.where(np.isnan(values), -1, np.arange(len(values)))
        return np.append(values, np.nan)[np.maximum.reduceat(places, self._layout.starts)]

    def _varying(self, values: Floats) -> dict[int, tuple[float, float]]:
        """Gives the lowest and the highest value of each sequence in which those differ."""
        lowest = np.fmin.reduceat(values, self._layout.starts)
        highest = np.fmax.reduceat(values, self._layout.starts)
        sequences = np.flatnonzero(lowest < highest).tolist()
        return {sequence: (lowest[sequence], highest[sequence]) for sequence in sequences}

    def _require_constant(self, column: str, values: Floats, spell: Callable[[float], str]) -> None:
        varying = self._varying(values)
        # Where most sequences vary, the choice of the column is at fault, and none of them.
        if self.forgiving and len(varying) <= max(len(self._layout.ids) // 2, 1):
            self.faults = dict.fromkeys(varying, column) | self.faults
        elif varying:
            sequence = min(varying)
            both = " and ".join(quoted(spell(value)) for value in varying[sequence])
            raise DataError(
                f"{self._name_of(sequence)} has both {both} in {quoted(column)}, which must have "
                "one value for a whole sequence. Repeat it on each line, or give it once and leave "
                "the other lines empty.",
                feature=column,
            )

    def _name_of(self, sequence: int) -> str:
        return f"{self.name} {self.sequence_column} {quoted(self._layout.ids[sequence])}"


def _coded(cells: Sequence[str | None]) -> tuple[Floats, list[str]]:
    """Numbers the texts that differ in meaning, with NaN for a gap, and spells each."""
    spellings: list[str] = []
    by_meaning: dict[str, int] = {}
    codes: dict[str | None, float] = {}
    for cell in dict.fromkeys(cells):
        if cell and cell.lower() not in MISSING:
            codes[cell] = by_meaning.setdefault(meaning_of(cell), len(spellings))
            if codes[cell] == len(spellings):
                spellings.append(cell)
    return np.fromiter((codes.get(cell, np.nan) for cell in cells), float, len(cells)), spellings
