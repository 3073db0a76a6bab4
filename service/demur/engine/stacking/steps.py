"""Adds a member's steps to the stacked graph, each for all members at once.

`_STACKED_FORMS`, at the end, gives the function for each ONNX operator that can be stacked.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from demur.arrays import Array
from demur.engine.stacking.builder import StackBuilder
from demur.engine.stacking.tracing import ROWS, require

_CHANNEL_AXIS = 1
_FEATURE_AXIS = 2  # of a recurrent layer's input and states
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_MOST_RECURRENT_WEIGHTS = 2**24  # which grow with the square of the number of members

_ELEMENTWISE = (
    "Abs Add And Cast Clip Cos Div Elu Equal Erf Exp Expand Gelu Greater GreaterOrEqual "
    "HardSigmoid HardSwish Identity IsNaN LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Not "
    "Or PRelu Pow Reciprocal Relu Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tanh Where"
)
_BY_CHANNEL = (
    "AveragePool BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool "
    "InstanceNormalization MaxPool"
)
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_REDUCING = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_DEFAULT_AXES = {"Concat": 0, "Gather": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_ALONG_AXES = (*_DEFAULT_AXES, *_REDUCING, "Pad", "Slice", "Tile", "Transpose")
# Their later inputs set the result's shape, which the trace can know only if no row sets it.
_SHAPING = (*_RESHAPING, *_REDUCING, "Expand", "Pad", "Slice", "Split", "Tile")


@dataclass(frozen=True)
class _Node:
    """A member's ONNX node, in plain values. An empty name is an optional value left out."""

    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def add_step(builder: StackBuilder, step: onnx.NodeProto) -> None:
    """Adds the stacked form of one node, or raises CannotStackError."""
    node = _Node(
        op_type=step.op_type,
        inputs=list(step.input),
        outputs=list(step.output),
        attributes={field.name: helper.get_attribute_value(field) for field in step.attribute},
    )
    settled = builder.trace.settled
    require(node.op_type in _STACKED_FORMS or settled.issuperset(node.inputs))
    require(node.op_type not in _SHAPING or settled.issuperset(node.inputs[1:]))
    if builder.varying.isdisjoint(node.inputs):
        _shared_step(builder, node)
    else:
        _STACKED_FORMS[node.op_type](builder, node)


def _shared_step(builder: StackBuilder, node: _Node) -> None:
    """Adds a step whose inputs are the same for all members, so that it runs once."""
    if node.op_type in _RESHAPING:
        result = builder.reshaped(builder.shared(node.inputs[0]), builder.shapes[node.outputs[0]])
        builder.set_shared(node.outputs[0], result)
        return
    results = builder.new_names(len(node.outputs))
    inputs = [builder.shared(name) for name in node.inputs]
    builder.add(node.op_type, inputs, results, **node.attributes)
    for name, result in zip(node.outputs, results, strict=True):
        if name:
            builder.set_shared(name, result)


def _elementwise(builder: StackBuilder, node: _Node) -> None:
    """Adds a step that works on each number alone. Merged channels stay merged if they can."""
    shape = builder.shapes[node.outputs[0]]

    def suits_merged_channels(name: str) -> bool:
        input_shape = builder.shapes[name]
        if name not in builder.varying:
            return set(input_shape) <= {1}
        return (
            builder.is_merged(name, _CHANNEL_AXIS)
            and len(input_shape) == len(shape)
            and input_shape[_CHANNEL_AXIS] == shape[_CHANNEL_AXIS]
        )

    given = [name for name in node.inputs if name]
    if node.op_type != "Expand" and all(map(suits_merged_channels, given)):
        inputs = [
            builder.merged(name, _CHANNEL_AXIS) if name in builder.varying else builder.shared(name)
            for name in node.inputs
        ]
        result = builder.add(node.op_type, inputs, **node.attributes)
        builder.set_varying(node.outputs[0], result, merged_on=_CHANNEL_AXIS)
    else:
        inputs = [builder.aligned(name, len(shape)) for name in node.inputs]
        builder.set_varying(node.outputs[0], builder.add(node.op_type, inputs, **node.attributes))


def _reshape(builder: StackBuilder, node: _Node) -> None:
    shape = (builder.members, *builder.shapes[node.outputs[0]])
    builder.set_varying(node.outputs[0], builder.reshaped(builder.leading(node.inputs[0]), shape))


