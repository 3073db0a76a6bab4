"""Stops a trace at the first step that the tracer would record wrongly and in silence."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_TORCH = Path(torch.__file__).parent
# These files only pass a call on, so the caller is further up.
_RELAYS = {str(_TORCH / name) for name in ("_tensor.py", "overrides.py", "_ops.py")} | {__file__}
# These give Python values that are the same for every batch.
_STATIC = {"dim", "ndim", "ndimension", "is_floating_point", "is_complex", "is_contiguous"}
_STATIC |= {"is_cuda", "is_cpu", "is_nested", "is_sparse", "is_quantized", "requires_grad"}
# These give tensors that the trace takes for constants.
_DETACHING = {"tensor", "new_tensor", "new"}
_SIZES = {"shape", "size", "numel", "__len__"}
# The sizes of what these return depend on values. So do those of a tensor indexed by a mask.
_SELECTING = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
# Each means the same, but the tracer takes `data` for a constant and rounds // towards zero.
_SYNONYMS: dict[str, Callable[..., Any]] = {
    "data": Tensor.detach,
    "floor_divide": partial(torch.div, rounding_mode="floor"),
    "__floordiv__": partial(torch.div, rounding_mode="floor"),
    "__rfloordiv__": lambda divisor, number: torch.div(number, divisor, rounding_mode="floor"),
    "__rshift__": lambda number, bits: torch.div(number, 2**bits, rounding_mode="floor"),
    "floor_divide_": partial(Tensor.div_, rounding_mode="floor"),
    "__ifloordiv__": partial(Tensor.div_, rounding_mode="floor"),
}


class UntraceableError(Exception):
    """The tracer would record a step of the member wrongly."""


class Guarded(torch.nn.Module):
    """Wraps a module, so that tracing it raises at the first untraceable step.

    With `allows_sizes`, Python may read a tensor's size, and the caller must try other sizes.
    """

    def __init__(self, inner: torch.nn.Module, allows_sizes: bool = False) -> None:
        super().__init__()
        self.inner = inner
        self.allows_sizes = allows_sizes
        self.training = False  # the exporter ends by putting every submodule in this mode

    def forward(self, *tensors: Tensor) -> object:
        with _TraceGuard(self.allows_sizes):
            return self.inner(*tensors)


class _TraceGuard(TorchFunctionMode):
    """Watches each call of torch for a value that leaves the graph, or a write to a view.

    While tracing, sizes are tensors too, so len(x) and `if x.sum() > 0` show up alike.
    """

    def __init__(self, allows_sizes: bool) -> None:
        super().__init__()
        self._allows_sizes = allows_sizes
        self._sizes: dict[int, Tensor] = {}  # those that come from sizes alone, by their ids
        # What len() returned, and its place in the graph: arange(len(x)) is a common index.
        self._lengths: dict[int, Tensor] = {}
        # Held, so that no later tensor gets the same address.
        self._viewed: dict[int, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        versions = [tensor._version for tensor in tensors]
        name = _name(func)
        if name == "arange" and not tensors and len(args) == 1:
            args = [self._lengths.get(args[0], args[0])]
        result = _SYNONYMS.get(name, func)(*args, **kwargs or {})

        # A write through one view of a tensor is lost to the others.
        for tensor, version in zip(tensors, versions, strict=True):
            if tensor._version != version and _address(tensor) in self._viewed:
                raise UntraceableError(f"{name} writes to a view")
        addresses = {_address(tensor) for tensor in tensors}
        for leaf in tree_leaves(result):
            is_new = isinstance(leaf, Tensor) and all(leaf is not tensor for tensor in tensors)
            if is_new and _address(leaf) in addresses:
                self._viewed[_address(leaf)] = leaf

        if self._allows_sizes and self._reads_sizes(name, args, tensors, result):
            return result
        if tensors and _leaves_the_graph(name, result) and not _called_by_a_torch_layer():
            raise UntraceableError(f"{name} takes a value out of the graph")
        return result

    def _reads_sizes(
        self, name: str, args: Sequence[Any], tensors: list[Tensor], result: Any
    ) -> bool:
        """Says whether a call's result comes from sizes alone, and remembers it if so."""
        by_mask = name == "__getitem__" and any(index.dtype is torch.bool for index in tensors[1:])
        if name in _SELECTING or by_mask or (name == "where" and len(args) == 1):
            self._allows_sizes = False
            return False
        parts = list(result) if isinstance(result, torch.Size) else [result]
        numbers = [part for part in parts if isinstance(part, Tensor)]
        of_sizes = name in _SIZES or all(id(tensor) in self._sizes for tensor in tensors)
        if tensors and of_sizes and not any(number.ndim for number in numbers):
            self._sizes.update({id(number): number for number in numbers})
            if name == "__len__" and numbers:
                self._lengths[int(result)] = result
            return True
        return False


def _name(func: Callable[..., Any]) -> str:
    """Names a call. A property such as `data` arrives as its descriptor's __get__."""
    name = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name  # type: ignore[attr-defined]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _leaves_the_graph(name: str, result: object) -> bool:
    if name in _STATIC or isinstance(result, torch.Size):
        return False
    values = (int, float, complex, np.ndarray)
    return name in _DETACHING or any(isinstance(leaf, values) for leaf in tree_leaves(result))


def _called_by_a_torch_layer() -> bool:
    """Tells whether the caller is one of torch's own layers.

    Those read sizes and masks only to check them, or to choose among equal kernels.
    """
    frame = inspect.currentframe()
    while frame and (
        frame.f_code.co_filename in _RELAYS or frame.f_code.co_name == "__torch_function__"
    ):
        frame = frame.f_back
    return frame is not None and Path(frame.f_code.co_filename).is_relative_to(_TORCH / "nn")
