"""Joins members into one graph, so that a request costs one call into the runtime.

Weights and steps that members have in common stand in it once, so a shared backbone runs once.
"""

from collections.abc import Hashable, Sequence

import onnx
from onnx import helper

from demur.engine.graphs import OUTPUT, bodies, digest, opsets, output_of, rename
from demur.errors import ProviderError

_PROTOBUF_LIMIT = 2**31 - 2**24
_REFUSAL = "The members can't be fused: {}. Use --fanout threads."


class CannotFuseError(ProviderError):
    """These members can only run apart."""


def fuse(graphs: Sequence[bytes]) -> bytes:
    """One graph, in which the members stand side by side. Its output has each one's in turn."""
    fused, versions = onnx.ModelProto(), dict[str, int]()
    known: dict[Hashable, Sequence[str]] = {}
    outputs, size = [], 0
    for index, graph in enumerate(graphs):
        member = onnx.load_from_string(graph)
        if any(versions.setdefault(name, it) != it for name, it in opsets(member).items()):
            raise CannotFuseError(_REFUSAL.format("they use different ONNX opsets"))
        size += _join(member.graph, f"{index}/", fused.graph, known)
        if size > _PROTOBUF_LIMIT:
            raise CannotFuseError(
                _REFUSAL.format("together they exceed the 2 GB of one ONNX graph")
            )
        outputs.append(member.graph.output[0].name)
        fused.ir_version = max(fused.ir_version, member.ir_version)
    values = member.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    fused.opset_import.extend(helper.make_opsetid(*item) for item in versions.items())
    fused.graph.name = "ensemble"
    fused.graph.input.extend(member.graph.input)
    fused.graph.output.append(output_of(None, values))
    fused.graph.node.append(helper.make_node("Concat", outputs, [OUTPUT], axis=0))
    return bytes(fused.SerializeToString())


def _join(
    member: onnx.GraphProto,
    prefix: str,
    fused: onnx.GraphProto,
    known: dict[Hashable, Sequence[str]],
) -> int:
    """Adds what isn't `known` yet, and returns its size. It renames the member's values."""
    names = {value.name: value.name for value in member.input}

    def name_of(own: str) -> str:
        return own and names.get(own, prefix + own)

    def is_new(key: Hashable, made: Sequence[str]) -> bool:
        own = list(map(name_of, made))
        names.update(zip(made, known.setdefault(key, own), strict=True))
        return known[key] is own

    def content(node: onnx.NodeProto) -> Hashable:
        if any(bodies(node)):  # which refer to the member's values by name
            return object()
        settings = tuple(it.SerializeToString() for it in node.attribute)
        wiring = tuple(map(name_of, node.input)), tuple(map(bool, node.output))
        return node.domain, node.op_type, settings, wiring

    weights = [it for it in member.initializer if is_new(digest(it), [it.name])]
    nodes = [it for it in member.node if is_new(content(it), it.output)]
    rename(member, name_of)
    fused.initializer.extend(weights)
    fused.node.extend(nodes)
    fused.sparse_initializer.extend(member.sparse_initializer)
    return sum(it.ByteSize() for it in (*weights, *nodes, *member.sparse_initializer))