def _shape(builder: StackBuilder, node: _Node) -> None:
    """Adds a Shape that leaves out the members' axis."""
    bounds = {"start": 0} | node.attributes
    shifted: dict[str, Any] = {bound: int(_shifted(axis)) for bound, axis in bounds.items()}
    result = builder.add(node.op_type, [builder.leading(node.inputs[0])], **shifted)
    builder.set_shared(node.outputs[0], result)


def _along_axes(builder: StackBuilder, node: _Node) -> None:
    """Adds a step that names axes, with each of them one further on."""
    layout = builder.leading if node.op_type == "Concat" else builder.shared
    later_inputs = [layout(name) for name in node.inputs[1:]]
    attributes = dict(node.attributes)
    if node.op_type in _DEFAULT_AXES:
        attributes["axis"] = int(_shifted(attributes.get("axis", _DEFAULT_AXES[node.op_type])))
    elif node.op_type == "Transpose":
        attributes["perm"] = [0, *_shifted(attributes["perm"]).tolist()]
    elif node.op_type == "Tile":
        later_inputs[0] = builder.add("Concat", [builder.constant([1]), later_inputs[0]], axis=0)
    elif node.op_type == "Pad":
        require(len(node.inputs) < 4)  # a fourth would name the axes
        pads = builder.shared_weight(node.inputs[1]).reshape(2, -1)  # (before and after, axes)
        later_inputs[0] = builder.constant(np.insert(pads, 0, values=0, axis=1).ravel())
    elif "axes" in attributes:
        attributes["axes"] = _shifted(attributes["axes"]).tolist()
    else:
        axes_input = 3 if node.op_type == "Slice" else 1
        axes = builder.shared_weight(node.inputs[axes_input])
        later_inputs[axes_input - 1] = builder.constant(_shifted(axes))
    results = builder.new_names(len(node.outputs))
    inputs = [builder.leading(node.inputs[0]), *later_inputs]
    builder.add(node.op_type, inputs, results, **attributes)
    for name, result in zip(node.outputs, results, strict=True):
        builder.set_varying(name, result)


def _shifted(axes: Any) -> Array:
    """Moves axes past the members' axis. Those that count from the end stay as they are."""
    shifted: Array = np.where(np.asarray(axes) < 0, axes, np.add(axes, 1))
    return shifted


def _matmul(builder: StackBuilder, node: _Node) -> None:
    left, right = node.inputs
    left_shape, right_shape = builder.shapes[left], builder.shapes[right]
    shape = builder.shapes[node.outputs[0]]
    require(min(len(left_shape), len(right_shape)) >= 2)
    if len(shape) > 2 and len(right_shape) == 2 and right in builder.varying:
        # One large product for each member, and not a small one for each of its rows.
        flat_shape = [ROWS, left_shape[-1]]
        if left in builder.varying:
            flat_shape.insert(0, builder.members)
        flat = builder.reshaped(builder.aligned(left, len(shape)), flat_shape)
        product = builder.add("MatMul", [flat, builder.leading(right)])
        result = builder.reshaped(product, (builder.members, *shape))
    else:
        result = builder.add("MatMul", [builder.aligned(name, len(shape)) for name in node.inputs])
    builder.set_varying(node.outputs[0], result)


def _gemm(builder: StackBuilder, node: _Node) -> None:
    """Adds a dense layer as a MatMul and an Add, since Gemm takes only two axes."""
    source, matrix, *biases = node.inputs
    require(not node.attributes.get("transA") and node.attributes.get("beta", 1) == 1)
    varies = matrix in builder.varying
    weights = builder.weights(matrix) if varies else builder.shared_weight(matrix)
    if node.attributes.get("transB"):
        weights = weights.mT
    weights = node.attributes.get("alpha", 1) * weights
    result = builder.add("MatMul", [builder.aligned(source, 2), builder.constant(weights)])
    for bias in filter(None, biases):
        result = builder.add("Add", [result, builder.aligned(bias, 2)])
    builder.set_varying(node.outputs[0], result)


