"""Keeps one copy of the weights that members have in common, such as a frozen backbone's."""

from collections import Counter
from collections.abc import Sequence

import onnx

from demur.engine.graphs import digest, rename

_SMALLEST = 1024  # bytes of a tensor
# Sharing must save this many bytes, and this share of the members' size.
_WORTH_BYTES = 2**16
_WORTH_SHARE = 0.25


def share_weights(graphs: Sequence[bytes]) -> tuple[list[bytes], bytes | None]:
    """Returns the members without their common weights, and a file of those weights.

    Where that would save too little, the members stay whole, and there is no file.
    """
    holders: Counter[tuple[bytes, int]] = Counter()
    for graph in graphs:
        holders.update(
            {
                (digest(tensor), len(tensor.raw_data) or tensor.ByteSize())
                for tensor in _large_tensors(_load(graph))
            }
        )
    saved = sum(size * (count - 1) for (_, size), count in holders.items())
    if saved < max(_WORTH_BYTES, _WORTH_SHARE * sum(map(len, graphs))):
        return list(graphs), None
    common = [key for (key, _), count in holders.items() if count > 1]
    names = {key: f"shared{index}" for index, key in enumerate(sorted(set(common)))}
    weights: dict[str, bytes] = {}
    members = [_move_out_weights(_load(graph), names, weights) for graph in graphs]
    return members, b"".join(weights.values())


def _move_out_weights(
    model: onnx.ModelProto, names: dict[bytes, str], weights: dict[str, bytes]
) -> bytes:
    """Moves into `weights`, each as a model of its own, the tensors that have `names`."""
    graph = model.graph
    digests = {tensor.name: digest(tensor) for tensor in _large_tensors(model)}
    moved = {name: names[key] for name, key in digests.items() if key in names}
    rename(graph, lambda name: moved.get(name, name))
    for index in reversed(range(len(graph.initializer))):
        name = graph.initializer[index].name
        if name in moved.values():
            tensor = graph.initializer.pop(index)
            alone = onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor]))
            weights[name] = alone.SerializeToString()
    return bytes(model.SerializeToString())


def _load(graph: bytes) -> onnx.ModelProto:
    """Loads a graph, and turns the Constant steps that the tracer writes into plain weights."""
    model = onnx.load_from_string(graph)
    nodes = model.graph.node
    for index in reversed(range(len(nodes))):
        if nodes[index].op_type == "Constant" and nodes[index].attribute[0].name == "value":
            node = nodes.pop(index)
            node.attribute[0].t.name = node.output[0]
            model.graph.initializer.append(node.attribute[0].t)
    return model


def _large_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in model.graph.initializer if tensor.ByteSize() >= _SMALLEST]
