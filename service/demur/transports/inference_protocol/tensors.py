"""Tensors as JSON values and as raw bytes."""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.core.pieces import pieces
from demur.errors import RequestError, quoted

BYTES = "BYTES"
_TYPES = {
    "BOOL": "?",
    **{
        f"{name}{8 * size}": f"<{code}{size}"
        for name, code in (("UINT", "u"), ("INT", "i"))
        for size in (1, 2, 4, 8)
    },
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    BYTES: "O",
}
NUMBERS = [name for name in _TYPES if name not in ("BOOL", BYTES)]
_LENGTH = struct.Struct("<I")
MAX_AXES = 16


def from_values(
    name: str, datatype: str, shape: Sequence[int], parts: Iterable[Sequence[Any]]
) -> Array:
    """Reads values that come in parts, flat or nested. Among floats and texts, None is a gap."""
    dtype, size = dtype_of(name, datatype, shape), math.prod(shape)
    arrays, count = [], 0
    for part in parts:
        arrays.append(_flat(name, datatype, dtype, part))
        count += len(arrays[-1])
        if count > size:
            break
    _require_size(name, count, size, "values or more" if count > size else "values")
    return np.concatenate(arrays).reshape(shape)


def _flat(name: str, datatype: str, dtype: np.dtype[Any], values: Sequence[Any]) -> Array:
    if values and isinstance(values[0], list):
        values = np.array(values, object).ravel().tolist() or values
    kinds: dict[str, set[type]] = {
        "b": {bool},
        "f": {int, float, type(None)},
        "O": {str, bytes, type(None)},
    }
    if not set(map(type, values)) <= kinds.get(dtype.kind, {int}):
        raise RequestError(f"The input {quoted(name)} holds values that aren't {datatype}.")
    try:
        return np.array(values, np.float64 if dtype.kind == "f" else dtype)
    except OverflowError:
        raise RequestError(f"The input {quoted(name)} has a value beyond {datatype}.") from None


def from_raw(name: str, datatype: str, shape: Sequence[int], raw: bytes | memoryview) -> Array:
    """Reads little-endian numbers with no copy, or else texts that each follow their length."""
    dtype, count = dtype_of(name, datatype, shape), math.prod(shape)
    if datatype != BYTES:
        _require_size(name, len(raw), count * dtype.itemsize, "bytes")
        return np.frombuffer(raw, dtype).reshape(shape)
    texts: list[bytes] = []
    offset = 0
    while offset + _LENGTH.size <= len(raw) and len(texts) < count:
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(raw, offset)[0]
        texts.append(bytes(raw[start:offset]))
    _require_size(name, len(raw), offset, "bytes")
    return from_values(name, datatype, shape, pieces(texts))


def to_raw(tensor: Array) -> bytes:
    """Writes an output as `from_raw` reads one."""
    if tensor.dtype.kind != "O":
        return tensor.astype("<f8", copy=False).tobytes()
    texts = tensor.ravel().tolist()
    # Most rows repeat a few texts.
    raw = {text: _LENGTH.pack(len(utf8 := text.encode())) + utf8 for text in set(texts)}
    return b"".join(map(raw.__getitem__, texts))


def datatype_of(tensor: Array) -> str:
    return BYTES if tensor.dtype.kind == "O" else "FP64"


def dtype_of(name: str, datatype: str, shape: Sequence[int]) -> np.dtype[Any]:
    """Checks an input's type and shape, and returns numpy's type for it."""
    if datatype not in _TYPES:
        raise RequestError(
            f"The input {quoted(name)} is of type {quoted(datatype)}. Use {', '.join(_TYPES)}."
        )
    if not 0 < len(shape) <= MAX_AXES or min(shape) < 1:
        raise RequestError(
            f"The input {quoted(name)} has the shape {quoted(list(shape))}. Put the rows on the "
            "first axis, and send at least one."
        )
    return np.dtype(_TYPES[datatype])


def _require_size(name: str, given: int, expected: int, unit: str) -> None:
    if given != expected:
        raise RequestError(
            f"The input {quoted(name)} has {given:,} {unit}, which its shape doesn't fit. "
            f"It needs {expected:,}."
        )
