"""Converts a PyTorch member to ONNX, by one of torch's two exporters.

The tracer is some fifty times faster, and alone handles TorchScript and packed sequences, but it
records one run and forgets Python's choices. So its graph is kept only when the run made no such
choice and the graph gives torch's answers. Everything else goes to torch.export, which reasons
about all inputs and fails where it can't. Where rows vary in length, a choice by a size alone is
allowed, since the graph is then tried at many sizes, and torch.export takes no recurrent layer.
"""

import contextlib
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.onnx._internal.torchscript_exporter import symbolic_opset10
from torch.onnx.utils import register_custom_op_symbolic, unregister_custom_op_symbolic
from torch.overrides import TorchFunctionMode

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.providers import open_session
from demur.engine.runtime import ort
from demur.errors import ExportError, cause
from demur_export.members.member import FreeSteps
from demur_export.members.pytorch.adapter import Adapter
from demur_export.members.pytorch.trace_guard import Guarded, UntraceableError
from demur_export.members.pytorch.trace_mending import for_any_length

OPSET = 20


# The second is large enough to show a loop over chunks. Capturing computes nothing, so it is cheap.
_OTHER_SIZES = (5, 2**14 + 1)
_TRIED_SIZES = (*range(2, 34), 2**14 + 1, 2**30)
_MANY_ROWS = 2**10 + 1
_REWRITE = "Rewrite that step with standard tensor operations, in float32."


def to_onnx(
    adapter: Adapter,
    example: Mapping[str, Array],
    answers: list[Array],
    free_steps: FreeSteps | None = None,
    *,
    guarded: bool = True,
) -> onnx.ModelProto:
    """Traces the member, or else exports it. `answers` are its own to the `example`."""
    outputs = output_names(adapter.names, len(answers))
    scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in adapter.modules())
    steps_axes = free_steps.axes if free_steps else {}
    near_miss = trace_error = None
    try:
        with for_any_length() if free_steps else contextlib.nullcontext():
            graph = _trace(adapter, example, outputs, steps_axes, scripted, guarded)
        declare_interface(graph, example, answers, steps_axes)
    except Exception as error:
        if scripted:
            raise _refusal(adapter.label, error, "Export its state dict with `model=`.") from error
        trace_error = error
    else:
        if scripted:  # TorchScript has no second way, and verifying the bundle reports any mismatch
            return graph
        with contextlib.suppress(Exception):  # a graph that fails doesn't agree either
            session = open_session(graph.SerializeToString(), Provider.CPU)
            if _agrees(session, adapter, _other_batches(example, free_steps if guarded else None)):
                near_miss = graph
                if not free_steps or _agrees_at_other_lengths(session, adapter, free_steps):
                    return graph
    try:
        graph = _export(adapter, example, outputs, steps_axes)
    except Exception as error:
        if near_miss:  # which verifying refuses, with the length at which it goes wrong
            return near_miss
        # torch.export frees no recurrent layer's steps, so its error isn't the cause there.
        is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in adapter.modules())
        if free_steps and (is_recurrent or _is_tied_to_sizes(error)):
            raise _refusal_of_free_steps(adapter.label, trace_error) from error
        raise _refusal(adapter.label, error, _REWRITE) from error
    declare_interface(graph, example, answers, steps_axes)
    return graph


def _trace(
    adapter: Adapter,
    example: Mapping[str, Array],
    outputs: list[str],
    steps_axes: Mapping[str, int],
    scripted: bool,
    guarded: bool,
) -> onnx.ModelProto:
    free = {name: {0: "batch"} for name in (*adapter.names, *outputs)}
    for name, axis in steps_axes.items():
        free[name][axis] = "steps"
    model: torch.nn.Module = adapter
    if guarded:
        model = Guarded(adapter, allows_sizes=bool(steps_axes))
    if scripted:  # the exporter's own tracing can't enter a TorchScript submodule
        model = torch.jit.trace(model, adapter.tensors(example), check_trace=False)  # type: ignore[no-untyped-call]
    file = io.BytesIO()
    with _flooring():
        torch.onnx.export(
            model,
            adapter.tensors(example),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=adapter.names,
            output_names=outputs,
            dynamic_axes=free,
        )
    return onnx.load_from_string(file.getvalue())


