"""Copies of a member that are ours to change: unwrapped, on the CPU and in eval mode."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx, nn
from torch.optim.swa_utils import AveragedModel

from demur.errors import ExportError, cause
from demur_export.members.pytorch.reparametrised import fix_computed_weights

_HALVES = (torch.float16, torch.bfloat16)
_CPU = torch.device("cpu")


def unwrapped(module: nn.Module) -> nn.Module:
    """Returns the module inside DataParallel, AveragedModel and torch.compile, however stacked."""
    parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    # A subclass may have a forward of its own.
    if parallel or type(module) is AveragedModel:
        return unwrapped(module.get_submodule("module"))
    inner = module._modules.get("_orig_mod") if isinstance(module._modules, dict) else None
    return module if inner is None else unwrapped(inner)


def private_copy(label: str, module: nn.Module) -> nn.Module:
    """Copies a module to the CPU, in eval mode.

    Half precision is widened, which loses nothing. float64 stays.
    """
    try:
        module = _deep_copy(unwrapped(module))
        _convert(module, narrow=_HALVES)
        with contextlib.suppress(NotImplementedError):  # an exported graph has no modes
            module.eval()
        fix_computed_weights(module)
    except Exception as error:
        raise ExportError(
            f"{label} can't be copied to the CPU: {cause(error).rstrip('.')}. "
            "Save its state dict, and export that file with `model=`."
        ) from error
    return module


def precision(module: nn.Module) -> torch.dtype:
    """Returns the type of the floats that a module takes."""
    weights: list[torch.Tensor] = list(module.parameters())
    weights = weights or [*module.buffers(), *_loose_tensors(module)]
    types = {weight.dtype for weight in weights if weight.is_floating_point()}
    return torch.float64 if types == {torch.float64} else torch.float32


def in_float32(module: nn.Module) -> nn.Module:
    """Returns a float32 copy of a float64 module, and any other module as it is."""
    if precision(module) is torch.float64:
        module = _deep_copy(module)
        _convert(module, narrow=(torch.float64,))
    return module


def _deep_copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as weight_norm's weight or a kept activation.
    memo: dict[int, Any] = {
        id(tensor): tensor.detach().clone() for tensor in _loose_tensors(module)
    }
    for layer in module.modules():
        inner = unwrapped(layer)
        if inner is not layer:
            memo[id(layer)] = _deep_copy(inner)
    return copy.deepcopy(module, memo)


def _convert(module: nn.Module, narrow: tuple[torch.dtype, ...]) -> None:
    """Moves everything to the CPU, and casts the types in `narrow` to float32."""

    def converted(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(_CPU, converted(value.dtype))
        if isinstance(value, torch.device):
            return _CPU
        return torch.float32 if isinstance(value, torch.dtype) and value in narrow else value

    module._apply(converted)  # type: ignore[no-untyped-call]
    for layer in module.modules():
        attributes = vars(layer)
        for name, value in attributes.items():
            attributes[name] = converted(value)
        if isinstance(layer, fx.GraphModule):
            _convert_graph(layer, converted)


def _convert_graph(module: fx.GraphModule, converted: Callable[[Any], Any]) -> None:
    for node in module.graph.nodes:
        node.args = fx.node.map_aggregate(node.args, converted)
        node.kwargs = fx.node.map_aggregate(node.kwargs, converted)
    module.recompile()


def _loose_tensors(module: nn.Module) -> Iterator[torch.Tensor]:
    """Yields the tensors held as plain attributes, which are neither parameters nor buffers."""
    for layer in module.modules():
        yield from (value for value in vars(layer).values() if isinstance(value, torch.Tensor))
