"""Rows that are PNG, JPEG or DICOM files.

In a batch, a picture is its 8-bit levels. Where those can't hold it, as for a 16-bit file, the
column holds the scaled values that members take. The journal keeps each file as base64, and in
place of a DICOM file a new one, which has none of the patient's tags.
"""

import base64
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.instances import as_instances
from demur.core.pieces import pieces
from demur.dicom import readers
from demur.dicom.forms import TELLING_BYTES, is_dicom
from demur.errors import BundleError, BusyError, LimitError, NotReadyError, cause
from demur.inputs import pixels, variations
from demur.inputs.appearance import Appearance, finding, fit_appearance
from demur.inputs.dicom_file import opened_dicom
from demur.inputs.encoded import DecodingError, EncodedInput
from demur.inputs.kind import Cells
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty
from demur.inputs.picture_file import MAX_PIXELS, PictureError, count_packed_notes

_BASE64_STARTS = ("iVBORw0KGgo", "/9j/")  # of PNG and JPEG files
_FORM = 'must be {"b64": "..."}, with a PNG, JPEG or DICOM file in base64, or in Python a Path'
# A small file may hold a large picture, so the size of a request's body bounds none of these.
_REQUEST_VALUES = 2**24
_REQUEST_PIXELS = 5 * MAX_PIXELS
_REQUEST_MEMORY = 350_000_000
_REQUEST_PACKED_NOTES = 12_000
_REQUEST_HEADER_SECONDS = 60
_TEXT_PIECE = 2**20  # of base64, whose decoder keeps the interpreter
_LONGEST_PATH = 1024
_EXAMPLE_SIZE = 8
_ROUNDING = 1e-6
_WINDOW_RULES = {
    "own": "each file's own",
    "min-max": "from each picture's lowest value to its highest",
    "full-range": "all that the file's bits can hold",
}
_TO_PLAIN_BASE64 = str.maketrans("-_", "+/", " \r\n")


