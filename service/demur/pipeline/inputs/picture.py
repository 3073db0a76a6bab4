"""Rows that are PNG or JPEG files. The journal keeps each file, as base64."""

import base64
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.errors import LimitError
from demur.pipeline.inputs import pixels
from demur.pipeline.inputs.kind import Cells, InputKind
from demur.pipeline.inputs.pixels import PictureError
from demur.pipeline.instances import as_row

_FORM = 'must be {"b64": "..."}, with a PNG or JPEG file in base64, or in Python a Path'
# A small file may hold a large picture, so the size of a request's body bounds neither of these.
_REQUEST_VALUES, _REQUEST_PIXELS = 2**24, 5 * pixels.MAX_PIXELS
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
            return self.decode(from_base64(_text(row)))
        except PictureError as error:
            raise self._wrong(index, 0, str(error)) from None

    def _matrix(self, rows: Sequence[Any], first: int) -> Floats:
        return np.array([self.flatten(row, at) for at, row in enumerate(rows, first)], np.float64)

    def require_affordable(self, rows: Sequence[Any]) -> None:
        if len(rows) > (most := max(_REQUEST_VALUES // self.width, 1)):
            raise LimitError(f"A request may hold at most {most:,} pictures. Send them in parts.")
        total = 0
        for row in rows:
            with contextlib.suppress(PictureError):  # reading will name it
                total += pixels.pixel_count(from_base64(_text(row)))
        if total > _REQUEST_PIXELS:
            raise LimitError(
                f"A request's pictures may have at most {_REQUEST_PIXELS:,} pixels in all. "
                "Send them in parts."
            )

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
    try:
        file = base64.b64decode(text, validate=True)
    except ValueError:
        file = b""
    if not file:
        raise PictureError(_FORM)
    return file


def _text(row: Any) -> str:
    """In plain base64, however it was written, or empty for a row of another form."""
    if isinstance(row, Mapping) and len(row) == 1 and "b64" not in row:
        (row,) = row.values()  # under the input's name
    text = row.get("b64") if isinstance(row, Mapping) and len(row) == 1 else None
    if not (isinstance(text, str) and text.isascii()):
        return ""
    return text.rpartition(";base64,")[2].translate(_PLAIN)
