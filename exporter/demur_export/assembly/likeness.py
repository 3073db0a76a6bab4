"""Gives each deep member one more output: how like the training rows its own features are.

That is the cosine to the nearest of some centres. Each is the mean of several rows, because a
bundle travels, and one row's features could be turned back into a patient's record.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import TypeAlias

import numpy as np
import onnx

from demur.arrays import Array, Floats, Ints
from demur.core.batch import Batch
from demur.core.maths.anonymity import crowd
from demur.core.maths.fingerprints import whole_hashes
from demur.core.maths.folds import held_out
from demur.engine.graphs import input_name, opsets
from demur.inputs.kind import InputKind, Run
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.onnx.inspection import values_inside
from demur_export.schema import samples

FEWEST_ROWS = 50
LIKENESS_STEPS = "likeness"  # starts the names of the values that they make

_FEWEST_CENTRES = 16
_MOST_CENTRES = 128
_PANEL = 16  # a CPU multiplies by so many centres at a time, so 17 would cost as much as 32
_BYTES_PER_VALUE = (
    32  # of the member, for each value of its centres: that adds an eighth to its work
)
_ROWS_PER_CENTRE = 8
_FEWEST_IN_A_CENTRE = 3
_ROUNDS = 8


# How many layers each operator counts for.
_LAYERS = {"Conv": 1, "Einsum": 1, "Gemm": 1, "MatMul": 1, "GRU": 2, "LSTM": 2, "RNN": 2}
_DEEP = 2  # layers before the features. After only one, they say little that the inputs don't.
_WIDTHS = range(8, 4097)


@dataclass(frozen=True)
class InnerFeatures:
    """A value inside a member's graph that may serve as its features."""

    name: str
    pooled: tuple[int, ...]  # the axes to average over, which leaves (rows, width)
    width: int
    fingerprint: bytes  # its values for a few rows, which are equal for members that share it

    def compute(self, graph: bytes, runs: Iterable[Run], row_count: int) -> Array:
        """Runs the member, and returns its features as (rows, width)."""
        features = np.empty((row_count, self.width), np.float32)
        runs, again = tee(runs)
        tensors = (run.tensors for run in again)
        results = values_inside(onnx.load_from_string(graph), [self.name], tensors)
        for run, (values,) in zip(runs, results, strict=True):
            features[run.places] = values.mean(axis=self.pooled)
        return features


@dataclass(frozen=True)
class GraphsWithLikeness:
    """The members' graphs, each with one more value in its output."""

    graphs: list[bytes]
    deep: tuple[int, ...]  # the members whose last value is a likeness
    distances: Floats  # 1 less their mean likeness, for each row, from a fit that left it out


AddLikeness: TypeAlias = Callable[
    [Sequence[bytes], InputKind, Batch, Ints, Batch], GraphsWithLikeness | None
]


def add_likeness(
    graphs: Sequence[bytes], kind: InputKind, rows: Batch, sample: Ints, tried: Batch
) -> GraphsWithLikeness | None:
    """Fits the centres to the `sample` of the rows. Returns None where no member is deep.

    `tried` are those on which the members were checked, which a stand-in for this may need.
    """
    tensors = kind.tensors(rows.take(slice(3)))
    candidates = [candidate_features(onnx.load_from_string(graph), tensors) for graph in graphs]
    return with_likeness_of(candidates, graphs, kind, rows, sample)


def with_likeness_of(
    candidates: list[list[InnerFeatures]],
    graphs: Sequence[bytes],
    kind: InputKind,
    rows: Batch,
    sample: Ints,
) -> GraphsWithLikeness | None:
    """Does that with the best of each member's `candidates`."""
    chosen = _choose_features(graphs, kind, candidates)
    # By fingerprint, so that members with a common backbone share one fit.
    centres: dict[bytes, Array] = {}
    likenesses: dict[bytes, Floats] = {}
    for graph, features in zip(graphs, chosen, strict=True):
        if features is None or features.fingerprint in centres:
            continue
        of_rows = directions(features.compute(graph, _runs(kind, rows, sample), len(sample)))
        panels = round(len(graph) / (_BYTES_PER_VALUE * features.width * _PANEL))
        most = int(np.clip(panels * _PANEL, _FEWEST_CENTRES, _MOST_CENTRES))
        centres[features.fingerprint] = _centres(of_rows, most)
        likenesses[features.fingerprint] = _held_out_likeness(of_rows, most)
    if not centres:
        return None
    by_member = [likenesses[features.fingerprint] for features in chosen if features]
    return GraphsWithLikeness(
        graphs=[
            _with_likeness_output(
                graph, features, centres[features.fingerprint] if features else None
            )
            for graph, features in zip(graphs, chosen, strict=True)
        ],
        deep=tuple(index for index, features in enumerate(chosen) if features),
        distances=1 - np.array(by_member, float).mean(axis=0),
    )


def _runs(kind: InputKind, rows: Batch, sample: Ints) -> Iterator[Run]:
    """Yields the sampled rows a few at a time, each with its place in the sample."""
    places = np.arange(len(sample))
    for part in samples.batch_slices(len(sample)):
        for run in kind.runs(rows.take(sample[part].tolist())):
            yield Run(places[part][run.places], run.tensors)


def _held_out_likeness(features: Array, most: int) -> Floats:
    def likeness(kept: Array, left_out: Array) -> Array:
        return np.asarray((features[left_out] @ _centres(features[kept], most).T).max(axis=1))

    return held_out(len(features), likeness)


