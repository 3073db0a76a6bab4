"""Turns members of one architecture into a single network with a leading axis for the member.

A GPU spends a small model's time on launching kernels, and this launches each once for all
members. A CPU gains too, on a lone row. `STEPS` has the steps that it knows.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
import onnx

from demur.arrays import Array
from demur.engine.choices import ON_CPU
from demur.engine.fusion import fuse
from demur.engine.graphs import OUTPUT, output_of, prune
from demur.engine.session import Session, agree, resized
from demur.engine.stacking.builder import Builder
from demur.engine.stacking.steps import add_step
from demur.engine.stacking.survey import CannotStackError, Survey
from demur.errors import DemurError

_TRIAL_ROWS = 4  # not among those of the survey


def stack(graphs: Sequence[bytes], sample: Sequence[Array]) -> bytes | None:
    """Its output is (members, rows, values). It is None unless it gives the members' answers."""
    with contextlib.suppress(CannotStackError, DemurError, LookupError, ValueError):
        stacked = _built(Survey(list(map(onnx.load_from_string, graphs)), sample))
        rows, apart = resized(sample, _TRIAL_ROWS), fuse(graphs)
        ours, theirs = (Session(it, len(graphs), ON_CPU).run(rows) for it in (stacked, apart))
        if agree(ours, theirs):
            return stacked
    return None


def simplified(graph: bytes, sample: Sequence[Array]) -> bytes:
    """One member, without its arithmetic on shapes where that can be done beforehand."""
    nodes = onnx.load_from_string(graph).graph.node
    return (any(it.op_type == "Shape" for it in nodes) and stack([graph], sample)) or graph


def _built(survey: Survey) -> bytes:
    builder = Builder(survey)
    with np.errstate(all="ignore"):
        for node in survey.steps:
            add_step(builder, node)
    graph, first = builder.graph, survey.first
    builder.add("Identity", [builder.leading(OUTPUT)], [OUTPUT])
    graph.input.extend(first.graph.input)
    graph.output.append(output_of(survey.members, None, survey.shapes[OUTPUT][1]))
    prune(graph)
    model = onnx.ModelProto(
        ir_version=first.ir_version, opset_import=first.opset_import, graph=graph
    )
    return bytes(model.SerializeToString())
