"""Turns members of one architecture into a single network with a leading axis for the member.

A GPU spends a small model's time on launching kernels, and this launches each once for all
members. It knows the steps of dense networks. Any other step leaves the members side by side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array
from demur.engine.graphs import opsets, prune

_UNARY = "Abs Cast Clip Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Log Mish Neg "
_UNARY += "Reciprocal Relu Selu Sigmoid Sin Cos Softplus Softsign Sqrt Tanh"
_BROADCASTING = "Add Sub Mul Div Pow Max Min Greater Less Where MatMul"
_DEFAULT_AXES = {"Concat": 0, "Gather": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_AXES_INPUT = {"Squeeze": 1, "Unsqueeze": 1, "Slice": 3, "ReduceMax": 1, "ReduceL2": 1}
_FIRST_OPSET = 17


class _CannotStackError(Exception):
    pass


def stack(members: Sequence[onnx.ModelProto]) -> onnx.ModelProto | None:
    """Its output is (members, rows, values)."""
    steps = [[node for node in it.graph.node if node.op_type != "Constant"] for it in members]
    if opsets(members[0]).get("", 0) < _FIRST_OPSET or any(own != steps[0] for own in steps):
        return None
    try:
        return _Stacker(members).build(steps[0])
    except (_CannotStackError, KeyError, IndexError, ValueError):
        return None


class _Stacker:
    def __init__(self, members: Sequence[onnx.ModelProto]) -> None:
        self._model = onnx.shape_inference.infer_shapes(members[0])
        graph = self._model.graph
        own = [_constants(member.graph) for member in members]
        self._weights = {name: np.stack([each[name] for each in own]) for name in own[0]}
        self._ranks = {name: value.ndim for name, value in own[0].items()} | {
            value.name: len(value.type.tensor_type.shape.dim)
            for value in (*graph.input, *graph.value_info, *graph.output)
            if value.type.tensor_type.HasField("shape")
        }
        # The values that differ between members, and so have the extra axis.
        self._varying = {name for name, it in self._weights.items() if (it != it[0]).any()}
        self._graph = onnx.GraphProto(name="ensemble", input=graph.input, output=graph.output)
        for name, values in self._weights.items():
            kept = values if name in self._varying else values[0]
            self._graph.initializer.append(numpy_helper.from_array(np.asarray(kept), name))

    def build(self, nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
        for node in nodes:
            _require(not node.domain and not any(it.HasField("g") for it in node.attribute))
            if self._varying.isdisjoint(node.input):
                self._graph.node.append(node)
            else:
                self._lift(node)
                self._varying.update(node.output)
        _require(self._graph.output[0].name in self._varying)
        prune(self._graph)
        model = self._model
        return onnx.ModelProto(
            ir_version=model.ir_version, opset_import=model.opset_import, graph=self._graph
        )

    def _lift(self, node: onnx.NodeProto) -> None:
        kind, inputs, output = node.op_type, list(node.input), node.output[0]
        attributes = {it.name: helper.get_attribute_value(it) for it in node.attribute}
        if kind in ("Gemm", "BatchNormalization", "LayerNormalization"):
            self._layer(kind, inputs, output, attributes)
            return
        if kind in _BROADCASTING.split():
            _require(kind != "MatMul" or all(self._ranks[name] >= 2 for name in inputs))
            inputs = [self._aligned(name, self._ranks[output]) for name in inputs]
        elif kind == "Concat":
            _require(self._varying.issuperset(inputs))
        else:
            _require(self._varying.isdisjoint(inputs[1:]))
        if kind in _DEFAULT_AXES:
            attributes["axis"] = int(_shifted(attributes.get("axis", _DEFAULT_AXES[kind])))
        elif kind in _AXES_INPUT:
            at = _AXES_INPUT[kind]
            inputs[at] = self._constant(_shifted(self._weights[inputs[at]][0]))
        elif kind == "Flatten":
            _require(self._ranks[inputs[0]] == attributes.pop("axis", 1) == 1)
            kind, inputs = "Unsqueeze", [inputs[0], self._constant(np.array([-1]))]
        else:
            _require(kind in f"{_UNARY} {_BROADCASTING}".split())
        self._graph.node.append(helper.make_node(kind, inputs, node.output, **attributes))

    def _layer(self, kind: str, inputs: list[str], output: str, attributes: dict[str, Any]) -> None:
        """Each is a product with weights, and then a bias."""
        source, (weight, *rest) = inputs[0], [self._weights[name] for name in inputs[1:] if name]
        bias = rest[0] if rest else np.zeros((len(weight), 1), weight.dtype)
        _require(self._ranks[source] == bias.ndim == 2 and not attributes.get("transA"))
        if kind == "Gemm":
            weight = weight.swapaxes(1, 2) if attributes.get("transB") else weight
            weight, bias = weight * attributes.get("alpha", 1), bias * attributes.get("beta", 1)
        elif kind == "BatchNormalization":
            weight = weight / np.sqrt(rest[2] + attributes.get("epsilon", 1e-5))
            weight, bias = weight[:, None], bias - rest[1] * weight
        else:
            _require(attributes.pop("axis", -1) in (-1, 1))
            ones = self._constant(np.ones_like(weight[0]))
            self._add(kind, [source, ones], source := f"{output}/normal", **attributes)
            weight = weight[:, None]
        product = f"{output}/product"
        self._add("MatMul" if kind == "Gemm" else "Mul", [source, self._constant(weight)], product)
        self._add("Add", [product, self._constant(bias[:, None])], output)

    def _aligned(self, name: str, rank: int) -> str:
        """Broadcasting counts axes from the right, which must not reach the members' axis."""
        if name not in self._varying or self._ranks[name] == rank:
            return name
        values = self._weights[name]
        return self._constant(np.expand_dims(values, tuple(range(1, rank + 2 - values.ndim))))

    def _constant(self, values: Array) -> str:
        name = f"stacked/{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def _add(self, kind: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self._graph.node.append(helper.make_node(kind, inputs, [output], **attributes))


def _constants(graph: onnx.GraphProto) -> dict[str, Array]:
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            _require(node.attribute[0].name == "value")
            found[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
    return found


def _shifted(axes: Any) -> Array:
    shifted: Array = np.where(np.asarray(axes) < 0, axes, np.add(axes, 1))
    return shifted


def _require(condition: object) -> None:
    if not condition:
        raise _CannotStackError
