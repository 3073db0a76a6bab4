"""The first part of a student, as a graph that gives one line of numbers for each row."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from demur.arrays import Array
from demur.bundle.schema import Schema
from demur.engine.fusion import fuse
from demur.engine.graphs import input_name, output_of
from demur_export.assembly.likeness import LIKENESS_STEPS, candidate_features
from demur_export.members.graph_steps import GraphSteps

_MOST_INPUTS = 1024  # numbers in a row, beyond which a small dense network learns too little
_MOST_CATEGORIES = 64  # that get a column each
_OPSET, _IR_VERSION = 18, 9


def empty_student(tensors: Sequence[Array], *, steps_vary: bool = False) -> onnx.ModelProto:
    """Starts a graph that takes tensors like these."""
    inputs = []
    for index, tensor in enumerate(tensors):
        shape: list[int | str] = ["rows", *tensor.shape[1:]]
        if steps_vary and tensor.ndim > 1:
            shape[1] = "steps"
        element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        inputs.append(helper.make_tensor_value_info(input_name(index), element, shape))
    graph = helper.make_graph([], "student", inputs, [output_of(None, None)])
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def of_inputs(schema: Schema, tensors: Sequence[Array]) -> bytes | None:
    """Lays a row's values side by side, with a flag for each category. They must be few."""
    widths = [tensor[0].size for tensor in tensors]
    if sum(widths) > _MOST_INPUTS or any(item.steps_axis is not None for item in schema.inputs):
        return None
    model = empty_student(tensors)
    steps, parts = GraphSteps(model.graph, "inputs"), []
    for index, width in enumerate(widths):
        flat = steps.then("Reshape", input_name(index), steps.constant([-1, width], np.int64))
        parts.append(steps.then("Cast", flat, to=TensorProto.FLOAT))
    values = steps.then("Concat", *parts, axis=1)
    ids = [
        (column, value)
        for span in schema.whole_numbers
        if span.is_id and span.high - span.low < _MOST_CATEGORIES
        for column in range(span.start, span.stop)
        for value in range(span.low, span.high + 1)
    ]
    if ids:
        columns, known = np.transpose(ids)
        repeated = steps.then("Gather", values, steps.constant(columns, np.int64), axis=1)
        are_equal = steps.then("Equal", repeated, steps.constant(known, np.float32))
        flags = steps.then("Cast", are_equal, to=TensorProto.FLOAT)
        values = steps.then("Concat", values, flags, axis=1)
    steps.finish(values)
    model.graph.output[0].CopyFrom(output_of(None, sum(widths) + len(ids)))
    return bytes(model.SerializeToString())


def of_members(graphs: Sequence[bytes]) -> bytes:
    """Joins members, and lays their outputs side by side."""
    model = onnx.load_from_string(fuse(graphs))
    width = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    steps = GraphSteps(model.graph, "members")
    by_member = steps.then(
        "Reshape", steps.reopen(), steps.constant([len(graphs), -1, width], np.int64)
    )
    by_row = steps.then("Transpose", by_member, perm=[1, 0, 2])
    steps.finish(steps.then("Reshape", by_row, steps.constant([-1, len(graphs) * width], np.int64)))
    model.graph.output[0].CopyFrom(output_of(None, len(graphs) * width))
    return bytes(model.SerializeToString())


def in_float16(graph: bytes) -> bytes:
    """Halves the precision of all but the inputs and the output."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True)
    return bytes(model.SerializeToString())


def with_last_features(graphs: Sequence[bytes], tensors: Sequence[Array]) -> list[bytes]:
    """Adds to each member's outputs its last hidden vector, if all have one of the same width."""
    chosen = []
    for graph in graphs:
        vectors = [
            features
            for features in candidate_features(onnx.load_from_string(graph), tensors)
            if not features.pooled and not features.name.startswith(LIKENESS_STEPS)
        ]
        chosen += vectors[-1:]
    if len(chosen) < len(graphs) or len({features.width for features in chosen}) > 1:
        return list(graphs)
    extended = []
    for graph, features in zip(graphs, chosen, strict=True):
        model = onnx.load_from_string(graph)
        steps = GraphSteps(model.graph, "features")
        steps.finish(steps.then("Concat", steps.reopen(), features.name, axis=1))
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value += features.width
        extended.append(bytes(model.SerializeToString()))
    return extended
