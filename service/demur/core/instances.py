"""Converts the forms in which Python callers hold rows into a request's `instances`."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from demur.dicom.forms import file_of_dataset, is_dataset
from demur.errors import DataError, RequestError, quoted

_LONGEST_BINARY_ID = 64
# By EXIF's number for an orientation, the turn that undoes it.
_TURNS = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}


def frame_columns(rows: Any) -> dict[Any, Any] | None:
    """Returns the columns by name of a pandas or polars frame or a pyarrow table, or else None."""
    names = getattr(rows, "column_names" if is_arrow(rows) else "columns", None)
    if names is None or not hasattr(rows, "__getitem__"):
        return None
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The column {quoted(repeated[0])} comes twice in the data. Drop one.")
    return {name: rows[name] for name in names}


def is_arrow(values: Any) -> bool:
    return type(values).__module__.startswith("pyarrow")


def as_instances(rows: Any) -> list[Any]:
    """Returns a list with one item a row, from a list, array, data frame or mapping of columns.

    Arrays and frames mark a gap with NaN, which becomes None.
    """
    if by_name := frame_columns(rows):
        rows = by_name
    if not isinstance(rows, Mapping):
        items = _with_gaps(as_list(rows)) if hasattr(rows, "dtype") else as_list(rows)
        return [item if type(item) in (list, dict) else as_picture(item) for item in items]
    columns = [_with_gaps(as_list(column)) for column in rows.values()]
    if len({len(column) for column in columns}) > 1:
        raise RequestError("The columns differ in length. For a single row, pass [row].")
    return [dict(zip(rows, values, strict=True)) for values in zip(*columns, strict=True)]


def as_picture(row: Any) -> Any:
    """Encodes a path, bytes, an image or a dataset as a request holds it. Other rows stay."""
    try:
        if isinstance(row, os.PathLike):
            row = Path(row).read_bytes()
        elif isinstance(row, Image.Image):
            turn = turn_of(row)
            row = as_png(row if turn is None else row.transpose(turn))
        elif is_dataset(row):
            row = file_of_dataset(row)
    except OSError as error:
        raise RequestError(f"A picture can't be read: {error}.") from error
    return as_row(row) if isinstance(row, bytes) else row


def with_pictures_in_base64(column: Any) -> Any:
    """Turns a column's images, datasets and pictures' bytes into cells, as a table holds them.

    Their own text would be no picture, and a dataset's names the patient.
    """
    kind = str(column.type if is_arrow(column) else getattr(column, "dtype", "")).lower()
    if not (isinstance(column, list | tuple) or "object" in kind or "binary" in kind):
        return column
    cells = as_list(column)
    if not any(map(_is_a_whole_picture, cells)):
        return column
    return [as_picture(cell)["b64"] if _is_a_whole_picture(cell) else cell for cell in cells]


def _is_a_whole_picture(cell: Any) -> bool:
    if isinstance(cell, bytes):
        return len(cell) > _LONGEST_BINARY_ID and b"\0" in cell  # which no text holds
    return isinstance(cell, Image.Image) or is_dataset(cell)


def as_list(values: Any) -> list[Any]:
    """Returns a list of plain Python values. It refuses a single value, and text."""
    if is_arrow(values):
        values = values.to_pylist()
    elif hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | bytes) or is_dataset(values) or not isinstance(values, Iterable):
        raise RequestError(
            "Rows must come as a list, an array or a data frame. For a single row, pass [row]. "
            "For a file, use `demur predict`."
        )
    return list(values)


def _with_gaps(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_gaps, value))
    return None if is_gap(value) else value


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """Returns the turn that sets a picture upright by its EXIF data, or None if it is upright.

    Pillow's own function also writes the data anew, which fails on any mistyped field.
    """
    return _TURNS.get(str(image.getexif().get(ExifTags.Base.Orientation)))


def as_row(file: bytes) -> dict[str, str]:
    """Returns a picture's file as a row of a request."""
    return {"b64": base64.b64encode(file).decode()}


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def is_gap(value: Any) -> bool:
    """Returns whether a value is missing: None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")
