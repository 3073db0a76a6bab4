"""Turns members of one architecture into a single network with a leading axis for the member.

A GPU spends a small model's time on launching kernels, and this launches each once for all
members. A CPU gains too, on a lone row.

tracing.py finds the shape of every value, steps.py has the stacked form of each ONNX operator that
can be stacked, and builder.py holds the new graph as it grows.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from demur.arrays import Array
from demur.engine.choices import ON_CPU
from demur.engine.fusion import fuse
from demur.engine.graphs import OUTPUT, output_of, prune
from demur.engine.session import Session, agree, resized
from demur.engine.stacking.builder import StackBuilder
from demur.engine.stacking.steps import add_step
from demur.engine.stacking.tracing import CannotStackError, MemberTrace
from demur.errors import DemurError

_TRIAL_ROWS = 4  # a batch size that the trace hasn't seen


def stack(graphs: Sequence[bytes], sample: Sequence[Array]) -> bytes | None:
    """Builds the stacked graph, whose output is (members, rows, values).

    Returns None if the members can't be stacked, or if the result doesn't give their answers.
    """
    try:
        stacked = _build(MemberTrace([onnx.load_from_string(graph) for graph in graphs], sample))
        rows = resized(sample, _TRIAL_ROWS)
        outputs = Session(stacked, len(graphs), ON_CPU).run(rows)
        expected = Session(fuse(graphs), len(graphs), ON_CPU).run(rows)
        return stacked if agree(outputs, expected) else None
    except (CannotStackError, DemurError, LookupError, ValueError):
        return None


def simplified(graph: bytes, sample: Sequence[Array]) -> bytes:
    """Returns one member without its arithmetic on shapes, where that can be done beforehand."""
    if not any(node.op_type == "Shape" for node in onnx.load_from_string(graph).graph.node):
        return graph
    stacked = stack([graph], sample)
    return graph if stacked is None else stacked


def _build(trace: MemberTrace) -> bytes:
    builder = StackBuilder(trace)
    with np.errstate(all="ignore"):
        for node in trace.steps:
            add_step(builder, node)
    builder.add("Identity", [builder.leading(OUTPUT)], [OUTPUT])
    graph = builder.graph
    graph.input.extend(trace.first.graph.input)
    graph.output.append(output_of(trace.members, None, trace.shapes[OUTPUT][1]))
    prune(graph)
    model = onnx.ModelProto(
        ir_version=trace.first.ir_version, opset_import=trace.first.opset_import, graph=graph
    )
    return bytes(model.SerializeToString())
