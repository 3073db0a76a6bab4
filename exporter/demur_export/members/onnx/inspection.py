"""Looks inside an ONNX graph: at its values as it runs, where they come from, and its encoders."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import helper

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.graphs import input_name, walk
from demur.engine.providers import open_session
from demur.engine.session import failure

_MOVES = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_SCALES = {"Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "Log", "Exp", "Clip", "Mul", "Div"}
# Each column comes out in the place where it went in.
KEEPS_COLUMNS = _MOVES | _SCALES
# Each value comes out as it went in.
KEEPS_VALUES = _MOVES | {"Concat", "Gather", "Slice", "Split", "Transpose"}


_ENCODERS = ("OneHotEncoder", "LabelEncoder")
_KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats")


def values_inside(
    model: onnx.ModelProto, names: Sequence[str], batches: Iterable[Sequence[Array]]
) -> Iterator[list[Array]]:
    """Yields the named values for each batch of a bundle's tensors.

    It adds the `names` to the model's outputs.
    """
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = open_session(model.SerializeToString(), Provider.CPU)
    for tensors in batches:
        try:
            yield session.run(
                list(names), {input_name(index): tensor for index, tensor in enumerate(tensors)}
            )
        except Exception as error:
            raise failure(Provider.CPU, error) from error


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Returns a node's attributes by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def origins(
    graph: onnx.GraphProto, value: str, through: Collection[str]
) -> dict[str, onnx.NodeProto | None]:
    """Follows a value back through the operators in `through`, to the values that it came from.

    Each comes with the node that made it, or with None for an input or a weight.
    """
    makers = {name: node for node in graph.node for name in node.output}
    sources = {}
    waiting = [value]
    while waiting:
        name = waiting.pop()
        node = makers.get(name)
        if node is None or node.op_type not in through:
            sources[name] = node
        else:
            waiting += node.input if node.op_type == "Concat" else node.input[:1]
    return sources


def learnt_keys(node: onnx.NodeProto) -> list[Any]:
    """Returns the categories that an encoder knows, and nothing for any other step.

    An encoder with a single key only fills gaps, and doesn't count.
    """
    settings = settings_of(node) if node.op_type in _ENCODERS else {}
    keys: list[Any] = next(filter(None, map(settings.get, _KEYS)), [])
    texts = [key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys]
    return texts if len(keys) > 1 or node.op_type == "OneHotEncoder" else []


def forget_unused_texts(graph: onnx.GraphProto) -> None:
    """Blanks each key that no step can produce, since it is a rare word of the training rows."""
    keys = []
    produced: set[bytes] = set()
    for part in walk(graph):
        produced.update(text for tensor in part.initializer for text in tensor.string_data)
        for node in part.node:
            for setting in node.attribute:
                if node.op_type in _ENCODERS and setting.name in _KEYS:
                    keys.append(setting.strings)
                else:
                    produced.update([setting.s, *setting.strings, *setting.t.string_data])
    for texts in keys:
        for place, text in enumerate(texts):
            if text not in produced:
                texts[place] = f"(rare {place})".encode()
