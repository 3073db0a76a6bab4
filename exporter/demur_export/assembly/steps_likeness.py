"""Gives members of sequences their likeness, from features that no length or padding moves."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from demur.arrays import Array, Ints
from demur.core.batch import Batch
from demur.inputs.kind import InputKind, Run
from demur_export.assembly.likeness import (
    GraphsWithLikeness,
    InnerFeatures,
    candidate_features,
    with_likeness_of,
)
from demur_export.members.onnx.inspection import values_inside
from demur_export.schema.varied_rows import each_alone, steps_in


def add_steps_likeness(
    graphs: Sequence[bytes], kind: InputKind, rows: Batch, sample: Ints, tried: Batch
) -> GraphsWithLikeness | None:
    """Stands in for `add_likeness`. The `tried` rows have many lengths."""
    few = _shorter_rows(kind, tried)
    candidates = [_steady_features(graph, kind, few) for graph in graphs]
    return with_likeness_of(candidates, graphs, kind, rows, sample)


def _steady_features(graph: bytes, kind: InputKind, rows: Batch) -> list[InnerFeatures]:
    """Lists the vectors that have no axis of steps, and are the same in a batch as alone.

    Others would be moved by padding, or belong to another row, since packing sorts the rows.
    """
    last_thrice = kind.tensors(rows.take([rows.row_count - 1] * 3))
    candidates = candidate_features(onnx.load_from_string(graph), last_thrice)
    if not candidates:
        return []
    places = np.arange(rows.row_count)
    runs = [Run(places[[row]], tensors) for row, tensors in enumerate(each_alone(kind, rows))]
    for run in kind.runs(rows):
        backwards = [tensor[::-1].copy() for tensor in run.tensors]
        runs += [Run(places[run.places], run.tensors), Run(places[run.places][::-1], backwards)]
    names = [candidate.name for candidate in candidates]
    results = values_inside(onnx.load_from_string(graph), names, (run.tensors for run in runs))
    vectors: dict[InnerFeatures, list[Array]] = {candidate: [] for candidate in candidates}
    for run, values in zip(runs, results, strict=True):
        for candidate, value in zip(candidates, values, strict=True):
            if value.size != len(run.tensors[0]) * candidate.width:
                vectors.pop(candidate, None)
            elif candidate in vectors:
                vectors[candidate].append(value.reshape(-1, candidate.width))
    owners = np.concatenate([run.places for run in runs])  # the first runs are the rows alone
    joined = {candidate: np.concatenate(parts) for candidate, parts in vectors.items()}
    return [
        candidate
        for candidate, values in joined.items()
        if np.allclose(values, values[owners], rtol=0, atol=1e-4 * abs(values).max())
    ]


def _shorter_rows(kind: InputKind, rows: Batch) -> Batch:
    """Leaves out the longest rows, whose every inner value would take too much memory."""
    lengths = [steps_in(kind, tensors) for tensors in each_alone(kind, rows)]
    return rows.take(np.argsort(lengths)[: math.ceil(0.75 * len(lengths))].tolist())
