"""A member that is already an ONNX file, from any framework."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, helper

from demur.arrays import Array
from demur.bundle.heads import Head
from demur.engine.choices import Provider
from demur.engine.graphs import opsets, prune, walk
from demur.engine.providers import open_session
from demur.errors import ExportError, ProviderError, cause, quoted
from demur_export.members.axis import Axis
from demur_export.members.member import TEXT, Converted, InputHint, Reference
from demur_export.members.onnx.class_names import class_names
from demur_export.members.outputs import choose_outputs
from demur_export.members.steps import Steps

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_OPSET = 13  # converters of trees declare much older ones


class OnnxMember:
    def __init__(self, path: Path, axis: Axis | None = None) -> None:
        self.label, self._axis = path.name, axis
        try:
            # Weights kept in other files come inside, so that the bundle's hash covers them.
            model = onnx.load(path, format="protobuf")
            self._model = onnx.inliner.inline_local_functions(model) if model.functions else model
        except Exception as error:
            reason = getattr(error, "strerror", None) or cause(error)
            raise ExportError(
                f"{self.label} can't be read: {reason.rstrip('.')}. Give a whole ONNX file, with "
                "any .data file beside it."
            ) from error
        if opsets(self._model).get("", _OPSET) < _OPSET:
            with contextlib.suppress(Exception):  # then only the steps that it knows can be added
                self._model = onnx.version_converter.convert_version(self._model, _OPSET)
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [value for value in graph.input if value.name not in weights]
        if not self._inputs or not graph.output:
            raise ExportError(f"{self.label} has no inputs or outputs. Give a whole ONNX file.")

    @cached_property
    def _texts(self) -> frozenset[str]:
        return frozenset(it.decode(errors="replace") for it in _texts_in(self._model.graph))

    def inputs(self) -> list[InputHint]:
        return [self._hint(value) for value in self._inputs]

    def convert(
        self, example: Mapping[str, Array], head: Head, outputs: Sequence[str] | None
    ) -> Converted:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        _unzip_maps(graph)
        declared = list(graph.output)
        names = [value.name for value in declared]
        chosen = choose_outputs(self.label, names, head, outputs, ordered=True)
        del graph.output[:], graph.input[:]
        graph.output.extend(declared[index] for index in chosen)
        graph.input.extend(self._inputs)
        prune(graph)
        reference, members, classes = self._reference(model), None, None
        answers, rows = reference(example), len(next(iter(example.values())))
        steps = Steps(graph, "shaped/")
        if model.producer_name == "skl2onnx" and answers[0].shape[:1] > (rows,):
            # It lists a perceptron's targets in one column, row after row.
            width, output = steps.constant([-1, answers[0].size // rows], "int64"), graph.output[0]
            output.name = steps.then("Reshape", output.name, width)
            output.type.tensor_type.ClearField("shape")
            reference = self._reference(model)
        elif self._axis:
            for output, answer in zip(graph.output, answers, strict=True):
                shape, order = self._axis.layout(self.label, answer.shape, rows)
                apart = steps.then("Reshape", output.name, steps.constant(shape, "int64"))
                output.name, members = steps.then("Transpose", apart, perm=order), shape[order[1]]
                output.type.tensor_type.ClearField("shape")
            reference = self._reference(model)
        elif head.classifies:
            classes = class_names(self._model, names[chosen[0]], math.prod(answers[0].shape[1:]))
        doubles = any(it.type.tensor_type.elem_type == TensorProto.DOUBLE for it in self._inputs)
        return Converted(model, reference, doubles, _uses_float16(graph), classes, members)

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
                    "--input-shape, and that the graph's batch axis isn't frozen at one size."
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
        return InputHint(value.name, shape, "float32" if tensor.elem_type in _FLOATS else "int64")


def _texts_in(graph: onnx.GraphProto) -> Iterator[bytes]:
    for part in walk(graph):
        attributes = [it for node in part.node for it in node.attribute]
        yield from (text for it in attributes for text in (*it.strings, *it.t.string_data))
        yield from (text for it in part.initializer for text in it.string_data)


def _uses_float16(graph: onnx.GraphProto) -> bool:
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    for part in walk(graph):
        types |= {it.i for node in part.node for it in node.attribute if it.name == "to"}
    return TensorProto.FLOAT16 in types


def _unzip_maps(graph: onnx.GraphProto) -> None:
    """scikit-learn's converter wraps probabilities in a map by label. The tensor is wanted."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            for value in graph.output:
                if value.name == node.output[0]:
                    value.CopyFrom(
                        helper.make_tensor_value_info(value.name, TensorProto.FLOAT, None)
                    )
