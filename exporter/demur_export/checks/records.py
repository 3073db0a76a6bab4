"""Refuses members that hold training rows, as nearest neighbours and support vectors do."""

import numpy as np
import onnx
from onnx import numpy_helper

from demur.arrays import Floats
from demur.core.maths.fingerprints import whole_hashes
from demur.engine.graphs import walk
from demur.errors import ExportError
from demur_export.conversion.graphs import Conversion

_FEWEST_ROWS = 5
_DISTANCES = ("CDist", "Scan")  # how skl2onnx measures the way to each stored row


def check_no_records(conversion: Conversion, data: Floats | None) -> None:
    # Weights of 0 and 1, such as a mask, may equal rows of flags by chance.
    telling = None if data is None else whole_hashes(data[~np.isin(data, (0, 1)).all(axis=1)])
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        parts = list(walk(onnx.load_from_string(graph).graph))
        nodes = [node for part in parts for node in part.node]
        tables = {own.name: own for part in parts for own in part.initializer if len(own.dims) > 1}
        tables |= {
            node.output[0]: node.attribute[0].t
            for node in nodes
            if node.op_type == "Constant" and len(node.attribute[0].t.dims) > 1
        }
        holds = any(_looks_up_rows(node, tables) for node in nodes)
        if data is not None and telling is not None:
            holds = holds or any(_has_rows(own, data.shape[1], telling) for own in tables.values())
        if holds:
            raise ExportError(
                f"{original.label} holds its training rows, as nearest neighbours, support vector "
                "machines and Gaussian processes do, and a bundle gets copied around. Use members "
                "that keep only weights, such as networks, trees or linear models."
            )


def _looks_up_rows(node: onnx.NodeProto, tables: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type in _DISTANCES:
        return any(tables[name].dims[0] >= _FEWEST_ROWS for name in node.input if name in tables)
    return any(own.name == "n_supports" and own.i for own in node.attribute) or any(
        own.name == "vectors_per_class" and any(own.ints) for own in node.attribute
    )


def _has_rows(table: onnx.TensorProto, width: int, hashes: Floats) -> bool:
    size = int(np.prod(table.dims))
    if table.data_type == onnx.TensorProto.STRING or size % width or size < _FEWEST_ROWS * width:
        return False
    values = numpy_helper.to_array(table)
    layouts = (values.reshape(-1, width), values.reshape(width, -1).T)  # a product's is transposed
    found = (np.intersect1d(whole_hashes(np.ascontiguousarray(own)), hashes) for own in layouts)
    return width > 1 and any(len(own) >= _FEWEST_ROWS for own in found)
