"""The forms in which Python callers hold rows."""

import base64
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from demur.errors import RequestError


def as_instances(rows: Any) -> list[Any]:
    """A list with one item a row, from a list, array, data frame, or mapping of columns.

    Arrays and frames mark a gap with NaN, which becomes None.
    """
    if hasattr(rows, "columns") and hasattr(rows, "__getitem__"):
        rows = {name: rows[name] for name in rows.columns}
    if not isinstance(rows, Mapping):
        items = _with_gaps(_as_list(rows)) if hasattr(rows, "dtype") else _as_list(rows)
        return [it if type(it) in (list, dict) else _as_picture(it) for it in items]
    columns = [_with_gaps(_as_list(column)) for column in rows.values()]
    if len({len(column) for column in columns}) > 1:
        raise RequestError("The columns differ in length. For a single row, pass [row].")
    return [dict(zip(rows, values, strict=True)) for values in zip(*columns, strict=True)]


def _as_picture(row: Any) -> Any:
    """A path, a file's bytes or a Pillow image, as a request holds it. Other rows stay."""
    try:
        if isinstance(row, os.PathLike):
            row = Path(row).read_bytes()
        elif isinstance(row, Image.Image):
            row = as_png(ImageOps.exif_transpose(row))
    except OSError as error:
        raise RequestError(f"A picture can't be read: {error}.") from error
    return as_row(row) if isinstance(row, bytes) else row


def _as_list(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise RequestError(
            "Rows must come as a list, an array or a data frame. For a single row, pass [row]. "
            "For a file, use `demur predict`."
        )
    return list(values)


def _with_gaps(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_gaps, value))
    return None if is_gap(value) else value


def as_row(file: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(file).decode()}


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def is_gap(value: Any) -> bool:
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")
