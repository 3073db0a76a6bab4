"""Joins members into one graph, so that a request costs one call into the runtime.

Weights and steps that members have in common stand in it once, so a shared backbone runs once.
"""

from collections.abc import Hashable, Sequence

import onnx
from onnx import helper

from demur.engine.graphs import OUTPUT, bodies, digest, opsets, output_of, rename
from demur.errors import ProviderError

_PROTOBUF_LIMIT_BYTES = 2**31 - 2**24
_REFUSAL = """The members can't be fused: {}. Use `fanout="threads"`."""


class CannotFuseError(ProviderError):
    """These members can only run apart."""


def fuse(graphs: Sequence[bytes]) -> bytes:
    """Builds one graph in which the members stand side by side.

    Its output is (members x rows, values), with all of the first member's rows first.
    """
    fused = onnx.ModelProto()
    versions: dict[str, int] = {}
    names_by_content: dict[Hashable, Sequence[str]] = {}
    outputs = []
    size = 0
    for index, graph in enumerate(graphs):
        member = onnx.load_from_string(graph)
        for domain, version in opsets(member).items():
            if versions.setdefault(domain, version) != version:
                raise CannotFuseError(_REFUSAL.format("they use different ONNX opsets"))
        size += _add_member(member.graph, f"{index}/", fused.graph, names_by_content)
        if size > _PROTOBUF_LIMIT_BYTES:
            raise CannotFuseError(
                _REFUSAL.format("together they exceed the 2 GB of one ONNX graph")
            )
        outputs.append(member.graph.output[0].name)
        fused.ir_version = max(fused.ir_version, member.ir_version)

    values = member.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    for domain, version in versions.items():
        fused.opset_import.append(helper.make_opsetid(domain, version))
    fused.graph.name = "ensemble"
    fused.graph.input.extend(member.graph.input)
    fused.graph.output.append(output_of(None, values))
    fused.graph.node.append(helper.make_node("Concat", outputs, [OUTPUT], axis=0))
    return bytes(fused.SerializeToString())


def _add_member(
    member: onnx.GraphProto,
    prefix: str,
    fused: onnx.GraphProto,
    names_by_content: dict[Hashable, Sequence[str]],
) -> int:
    """Adds the weights and nodes that `fused` doesn't hold yet, and returns their size in bytes.

    `names_by_content` gives the names of what it holds. The member's values are renamed in place.
    """
    fused_names = {value.name: value.name for value in member.input}

    def fused_name(name: str) -> str:
        if not name:  # an optional value that is left out
            return name
        return fused_names.get(name, prefix + name)

    def register(content: Hashable, results: Sequence[str]) -> bool:
        """Names the results as those of any equal content, and tells whether this is the first."""
        is_first = content not in names_by_content
        if is_first:
            names_by_content[content] = [fused_name(name) for name in results]
        fused_names.update(zip(results, names_by_content[content], strict=True))
        return is_first

    def content_of(node: onnx.NodeProto) -> Hashable:
        if any(bodies(node)):  # they refer to the member's values by name, so none equals another
            return object()
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        inputs = tuple(map(fused_name, node.input))
        outputs_used = tuple(map(bool, node.output))
        return node.domain, node.op_type, attributes, inputs, outputs_used

    weights = [weight for weight in member.initializer if register(digest(weight), [weight.name])]
    nodes = [node for node in member.node if register(content_of(node), node.output)]
    rename(member, fused_name)
    fused.initializer.extend(weights)
    fused.node.extend(nodes)
    fused.sparse_initializer.extend(member.sparse_initializer)
    return sum(part.ByteSize() for part in (*weights, *nodes, *member.sparse_initializer))
