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


def check_no_stored_rows(conversion: Conversion, data: Floats | None) -> None:
    """Refuses a member that looks up stored rows, or whose weights hold rows of `data`."""
    # Weights of 0 and 1, such as a mask, may equal rows of flags by chance.
    row_hashes = None if data is None else whole_hashes(data[~np.isin(data, (0, 1)).all(axis=1)])
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        parts = list(walk(onnx.load_from_string(graph).graph))
        nodes = [node for part in parts for node in part.node]
        tables = {
            table.name: table for part in parts for table in part.initializer if len(table.dims) > 1
        }
        tables |= {
            node.output[0]: node.attribute[0].t
            for node in nodes
            if node.op_type == "Constant" and len(node.attribute[0].t.dims) > 1
        }
        holds = any(_looks_up_rows(node, tables) for node in nodes)
        if data is not None and row_hashes is not None:
            holds = holds or any(
                _has_rows(table, data.shape[1], row_hashes) for table in tables.values()
            )
        if holds:
            raise ExportError(
                f"{original.label} holds its training rows, as nearest neighbours, support vector "
                "machines and Gaussian processes do, and a bundle gets copied around. Use members "
                "that keep only weights, such as networks, trees or linear models."
            )


def _looks_up_rows(node: onnx.NodeProto, tables: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type in _DISTANCES:
        return any(tables[name].dims[0] >= _FEWEST_ROWS for name in node.input if name in tables)
    return any(setting.name == "n_supports" and setting.i for setting in node.attribute) or any(
        setting.name == "vectors_per_class" and any(setting.ints) for setting in node.attribute
    )


def _has_rows(table: onnx.TensorProto, width: int, hashes: Floats) -> bool:
    """Tells whether a table of weights holds several rows with these hashes."""
    size = int(np.prod(table.dims))
    if table.data_type == onnx.TensorProto.STRING or size % width or size < _FEWEST_ROWS * width:
        return False
    values = numpy_helper.to_array(table)
    layouts = (values.reshape(-1, width), values.reshape(width, -1).T)  # a product's is transposed
    return width > 1 and any(
        len(np.intersect1d(whole_hashes(np.ascontiguousarray(layout)), hashes)) >= _FEWEST_ROWS
        for layout in layouts
    )
