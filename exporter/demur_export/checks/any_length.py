"""Checks graphs whose rows vary in length against the originals, which get each row alone."""

import numpy as np

from demur.arrays import Array, Floats
from demur.engine.runtime import ort
from demur.errors import ExportError, cause
from demur.inputs.kind import InputKind
from demur_export.checks.verify import TriedRows, load_graph, run_graph, worst_miss
from demur_export.conversion.graphs import Conversion, Original
from demur_export.schema.varied_rows import each_alone, steps_in

_FREE_THE_STEPS = (
    "In forward, take the number of steps from x.shape, and don't loop or branch on it; a loop "
    "over the steps needs torch.jit.script. Export an ONNX file with both axes dynamic."
)


def check_any_length(conversion: Conversion, kind: InputKind, tried: TriedRows) -> None:
    """Refuses a graph that is frozen at one length, or whose answers change with padding."""
    rows = each_alone(kind, tried.batch)
    lengths = np.array([steps_in(kind, tensors) for tensors in rows])
    padded = [
        run
        for run in kind.runs(tried.batch)
        if lengths[run.places].min() < steps_in(kind, run.tensors)
    ]
    for graph, original, expected in zip(
        conversion.graphs, conversion.originals, tried.answers, strict=True
    ):
        session = load_graph(graph, original.label)
        for row, tensors in enumerate(rows):
            problem = _problem(session, tensors, original, expected, slice(row, row + 1))
            if problem:
                raise ExportError(
                    f"For a row of {lengths[row]} step(s), {original.label} {problem}. So its "
                    f"graph fits only some lengths. {_FREE_THE_STEPS}"
                )
        for run in padded:
            if problem := _problem(session, run.tensors, original, expected, run.places):
                raise ExportError(
                    f"For a row that is padded among longer ones, {original.label} {problem}. "
                    "Padding must never change an answer: in forward, mask it after every layer "
                    "that mixes or unpacks steps, and write x.shape[0] for len(x)."
                )


def _problem(
    session: ort.InferenceSession,
    tensors: list[Array],
    original: Original,
    expected: Floats,
    rows: slice | Array,
) -> str | None:
    """Says how the graph's answers to some of the rows differ from the original's, if they do."""
    try:
        served = run_graph(session, tensors)
    except Exception as error:
        return f"fails as ONNX ({cause(error, 160).rstrip('.')})"
    if served.shape != expected[rows].shape:
        return f"returns {list(served.shape)} as ONNX"
    if miss := worst_miss(served, expected, original.tolerance, rows):
        return f"answers {expected[rows][miss]:.7g} alone, but {served[miss]:.7g} as ONNX"
    return None
