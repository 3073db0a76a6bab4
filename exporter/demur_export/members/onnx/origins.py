"""Follows a value back through an ONNX graph, to the steps that made it."""

from collections.abc import Collection

import onnx

_MOVES = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_SCALES = {"Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "Log", "Exp", "Clip", "Mul", "Div"}
# Each column comes out in the place where it went in.
KEEPS_COLUMNS = _MOVES | _SCALES
# Each value comes out as it went in.
KEEPS_VALUES = _MOVES | {"Concat", "Gather", "Slice", "Split", "Transpose"}


def origins(
    graph: onnx.GraphProto, value: str, through: Collection[str]
) -> dict[str, onnx.NodeProto | None]:
    """The values behind the operators in `through`, each with its node, if a node made it."""
    makers = {name: node for node in graph.node for name in node.output}
    found, waiting = {}, [value]
    while waiting:
        name = waiting.pop()
        node = makers.get(name)
        if node is None or node.op_type not in through:
            found[name] = node
        else:
            waiting += node.input if node.op_type == "Concat" else node.input[:1]
    return found