@contextlib.contextmanager
def _flooring() -> Iterator[None]:
    """Keeps the tracer from turning TorchScript's // into a division that rounds to zero."""

    def floor_divide(graph: Any, number: Any, divisor: Any) -> Any:
        return symbolic_opset10._floor_divide(graph, number, divisor)

    register_custom_op_symbolic("aten::floor_divide", floor_divide, OPSET)
    try:
        yield
    finally:
        unregister_custom_op_symbolic("aten::floor_divide", OPSET)


def _other_batches(
    example: Mapping[str, Array], free_steps: FreeSteps | None
) -> Iterator[dict[str, Array]]:
    """Yields batches of other sizes. With `free_steps` the trace read sizes, so one is large."""
    for picks in ([2, 0, 1, 1, 0], [1, 2]):
        yield {name: np.take(example[name], picks, axis=0, mode="wrap") for name in example}
    if free_steps:
        shortest = min(free_steps.others, key=lambda rows: sum(map(np.size, rows.values())))
        yield {name: np.repeat(rows[:1], _MANY_ROWS, axis=0) for name, rows in shortest.items()}


def _agrees(
    session: ort.InferenceSession, adapter: Adapter, batches: Iterable[dict[str, Array]]
) -> bool:
    """Tells whether a traced graph gives torch's answers."""
    return all(_are_close(session.run(None, rows), adapter.run(rows), 1e-5) for rows in batches)


def _agrees_at_other_lengths(
    session: ort.InferenceSession, adapter: Adapter, free_steps: FreeSteps
) -> bool:
    for rows in free_steps.others:
        try:
            answers = adapter.run(rows)
        except Exception:  # as on lengths that aren't sorted. Each row is checked alone later.
            continue
        # A bare squeeze() takes the batch axis too, when there is one row.
        served = map(np.squeeze, session.run(None, dict(rows)))
        if not _are_close(served, map(np.squeeze, answers), 1e-4):
            return False
    return True


def _are_close(served: Iterable[Array], answers: Iterable[Array], tolerance: float) -> bool:
    return all(
        part.shape == answer.shape
        and np.allclose(part, answer, atol=tolerance * np.abs(answer).max(initial=1.0))
        for part, answer in zip(served, answers, strict=True)
    )


def _export(
    adapter: Adapter,
    example: Mapping[str, Array],
    outputs: list[str],
    steps_axes: Mapping[str, int],
) -> onnx.ModelProto:
    exported = torch.onnx.export(
        capture(adapter, adapter.tensors(example), list(map(steps_axes.get, adapter.names))),
        opset_version=OPSET,
        input_names=adapter.names,
        output_names=outputs,
        verbose=False,
    )
    assert exported is not None
    graph: onnx.ModelProto = exported.model_proto
    return graph


def _is_tied_to_sizes(error: BaseException) -> bool:
    return isinstance(error, CountsRowsError) or "Constraints violated" in str(error)


def _refusal_of_free_steps(label: str, trace_error: Exception | None) -> ExportError:
    """Explains why no graph takes every length. With no `trace_error`, the trace fitted one."""
    if isinstance(trace_error, UntraceableError):
        return ExportError(
            f"{label} can't be converted for any length: {trace_error}. In forward, write "
            "torch.where for `if` and for writes in place, and avoid .item(), .tolist() and NumPy."
        )
    if trace_error:
        return _refusal(label, trace_error, _REWRITE)
    return ExportError(
        f"{label} would fit only one number of steps or of rows as a graph. In forward, write "
        "x.shape[0] for len(x), and don't loop or branch on a size. For a loop over the steps, "
        "export torch.jit.script(model)."
    )


def _refusal(label: str, error: BaseException, fix: str) -> ExportError:
    """Explains a failed conversion in the user's terms."""
    if _is_tied_to_sizes(error):
        return ExportError(
            f"{label} depends on the number of rows, so its graph would fit one batch size only. "
            "In forward, write x.shape[0] for len(x), and don't loop or branch on it."
        )
    if "data-dependent" in str(error).lower() or ".numpy()" in str(error):
        return ExportError(
            f"{label} uses a tensor's values in Python, which a graph can't follow. In forward, "
            "write torch.where for `if`, and avoid .item(), .tolist() and NumPy."
        )
    while error.__cause__ is not None:
        error = error.__cause__
    reason = cause(error, 200).split(". ")[0].rstrip(".")
    return ExportError(f"{label} can't be converted to ONNX: {reason}. {fix}")


