"""Gives every member one form: tensors in by position, the head's parts out as a tuple."""

import contextlib
import copy
import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from inspect import Parameter
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from demur.arrays import Array
from demur.errors import ExportError
from demur.heads.head import HeadType
from demur_export.members.axis import AxisLayout, MembersAxis
from demur_export.members.member import InputHint
from demur_export.members.pytorch.copies import precision
from demur_export.members.pytorch.head_parts import head_parts

Run = Callable[[dict[str, Tensor]], object]
Variation = Callable[[Run, dict[str, Tensor]], object]  # runs a network in one member's own way


# forward(*args) doesn't say how many it takes, so all but the first of these are optional.
_VARIADIC_NAMES = ("x", "x2", "x3", "x4", "x5", "x6", "x7", "x8")


class _Promoting(TorchFunctionMode):
    """Casts integers that are joined with floats, as TabM's categories are.

    torch does that by itself, and its exporters can't.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in (torch.column_stack, torch.hstack) and args:
            common = reduce(torch.promote_types, [tensor.dtype for tensor in args[0]])
            args = ([tensor.to(common) for tensor in args[0]], *args[1:])
        return func(*args, **kwargs or {})


class Adapter(nn.Module):
    """Wraps a member, so that it takes tensors by position and returns the head's parts."""

    def __init__(
        self,
        label: str,
        member: nn.Module,
        names: Sequence[str],
        head: HeadType,
        wanted: Sequence[str] | None,
        axis: MembersAxis | None = None,
    ) -> None:
        super().__init__()
        self.label = label
        self.member = member
        self.names = list(names)
        self.head = head
        self.wanted = wanted
        self.axis = axis
        self.layouts: list[AxisLayout] = []  # by output, from the first run
        self.variation: Variation | None = None
        self.training = False

    def train(self, mode: bool = True) -> Self:
        """Stays in eval mode. Exporters switch modes, which an exported graph refuses."""
        return self

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        run = partial(call, self.label, self.member)
        inputs = dict(zip(self.names, tensors, strict=True))
        mixed = len({tensor.dtype for tensor in tensors}) > 1
        with _Promoting() if mixed else contextlib.nullcontext():
            result = self.variation(run, inputs) if self.variation else run(inputs)
        parts = head_parts(self.label, result, self.head, self.wanted)
        if self.axis is None:
            return tuple(parts)
        if not self.layouts:
            rows = len(tensors[0])
            self.layouts = [self.axis.layout(self.label, tuple(part.shape), rows) for part in parts]
        pairs = zip(parts, self.layouts, strict=True)
        return tuple(part.reshape(layout.shape).permute(layout.order) for part, layout in pairs)

    def tensors(self, rows: Mapping[str, Array]) -> tuple[Tensor, ...]:
        """Copies the rows into tensors, because a member may change its inputs in place."""
        floats = precision(self.member)
        tensors = (torch.from_numpy(rows[name].copy()) for name in self.names)
        return tuple(item.to(floats) if item.is_floating_point() else item for item in tensors)

    def run(self, rows: Mapping[str, Array]) -> list[Array]:
        """Runs the member on arrays, and returns the head's parts as arrays."""
        parts = [part.detach() for part in self(*self.tensors(rows))]
        return [
            (part.float() if part.dtype is torch.bfloat16 else part).numpy().copy()
            for part in parts
        ]


def input_hints(label: str, module: nn.Module) -> list[InputHint]:
    """Reads a module's inputs from its forward method.

    An optional parameter counts as an input when its default is None, as a mask's is.
    """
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
    """Calls a module, by position where it can, because hooks and decorators often expect that."""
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
    """Finds the inputs that reach an embedding with no cast on the way, and so are integers."""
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
