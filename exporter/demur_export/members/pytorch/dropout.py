"""MC dropout: one network becomes many, each with its own fixed masks.

onnxruntime removes dropout that is left random, and the members would then all agree. Masks are
shared by all rows, and everything else stays in eval mode, so no row depends on another. Where rows
vary in length, their steps share a mask too.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from demur.arrays import Array
from demur.errors import ExportError
from demur_export.members.member import FreeSteps
from demur_export.members.pytorch.adapter import Adapter, Run, Variation
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.torch_member import TorchMember, checked_run

_KINDS = (
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_alpha_dropout",
)
_FUNCTIONS = {torch.dropout, *(getattr(functional, kind) for kind in _KINDS)}


Function = Callable[..., Tensor]


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Site:
    """One call of dropout in a network's forward pass."""

    name: str
    function: Function
    rate: float
    shape: tuple[int, ...] | None  # of its mask; None where rows have no axis of their own


class _Intercept(TorchFunctionMode):
    """Hands `instead` each dropout with a rate above 0, whatever its mode."""

    def __init__(self, instead: Callable[[Function, Tensor, float], Tensor]) -> None:
        super().__init__()
        self._instead = instead

    def __torch_function__(
        self,
        func: Function,
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        given = dict(zip(("input", "p"), args, strict=False)) | dict(kwargs or {})
        if func in _FUNCTIONS and given["p"] > 0:
            return self._instead(func, given["input"], given["p"])
        return func(*args, **kwargs or {})


def dropout_members(member: TorchMember, count: int, seed: int) -> list[TorchMember]:
    """Makes `count` members from one, each with its own masks."""
    if any(
        isinstance(layer, torch.jit.ScriptModule | torch.fx.GraphModule)
        for layer in member.module.modules()
    ):
        raise ExportError(
            f"{member.label} is a compiled graph, where dropout can't be found. For mc-dropout, "
            "give its state dict, with `model=`."
        )
    with isolated():
        expose_dropout(member.module)
    sites: list[_Site] = []

    def variation(
        index: int, adapter: Adapter, example: Mapping[str, Array], free_steps: FreeSteps | None
    ) -> Variation:
        if not sites:
            found = _find_sites(adapter, example)
            sites.extend(_shared_by_steps(found, adapter, free_steps) if free_steps else found)
        return _masked(sites, int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))

    return [
        replace(member, label=f"{member.label}, masks {index}", variation=partial(variation, index))
        for index in range(count)
    ]


def _masked(sites: Sequence[_Site], seed: int) -> Variation:
    """Draws one mask for each site, and returns the variation that applies them."""

    def drawn(site: _Site, index: int, value: float) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed + index)
            return site.function(torch.full(site.shape or (), value), site.rate, True)

    def fixed(index: int, site: _Site) -> tuple[Tensor, Tensor | None]:
        """Returns a factor and any offset: under a fixed mask, every dropout is just those."""
        offset = drawn(site, index, 0.0)
        return drawn(site, index, 1.0) - offset, offset if offset.any() else None

    masks = [None if site.shape is None else fixed(index, site) for index, site in enumerate(sites)]

    def vary(run: Run, inputs: dict[str, Tensor]) -> object:
        upcoming = iter(masks)

        def apply(function: Function, x: Tensor, rate: float) -> Tensor:
            mask = next(upcoming)
            if mask is None:
                return x
            factor, offset = mask
            return x * factor if offset is None else x * factor + offset

        with _Intercept(apply):
            return run(inputs)

    return vary


def _find_sites(adapter: Adapter, example: Mapping[str, Array]) -> list[_Site]:
    """Finds the calls of dropout, and logs which of them can be masked."""
    # Two batch sizes show which axis holds the rows.
    three = _calls(adapter, {name: rows[:3] for name, rows in example.items()})
    two = _calls(adapter, {name: rows[:2] for name, rows in example.items()})
    sites = [
        replace(large, shape=_mask_shape(large.shape or (), small.shape or ()))
        for large, small in zip(three, two, strict=False)
    ]
    covered = list(
        dict.fromkeys(f"{site.name} (p={site.rate:g})" for site in sites if site.shape is not None)
    )
    missed = [
        f"{site.name} (its rows share an axis with something else)"
        for site in sites
        if site.shape is None
    ]
    reached = {site.name for site in sites}
    for name, layer in adapter.member.named_modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.dropout:
            missed.append(f"{name} (inside attention)")
        elif isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p and name not in reached:
            missed.append(f"{name} (not reached in eval mode)")
    others = ", ".join(dict.fromkeys(missed))
    if not covered:
        details = f": {others}" if others else ""
        raise ExportError(
            f"{adapter.label} has no dropout that can be masked{details}. "
            'Train it with dropout, or use `method="tta"`, or several members.'
        )
    log.info("Dropout sites covered: %s.", ", ".join(covered))
    if others:
        log.warning("Dropout sites not covered, which stay off: %s.", others)
    return sites


