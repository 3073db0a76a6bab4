"""Opens a member that is an ONNX file, and mends what well-known converters get wrong."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, helper

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.graphs import opsets, prune, walk
from demur.engine.providers import open_session
from demur.errors import ExportError, ProviderError, cause, quoted
from demur.heads.head import HeadType
from demur_export.members.axis import MembersAxis
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import (
    TEXT,
    Converted,
    FreeSteps,
    InputHint,
    MemberFailedError,
    Reference,
)
from demur_export.members.onnx.class_names import class_names
from demur_export.members.onnx.inspection import settings_of
from demur_export.members.outputs import choose_outputs

_LABELS = (TensorProto.INT64, TensorProto.INT32, TensorProto.STRING)
_LABEL_NAME = re.compile("label|class|predict", re.IGNORECASE)
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


_OPSET = 13  # converters of trees declare much older ones
_CENTRED_RESIZING = 11  # the opset from which Resize takes the middle of a pixel by default


class OnnxMember:
    """A member read from an ONNX file."""

    def __init__(self, path: Path, axis: MembersAxis | None = None) -> None:
        self.label = path.name
        self._axis = axis
        try:
            # Weights kept in other files come inside, so that the bundle's hash covers them.
            model = onnx.load(path, format="protobuf")
            self._given = onnx.inliner.inline_local_functions(model) if model.functions else model
        except Exception as error:
            reason = getattr(error, "strerror", None) or cause(error)
            raise ExportError(
                f"{self.label} can't be read: {reason.rstrip('.')}. Give a whole ONNX file, with "
                "any .data file beside it."
            ) from error
        mend_two_class_softmax(self._given)
        self._model = in_newer_opset(self._given)
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [value for value in graph.input if value.name not in weights]
        if not self._inputs or not graph.output:
            raise ExportError(f"{self.label} has no inputs or outputs. Give a whole ONNX file.")

    @cached_property
    def _texts(self) -> frozenset[str]:
        return frozenset(text.decode(errors="replace") for text in _texts_in(self._model.graph))

    def inputs(self) -> list[InputHint]:
        return [self._hint(value) for value in self._inputs]

    def runner(self, head: HeadType, outputs: Sequence[str] | None) -> Reference:
        names = [value.name for value in self._given.graph.output]
        chosen = choose_outputs(self.label, names, head, outputs, ordered=True)
        reference = self._reference(self._with_outputs(self._given, chosen))

        def rows_first(rows: Mapping[str, Array]) -> list[Array]:
            try:
                answers = reference(rows)
            except ExportError as error:
                given = ", ".join(f"{name} {list(values.shape)}" for name, values in rows.items())
                reason = cause(error.__cause__ or error, 200).rstrip(".")
                problem = f"{self.label} fails on {given}: {reason}."
                raise MemberFailedError(problem, "Check its inputs' shapes.") from error
            if self._axis is None:
                return answers
            count = len(next(iter(rows.values())))
            layouts = (self._axis.layout(self.label, answer.shape, count) for answer in answers)
            pairs = zip(answers, layouts, strict=True)
            return [
                answer.reshape(layout.shape).transpose(layout.order) for answer, layout in pairs
            ]

        return rows_first

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        names = [value.name for value in self._model.graph.output]
        chosen = choose_outputs(self.label, names, head, outputs, ordered=True)
        # The reference is the file as it was given, so that a change of opset is checked too.
        model = self._with_outputs(self._model, chosen)
        given = self._with_outputs(self._given, chosen)
        reference = self._reference(given)
        answers = reference(example)
        rows = len(next(iter(example.values())))
        values = math.prod(answers[0].shape[1:])
        members = classes = labels = None
        if model.producer_name == "skl2onnx" and answers[0].shape[:1] > (rows,):
            # It lists a perceptron's targets in one column, row after row.
            for graph in (model.graph, given.graph):
                _reshape(graph, 0, [-1, answers[0].size // rows])
            reference = self._reference(given)
        elif self._axis:
            for index, answer in enumerate(answers):
                layout = self._axis.layout(self.label, answer.shape, rows)
                members = layout.members
                for graph in (model.graph, given.graph):
                    _reshape(graph, index, layout.shape, layout.order)
            reference = self._reference(given)
        elif head.class_count(values):
            classes = class_names(self._model, names[chosen[0]], values)
            labels = self._labels(example)
        return Converted(
            model,
            reference,
            takes_float64=any(_element(value) == TensorProto.DOUBLE for value in self._inputs),
            uses_float16=_uses_float16(model.graph),
            classes=classes,
            members=members,
            labels=labels,
        )

    def _with_outputs(self, whole: onnx.ModelProto, chosen: Sequence[int]) -> onnx.ModelProto:
        """Returns a copy of the graph that computes only the chosen outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(whole)
        graph = model.graph
        _unzip_maps(graph)
        declared = list(graph.output)
        del graph.output[:], graph.input[:]
        graph.output.extend(declared[index] for index in chosen)
        graph.input.extend(self._inputs)
        prune(graph)
        return model

    def _labels(self, example: Mapping[str, Array]) -> Reference | None:
        """Returns a function that runs the graph's own label output, if it has one."""
        for index, output in enumerate(self._given.graph.output):
            if _element(output) in _LABELS and _LABEL_NAME.search(output.name):
                reference = self._reference(self._with_outputs(self._given, [index]))
                if reference(example)[0].size == len(next(iter(example.values()))):
                    return reference
        return None

    def _reference(self, model: onnx.ModelProto) -> Reference:
        types = {
            value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in self._inputs
        }
        try:
            session = open_session(model.SerializeToString(), Provider.CPU)
        except ProviderError as error:
            raise ExportError(
                f"onnxruntime can't load {self.label}: {cause(error.__cause__ or error)} "
                "Save it with standard operators, at opset 20 and IR version 10. Give skl2onnx "
                "rows whose numbers are float32."
            ) from error

        def reference(rows: Mapping[str, Array]) -> list[Array]:
            try:
                feed = {name: rows[name].astype(types[name]) for name in types}
                return [np.asarray(part) for part in session.run(None, feed)]
            except Exception as error:
                count = len(next(iter(rows.values())))
                raise ExportError(
                    f"{self.label} fails on {count} rows: {cause(error, 200).rstrip('.')}. Check "
                    "`input_shape=`, and that the graph's batch axis isn't frozen at one size."
                ) from error

        return reference

    def _hint(self, value: onnx.ValueInfoProto) -> InputHint:
        tensor = value.type.tensor_type
        if tensor.elem_type == TensorProto.UNDEFINED:
            raise ExportError(f"Input {quoted(value.name)} of {self.label} must be a tensor.")
        sizes = [max(axis.dim_value, 0) for axis in tensor.shape.dim]
        if sizes and sizes[0]:
            raise ExportError(
                f"{self.label} has its batch axis frozen at {sizes[0]} for {quoted(value.name)}. "
                "Export it again with a dynamic first axis (in PyTorch, dynamic_shapes)."
            )
        shape = tuple(sizes[1:]) if sizes and all(sizes[1:]) else None
        if tensor.elem_type == TensorProto.STRING:
            return InputHint(value.name, shape, TEXT, texts=self._texts)
        dtype = "float32" if tensor.elem_type in _FLOATS else "int64"
        channels_last = len(sizes) == 4 and sizes[3] in (1, 3) and sizes[1] != sizes[3]
        return InputHint(value.name, shape, dtype, channels_last=channels_last)


