"""Rows that are PNG or JPEG files. The journal keeps each file, as base64."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.instances import as_row
from demur.errors import LimitError
from demur.inputs import pixels
from demur.inputs.kind import Cells, InputKind
from demur.inputs.picture_file import MAX_PIXELS, PictureError, count_packed_notes

_FORM = 'must be {"b64": "..."}, with a PNG or JPEG file in base64, or in Python a Path'
# A small file may hold a large picture, so the size of a request's body bounds none of these.
_REQUEST_VALUES, _REQUEST_PIXELS, _REQUEST_MEMORY = 2**24, 5 * MAX_PIXELS, 350_000_000
_REQUEST_PACKED_NOTES = 12_000
_TEXT_PIECE = 2**20  # of base64, whose decoder keeps the interpreter
_EXAMPLE_SIZE = 8
_PLAIN = str.maketrans("-_", "+/", " \r\n")


class PictureInput(InputKind):
    needs_given = reads_slowly = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        assert schema.image
        self._picture, (self._input,) = schema.image, schema.inputs
        self.columns = {self._input.name: str}

    @staticmethod
    def takes(schema: Schema) -> bool:
        return schema.image is not None

    def decode(self, file: bytes) -> Array:
        """A flat row. Raises PictureError."""
        return pixels.decode(file, self._picture, self._input.shape).ravel()

    def brightnesses(self, rows: Floats) -> Array:
        return pixels.brightnesses(rows, self._picture, self._input.shape)

    def flatten(self, row: Any, index: int) -> Any:
        try:
            return self.decode(_file(row))
        except PictureError as error:
            raise self._wrong(index, 0, str(error)) from None

    def _matrix(self, rows: Sequence[Any], first: int) -> Floats:
        matrix = np.empty((len(rows), self.width))
        for index, row in enumerate(rows):
            matrix[index] = self.flatten(row, first + index)
        return matrix

    def weigh(self, rows: Sequence[Any]) -> int:
        if len(rows) > (most := max(_REQUEST_VALUES // self.width, 1)):
            raise LimitError(f"A request may hold at most {most:,} pictures. Send them in parts.")
        total = packed_notes = 0
        peak = memory_of_rows = super().weigh(rows)
        for index, row in enumerate(rows):
            try:
                file = _file(row)
                packed_notes += count_packed_notes(file)
                if packed_notes > _REQUEST_PACKED_NOTES:
                    raise LimitError(
                        f"A request's pictures may hold at most {_REQUEST_PACKED_NOTES:,} "
                        "compressed profiles and texts. Send them in parts."
                    )
                cost = pixels.cost(file, self._picture, self._input.shape)
            except PictureError:
                continue  # reading will name it
            total += cost.pixels
            if total > _REQUEST_PIXELS:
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

    def as_instance(self, cells: Cells) -> Any:
        return {"b64": cells[0]}

    def cells(self, rows: Floats, given: Sequence[Any]) -> list[Cells]:
        """Without the files, there is only a small likeness, which does for an example."""
        if not given:
            given = [as_row(pixels.thumbnail(it, _EXAMPLE_SIZE)) for it in self.brightnesses(rows)]
        return [[_text(row)] for row in given]

    def from_cells(self, table: list[Cells]) -> Floats:
        return self.read(list(map(self.as_instance, table)), faults={})


def from_base64(text: str) -> bytes:
    pieces = (text[start : start + _TEXT_PIECE] for start in range(0, len(text), _TEXT_PIECE))
    try:
        file = b"".join(base64.b64decode(piece, validate=True) for piece in pieces)
    except ValueError:
        file = b""
    if not file:
        raise PictureError(_FORM)
    return file


def _file(row: Any) -> bytes:
    """Only a binary tensor gives the file itself."""
    return row if isinstance(row, bytes) else from_base64(_text(row))


def _text(row: Any) -> str:
    """In plain base64, however it was written, or empty for a row of another form."""
    if isinstance(row, bytes):
        step = 3 * _TEXT_PIECE // 4
        starts = range(0, len(row), step)
        return "".join(base64.b64encode(row[start : start + step]).decode() for start in starts)
    if isinstance(row, Mapping) and len(row) == 1 and "b64" not in row:
        (row,) = row.values()  # under the input's name
    text = row.get("b64") if isinstance(row, Mapping) and len(row) == 1 else None
    if not (isinstance(text, str) and text.isascii()):
        return ""
    if ";" in text:
        text = text.rpartition(";base64,")[2]
    if any(chr(code) in text for code in _PLAIN):  # or else a large file is spared a slow copy
        text = text.translate(_PLAIN)
    return text