def _shared_by_steps(sites: list[_Site], adapter: Adapter, free_steps: FreeSteps) -> list[_Site]:
    """Gives each mask the size 1 along any axis that grows with a row's length."""
    for rows in free_steps.others:
        if any(len(values) > 1 for values in rows.values()):
            continue
        calls = _calls(adapter, rows)
        if len(calls) != len(sites):
            raise ExportError(
                f"{adapter.label} calls dropout more often for a longer row, so its masks can't "
                "be fixed. Train several members instead."
            )
        for place, (site, call) in enumerate(zip(sites, calls, strict=True)):
            if site.shape is not None:
                sizes = zip(site.shape, call.shape or (), strict=False)
                shape = tuple(size if size == other else 1 for size, other in sizes)
                sites[place] = replace(site, shape=shape)
    return sites


def _calls(adapter: Adapter, rows: Mapping[str, Array]) -> list[_Site]:
    """Runs the member once, and notes each call of dropout with the layer that made it."""
    sites: list[_Site] = []
    inside = ["forward"]

    def note(function: Function, x: Tensor, rate: float) -> Tensor:
        sites.append(_Site(inside[-1], function, rate, tuple(x.shape)))
        return x

    def leave(*_: object) -> None:
        inside.pop()

    hooks = []
    for name, layer in list(adapter.member.named_modules())[1:]:
        hooks.append(
            layer.register_forward_pre_hook(lambda *_, entered=name: inside.append(entered))
        )
        hooks.append(layer.register_forward_hook(leave))
    try:
        with isolated(), _Intercept(note):
            checked_run(adapter, rows)
    finally:
        for hook in hooks:
            hook.remove()
    return sites


def _mask_shape(three: tuple[int, ...], two: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns a mask's shape, with 1 for the rows, from a value's shapes for three rows and two."""
    pairs = list(zip(three, two, strict=True))
    if any(large != small and (large, small) != (3, 2) for large, small in pairs):
        return None
    return tuple(large if large == small else 1 for large, small in pairs)


def expose_dropout(module: nn.Module) -> None:
    """Splits stacked recurrent layers in place, since their dropout hides inside one kernel.

    Each keeps its attributes, which the user's forward may read.
    """
    for stacked in list(module.modules()):
        if isinstance(stacked, nn.RNNBase) and stacked.dropout and stacked.num_layers > 1:
            layers = [_single_layer(stacked, index) for index in range(stacked.num_layers)]
            stacked.add_module("single_layers", nn.ModuleList(layers))
            stacked.add_module("between_layers", nn.Dropout(stacked.dropout))
            stacked.forward = partial(_forward_by_layer, stacked.eval())


def _single_layer(stacked: nn.RNNBase, index: int) -> nn.Module:
    kind = next(base for base in (nn.LSTM, nn.GRU, nn.RNN) if isinstance(stacked, base))
    special = {nn.LSTM: ["proj_size"], nn.RNN: ["nonlinearity"]}.get(kind, [])
    names = ["hidden_size", "bias", "batch_first", "bidirectional", *special]
    settings = {name: getattr(stacked, name) for name in names}
    inputs = getattr(stacked, f"weight_ih_l{index}")
    layer = kind(inputs.shape[1], dtype=inputs.dtype, **settings)
    weights = {
        key: getattr(stacked, key.replace("_l0", f"_l{index}")) for key in layer.state_dict()
    }
    layer.load_state_dict(weights)
    return layer


def _forward_by_layer(stacked: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    """Stands in for a recurrent layer's forward, whose parameters' names it keeps."""
    directions = 2 if stacked.bidirectional else 1
    has_cell_state = isinstance(stacked, nn.LSTM)
    finals = []
    for index, layer in enumerate(stacked.single_layers):
        if index and not isinstance(input, PackedSequence):
            input = stacked.between_layers(input)
        of_layer = slice(index * directions, (index + 1) * directions)
        state = None
        if hx is not None:
            state = tuple(part[of_layer] for part in hx) if has_cell_state else hx[of_layer]
        input, final = layer(input, state)
        finals.append(final)
    if has_cell_state:
        return input, tuple(map(torch.cat, zip(*finals, strict=True)))
    return input, torch.cat(finals)
