"""Pictures on disk: a folder with a subfolder for each class, or a table's column of paths."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from demur.errors import DataError, cause, listed, quoted
from demur.files.array_files import Tensors
from demur.files.tables import Chunk, Table
from demur.inputs.picture import PictureInput, from_base64
from demur.inputs.picture_file import PictureError

FILE, LABEL = "file", "label"

_SUFFIXES = (".png", ".jpg", ".jpeg")
_OTHER_FORMATS = (".avif", ".bmp", ".dcm", ".gif", ".heic", ".tif", ".tiff", ".webp")
_BASE64_STARTS = ("iVBORw0KGgo", "/9j/")  # of PNG and JPEG, as the journal exports them
_FIRST_ROWS = 20

log = logging.getLogger(__name__)


class Folder(Tensors):
    """A table of its files, or of one file, with each one's subfolder in the column `target`."""

    @staticmethod
    def opens(path: Path) -> bool:
        return path.is_dir() or (path.suffix.lower() in _SUFFIXES and path.is_file())

    def __init__(self, path: Path, target: str = LABEL) -> None:
        self.folder, self.target = path if path.is_dir() else path.parent, target
        found = _files(path) if path.is_dir() else [path]
        files = sorted(it.relative_to(self.folder) for it in found)
        if others := [str(it) for it in files if it.suffix.lower() in _OTHER_FORMATS]:
            log.warning(
                "%d file(s) are in other formats than PNG and JPEG, and are left out: %s.",
                *(len(others), listed(others, 3)),
            )
        files = [it for it in files if it.suffix.lower() in _SUFFIXES]
        if not files:
            raise DataError(f"The folder {path} holds no PNG or JPEG files.")
        labels = [it.parts[0] if len(it.parts) > 1 else None for it in files]
        arrays = {target: np.array(labels, object), FILE: np.array(list(map(Path.as_posix, files)))}
        super().__init__(path.resolve().name, arrays)
        self.classes = sorted(set(filter(None, labels)))  # in torchvision's order


def _files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [it for it in folders if not it.startswith((".", "__MACOSX"))]
        yield from (Path(parent, it) for it in names if not it.startswith("."))


def picture_column(source: Table | Tensors, name: str) -> str:
    """The only column that holds pictures, or of several the one that has the input's `name`."""
    if headless := [it for it in source.columns if it.lower().endswith(_SUFFIXES)]:
        raise DataError(
            f"{source.name} starts with the picture {quoted(headless[0])}. Add a header above it, "
            "such as `image`."
        )
    found = [it for it in source.columns if _holds_pictures(source, it)]
    if len(found) == 1:
        return found[0]
    if (named := source.find(name)) and (named in found or not found):
        return named
    if found:
        raise DataError(
            f"{source.name} has several columns of pictures: {listed(found)}. Call the one for the "
            f"model {quoted(name)}."
        )
    raise DataError(
        f"The model takes pictures, and {source.name} has no column with paths of PNG or JPEG "
        f"files. Its columns are {listed(source.columns, 30)}."
    )


def _holds_pictures(source: Table | Tensors, column: str) -> bool:
    if isinstance(source, Tensors) and source.row_shape(column):
        return False
    cells = filter(None, next(source.chunks([], [column], rows=_FIRST_ROWS)).texts[column])
    return any(it.lower().endswith(_SUFFIXES) or it.startswith(_BASE64_STARTS) for it in cells)


def add_pictures(chunk: Chunk, source: Table | Tensors, column: str, kind: PictureInput) -> None:
    """Puts them before the chunk's numbers. Where the source is forgiving, a bad one is NaN."""
    folder = source.path.parent if isinstance(source, Table) else source.folder
    rows = np.full((len(chunk.places), kind.width), np.nan)
    for row, cell in enumerate(chunk.texts[column]):
        try:
            rows[row] = kind.decode(_file(cell or "", folder))
        except PictureError as error:
            if not source.forgiving:
                where = source.name if isinstance(source, Folder) else chunk.where(row)
                raise DataError(f"{where}: {quoted(cell or '', 200)} {error}.") from None
    chunk.numbers = np.hstack([rows, chunk.numbers])


def _file(cell: str, folder: Path) -> bytes:
    if cell.startswith(_BASE64_STARTS):
        return from_base64(cell)
    path = folder / cell.replace("\\", "/")  # a table may have been saved on Windows
    try:
        if not path.is_file():
            raise PictureError(f"is no file. A relative path starts from {folder.absolute()}")
        return path.read_bytes()
    except OSError as error:
        raise PictureError(f"can't be read: {error.strerror or cause(error)}") from None
