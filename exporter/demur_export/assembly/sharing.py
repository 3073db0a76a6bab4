"""Keeps one copy of the weights that members have in common, such as a frozen backbone's."""

from collections import Counter
from collections.abc import Sequence

import onnx

from demur.engine.graphs import digest, rename

_SMALLEST = 1024  # bytes of a tensor
_WORTH_BYTES, _WORTH_SHARE = 2**16, 0.25


def share(graphs: Sequence[bytes]) -> tuple[list[bytes], bytes | None]:
    """The members without those weights, and the weights, if that saves enough."""
    holders: Counter[tuple[bytes, int]] = Counter()
    for graph in graphs:
        holders.update(
            {(digest(it), len(it.raw_data) or it.ByteSize()) for it in _large(_open(graph))}
        )
    saved = sum(size * (count - 1) for (_, size), count in holders.items())
    if saved < max(_WORTH_BYTES, _WORTH_SHARE * sum(map(len, graphs))):
        return list(graphs), None
    common = [key for (key, _), count in holders.items() if count > 1]
    names = {key: f"shared{at}" for at, key in enumerate(sorted(set(common)))}
    weights: dict[str, bytes] = {}
    members = [_without(_open(graph), names, weights) for graph in graphs]
    return members, b"".join(weights.values())


def _without(model: onnx.ModelProto, names: dict[bytes, str], weights: dict[str, bytes]) -> bytes:
    """Moves into `weights`, each as a model of its own, the tensors that have `names`."""
    graph = model.graph
    moved = {it.name: names[key] for it in _large(model) if (key := digest(it)) in names}
    rename(graph, lambda name: moved.get(name, name))
    for at in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[at].name) in moved.values():
            alone = onnx.ModelProto(graph=onnx.GraphProto(initializer=[graph.initializer.pop(at)]))
            weights[name] = alone.SerializeToString()
    return bytes(model.SerializeToString())


def _open(graph: bytes) -> onnx.ModelProto:
    """The tracer writes some weights as steps, which become weights like any other."""
    model = onnx.load_from_string(graph)
    nodes = model.graph.node
    for at in reversed(range(len(nodes))):
        if nodes[at].op_type == "Constant" and nodes[at].attribute[0].name == "value":
            node = nodes.pop(at)
            node.attribute[0].t.name = node.output[0]
            model.graph.initializer.append(node.attribute[0].t)
    return model


def _large(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [it for it in model.graph.initializer if it.ByteSize() >= _SMALLEST]
