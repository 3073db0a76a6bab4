"""Adds one of a member's steps to the stacked graph, for all members at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from demur.arrays import Array
from demur.engine.stacking import layers
from demur.engine.stacking.builder import Builder
from demur.engine.stacking.layers import CHANNELS, Names
from demur.engine.stacking.survey import require

_ELEMENTWISE = (
    "Abs Add And Cast Clip Cos Div Elu Equal Erf Exp Gelu Greater GreaterOrEqual HardSigmoid "
    "HardSwish IsNaN LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Not Or PRelu Pow "
    "Reciprocal Relu Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tanh Where"
)
_BY_CHANNEL = (
    "AveragePool BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool "
    "InstanceNormalization MaxPool"
)
_RESHAPING = "Flatten Reshape Squeeze Unsqueeze"
_REDUCING = "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum"
_DEFAULT_AXES = {"Concat": 0, "Gather": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
# Their later inputs set the result's shape, which the survey can know only if no row sets it.
_SHAPING = f"{_RESHAPING} {_REDUCING} Expand Pad Slice Split Tile".split()


def add_step(it: Builder, node: onnx.NodeProto) -> None:
    kind, inputs, outputs = node.op_type, list(node.input), list(node.output)
    settings = {own.name: helper.get_attribute_value(own) for own in node.attribute}
    settled = it.survey.settled
    require(kind in STEPS or settled.issuperset(inputs))
    require(kind not in _SHAPING or settled.issuperset(inputs[1:]))
    if not it.varying.isdisjoint(inputs):
        STEPS[kind](it, kind, inputs, outputs, **settings)
    elif kind in _RESHAPING.split():
        it.keep_shared(outputs[0], it.reshaped(it.shared(inputs[0]), it.shapes[outputs[0]]))
    else:
        made = it.new_names(len(outputs))
        it.add(kind, list(map(it.shared, inputs)), made, **settings)
        for pair in zip(outputs, made, strict=True):
            if pair[0]:
                it.keep_shared(*pair)


def _elementwise(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    shape, given = it.shapes[outputs[0]], list(filter(None, inputs))

    def stays_merged(name: str) -> bool:
        own = it.shapes[name]
        if name not in it.varying:
            return set(own) <= {1}
        return it.is_merged(name, CHANNELS) and (len(own), own[1]) == (len(shape), shape[1])

    if kind != "Expand" and all(map(stays_merged, given)):
        made = [it.merged(own, CHANNELS) if own in it.varying else it.shared(own) for own in inputs]
        it.keep(outputs[0], it.add(kind, made, **settings), CHANNELS)
    else:
        it.keep(
            outputs[0], it.add(kind, [it.aligned(own, len(shape)) for own in inputs], **settings)
        )


def _reshape(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    it.keep(outputs[0], it.reshaped(it.leading(inputs[0]), (it.members, *it.shapes[outputs[0]])))


def _shape(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    settings = {name: int(_shifted(axis)) for name, axis in ({"start": 0} | settings).items()}
    it.keep_shared(outputs[0], it.add(kind, [it.leading(inputs[0])], **settings))


def _along_axes(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    """The same step, one axis further on."""
    others = list(map(it.leading if kind == "Concat" else it.shared, inputs[1:]))
    if kind in _DEFAULT_AXES:
        settings["axis"] = int(_shifted(settings.get("axis", _DEFAULT_AXES[kind])))
    elif kind == "Transpose":
        settings["perm"] = [0, *_shifted(settings["perm"]).tolist()]
    elif kind == "Tile":
        others[0] = it.add("Concat", [it.constant([1]), others[0]], axis=0)
    elif kind == "Pad":
        require(len(inputs) < 4)
        others[0] = it.constant(np.insert(it.setting(inputs[1]).reshape(2, -1), 0, 0, 1).ravel())
    elif "axes" in settings:
        settings["axes"] = _shifted(settings["axes"]).tolist()
    else:
        at = 3 if kind == "Slice" else 1
        others[at - 1] = it.constant(_shifted(it.setting(inputs[at])))
    made = it.new_names(len(outputs))
    it.add(kind, [it.leading(inputs[0]), *others], made, **settings)
    for pair in zip(outputs, made, strict=True):
        it.keep(*pair)


def _shifted(axes: Any) -> Array:
    shifted: Array = np.where(np.asarray(axes) < 0, axes, np.add(axes, 1))
    return shifted


_BY_RULE: dict[Callable[..., None], str] = {
    _elementwise: f"{_ELEMENTWISE} Expand Identity",
    _reshape: _RESHAPING,
    _shape: "Shape",
    _along_axes: f"{' '.join(_DEFAULT_AXES)} {_REDUCING} Pad Slice Tile Transpose",
    layers.matmul: "MatMul",
    layers.gemm: "Gemm",
    layers.layer_norm: "LayerNormalization",
    layers.by_channel: _BY_CHANNEL,
    layers.recurrent: "GRU LSTM RNN",
}
STEPS = {kind: rule for rule, kinds in _BY_RULE.items() for kind in kinds.split()}
