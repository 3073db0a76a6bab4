"""Makes a converted graph's inputs and outputs the same, whichever exporter wrote it."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array


def output_names(inputs: Sequence[str], count: int) -> list[str]:
    stem = "output"
    while any(name.startswith(stem) for name in inputs):
        stem = f"_{stem}"
    return [f"{stem}_{index}" for index in range(count)]


def declare_interface(
    model: onnx.ModelProto, example: Mapping[str, Array], answers: Sequence[Array]
) -> None:
    """Declares every input, even one that the member ignores, and the shape of every output."""
    graph = model.graph
    del graph.input[:]
    for name, rows in example.items():
        graph.input.append(_batch_of(name, helper.np_dtype_to_tensor_dtype(rows.dtype), rows))
    # A bare squeeze() takes the batch axis too, when there is one row.
    squeezes = any(
        node.op_type == "If" or (node.op_type == "Squeeze" and len(node.input) == 1)
        for node in graph.node
    )
    for output, answer in zip(graph.output, answers, strict=True):
        name = _reshaped(graph, output.name, answer.shape[1:]) if squeezes else output.name
        output.CopyFrom(_batch_of(name, output.type.tensor_type.elem_type, answer))


def _batch_of(name: str, element_type: int, rows: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *rows.shape[1:]])


def _reshaped(graph: onnx.GraphProto, name: str, row_shape: tuple[int, ...]) -> str:
    shape = numpy_helper.from_array(np.array([-1, *row_shape], np.int64), f"{name}_shape")
    graph.initializer.append(shape)
    graph.node.append(helper.make_node("Reshape", [name, shape.name], [f"{name}_rows"]))
    return f"{name}_rows"
