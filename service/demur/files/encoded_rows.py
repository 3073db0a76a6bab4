"""Rows that must be decoded, such as pictures: in a table's column, or as files in a folder."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from demur.arrays import Array
from demur.core.batch import Batch, Faults
from demur.errors import DataError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.tables import Chunk, Table
from demur.inputs.encoded import DecodingError, EncodedInput

FILE = "file"
LABEL = "label"

_FIRST_ROWS = 20
_INDEX_OF_A_DISC = "DICOMDIR"

log = logging.getLogger(__name__)


class Folder(Tensors):
    """A table of a folder's files, or of one file, with each one's subfolder as its `target`."""

    @staticmethod
    def opens(path: Path, kind: EncodedInput) -> bool:
        """Says whether a path is a folder of this kind's files, or one such file."""
        if path.is_dir():
            return bool(kind.file_suffixes)
        return path.is_file() and _is_a_row(path, kind)

    def __init__(self, path: Path, kind: EncodedInput, target: str = LABEL) -> None:
        self.folder = path if path.is_dir() else path.parent
        self.target = target
        paths = _files_under(path) if path.is_dir() else [path]
        files = sorted(file.relative_to(self.folder) for file in paths)
        rows = [file for file in files if _is_a_row(self.folder / file, kind)]
        others = sorted(set(files).difference(rows))
        unread = [str(file) for file in others if file.suffix.lower() in kind.unread_suffixes]
        if unread:
            log.warning(
                "%d file(s) are in other formats than %s, and are left out: %s.",
                len(unread),
                kind.formats_in_words,
                listed(unread, 3),
            )
        if not rows:
            raise DataError(f"The folder {path} holds no {kind.formats_in_words} files.")
        labels = [file.parts[0] if len(file.parts) > 1 else None for file in rows]
        arrays = {target: np.array(labels, object), FILE: np.array(list(map(Path.as_posix, rows)))}
        super().__init__(path.resolve().name, arrays)
        self.classes = sorted(set(filter(None, labels)))  # in torchvision's order


def _is_a_row(file: Path, kind: EncodedInput) -> bool:
    try:
        return kind.recognises_file(file)
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            if not name.startswith(".") and name.upper() != _INDEX_OF_A_DISC:
                yield Path(parent, name)


def encoded_column(source: Table | Tensors, kind: EncodedInput) -> str:
    """Finds the only column that plainly holds rows, or else the one with the input's name."""
    if isinstance(source, Folder):
        return FILE
    for column in source.columns:
        if kind.is_whole_file(column):
            raise DataError(f"{source.name} has no header. Add one, such as `{kind.input.name}`.")
        if column.lower().endswith(kind.file_suffixes):
            raise DataError(
                f"{source.name} starts with the {kind.noun} {quoted(column)}. Add a header above "
                f"it, such as `{kind.input.name}`."
            )
    candidates = [column for column in source.columns if holds_rows(source, column, kind)]
    if len(candidates) == 1:
        return candidates[0]
    named = source.find(kind.input.name)
    if named and (named in candidates or not candidates):
        return named
    if candidates:
        raise DataError(
            f"{source.name} has several columns of {kind.noun}s: {listed(candidates)}. Call the "
            f"one for the model {quoted(kind.input.name)}."
        )
    if kind.file_formats:
        lacking = f"with paths of {kind.formats_in_words} files"
    else:
        lacking = f"named {quoted(kind.input.name)}"
    raise DataError(
        f"The model takes {kind.noun}s, and {source.name} has no column {lacking}. "
        f"Its columns are {listed(source.columns, 30)}."
    )


def holds_rows(source: Table | Tensors, column: str, kind: EncodedInput) -> bool:
    """Says whether a column's first cells are plainly rows of this kind."""
    if isinstance(source, Tensors) and source.row_shape(column):
        return False
    cells = next(source.chunks([], [column], rows=_FIRST_ROWS)).texts[column]
    filled = list(filter(None, cells))
    if any(map(kind.recognises, filled)):
        return True
    return bool(kind.file_formats) and any(_names_a_row(source, cell, kind) for cell in filled)


def _names_a_row(source: Table | Tensors, cell: str, kind: EncodedInput) -> bool:
    try:
        path = _folder_of(source) / cell.replace("\\", "/")
        return path.is_file() and kind.recognises_file(path)
    except OSError:  # such as a note that is too long to be a path
        return False


def _folder_of(source: Table | Tensors) -> Path:
    return source.path.parent if isinstance(source, Table) else source.folder


def decode_cells(chunk: Chunk, source: Table | Tensors, column: str, kind: EncodedInput) -> Batch:
    """Decodes a chunk's rows, and holds one file at a time. A forgiving source allows bad ones."""
    folder = _folder_of(source)
    cells = chunk.texts[column]
    faults: Faults = {}

    def decode(row: int) -> Array | None:
        cell = cells[row] or ""
        try:
            return kind.decode(kind.row_from_table(cell, folder))
        except DecodingError as error:
            if not source.forgiving:
                where = source.name if isinstance(source, Folder) else chunk.where(row)
                what = f"the {kind.noun}" if kind.is_whole_file(cell) else quoted(cell, 200)
                raise DataError(f"{where}: {what} {error}.") from None
            faults[row] = kind.input.name
            return None

    return Batch(
        columns=kind.fill_columns(len(cells), decode),
        row_count=len(cells),
        faults=faults if source.forgiving else None,
    )
