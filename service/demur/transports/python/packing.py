"""Arrays and frames of numbers as raw bytes, which spares both ends the spelling of each number."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from demur.arrays import Array, is_numbers
from demur.core.instances import frame_columns

_FEWEST_VALUES = 64  # for fewer, JSON is as quick
_DATATYPES = {"f": "FP", "i": "INT", "u": "UINT"}


def packed(rows: Any) -> tuple[list[dict[str, Any]], bytes] | None:
    """What `instances` holds in their place, and their bytes. None unless all are plain numbers."""
    parts: list[tuple[Any, Any]] = [(None, rows)]
    if columns := rows if isinstance(rows, Mapping) else frame_columns(rows):
        if not all(isinstance(name, str) for name in columns):
            return None
        parts = [(name, _column(values)) for name, values in columns.items()]
    arrays = [it for _, it in parts if is_numbers(it) and it.itemsize <= 8]
    if len(arrays) < len(parts) or len({it.shape for it in arrays}) > 1:
        return None
    if sum(it.size for it in arrays) < _FEWEST_VALUES:
        return None
    described = [
        {
            "name": name,
            "datatype": f"{_DATATYPES[it.dtype.kind]}{8 * it.itemsize}",
            "shape": it.shape,
        }
        for name, it in parts
    ]
    raw = (it.astype(it.dtype.newbyteorder("<"), copy=False).tobytes() for it in arrays)
    return described, b"".join(raw)


def _column(values: Any) -> Array | None:
    """Not whole numbers that may have gaps: numpy would make them floats, and they may be names."""
    kind = getattr(values, "dtype", None)
    plain = isinstance(kind, np.dtype) or str(kind).startswith("Float")
    return np.asarray(values) if plain and np.ndim(values) == 1 and not np.ma.isMA(values) else None