def _element(value: onnx.ValueInfoProto) -> int:
    return int(value.type.tensor_type.elem_type)


def _reshape(
    graph: onnx.GraphProto, index: int, shape: Sequence[int], order: Sequence[int] = ()
) -> None:
    """Gives one output this shape, and then this order of axes."""
    steps = GraphSteps(graph, "shaped/")
    output = graph.output[index]
    output.name = steps.then("Reshape", output.name, steps.constant(shape, "int64"))
    if order:
        output.name = steps.then("Transpose", output.name, perm=order)
    output.type.tensor_type.ClearField("shape")


def _texts_in(graph: onnx.GraphProto) -> Iterator[bytes]:
    for part in walk(graph):
        attributes = [attribute for node in part.node for attribute in node.attribute]
        yield from (
            text
            for attribute in attributes
            for text in (*attribute.strings, *attribute.t.string_data)
        )
        yield from (text for tensor in part.initializer for text in tensor.string_data)


def _uses_float16(graph: onnx.GraphProto) -> bool:
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    for part in walk(graph):
        types |= {
            attribute.i
            for node in part.node
            for attribute in node.attribute
            if attribute.name == "to"
        }
    return TensorProto.FLOAT16 in types


def _unzip_maps(graph: onnx.GraphProto) -> None:
    """Removes the maps by label in which scikit-learn's converter wraps its probabilities."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            for value in graph.output:
                if value.name == node.output[0]:
                    value.CopyFrom(
                        helper.make_tensor_value_info(value.name, TensorProto.FLOAT, None)
                    )


def in_newer_opset(given: onnx.ModelProto) -> onnx.ModelProto:
    """Converts a graph to a newer opset, or returns it as it is if that fails.

    Then only the steps that its own opset knows can be added.
    """
    opset = opsets(given).get("", _OPSET)
    if opset >= _OPSET:
        return given
    with contextlib.suppress(Exception):
        model = onnx.version_converter.convert_version(given, _OPSET)
        if opset < _CENTRED_RESIZING:
            nodes = [node for graph in walk(model.graph) for node in graph.node]
            for node in nodes:
                if node.op_type == "Resize":
                    _set(node, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return model
    return given


def mend_two_class_softmax(model: onnx.ModelProto) -> None:
    """Corrects, in place, the probabilities that skl2onnx gives a linear discriminant.

    It turns the score z into softmax(-z, z). That is sigmoid(2z), where the model itself gives
    sigmoid(z).
    """
    if model.producer_name != "skl2onnx":
        return
    for node in model.graph.node:
        settings = settings_of(node) if node.op_type == "LinearClassifier" else {}
        if len(settings.get("intercepts", ())) != 2:
            continue
        mirrored = not np.reshape(settings["coefficients"], (2, -1)).sum(axis=0).any()
        if mirrored and settings["post_transform"] == b"SOFTMAX" and not settings["multi_class"]:
            _set(node, post_transform="LOGISTIC")


def _set(node: onnx.NodeProto, **settings: str) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in settings]
    kept += [helper.make_attribute(name, value) for name, value in settings.items()]
    del node.attribute[:]
    node.attribute.extend(kept)
