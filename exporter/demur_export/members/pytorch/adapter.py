"""Gives every member one form: tensors in by position, the head's parts out as a tuple."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from demur.arrays import Array
from demur.bundle.heads import Head
from demur_export.members.axis import MembersAxis
from demur_export.members.pytorch.copies import precision
from demur_export.members.pytorch.results import head_parts
from demur_export.members.pytorch.signature import call

Run = Callable[[dict[str, Tensor]], object]
Variation = Callable[[Run, dict[str, Tensor]], object]  # runs a network in one member's own way


class _Promoting(TorchFunctionMode):
    """torch joins integers with floats, as TabM does with categories, and its exporters can't."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in (torch.column_stack, torch.hstack) and args:
            common = reduce(torch.promote_types, [it.dtype for it in args[0]])
            args = ([it.to(common) for it in args[0]], *args[1:])
        return func(*args, **kwargs or {})


class Adapter(nn.Module):
    def __init__(
        self,
        label: str,
        member: nn.Module,
        names: Sequence[str],
        head: Head,
        wanted: Sequence[str] | None,
        axis: MembersAxis | None = None,
    ) -> None:
        super().__init__()
        self.label, self.member, self.names = label, member, list(names)
        self.head, self.wanted, self.axis = head, wanted, axis
        self.layouts: list[tuple[list[int], list[int]]] = []  # by output, from the first run
        self.variation: Variation | None = None
        self.training = False

    def train(self, mode: bool = True) -> Self:
        """Exporters switch modes, which an exported graph refuses. The member stays in eval."""
        return self

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        run = partial(call, self.label, self.member)
        inputs = dict(zip(self.names, tensors, strict=True))
        mixed = len({it.dtype for it in tensors}) > 1
        with _Promoting() if mixed else contextlib.nullcontext():
            result = self.variation(run, inputs) if self.variation else run(inputs)
        parts = head_parts(self.label, result, self.head, self.wanted)
        if self.axis is None:
            return tuple(parts)
        self.layouts = self.layouts or [
            self.axis.layout(self.label, tuple(it.shape), len(tensors[0])) for it in parts
        ]
        pairs = zip(parts, self.layouts, strict=True)
        return tuple(it.reshape(shape).permute(order) for it, (shape, order) in pairs)

    def tensors(self, rows: Mapping[str, Array]) -> tuple[Tensor, ...]:
        """Copies, because a member may change its inputs in place."""
        floats = precision(self.member)
        tensors = (torch.from_numpy(rows[name].copy()) for name in self.names)
        return tuple(item.to(floats) if item.is_floating_point() else item for item in tensors)

    def run(self, rows: Mapping[str, Array]) -> list[Array]:
        parts = [part.detach() for part in self(*self.tensors(rows))]
        return [
            (part.float() if part.dtype is torch.bfloat16 else part).numpy().copy()
            for part in parts
        ]
