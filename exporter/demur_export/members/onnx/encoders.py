"""The steps in which a converted pipeline looks a category up among those that it learnt."""

from typing import Any

import onnx

from demur.engine.graphs import walk
from demur_export.members.onnx.inside import settings_of

_ENCODERS = ("OneHotEncoder", "LabelEncoder")
_KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats")


def learnt_keys(node: onnx.NodeProto) -> list[Any]:
    """Empty for any other step. One with a single key only fills gaps."""
    settings = settings_of(node) if node.op_type in _ENCODERS else {}
    keys: list[Any] = next(filter(None, map(settings.get, _KEYS)), [])
    texts = [key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys]
    return texts if len(keys) > 1 or node.op_type == "OneHotEncoder" else []


def forget_unused_texts(graph: onnx.GraphProto) -> None:
    """In place. A key that no step can produce is a rare word of the training rows."""
    keys, produced = [], set[bytes]()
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
