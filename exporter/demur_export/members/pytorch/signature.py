"""Reads a module's inputs from its forward method."""

import copy
import inspect
import operator
from collections.abc import Mapping
from inspect import Parameter

import torch
from torch import fx, nn

from demur.errors import ExportError
from demur_export.members.member import InputHint

# forward(*args) doesn't say how many it takes, so all but the first of these are optional.
_VARIADIC_NAMES = ("x", "x2", "x3", "x4", "x5", "x6", "x7", "x8")


def input_hints(label: str, module: nn.Module) -> list[InputHint]:
    """An optional parameter counts as an input when its default is None, as a mask's is."""
    parameters = _parameters(label, module)
    ids = _id_inputs(module)
    hints = [
        InputHint(name, dtype="int64" if name in ids else None, required=item.default is item.empty)
        for name, item in parameters.items()
        if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
        and (item.default is item.empty or item.default is None)
    ]
    if not hints and any(item.kind is item.VAR_POSITIONAL for item in parameters.values()):
        return [InputHint(name, required=name == "x") for name in _VARIADIC_NAMES]
    if not hints:
        raise ExportError(f"{label} takes no inputs. Give its forward a parameter for each.")
    return hints


def call(label: str, module: nn.Module, inputs: Mapping[str, torch.Tensor]) -> object:
    """Passes by position where it can, because hooks and decorators often expect that."""
    parameters = _parameters(label, module)
    if not inputs.keys() <= parameters.keys():
        return module(*inputs.values())
    by_name = dict(inputs)
    by_position = []
    for name, item in parameters.items():
        if name not in by_name or item.kind is item.KEYWORD_ONLY:
            break
        by_position.append(by_name.pop(name))
    return module(*by_position, **by_name)


def _parameters(label: str, module: nn.Module) -> Mapping[str, Parameter]:
    forward = getattr(module, "forward", None)
    if forward is None or getattr(forward, "__name__", "") == "_forward_unimplemented":
        raise ExportError(
            f"{label} has no forward method. Add one, or export the network that it holds."
        )
    if not isinstance(forward, torch.ScriptMethod):
        return inspect.signature(forward).parameters
    return {
        argument.name: Parameter(
            argument.name,
            Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=argument.default_value if argument.has_default_value() else Parameter.empty,
        )
        for argument in forward.schema.arguments[1:]
    }


def _id_inputs(module: nn.Module) -> set[str]:
    """Inputs that reach an embedding with no cast on the way, and so must be integers."""
    if not any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
        return set()
    tracer = fx.Tracer()
    try:
        tracer.trace(copy.deepcopy(module))
    except Exception:  # the steps up to the one that fx can't follow are still certain
        if not hasattr(tracer, "graph"):
            return set()
    ids = set()
    for node in (node for node in tracer.graph.nodes if node.op == "call_module"):
        layer = module.get_submodule(str(node.target))
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and node.args:
            source = node.args[0]
            while isinstance(source, fx.Node) and source.target is operator.getitem:
                source = source.args[0]
            if isinstance(source, fx.Node) and source.op == "placeholder":
                ids.add(str(source.target))
    return ids