def output_names(inputs: Sequence[str], count: int) -> list[str]:
    """Names the outputs, so that none has the name of an input."""
    stem = "output"
    while any(name.startswith(stem) for name in inputs):
        stem = f"_{stem}"
    return [f"{stem}_{index}" for index in range(count)]


def declare_interface(
    model: onnx.ModelProto,
    example: Mapping[str, Array],
    answers: Sequence[Array],
    steps_axes: Mapping[str, int],
) -> None:
    """Declares every input, even one that the member ignores, and the shape of every output."""
    graph = model.graph
    del graph.input[:]
    for name, rows in example.items():
        graph.input.append(_batch_of(name, helper.np_dtype_to_tensor_dtype(rows.dtype), rows))
        if name in steps_axes:
            graph.input[-1].type.tensor_type.shape.dim[steps_axes[name]].dim_param = "steps"
    # A bare squeeze() takes the batch axis too, when there is one row.
    squeezes = any(
        node.op_type == "If" or (node.op_type == "Squeeze" and len(node.input) == 1)
        for node in graph.node
    )
    for output, answer in zip(graph.output, answers, strict=True):
        name = _reshaped(graph, output.name, answer.shape[1:]) if squeezes else output.name
        output.CopyFrom(_batch_of(name, output.type.tensor_type.elem_type, answer))


def _batch_of(name: str, element_type: int, rows: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *rows.shape[1:]])


def _reshaped(graph: onnx.GraphProto, name: str, row_shape: tuple[int, ...]) -> str:
    shape = numpy_helper.from_array(np.array([-1, *row_shape], np.int64), f"{name}_shape")
    graph.initializer.append(shape)
    graph.node.append(helper.make_node("Reshape", [name, shape.name], [f"{name}_rows"]))
    return f"{name}_rows"


class CountsRowsError(Exception):
    """The member's program depends on the number of rows."""


def capture(
    member: nn.Module, tensors: tuple[Tensor, ...], steps_axes: Sequence[int | None]
) -> ExportedProgram:
    """Captures a member with torch.export, for any number of rows and of steps.

    len(x) is allowed where it leaves no mark: other numbers of rows give the same program.
    """
    counting = _Counting(member)
    program = _program(counting, tensors, steps_axes)
    if not counting.lengths.counted:
        return program
    for rows in _OTHER_SIZES:
        resized = tuple(tensor.new_empty(rows, *tensor.shape[1:]) for tensor in tensors)
        other = _program(counting, resized, steps_axes)
        if not _same_program(program, other):
            raise CountsRowsError
    return program


def _program(
    member: nn.Module, tensors: tuple[Tensor, ...], steps_axes: Sequence[int | None]
) -> ExportedProgram:
    # On its own, torch.onnx.export freezes a batch axis that it can't keep free. This raises.
    free = tuple(dict.fromkeys({0, axis or 0}, torch.export.Dim.DYNAMIC) for axis in steps_axes)
    with torch.compiler.set_stance("default"):  # torch.cond is captured by compiling it
        program = torch.export.export(member, tensors, dynamic_shapes=(free,), strict=False)
    if not _fits_any_batch(program):
        raise CountsRowsError
    return program


def _fits_any_batch(program: ExportedProgram) -> bool:
    """Tries the conditions that torch noted on the number of rows, some of which it can't prove."""
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    shapes = [value.shape for value in inputs if isinstance(value, Tensor) and value.ndim]
    rows: Any = next(shape[0] for shape in shapes if isinstance(shape[0], torch.SymInt))
    # Steps stay at the example's length, since the graph is run at others later.
    steps: list[Any] = [
        size for shape in shapes for size in shape[1:] if isinstance(size, torch.SymInt)
    ]
    lengths = {size.node.expr: size.node.hint for size in steps}
    for guard in rows.node.shape_env.guards:
        condition = rows.node.shape_env.replace(guard.expr).subs(lengths) if steps else guard.expr
        numbers = [int(atom) for atom in condition.atoms() if atom.is_Integer]
        near = [abs(number) + step for number in numbers for step in (-1, 0, 1)]
        for count in {*_TRIED_SIZES, *(number for number in near if number > 1)}:
            if not condition.subs(dict.fromkeys(condition.free_symbols, count)):
                return False
    return True


def _same_program(first: ExportedProgram, second: ExportedProgram) -> bool:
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
        self.inner = inner
        self.lengths = _Lengths()
        self.training = False

    def forward(self, *tensors: Tensor) -> object:
        with self.lengths:
            return self.inner(*tensors)
