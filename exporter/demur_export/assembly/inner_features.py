"""Finds the value inside each deep member that holds its features, by looking at them all."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from demur.arrays import Array
from demur_export.members.onnx.inside import values_inside

_LAYERS = dict.fromkeys(("Conv", "Einsum", "Gemm", "MatMul"), 1)
_LAYERS |= dict.fromkeys(("GRU", "LSTM", "RNN"), 2)
_DEEP = 2  # layers before the features. After only one, they say little that the inputs don't.
_WIDTHS = range(8, 4097)


@dataclass(frozen=True)
class Features:
    name: str
    pooled: tuple[int, ...]  # the axes to average over, which leaves (rows, width)
    width: int
    sample: bytes  # equal for members that share them

    def of(self, graph: bytes, batches: Iterable[Sequence[Array]]) -> Array:
        found = values_inside(onnx.load_from_string(graph), [self.name], batches)
        return np.concatenate([it.mean(axis=self.pooled) for (it,) in found])


def find(graphs: Sequence[bytes], sample: Sequence[Array]) -> list[Features | None]:
    """The widest vector, which has lost least. Of equals, one that all share, or else the last."""
    candidates = [_candidates(onnx.load_from_string(graph), sample) for graph in graphs]
    holders = Counter(it for own in candidates for it in {each.sample for each in own})

    def merit(it: Features) -> tuple[bool, int, bool]:
        return not it.pooled, it.width, holders[it.sample] == len(graphs)

    return [max(reversed(own), key=merit, default=None) for own in candidates]


def _candidates(model: onnx.ModelProto, sample: Sequence[Array]) -> list[Features]:
    """Two batch sizes show which axis holds the rows."""
    names, found = _hidden(model.graph), []
    batches = ([it[:rows] for it in sample] for rows in (2, 3))
    for name, two, three in (
        zip(names, *values_inside(model, names, batches), strict=True) if names else ()
    ):
        if getattr(two, "dtype", None) != np.float32 or two.ndim != three.ndim:
            continue
        sizes = list(zip(two.shape, three.shape, strict=True))
        if [it for it in sizes if it[0] != it[1]] != [(2, 3)]:
            continue
        rows = sizes.index((2, 3))
        channels = 1 if two.ndim > 3 and not rows else two.ndim - 1
        if rows < channels and two.shape[channels] in _WIDTHS:
            pooled = tuple(axis for axis in range(two.ndim) if axis not in (rows, channels))
            found.append(Features(name, pooled, two.shape[channels], three.mean(pooled).tobytes()))
    return found


def _hidden(graph: onnx.GraphProto) -> list[str]:
    """The values that lie deep enough, and have a layer still to come."""
    depths: Counter[str] = Counter()
    for node in graph.node:
        depth = max((depths[it] for it in node.input), default=0) + _LAYERS.get(node.op_type, 0)
        depths.update(dict.fromkeys(filter(None, node.output), depth))
    feeding: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _LAYERS or not feeding.isdisjoint(node.output):
            feeding.update(filter(None, node.input))
    return [name for name, depth in depths.items() if depth >= _DEEP and name in feeding]