class PictureInput(EncodedInput):
    """A row is {"b64": FILE}, alone or under the input's name, or the file's own bytes."""

    name = noun = "picture"
    file_formats = ("PNG", "JPEG", "DICOM")
    file_suffixes = (".png", ".jpg", ".jpeg", ".dcm", ".dicom")
    unread_suffixes = (".avif", ".bmp", ".gif", ".heic", ".tif", ".tiff", ".webp")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if not schema.image or self.input.shape[:-2] != (len(schema.image.mean),):
            raise BundleError("Pictures need `image=`, and channels, a height and a width.")
        self._settings = schema.image
        self.picture_cell = self.input.name

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        return schema.image is not None

    def load(self, files: Mapping[str, bytes]) -> None:
        if self._settings.window != "own" and not readers.are_installed():
            raise BundleError(f"A model with a window is for DICOM, so it needs {readers.EXTRA}.")

    def decode(self, row: Any) -> Array:
        try:
            return pixels.decode(self._file_of(row), self._settings, self.input.shape)
        except PictureError as error:
            raise DecodingError(str(error)) from None

    def encode(self, values: Array) -> str:
        (brightness,) = self._brightnesses(values[None])
        return _to_base64(pixels.thumbnail(brightness, _EXAMPLE_SIZE))

    def text_of(self, row: Any) -> str:
        """Returns the file that the journal keeps for a good row, in plain base64."""
        text = _to_base64(row) if isinstance(row, bytes) else _base64_in(row)
        if not _is_dicom_in_base64(text):
            return text
        try:
            with opened_dicom(from_base64(text), self._settings) as dicom:
                return _to_base64(dicom.stripped())
        except PictureError:  # it was decoded a moment ago, so the fault is not the file's
            raise BusyError("A DICOM file couldn't be prepared for the journal. Retry.") from None

    def cells_for_reviewer(self, cells: Cells) -> dict[str, Any]:
        """Turns a DICOM file, which no browser shows, into a PNG file as it is windowed."""
        if not (cells and _is_dicom_in_base64(cells[0])):
            return self.named_cells(cells)
        try:
            with opened_dicom(from_base64(cells[0]), self._settings) as dicom:
                return self.named_cells([_to_base64(dicom.as_png())])
        except PictureError as error:
            raise NotReadyError(f"The picture of this case {error}.") from None

    def as_instance(self, cells: Cells) -> Any:
        return {"b64": cells[0]}

    def row_from_tensor(self, value: str | bytes | None) -> Any:
        """Takes base64, or in binary data the file itself, which is never ASCII."""
        if isinstance(value, bytes):
            return {"b64": value.decode()} if value.isascii() and not is_dicom(value) else value
        return {"b64": value}

    def rows_from_python(self, rows: Any) -> list[Any]:
        """Takes text for a path, which a server never does."""
        given = as_instances(rows)
        return as_instances([Path(row) if isinstance(row, str) else row for row in given])

    def recognises(self, cell: str) -> bool:
        return super().recognises(cell) or _starts_as_a_picture(cell)

    def is_whole_file(self, cell: str) -> bool:
        return _starts_as_a_picture(cell) or len(cell) > _LONGEST_PATH

    def recognises_file(self, path: Path) -> bool:
        """Looks into a file of any other name, since scanners name DICOM files by numbers."""
        if super().recognises_file(path):
            return True
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_dicom(file.read(TELLING_BYTES))

    def row_from_table(self, cell: str, folder: Path) -> Any:
        """Takes a path, or the file in base64."""
        if self.is_whole_file(cell):
            return {"b64": cell}
        path = folder / cell.replace("\\", "/")  # a table may have been saved on Windows
        try:
            if not path.is_file():
                raise DecodingError(f"is no file. A relative path starts from {folder.absolute()}")
            return path.read_bytes()
        except OSError as error:
            raise DecodingError(f"can't be read: {error.strerror or cause(error)}") from None

    def _file_of(self, row: Any) -> bytes:
        return row if isinstance(row, bytes) else from_base64(_base64_in(row))

    def weigh(self, rows: Sequence[Any]) -> int:
        """Reads only the files' headers."""
        most_rows = max(_REQUEST_VALUES // self.width, 1)
        if len(rows) > most_rows:
            raise LimitError(
                f"A request may hold at most {most_rows:,} pictures. Send them in parts."
            )
        total_pixels = packed_notes = 0
        peak = memory_of_rows = super().weigh(rows)
        deadline = time.monotonic() + _REQUEST_HEADER_SECONDS
        for index, row in enumerate(rows):
            if time.monotonic() > deadline:
                raise LimitError(
                    f"A request's pictures may take {_REQUEST_HEADER_SECONDS} s to open. Send "
                    "them in parts."
                )
            try:
                file = self._file_of(row)
                packed_notes += count_packed_notes(file)
                if packed_notes > _REQUEST_PACKED_NOTES:
                    raise LimitError(
                        f"A request's pictures may hold at most {_REQUEST_PACKED_NOTES:,} "
                        "compressed profiles and texts. Send them in parts."
                    )
                cost = pixels.cost(file, self._settings, self.input.shape)
            except PictureError:
                continue  # reading will name it
            total_pixels += cost.pixels
            if total_pixels > _REQUEST_PIXELS:
                raise LimitError(
                    f"A request's pictures may have at most {_REQUEST_PIXELS:,} pixels in all, "
                    "before or after resizing. Send them in parts."
                )
            peak = max(peak, memory_of_rows + cost.memory)
            if peak > _REQUEST_MEMORY:
                raise LimitError(
                    f"Decoding would take {peak / 1e6:,.0f} MB at row {index}, and a request may "
                    f"take {_REQUEST_MEMORY / 1e6:.0f} MB. Send fewer pictures with that one, make "
                    "it smaller, or save it as a baseline JPEG or an 8-bit PNG."
                )
        return peak

    def _in_one_type(self, columns: Sequence[Array]) -> Sequence[Array]:
        if all(column.dtype == np.uint8 for column in columns):
            return columns
        return [pixels.for_members(column, self._settings) for column in columns]

    def tensors(self, batch: Batch) -> list[Array]:
        return [pixels.for_members(batch.columns[self.input.name], self._settings)]

    def flat(self, batch: Batch) -> Floats:
        if batch.columns[self.input.name].dtype != np.uint8:
            return super().flat(batch)
        (values,) = self.tensors(batch)
        return values.reshape(batch.row_count, -1).astype(np.float64)

    def fit_own_novelty(self, batches: Iterable[Batch]) -> FittedInputNovelty:
        appearance, novelties = fit_appearance(map(self.brightnesses, batches))
        return FittedInputNovelty(
            arrays=appearance.arrays(),
            novelties=novelties,
            blind_spot="Novelty will check only the pictures' statistics.",
        )

    def made_up_batch(self, random: np.random.Generator, training: Batch | None) -> Batch:
        """Makes noise, since a face or a name might show even in an average."""
        levels = random.integers(256, size=(2, *self.input.shape)).astype(np.uint8)
        return Batch({self.input.name: levels}, row_count=2)

    def varied(self, batch: Batch, random: np.random.Generator) -> Batch:
        pictures = self.brightnesses(batch)
        pairs = zip(pictures, random.permutation(pictures), strict=True)
        return self._batch_of([variations.varied_picture(*pair, random) for pair in pairs])

    def spoilt(self, batch: Batch, random: np.random.Generator) -> Batch:
        pictures = self.brightnesses(batch).clip(0, 1)
        return self._batch_of([variations.spoilt_picture(picture, random) for picture in pictures])

    def _batch_of(self, brightnesses: Sequence[Array]) -> Batch:
        values = pixels.scaled(np.array(brightnesses), self._settings)
        return Batch({self.input.name: values}, row_count=len(values))

    def described(self) -> Iterator[tuple[str, str]]:
        picture = self._settings
        size = "x".join(map(str, picture.resize))
        resized = f"resized ({picture.interpolation})"
        if picture.border:
            resized += f" to fit within {size}, and cropped or bordered"
        elif size:
            resized += f" to {size} and cropped"
        mean = ",".join(f"{value:g}" for value in picture.mean)
        std = ",".join(f"{value:g}" for value in picture.std)
        yield "pictures", f"PNG, JPEG or DICOM, {resized}, less {mean}, over {std}"
        if isinstance(picture.window, str):
            window = _WINDOW_RULES[picture.window]
        else:
            window = "; ".join(f"centre {at:g}, width {width:g}" for at, width in picture.window)
        burned_in = "allowed" if picture.allow_burned_in else "refused"
        yield "DICOM", f"window: {window}; burned-in text is {burned_in}"

    def own_novelty(self, arrays: Mapping[str, Array]) -> InputNovelty:
        return _PictureNovelty(self, Appearance(**arrays))

    def brightnesses(self, batch: Batch) -> Array:
        """Returns (rows, channels, height, width), from 0 to 1."""
        return self._brightnesses(batch.columns[self.input.name])

    def _brightnesses(self, pictures: Array) -> Array:
        if pictures.dtype == np.uint8:
            return pixels.brightness_of(pictures)
        return pixels.unscaled(pixels.for_members(pictures, self._settings), self._settings)


class _PictureNovelty(InputNovelty):
    """The strangest of a picture's plain statistics, such as its brightness or its sharpness."""

    def __init__(self, kind: PictureInput, usual: Appearance) -> None:
        self._kind = kind
        self._usual = usual

    def measure(self, batch: Batch) -> Floats:
        highest: Floats = self._scores(batch).max(axis=1, initial=0)
        return highest

    def blame(self, batch: Batch, novelties: Any) -> list[str | None]:
        # A finding is named if it is rare in itself, or if it gave the novelty.
        enough = np.minimum(novelties, 1) - _ROUNDING
        return list(map(finding, self._scores(batch), enough))

    def _scores(self, batch: Batch) -> Floats:
        parts = pieces(range(batch.row_count), self._kind.width // 32 + 1)
        batches = (batch.take(slice(rows.start, rows.stop)) for rows in parts)
        return np.concatenate(
            [self._usual.scores(self._kind.brightnesses(part)) for part in batches]
        )


def _base64_in(row: Any) -> str:
    """Returns a row's file in plain base64, however it was written, or else an empty text."""
    if isinstance(row, Mapping) and len(row) == 1 and "b64" not in row:
        (row,) = row.values()  # under the input's name
    text = row.get("b64") if isinstance(row, Mapping) and len(row) == 1 else None
    if not (isinstance(text, str) and text.isascii()):
        return ""
    if ";" in text:
        text = text.rpartition(";base64,")[2]
    # Looking first spares a large file a slow copy.
    if any(chr(code) in text for code in _TO_PLAIN_BASE64):
        text = text.translate(_TO_PLAIN_BASE64)
    return text


def _starts_as_a_picture(text: str) -> bool:
    return text.startswith(_BASE64_STARTS) or _is_dicom_in_base64(text)


def _is_dicom_in_base64(text: str) -> bool:
    try:
        return is_dicom(base64.b64decode(text[: 4 * TELLING_BYTES // 3], validate=True))
    except ValueError:
        return False


def from_base64(text: str) -> bytes:
    """Decodes a file a piece at a time, so that other threads get their turn."""
    starts = range(0, len(text), _TEXT_PIECE)
    try:
        file = b"".join(
            base64.b64decode(text[start : start + _TEXT_PIECE], validate=True) for start in starts
        )
    except ValueError:
        file = b""
    if not file:
        raise PictureError(_FORM)
    return file


def _to_base64(file: bytes) -> str:
    step = 3 * _TEXT_PIECE // 4
    starts = range(0, len(file), step)
    return "".join(base64.b64encode(file[start : start + step]).decode() for start in starts)
