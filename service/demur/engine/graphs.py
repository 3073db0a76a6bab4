"""Edits to ONNX graphs that the engine and the exporter share.

A member in a bundle takes `input_0`, `input_1`... and returns `output`, (rows, values) in float32.
"""

import hashlib
from array import array
from collections.abc import Callable, Iterator

import onnx

OUTPUT = "output"
_NO_WEIGHTS = (onnx.TensorProto.UNDEFINED, onnx.TensorProto.INT64)


def input_name(index: int) -> str:
    return f"input_{index}"


def output_of(*shape: int | None) -> onnx.ValueInfoProto:
    """Declares a graph's output. None is an axis of any length."""
    return onnx.helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, shape)


def walk(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from walk(body)


def rename(graph: onnx.GraphProto, new_name: Callable[[str], str]) -> None:
    """Renames every value in place. Nodes lose their names, which would have to be unique."""
    for part in walk(graph):
        for values in (part.input, part.output, part.value_info, part.initializer):
            for value in values:
                value.name = new_name(value.name)
        for sparse in part.sparse_initializer:
            sparse.values.name = new_name(sparse.values.name)
        for node in part.node:
            node.ClearField("name")
            # An empty name marks an optional value that is left out.
            node.input[:] = [new_name(name) if name else "" for name in node.input]
            node.output[:] = [new_name(name) if name else "" for name in node.output]


def digest(tensor: onnx.TensorProto) -> bytes:
    """Hashes a tensor without its name, so that equal weights have equal digests."""
    nameless = onnx.TensorProto()
    nameless.CopyFrom(tensor)
    nameless.ClearField("name")
    return hashlib.sha256(nameless.SerializeToString()).digest()


def weights_digest(graph: bytes) -> str | None:
    """Hashes a graph's weights, however it was written. Returns None if it holds none."""
    digests = set()
    for part in walk(onnx.load_from_string(graph).graph):
        attributes = [attribute for node in part.node for attribute in node.attribute]
        tensors = [*part.initializer, *(attribute.t for attribute in attributes)]
        # Integers of 64 bits are shapes and axes, which an exporter adds as it likes.
        digests |= {digest(tensor) for tensor in tensors if tensor.data_type not in _NO_WEIGHTS}
        lists = (attribute.floats for attribute in attributes if attribute.floats)
        digests |= {hashlib.sha256(array("f", values)).digest() for values in lists}
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16] if digests else None


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Returns each domain's opset version. ONNX's own domain is the empty string."""
    return {
        "" if opset.domain == "ai.onnx" else opset.domain: opset.version
        for opset in model.opset_import
    }


def prune(graph: onnx.GraphProto) -> None:
    """Drops, in place, the nodes and weights that no output needs."""
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(node.input)
        for body in bodies(node):
            for part in walk(body):
                needed.update(name for inner in part.node for name in inner.input)
                needed.update(value.name for value in part.output)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yields the graphs inside a node, such as a loop's body or the branches of an If."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        else:
            yield from attribute.graphs
