"""Rows that follow a predict request's JSON as raw numbers. Its `instances` then describe them."""

import math
from typing import Annotated, Any

import msgspec

from demur.arrays import Array
from demur.errors import RequestError, cause, quoted
from demur.inputs.kind import InputKind
from demur.transports.inference_protocol import calls, tensors

_FORM = (
    'With binary rows, instances holds one {"datatype", "shape"} for all the rows, or one '
    '{"name", "datatype", "shape"} for each column.'
)


class _Part(msgspec.Struct, forbid_unknown_fields=True):
    datatype: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(le=2**40)]], msgspec.Meta(min_length=1)]
    name: str | None = None


def arrays(
    described: list[Any], raw: memoryview, kind: InputKind, max_rows: int
) -> Array | dict[str, Array]:
    """One of all the rows, or one for each column. Nothing is copied."""
    try:
        parts = msgspec.convert(described, list[_Part])
    except ValueError as error:
        raise RequestError(f"{cause(error, 200)}. {_FORM}") from None
    if others := [it.datatype for it in parts if it.datatype not in tensors.NUMBERS]:
        raise RequestError(
            f"The datatype is {quoted(others[0])}. Use {', '.join(tensors.NUMBERS)}."
        )
    names = {it.name for it in parts}
    are_columns = None not in names and len(names) == len(parts) > 0
    if not (
        all(it.shape == parts[0].shape[:1] for it in parts) if are_columns else len(parts) == 1
    ):
        raise RequestError(_FORM)
    calls.require_rows([it.shape for it in parts], max_rows, kind)
    found: dict[str, Array] = {}
    for it in parts:
        name = "instances" if it.name is None else it.name
        size = math.prod(it.shape) * tensors.dtype_of(name, it.datatype, it.shape).itemsize
        own, raw = (raw, raw) if it is parts[-1] else (raw[:size], raw[size:])
        found[name] = tensors.from_raw(name, it.datatype, it.shape, own)
    return found if are_columns else found["instances"]
