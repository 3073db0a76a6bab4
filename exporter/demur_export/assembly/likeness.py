"""Gives each deep member one more output: how like the training rows its own features are.

That is the cosine to the nearest of some centres. Each is the mean of several rows, because a
bundle travels, and one row's features could be turned back into a patient's record.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from demur.arrays import Array, Floats, Ints
from demur.core.maths.anonymity import crowd
from demur.core.maths.fingerprints import whole_hashes
from demur.engine.graphs import opsets
from demur.inputs.kind import InputKind
from demur_export.assembly import inner_features
from demur_export.assembly.folds import held_out
from demur_export.assembly.inner_features import Features
from demur_export.members.steps import Steps
from demur_export.schema import samples

FEWEST_ROWS = 50

_CENTRES = 16, 128
_PANEL = 16  # a CPU multiplies by so many centres at a time, so 17 would cost as much as 32
_BYTES_A_VALUE = 32  # of the member, for each value of its centres: they add an eighth to its work
_ROWS_A_CENTRE, _FEWEST_IN_A_CENTRE, _ROUNDS = 8, 3, 8


@dataclass(frozen=True)
class Likened:
    graphs: list[bytes]
    deep: tuple[int, ...]  # the members whose last value is a likeness
    distances: Floats  # 1 less their mean likeness, for each row, from a fit that left it out


def add_likeness(
    graphs: Sequence[bytes], kind: InputKind, rows: Floats, some: Ints
) -> Likened | None:
    """Fitted to `some` of the rows. None where no member is deep."""
    chosen = inner_features.find(graphs, kind.tensors(rows[:3]))
    fits: dict[bytes, tuple[Array, Floats]] = {}
    for graph, it in zip(graphs, chosen, strict=True):
        if it and it.sample not in fits:
            batches = (kind.tensors(rows[some[part]]) for part in samples.parts(len(some)))
            panels = round(len(graph) / (_BYTES_A_VALUE * it.width * _PANEL))
            most = int(np.clip(panels * _PANEL, *_CENTRES))
            fits[it.sample] = _fit(_directions(it.of(graph, batches)), most)
    if not fits:
        return None
    pairs = zip(graphs, chosen, strict=True)
    return Likened(
        [_extended(graph, it, fits[it.sample][0] if it else None) for graph, it in pairs],
        tuple(at for at, it in enumerate(chosen) if it),
        1 - np.array([fits[it.sample][1] for it in chosen if it], float).mean(axis=0),
    )


def _fit(features: Array, most: int) -> tuple[Array, Floats]:
    def likeness(kept: Array, left: Array) -> Array:
        return np.asarray((features[left] @ _centres(features[kept], most).T).max(axis=1))

    return _centres(features, most), held_out(len(features), likeness)


def _centres(features: Array, most: int) -> Array:
    """Spherical k-means. The rows come shuffled, so the first will do for a start."""
    count = min(most, len(features) // _ROWS_A_CENTRE)
    fewest = max(crowd(len(features)), _FEWEST_IN_A_CENTRE)
    # Copies of one row are no crowd.
    features = features[np.sort(np.unique(whole_hashes(features), return_index=True)[1])]
    centres = features[: min(count, len(features) // _ROWS_A_CENTRE + 1)]
    for _ in range(_ROUNDS):
        groups = np.eye(len(centres), dtype=np.float32)[(features @ centres.T).argmax(axis=1)].T
        sizes = groups.sum(axis=1)
        centres = _directions(groups[sizes >= min(fewest, sizes.max())] @ features)
    # Repeats fill the places of those that were dropped, so that members can be stacked on a GPU.
    return np.resize(centres, (count, features.shape[1]))


@np.errstate(all="ignore")
def _directions(vectors: Array) -> Array:
    directions: Array = np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return directions


def _extended(member: bytes, features: Features | None, centres: Array | None) -> bytes:
    model = onnx.load_from_string(member)
    steps = Steps(model.graph, "likeness")
    head = steps.reopen()

    def reduced(operator: str, source: str, axes: Sequence[int], keep: int = 1) -> str:
        if opsets(model)[""] < (13 if operator == "ReduceSum" else 18):
            return steps.then(operator, source, axes=axes, keepdims=keep)
        return steps.then(operator, source, steps.constant(axes, "int64"), keepdims=keep)

    if features and centres is not None:
        own = features.name
        own = reduced("ReduceMean", own, features.pooled, 0) if features.pooled else own
        nearest = reduced("ReduceMax", steps.then("MatMul", own, steps.constant(centres.T)), [-1])
        # The runtime's ReduceL2 takes twice as long as these three steps.
        length = steps.then("Sqrt", reduced("ReduceSum", steps.then("Mul", own, own), [-1]))
        last = steps.then("Div", nearest, length)
    else:  # every member returns as many values, and this one's last is never read
        last = steps.then("Gather", head, steps.constant([0], "int64"), axis=1)
    steps.finish(steps.then("Concat", head, last, axis=1))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value += 1
    return bytes(model.SerializeToString())
