"""From input tensors to flat rows: either the model's own inputs, or a tensor for each feature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle.schema import Schema
from demur.core.instances import as_instances
from demur.core.pieces import pieces
from demur.errors import RequestError, listed, quoted
from demur.inputs.kind import Faults, InputKind
from demur.inputs.tensor import as_floats
from demur.server.data_plane import Rows
from demur.transports.inference_protocol.tensors import BYTES

_DATATYPES = {"float32": "FP32", "int64": "INT64"}


def describe_inputs(schema: Schema) -> list[dict[str, Any]]:
    tensors = [(it.name, _DATATYPES[it.dtype], it.shape) for it in schema.inputs]
    if texts := schema.categories:
        tensors = [(it, BYTES if it in texts else "FP32", ()) for it in schema.features or ()]
    if schema.image:
        tensors = [(schema.names[0], BYTES, ())]
    return [{"name": name, "datatype": kind, "shape": [-1, *row]} for name, kind, row in tensors]


def read_rows(tensors: Mapping[str, Array], reader: InputKind, faults: Faults | None) -> Rows:
    """The rows, and where they may hold categories, their values as they came. NaN is a gap."""
    schema = reader.schema
    if len({len(tensor) for tensor in tensors.values()}) > 1:
        raise RequestError("The inputs differ in their number of rows, which is the first axis.")
    if schema.image:
        given = pictures(tensors)
        return reader.read(given, 0, faults), given
    by_feature = all(tensor.size == len(tensor) for tensor in tensors.values())
    if by_feature and tensors.keys() & set(schema.features or ()):
        return read_arrays({name: it.ravel() for name, it in tensors.items()}, reader, faults)
    if len(tensors) == len(schema.inputs) == 1:  # then its name can't mislead
        tensors = dict(zip(schema.names, tensors.values(), strict=True))
    if schema.categories or tensors.keys() != set(schema.names):
        names = listed([it["name"] for it in describe_inputs(schema)], 30)
        raise RequestError(
            f"The model takes the inputs {names}, each with its rows on the first axis."
        )
    parts = []
    for item in schema.inputs:
        tensor = tensors[item.name]
        if tensor.dtype.kind == "O" or _axes(tensor.shape[1:]) != _axes(item.shape):
            raise RequestError(
                f"The input {quoted(item.name)} must be numbers of shape {[-1, *item.shape]}.",
                feature=item.name,
            )
        parts.append(tensor.reshape(len(tensor), -1))
    return as_floats(parts), ()


def read_arrays(
    rows: Array | Mapping[str, Array], reader: InputKind, faults: Faults | None
) -> Rows:
    """One array of rows, or one for each column. They mean what `as_instances` makes of them."""
    if (matrix := reader.read_numbers(rows)) is not None:
        return matrix, ()
    parts, given = [], []
    count = len(next(iter(rows.values())) if isinstance(rows, Mapping) else rows)
    for places in pieces(range(count), reader.width):
        own = slice(places.start, places.stop)
        instances = as_instances(
            {name: _column(name, it[own]) for name, it in rows.items()}
            if isinstance(rows, Mapping)
            else rows[own]
        )
        parts.append(reader.read(instances, places.start, faults))
        if reader.needs_given:
            given += instances
    return np.concatenate(parts), given


def pictures(tensors: Mapping[str, Array]) -> list[dict[str, Any] | bytes]:
    """As the input kind reads them."""
    first = next(iter(tensors.values()))
    if len(tensors) > 1 or first.size != len(first) or first.dtype.kind != "O":
        raise RequestError(
            f"The model takes one input of type {BYTES}, with a PNG or JPEG file for each row."
        )
    return list(map(_picture, first.ravel().tolist()))


def _picture(value: str | bytes | None) -> dict[str, Any] | bytes:
    """JSON holds a file as base64. Binary data holds either that or the file, never ASCII."""
    if isinstance(value, bytes):
        return {"b64": value.decode()} if value.isascii() else value
    return {"b64": value}


def _column(name: str, tensor: Array) -> list[Any]:
    try:
        return [it.decode() if isinstance(it, bytes) else it for it in tensor.tolist()]
    except UnicodeDecodeError:
        raise RequestError(f"The input {quoted(name)} isn't UTF-8.", feature=name) from None


def _axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
