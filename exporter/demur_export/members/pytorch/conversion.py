"""Chooses between torch's two exporters.

The tracer is some fifty times faster, and alone handles TorchScript and packed sequences, but it
records one run and forgets Python's choices. So its graph is kept only when the run made no such
choice and the graph gives torch's answers. Everything else goes to torch.export, which reasons
about all inputs and fails where it can't.
"""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch.onnx._internal.torchscript_exporter import symbolic_opset10
from torch.onnx.utils import register_custom_op_symbolic, unregister_custom_op_symbolic

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.providers import open_session
from demur.errors import ExportError, cause
from demur_export.members.pytorch.adapter import Adapter
from demur_export.members.pytorch.capture import CountsRowsError, capture
from demur_export.members.pytorch.interface import declare_interface, output_names
from demur_export.members.pytorch.trace_guard import Guarded

OPSET = 20


def to_onnx(
    adapter: Adapter, example: Mapping[str, Array], answers: list[Array]
) -> onnx.ModelProto:
    outputs = output_names(adapter.names, len(answers))
    scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in adapter.modules())
    try:
        graph = _trace(adapter, example, outputs, scripted)
        declare_interface(graph, example, answers)
        # TorchScript has no second way, and verifying the bundle reports any mismatch.
        if scripted or _agrees(graph, adapter, example):
            return graph
    except Exception as error:
        if scripted:
            raise _refusal(adapter.label, error, "Export its state dict with --model.") from error
    try:
        graph = _export(adapter, example, outputs)
    except Exception as error:
        fix = "Rewrite that step with standard tensor operations, in float32."
        raise _refusal(adapter.label, error, fix) from error
    declare_interface(graph, example, answers)
    return graph


def _trace(
    adapter: Adapter, example: Mapping[str, Array], outputs: list[str], scripted: bool
) -> onnx.ModelProto:
    model: torch.nn.Module = Guarded(adapter)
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
            dynamic_axes={name: {0: "batch"} for name in (*adapter.names, *outputs)},
        )
    return onnx.load_from_string(file.getvalue())


@contextlib.contextmanager
def _flooring() -> Iterator[None]:
    """The tracer would convert TorchScript's // to a division that rounds towards zero."""

    def floor_divide(graph: Any, number: Any, divisor: Any) -> Any:
        return symbolic_opset10._floor_divide(graph, number, divisor)

    register_custom_op_symbolic("aten::floor_divide", floor_divide, OPSET)
    try:
        yield
    finally:
        unregister_custom_op_symbolic("aten::floor_divide", OPSET)


def _agrees(graph: onnx.ModelProto, adapter: Adapter, example: Mapping[str, Array]) -> bool:
    session = open_session(graph.SerializeToString(), Provider.CPU)
    for picks in ([2, 0, 1, 1, 0], [1, 2]):
        rows = {name: np.take(example[name], picks, axis=0, mode="wrap") for name in example}
        for served, answer in zip(session.run(None, rows), adapter.run(rows), strict=True):
            tolerance = 1e-5 * np.abs(answer).max(initial=1.0)
            if served.shape != answer.shape or not np.allclose(served, answer, atol=tolerance):
                return False
    return True


def _export(adapter: Adapter, example: Mapping[str, Array], outputs: list[str]) -> onnx.ModelProto:
    exported = torch.onnx.export(
        capture(adapter, adapter.tensors(example)),
        opset_version=OPSET,
        input_names=adapter.names,
        output_names=outputs,
        verbose=False,
    )
    assert exported is not None
    graph: onnx.ModelProto = exported.model_proto
    return graph


def _refusal(label: str, error: BaseException, fix: str) -> ExportError:
    if isinstance(error, CountsRowsError) or "Constraints violated" in str(error):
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
