"""MC dropout: one network becomes many, each with its own fixed masks.

onnxruntime removes dropout that is left random, and the members would then all agree. Masks are
shared by all rows, and everything else stays in eval mode, so no row depends on another.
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
from torch.overrides import TorchFunctionMode

from demur.arrays import Array
from demur.errors import ExportError
from demur_export.members.pytorch.adapter import Adapter, Run, Variation
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.recurrent import expose_dropout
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

log = logging.getLogger(__name__)

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class _Site:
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
    if any(
        isinstance(it, torch.jit.ScriptModule | torch.fx.GraphModule)
        for it in member.module.modules()
    ):
        raise ExportError(
            f"{member.label} is a compiled graph, where dropout can't be found. For mc-dropout, "
            "give its state dict, with --model."
        )
    with isolated():
        expose_dropout(member.module)
    sites: list[_Site] = []

    def variation(index: int, adapter: Adapter, example: Mapping[str, Array]) -> Variation:
        if not sites:
            sites.extend(_survey(adapter, example))
        return _masked(sites, int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))

    return [
        replace(member, label=f"{member.label}, masks {at}", variation=partial(variation, at))
        for at in range(count)
    ]


def _masked(sites: Sequence[_Site], seed: int) -> Variation:
    def drawn(site: _Site, at: int, value: float) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed + at)
            return site.function(torch.full(site.shape or (), value), site.rate, True)

    def fixed(at: int, site: _Site) -> tuple[Tensor, Tensor | None]:
        """Under a fixed mask, every kind of dropout is a product and a sum."""
        offset = drawn(site, at, 0.0)
        return drawn(site, at, 1.0) - offset, offset if offset.any() else None

    masks = [None if site.shape is None else fixed(at, site) for at, site in enumerate(sites)]

    def vary(run: Run, inputs: dict[str, Tensor]) -> object:
        upcoming = iter(masks)

        def apply(function: Function, x: Tensor, rate: float) -> Tensor:
            if (mask := next(upcoming)) is None:
                return x
            return x * mask[0] if mask[1] is None else x * mask[0] + mask[1]

        with _Intercept(apply):
            return run(inputs)

    return vary


def _survey(adapter: Adapter, example: Mapping[str, Array]) -> list[_Site]:
    """Two batch sizes show which axis holds the rows."""
    three, two = (_calls(adapter, {n: it[:size] for n, it in example.items()}) for size in (3, 2))
    sites = [
        replace(large, shape=_mask_shape(large.shape or (), small.shape or ()))
        for large, small in zip(three, two, strict=False)
    ]
    covered = list(
        dict.fromkeys(f"{it.name} (p={it.rate:g})" for it in sites if it.shape is not None)
    )
    missed = [
        f"{it.name} (its rows share an axis with something else)"
        for it in sites
        if it.shape is None
    ]
    for name, layer in adapter.member.named_modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.dropout:
            missed.append(f"{name} (inside attention)")
        elif isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p:
            missed += [f"{name} (not reached in eval mode)"] * all(it.name != name for it in sites)
    others = ", ".join(dict.fromkeys(missed))
    if not covered:
        raise ExportError(
            f"{adapter.label} has no dropout that can be masked{f': {others}' if others else ''}. "
            "Train it with dropout, or use --method tta, or several members."
        )
    log.info("Dropout sites covered: %s.", ", ".join(covered))
    if others:
        log.warning("Dropout sites not covered, which stay off: %s.", others)
    return sites


def _calls(adapter: Adapter, rows: Mapping[str, Array]) -> list[_Site]:
    found: list[_Site] = []
    inside = ["forward"]

    def note(function: Function, x: Tensor, rate: float) -> Tensor:
        found.append(_Site(inside[-1], function, rate, tuple(x.shape)))
        return x

    def leave(*_: object) -> None:
        inside.pop()

    hooks = []
    for name, layer in list(adapter.member.named_modules())[1:]:
        hooks.append(layer.register_forward_pre_hook(lambda *_, own=name: inside.append(own)))
        hooks.append(layer.register_forward_hook(leave))
    try:
        with isolated(), _Intercept(note):
            checked_run(adapter, rows)
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _mask_shape(three: tuple[int, ...], two: tuple[int, ...]) -> tuple[int, ...] | None:
    pairs = list(zip(three, two, strict=True))
    if any(a != b and (a, b) != (3, 2) for a, b in pairs):
        return None
    return tuple(a if a == b else 1 for a, b in pairs)
