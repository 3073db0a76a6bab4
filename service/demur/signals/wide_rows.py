"""Projects wide rows, such as pictures, on their principal axes in float32.

In numpy and float64, that would take several times as long as small members do.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from demur.arrays import Array, Floats
from demur.engine.choices import Provider
from demur.engine.providers import open_session

_LEAST_WIDTH = 512
_FURTHEST_CENTRE = 100  # in standard deviations from 0. Past that, rounding blurs the offsets.
_SCALES = (1e-15, 1e15)  # well within the range of float32
_VALUES_AT_ONCE = 2**18  # which stay in the cache
_FEWEST_AT_ONCE = 8  # rows, since each run reads all of the axes


class Projection(NamedTuple):
    """Standardised rows, as far as a distance needs them."""

    along_axes: Floats  # (rows, axes)
    squared_lengths: Floats  # (rows,)


class Projector:
    """Standardises rows and projects them in one run of onnxruntime. Threads may share it."""

    def __init__(self, centre: Floats, scale: Floats, axes: Floats) -> None:
        self._session = open_session(_graph(centre, scale, axes), Provider.CPU)
        self._rows_at_once = max(_VALUES_AT_ONCE // len(centre), _FEWEST_AT_ONCE)

    @staticmethod
    def suits(centre: Floats, scale: Floats) -> bool:
        """Says whether the rows are wide enough to gain, and float32 can hold their offsets."""
        smallest, largest = _SCALES
        fit = (scale > smallest) & (scale < largest) & (abs(centre) <= _FURTHEST_CENTRE * scale)
        return len(centre) >= _LEAST_WIDTH and bool(fit.all())

    def project(self, rows: Array) -> Projection:
        """Takes (rows, width) of any type of number. What overflows is infinite or NaN."""
        along_axes, squared_lengths = [], []
        for start in range(0, len(rows), self._rows_at_once):
            block = rows[start : start + self._rows_at_once]
            feed = {"rows": np.require(block, np.float32, ["C_CONTIGUOUS", "ALIGNED"])}
            along, squared = self._session.run(Projection._fields, feed)
            along_axes.append(along)
            squared_lengths.append(squared)
        return Projection(
            along_axes=np.concatenate(along_axes, dtype=np.float64),
            squared_lengths=np.concatenate(squared_lengths, dtype=np.float64),
        )


def _graph(centre: Floats, scale: Floats, axes: Floats) -> bytes:
    weights = {"centre": centre, "gain": 1 / scale, "axes": axes}
    graph = helper.make_graph(
        nodes=[
            helper.make_node("Sub", ["rows", "centre"], ["offsets"]),
            helper.make_node("Mul", ["offsets", "gain"], ["standard"]),
            helper.make_node("MatMul", ["standard", "axes"], ["along_axes"]),
            helper.make_node("Mul", ["standard", "standard"], ["squares"]),
            helper.make_node("ReduceSum", ["squares"], ["squared_lengths"], axes=[1], keepdims=0),
        ],
        name="projection",
        inputs=[helper.make_tensor_value_info("rows", TensorProto.FLOAT, [None, len(centre)])],
        outputs=[
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in Projection._fields
        ],
        initializer=[
            numpy_helper.from_array(values.astype(np.float32), name)
            for name, values in weights.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=7)
    return bytes(model.SerializeToString())
