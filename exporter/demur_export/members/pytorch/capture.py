"""Captures a member with torch.export, for any number of rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

# The second is large enough to show a loop over chunks. Capturing computes nothing, so it is cheap.
_OTHER_SIZES = (5, 2**14 + 1)


class CountsRowsError(Exception):
    pass


def capture(member: nn.Module, tensors: tuple[Tensor, ...]) -> ExportedProgram:
    """len(x) is allowed where it leaves no mark: other numbers of rows give the same program."""
    counting = _Counting(member)
    program = _program(counting, tensors)
    for rows in _OTHER_SIZES if counting.lengths.counted else ():
        other = _program(counting, tuple(it.new_empty(rows, *it.shape[1:]) for it in tensors))
        if not _same(program, other):
            raise CountsRowsError
    return program


def _program(member: nn.Module, tensors: tuple[Tensor, ...]) -> ExportedProgram:
    # On its own, torch.onnx.export freezes a batch axis that it can't keep free. This raises.
    batch = torch.export.Dim("batch")
    with torch.compiler.set_stance("default"):  # torch.cond is captured by compiling it
        return torch.export.export(
            member, tensors, dynamic_shapes=(tuple({0: batch} for _ in tensors),), strict=False
        )


def _same(first: ExportedProgram, second: ExportedProgram) -> bool:
    return first.graph_module.code == second.graph_module.code and all(
        torch.equal(value, second.constants[name])
        for name, value in first.constants.items()
        if isinstance(value, Tensor)
    )


class _Lengths(TorchFunctionMode):
    """Answers len(x) with the example's rows, where torch would tie the program to that size."""

    counted = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func is Tensor.__len__ and isinstance(result, torch.SymInt):
            self.counted = True
            return result.node.hint
        return result


class _Counting(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.lengths = inner, _Lengths()
        self.training = False

    def forward(self, *tensors: Tensor) -> object:
        with self.lengths:
            return self.inner(*tensors)
