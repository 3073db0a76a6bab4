"""A member that is already an ONNX file, from any framework."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper

from demur.arrays import Array
from demur.bundle.heads import Head
from demur.engine.choices import Provider
from demur.engine.graphs import prune, walk
from demur.engine.providers import open_session
from demur.errors import ExportError, ProviderError, cause, quoted
from demur_export.members.member import Converted, InputHint
from demur_export.members.onnx.class_names import class_names
from demur_export.members.outputs import choose_outputs

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


class OnnxMember:
    def __init__(self, path: Path) -> None:
        self.label = path.name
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
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [value for value in graph.input if value.name not in weights]
        if not self._inputs or not graph.output:
            raise ExportError(f"{self.label} has no inputs or outputs. Give a whole ONNX file.")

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
        types = {
            value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in self._inputs
        }
        try:
            session = open_session(model.SerializeToString(), Provider.CPU)
        except ProviderError as error:
            raise ExportError(
                f"onnxruntime can't load {self.label}: {cause(error.__cause__ or error)} "
                "Save it with standard operators, at opset 20 and IR version 10."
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

        values = math.prod(reference(example)[0].shape[1:])
        return Converted(
            model,
            reference,
            takes_float64=np.dtype(np.float64) in types.values(),
            uses_float16=_uses_float16(graph),
            classes=class_names(self._model, names[chosen[0]], values) if head.classifies else None,
        )

    def _hint(self, value: onnx.ValueInfoProto) -> InputHint:
        tensor = value.type.tensor_type
        if tensor.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            raise ExportError(f"Input {quoted(value.name)} of {self.label} must take numbers.")
        sizes = [max(axis.dim_value, 0) for axis in tensor.shape.dim]
        if sizes and sizes[0]:
            raise ExportError(
                f"{self.label} has its batch axis frozen at {sizes[0]} for {quoted(value.name)}. "
                "Export it again with a dynamic first axis (in PyTorch, dynamic_shapes)."
            )
        shape = tuple(sizes[1:]) if sizes and all(sizes[1:]) else None
        return InputHint(value.name, shape, "float32" if tensor.elem_type in _FLOATS else "int64")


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
