"""Gives every converted graph a bundle's interface, and nothing else of its origin."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.version_converter
from onnx import TensorProto, helper

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Schema
from demur.engine.graphs import OUTPUT, input_name, opsets, rename, walk
from demur.errors import ExportError
from demur.heads.head import HeadType
from demur_export.members.graph_steps import GraphSteps

_IN_WORDS = {2: ("two", "halves"), 3: ("three", "thirds")}


def output_order(label: str, head: HeadType, answers: Sequence[Array]) -> Ints:
    """Finds each of the bundle's values among the member's outputs, flattened and joined."""
    shapes = [answer.shape[1:] for answer in answers]
    sizes = [math.prod(shape) for shape in shapes]
    order = np.arange(sum(sizes))
    returned = f"{label} returns {' and '.join(str(list(shape)) for shape in shapes)} for each row"
    if not all(sizes) or any(answer.dtype.kind != "f" for answer in answers):
        kinds = " and ".join(str(answer.dtype) for answer in answers)
        raise ExportError(f"{returned}, as {kinds}. Pick floats with `outputs=`.")
    head.check_shape(shapes[0], returned)
    parts = len(head.parts)
    count, pieces = _IN_WORDS.get(parts, (str(parts), "equal parts"))
    if len(answers) > 1 and sizes != sizes[:1] * parts:
        raise ExportError(
            f"{returned}, and the head {head.name} needs {count} outputs of one shape."
        )
    if (own_order := head.output_order(shapes, returned)) is not None:
        return own_order
    if len(answers) < parts:
        if not shapes[0] or shapes[0][-1] % parts:
            raise ExportError(
                f"{returned}, and the head {head.name} needs {count} outputs, or {count} "
                f'{pieces} of the last axis. For a mean alone, pass `head="mean"`.'
            )
        return order.reshape(-1, parts, shapes[0][-1] // parts).swapaxes(0, 1).ravel()
    return order


def as_served(answers: Sequence[Array], order: Ints) -> Floats:
    """Lays out a member's own outputs as its normalised graph gives them."""
    flat = np.hstack([answer.reshape(len(answer), -1) for answer in answers])
    return flat[:, order].astype(np.float64)


def normalise(
    model: onnx.ModelProto,
    schema: Schema,
    own_names: Sequence[str],
    answers: Sequence[Array],
    order: Ints,
) -> None:
    """Gives a graph the bundle's inputs and its one output, in place.

    `own_names` are the graph's names for the schema's inputs.
    """
    graph = model.graph
    own_types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    # Numbers for names: those of layers can hold anything, paths included.
    names: dict[str, str] = {}
    casts = []
    inputs = []
    for index, (item, own_name) in enumerate(zip(schema.inputs, own_names, strict=True)):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(item.dtype))
        name = input_name(index)
        row = ["steps" if axis == item.steps_axis else size for axis, size in enumerate(item.shape)]
        inputs.append(helper.make_tensor_value_info(name, element, ["batch", *row]))
        names[own_name] = name if own_types[own_name] == element else f"{name}_cast"
        if names[own_name] != name:
            casts.append(
                helper.make_node("Cast", [name], [names[own_name]], to=own_types[own_name])
            )
    rename(graph, lambda name: names.setdefault(name, f"v{len(names)}"))
    for cast in casts:
        graph.node.insert(0, cast)
    _join_outputs(graph, answers, order)
    del graph.input[:], graph.output[:]
    graph.input.extend(inputs)
    graph.output.append(
        helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", len(order)])
    )
    if "" not in opsets(model):
        model.opset_import.append(helper.make_opsetid("", 13))
    _strip(model)


def align_opsets(models: list[onnx.ModelProto]) -> None:
    """Converts the graphs to the newest opset among them, in place.

    Members can share one graph only at one opset. Those that won't convert run on threads.
    """
    newest = max(opsets(model)[""] for model in models)
    for index, model in enumerate(models):
        if opsets(model)[""] < newest:
            with contextlib.suppress(Exception):
                converted = onnx.version_converter.convert_version(model, newest)
                _strip(converted)
                models[index] = converted


def _join_outputs(graph: onnx.GraphProto, answers: Sequence[Array], order: Ints) -> None:
    steps = GraphSteps(graph, "tail")
    parts = []
    for value, answer in zip(graph.output, answers, strict=True):
        name = value.name
        if value.type.tensor_type.elem_type != TensorProto.FLOAT:
            name = steps.then("Cast", name, to=TensorProto.FLOAT)
        parts.append(name if answer.ndim == 2 else steps.then("Flatten", name, axis=1))
    joined = parts[0] if len(parts) == 1 else steps.then("Concat", *parts, axis=1)
    if (order != np.arange(len(order))).any():
        joined = steps.then("Gather", joined, steps.constant(order), axis=1)
    steps.finish(joined)


def _strip(model: onnx.ModelProto) -> None:
    """Removes the fields in which exporters leave stack traces, paths and source lines."""
    for field in ("doc_string", "metadata_props", "domain", "training_info", "producer_version"):
        model.ClearField(field)
    model.producer_name = "demur"
    for graph in walk(model.graph):
        graph.name = "member"
        # Declared inner shapes can be those of the example, and the runtime would trust them.
        del graph.value_info[:]
        for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
