"""Captures a member with torch.export, for any number of rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

# The second is large enough to show a loop over chunks. Capturing computes nothing, so it is cheap.
_OTHER_SIZES = (5, 2**14 + 1)
_TRIED_SIZES = (*range(2, 34), 2**14 + 1, 2**30)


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
    free = tuple({0: torch.export.Dim.DYNAMIC} for _ in tensors)
    with torch.compiler.set_stance("default"):  # torch.cond is captured by compiling it
        program = torch.export.export(member, tensors, dynamic_shapes=(free,), strict=False)
    if not _fits_any_batch(program):
        raise CountsRowsError
    return program


def _fits_any_batch(program: ExportedProgram) -> bool:
    """Tries the conditions that torch noted on the number of rows, some of which it can't prove."""
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    sizes = [value.shape[0] for value in inputs if isinstance(value, Tensor) and value.ndim]
    rows: Any = next(size for size in sizes if isinstance(size, torch.SymInt))
    for guard in rows.node.shape_env.guards:
        numbers = [int(atom) for atom in guard.expr.atoms() if atom.is_Integer]
        near = [abs(number) + step for number in numbers for step in (-1, 0, 1)]
        for count in {*_TRIED_SIZES, *(number for number in near if number > 1)}:
            if not guard.expr.subs(dict.fromkeys(guard.expr.free_symbols, count)):
                return False
    return True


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
