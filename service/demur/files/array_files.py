"""Named arrays with rows on their first axis, read in chunks as a table is."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from demur.arrays import Array, Floats
from demur.core.instances import is_gap
from demur.errors import DataError, cause, listed, quoted
from demur.files.tables import Chunk
from demur.files.tables.cells import CellError, Notation, TimeNotation
from demur.spellings import read_number


class Tensors:
    """Arrays in memory, with the methods and the switches of a Table."""

    folder = Path()  # from which any paths among them start
    forgiving = False
    takes_all_gaps = False
    holds_live_context = False
    stride = 1

    def __init__(self, name: str, arrays: Mapping[str, Array]) -> None:
        self.name = name
        self._arrays = {key: array for key, array in arrays.items() if array.ndim}
        self.columns = list(self._arrays)

    def find(self, name: str) -> str | None:
        return name if name in self._arrays else None

    def row_shape(self, name: str) -> tuple[int, ...]:
        return self._arrays[name].shape[1:]

    def holds_integers(self, name: str) -> bool:
        return self._arrays[name].dtype.kind in "iub"

    def holds_objects(self, name: str) -> bool:
        return self._arrays[name].dtype.hasobject

    def whole(self, name: str) -> Array:
        """Returns all of one array."""
        outline = self._arrays[name]
        return next(self._parts(name, len(outline))) if len(outline) else outline

    def chunks(
        self,
        numbers: Sequence[str],
        texts: Sequence[str] = (),
        times: Sequence[str] = (),
        *,
        rows: int = 4096,
    ) -> Iterator[Chunk]:
        """Reads the named arrays. One among `numbers` gives a column for each value in a row."""
        names = list(dict.fromkeys([*numbers, *texts, *times]))
        self._check(names, [*texts, *times])
        notations = {name: self._notation(name) for name in times}
        start = 0
        for parts in zip(*(self._parts(name, rows) for name in names), strict=True):
            part = dict(zip(names, parts, strict=True))
            stop = start + len(parts[0])
            floats = [self._floats(name, part[name]) for name in numbers]
            yield Chunk(
                numbers=np.hstack([np.empty((stop - start, 0)), *floats]),
                texts={name: _texts(part[name].ravel()) for name in texts},
                times={
                    name: self._seconds(name, part[name].ravel(), notations[name]) for name in times
                },
                prefix=f"{self.name} row",
                places=range(start, stop),
            )
            start = stop

    def _parts(self, name: str, rows: int) -> Iterator[Array]:
        array = self._arrays[name]
        return (array[start : start + rows] for start in range(0, len(array), rows))

    def _check(self, names: Sequence[str], single: Sequence[str]) -> None:
        if missing := [name for name in names if name not in self._arrays]:
            raise DataError(
                f"{self.name} has no array named {listed(missing)}. It has {listed(self.columns)}."
            )
        lengths = {name: len(self._arrays[name]) for name in names}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The arrays in {self.name} differ in length: {quoted(lengths, 200)}.")
        if not all(self._arrays[name].size for name in names):
            raise DataError(f"{self.name} has no rows.")
        for name in single:
            if math.prod(self.row_shape(name)) != 1:
                raise DataError(f"{quoted(name)} in {self.name} must hold one value for each row.")

    def _notation(self, name: str) -> Notation:
        cells = (cell for part in self._parts(name, 4096) for cell in _texts(part.ravel()))
        return TimeNotation(evidence=filter(None, cells))

    def _seconds(self, name: str, part: Array, notation: Notation) -> Floats:
        if part.dtype.kind == "M":
            part = (part - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if part.dtype.kind not in "OU":  # as a data frame holds text, and times with a zone
            return self._floats(name, part)[:, 0]
        try:
            return notation.column([cell or "" for cell in _texts(part)])
        except CellError as error:
            raise DataError(f"{quoted(name)} in {self.name}: {error}", feature=name) from None

    def _floats(self, name: str, part: Array) -> Floats:
        if part.dtype.kind == "O" and self.forgiving:
            # Infinity fails its row's check, where NaN might be imputed.
            cells = (None if is_gap(cell) else cell for cell in part.ravel().tolist())
            numbers = [cell if isinstance(cell, Real | None) else math.inf for cell in cells]
            part = np.array(numbers, np.float64).reshape(part.shape)
        if part.dtype.kind not in "fiub":
            others = [cell for cell in part.ravel().tolist() if not isinstance(cell, Real | None)]
            if others or part.dtype.kind != "O":
                odd = next((cell for cell in others if not read_number(str(cell))), part.flat[0])
                raise DataError(
                    f"{quoted(name)} in {self.name} holds values such as {quoted(odd)}, not "
                    "numbers. Convert it to numbers, with NaN for a missing value.",
                    feature=name,
                )
        return part.reshape(len(part), -1).astype(np.float64, copy=False)


class TensorFile(Tensors):
    """An .npz file, read a part at a time, since numpy would hold each array whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        outlines = {}  # arrays with the right shapes and types, that take no memory
        with self._archive() as archive:
            for entry in archive.namelist():
                with archive.open(entry) as file:
                    shape, _, dtype = _header(file)
                outlines[entry.removesuffix(".npy")] = np.broadcast_to(np.empty((), dtype), shape)
        super().__init__(path.name, outlines)

    def _parts(self, name: str, rows: int) -> Iterator[Array]:
        with self._archive() as archive, archive.open(f"{name}.npy") as file:
            shape, by_column, dtype = _header(file)
            if dtype.hasobject:
                raise ValueError(f"{quoted(name)} holds pickled objects")
            if by_column:  # no row is whole until the last byte
                whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
                yield from np.split(whole, range(rows, len(whole), rows))
                return
            for start in range(0, shape[0], rows):
                part = (min(rows, shape[0] - start), *shape[1:])
                data = file.read(math.prod(part) * dtype.itemsize)
                yield np.frombuffer(data, dtype).reshape(part)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = getattr(error, "strerror", None) or cause(error)
            raise DataError(
                f"Cannot read {self._path}: {reason}. Save arrays of numbers with numpy.savez."
            ) from error


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)


def _texts(part: Array) -> list[str | None]:
    cells = (part.astype(str) if part.dtype.kind in "MS" else part).tolist()
    return [None if is_gap(cell) else str(cell) for cell in cells]