def _layer_norm(builder: StackBuilder, node: _Node) -> None:
    """Normalises with a scale of one, and then applies each member's scale and bias."""
    source, scale, *biases = node.inputs
    rank = len(builder.shapes[source])
    ones = builder.constant(np.ones_like(builder.weights(scale)[0]))
    axis_from_end = node.attributes.get("axis", -1) % rank - rank
    attributes = node.attributes | {"axis": axis_from_end}
    result = builder.add(node.op_type, [builder.aligned(source, rank), ones], **attributes)
    result = builder.add("Mul", [result, builder.aligned(scale, rank)])
    for bias in filter(None, biases):
        result = builder.add("Add", [result, builder.aligned(bias, rank)])
    builder.set_varying(node.outputs[0], result)


def _by_channel(builder: StackBuilder, node: _Node) -> None:
    """Adds a pooling, a norm or a convolution over merged channels.

    Pooling and norms treat channels apart, and a convolution does so with groups of them.
    """
    source, *weight_names = node.inputs
    weights = [
        builder.constant(np.concatenate(builder.weights(name))) for name in weight_names if name
    ]
    attributes = dict(node.attributes)
    groups = attributes.get("group", 1)
    if node.op_type == "Conv" and groups == 1 and source not in builder.varying:
        stacked_source = builder.shared(source)
    else:
        stacked_source = builder.merged(source, _CHANNEL_AXIS)
        if node.op_type.startswith("Conv"):
            attributes["group"] = groups * builder.members
    result = builder.add(node.op_type, [stacked_source, *weights], **attributes)
    builder.set_varying(node.outputs[0], result, merged_on=_CHANNEL_AXIS)


def _recurrent(builder: StackBuilder, node: _Node) -> None:
    """Adds one wide layer with zeros between members: more arithmetic, but one run through time."""
    source, input_weights, state_weights, *optional = node.inputs
    bias, lengths, *states = optional + [""] * (2 - len(optional))
    require(len(states) < 3 and not node.attributes.get("layout"))  # a third holds peepholes
    gates = _GATES[node.op_type]
    width = node.attributes["hidden_size"] * builder.members
    input_width = builder.shapes[source][_FEATURE_AXIS] * builder.members
    require(gates * width * max(width, input_width) <= _MOST_RECURRENT_WEIGHTS)
    source_varies = source in builder.varying

    def wide(name: str, parts: int, *, block_diagonal: bool) -> str:
        if not name:
            return ""
        return builder.constant(_widened(builder.weights(name), parts, block_diagonal))

    def first_state(name: str) -> str:
        if not name or name in builder.trace.zeros:
            return ""
        return builder.merged(name, _FEATURE_AXIS)

    inputs = [
        builder.merged(source, _FEATURE_AXIS) if source_varies else builder.shared(source),
        wide(input_weights, gates, block_diagonal=source_varies),
        wide(state_weights, gates, block_diagonal=True),
        wide(bias, 2 * gates, block_diagonal=False),
        builder.shared(lengths),
        *map(first_state, states),
    ]
    results = builder.new_names(len(node.outputs))
    builder.add(node.op_type, inputs, results, **(node.attributes | {"hidden_size": width}))
    for name, result in zip(node.outputs, results, strict=True):
        if name:
            builder.set_varying(name, result, merged_on=len(builder.shapes[name]) - 1)


def _widened(weights: Array, parts: int, block_diagonal: bool) -> Array:
    """Turns (members, directions, parts x units, ...) into one layer's weights.

    Each part, such as a gate, then holds all members' units. If `block_diagonal`, each member's
    units see only that member's inputs.
    """
    members, directions, _, *inputs = weights.shape
    wide = np.moveaxis(weights.reshape(members, directions, parts, -1, *inputs), 0, 2)
    if block_diagonal:
        wide = np.einsum("dpmui,mn->dpmuni", wide, np.eye(members, dtype=weights.dtype))
    return wide.reshape(directions, members * weights.shape[2], *[-1] * len(inputs))


_STACKED_FORMS: dict[str, Callable[[StackBuilder, _Node], None]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_RESHAPING, _reshape),
    **dict.fromkeys(_ALONG_AXES, _along_axes),
    **dict.fromkeys(_BY_CHANNEL.split(), _by_channel),
    **dict.fromkeys(_GATES, _recurrent),
    "Shape": _shape,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
}