def _centres(features: Array, most: int) -> Array:
    """Clusters by spherical k-means. The rows come shuffled, so the first do for a start."""
    count = min(most, len(features) // _ROWS_PER_CENTRE)
    fewest = max(crowd(len(features)), _FEWEST_IN_A_CENTRE)
    # Copies of one row are no crowd.
    features = features[np.sort(np.unique(whole_hashes(features), return_index=True)[1])]
    centres = features[: min(count, len(features) // _ROWS_PER_CENTRE + 1)]
    for _ in range(_ROUNDS):
        groups = np.eye(len(centres), dtype=np.float32)[(features @ centres.T).argmax(axis=1)].T
        sizes = groups.sum(axis=1)
        centres = directions(groups[sizes >= min(fewest, sizes.max())] @ features)
    # Repeats fill the places of those that were dropped, so that members can be stacked on a GPU.
    return np.resize(centres, (count, features.shape[1]))


@np.errstate(all="ignore")
def directions(vectors: Array) -> Array:
    """Scales each row to the length 1."""
    scaled: Array = np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return scaled


def _with_likeness_output(
    member: bytes, features: InnerFeatures | None, centres: Array | None
) -> bytes:
    model = onnx.load_from_string(member)
    steps = GraphSteps(model.graph, LIKENESS_STEPS)
    head = steps.reopen()

    def reduced(operator: str, source: str, axes: Sequence[int], keep: int = 1) -> str:
        if opsets(model)[""] < (13 if operator == "ReduceSum" else 18):
            return steps.then(operator, source, axes=axes, keepdims=keep)
        return steps.then(operator, source, steps.constant(axes, "int64"), keepdims=keep)

    if features and centres is not None:
        vector = features.name
        if features.pooled:
            vector = reduced("ReduceMean", vector, features.pooled, keep=0)
        nearest = reduced(
            "ReduceMax", steps.then("MatMul", vector, steps.constant(centres.T)), [-1]
        )
        # The runtime's ReduceL2 takes twice as long as these three steps.
        length = steps.then("Sqrt", reduced("ReduceSum", steps.then("Mul", vector, vector), [-1]))
        last = steps.then("Div", nearest, length)
    else:  # every member returns as many values, and this one's last is never read
        last = steps.then("Gather", head, steps.constant([0], "int64"), axis=1)
    steps.finish(steps.then("Concat", head, last, axis=1))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value += 1
    return bytes(model.SerializeToString())


def _choose_features(
    graphs: Sequence[bytes], kind: InputKind, by_member: list[list[InnerFeatures]]
) -> list[InnerFeatures | None]:
    """Picks each member's widest inner vector, which has lost least. A shallow member has none.

    Of equals, it picks one that all members share, or else the last.
    """
    if len(kind.parts) > 1:
        by_member = list(map(_apart_from_values, graphs, by_member))
    holders: Counter[bytes] = Counter()
    for candidates in by_member:
        holders.update({candidate.fingerprint for candidate in candidates})

    def merit(candidate: InnerFeatures) -> tuple[bool, int, bool]:
        return not candidate.pooled, candidate.width, holders[candidate.fingerprint] == len(graphs)

    return [max(reversed(candidates), key=merit, default=None) for candidates in by_member]


def _apart_from_values(graph: bytes, candidates: list[InnerFeatures]) -> list[InnerFeatures]:
    """Keeps the features of a picture or of steps alone, if any, so that no values drown them."""
    moved = {input_name(0)}
    for node in onnx.load_from_string(graph).graph.node:
        if node.op_type != "Shape" and not moved.isdisjoint(node.input):
            moved.update(filter(None, node.output))
    return [candidate for candidate in candidates if candidate.name not in moved] or candidates


def candidate_features(model: onnx.ModelProto, tensors: Sequence[Array]) -> list[InnerFeatures]:
    """Lists the hidden values that hold a vector for each row."""
    names = _hidden_values(model.graph)
    if not names:
        return []
    # Two batch sizes show which axis holds the rows.
    batches = ([tensor[:rows] for tensor in tensors] for rows in (2, 3))
    for_two_rows, for_three_rows = values_inside(model, names, batches)
    candidates = []
    for name, two, three in zip(names, for_two_rows, for_three_rows, strict=True):
        if getattr(two, "dtype", None) != np.float32 or two.ndim != three.ndim:
            continue
        sizes = list(zip(two.shape, three.shape, strict=True))
        if [(before, after) for before, after in sizes if before != after] != [(2, 3)]:
            continue
        row_axis = sizes.index((2, 3))
        channel_axis = 1 if two.ndim > 3 and row_axis == 0 else two.ndim - 1
        width = two.shape[channel_axis]
        if row_axis < channel_axis and width in _WIDTHS:
            pooled = tuple(axis for axis in range(two.ndim) if axis not in (row_axis, channel_axis))
            fingerprint = three.mean(pooled).tobytes()
            candidates.append(
                InnerFeatures(name=name, pooled=pooled, width=width, fingerprint=fingerprint)
            )
    return candidates


def _hidden_values(graph: onnx.GraphProto) -> list[str]:
    """Names the values that lie deep enough, and have a layer still to come."""
    depths: Counter[str] = Counter()
    for node in graph.node:
        depth = max((depths[name] for name in node.input), default=0) + _LAYERS.get(node.op_type, 0)
        depths.update(dict.fromkeys(filter(None, node.output), depth))
    feeding: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _LAYERS or not feeding.isdisjoint(node.output):
            feeding.update(filter(None, node.input))
    return [name for name, depth in depths.items() if depth >= _DEEP and name in feeding]
