"""The stacked forms of the steps that hold weights."""

from typing import Any

import numpy as np

from demur.arrays import Array
from demur.engine.stacking.builder import Builder
from demur.engine.stacking.survey import ROWS, require

Names = list[str]

CHANNELS = 1
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_MOST_RECURRENT_WEIGHTS = 2**24  # which grow with the square of the number of members


def matmul(it: Builder, kind: str, inputs: Names, outputs: Names) -> None:
    (left, right), shape = inputs, it.shapes[outputs[0]]
    require(min(len(it.shapes[left]), len(it.shapes[right])) >= 2)
    if len(shape) > 2 and len(it.shapes[right]) == 2 and right in it.varying:
        # One large product for each member, and not a small one for each of its rows.
        lead = (it.members,) * (left in it.varying)
        rows = it.reshaped(it.aligned(left, len(shape)), (*lead, ROWS, it.shapes[left][-1]))
        made = it.reshaped(it.add(kind, [rows, it.leading(right)]), (it.members, *shape))
    else:
        made = it.add(kind, [it.aligned(name, len(shape)) for name in inputs])
    it.keep(outputs[0], made)


def gemm(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    require(not settings.get("transA") and settings.get("beta", 1) == 1)
    weights = it.weights(inputs[1]) if inputs[1] in it.varying else it.setting(inputs[1])
    weights = settings.get("alpha", 1) * (weights.mT if settings.get("transB") else weights)
    made = it.add("MatMul", [it.aligned(inputs[0], 2), it.constant(weights)])
    for bias in filter(None, inputs[2:]):
        made = it.add("Add", [made, it.aligned(bias, 2)])
    it.keep(outputs[0], made)


def layer_norm(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    rank, ones = len(it.shapes[inputs[0]]), it.constant(np.ones_like(it.weights(inputs[1])[0]))
    settings["axis"] = settings.get("axis", -1) % rank - rank
    made = it.add(kind, [it.aligned(inputs[0], rank), ones], **settings)
    for step, weight in zip(("Mul", "Add"), filter(None, inputs[1:]), strict=False):
        made = it.add(step, [made, it.aligned(weight, rank)])
    it.keep(outputs[0], made)


def by_channel(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    """Pooling and norms treat channels apart, and a convolution does so with groups of them."""
    source, groups = inputs[0], settings.get("group", 1)
    weights = [it.constant(np.concatenate(it.weights(name))) for name in inputs[1:] if name]
    if kind == "Conv" and groups == 1 and source not in it.varying:
        made = it.add(kind, [it.shared(source), *weights], **settings)
    else:
        settings |= {"group": groups * it.members} if kind.startswith("Conv") else {}
        made = it.add(kind, [it.merged(source, CHANNELS), *weights], **settings)
    it.keep(outputs[0], made, CHANNELS)


def recurrent(it: Builder, kind: str, inputs: Names, outputs: Names, **settings: Any) -> None:
    """One wide layer, with zeros between members: more arithmetic, but one run through time."""
    source, entering, returning, bias, lengths, *states = [*inputs, "", ""][: max(len(inputs), 5)]
    gates, width = _GATES[kind], settings["hidden_size"] * it.members
    require(len(states) < 3 and not settings.get("layout"))
    require(
        gates * width * max(width, it.members * it.shapes[source][2]) <= _MOST_RECURRENT_WEIGHTS
    )
    own = source in it.varying

    def wide(name: str, parts: int, apart: bool) -> str:
        return name and it.constant(_widened(it.weights(name), parts, apart))

    weights = wide(entering, gates, own), wide(returning, gates, True), wide(bias, 2 * gates, False)
    starts = ["" if not name or name in it.survey.zeros else it.merged(name, 2) for name in states]
    first, made = it.merged(source, 2) if own else it.shared(source), it.new_names(len(outputs))
    settings["hidden_size"] = width
    it.add(kind, [first, *weights, it.shared(lengths), *starts], made, **settings)
    for name, result in zip(outputs, made, strict=True):
        if name:
            it.keep(name, result, len(it.shapes[name]) - 1)


def _widened(weights: Array, parts: int, apart: bool) -> Array:
    """From (members, directions, parts x units, ...), to all members' units within each part."""
    members, directions, _, *inputs = weights.shape
    wide = np.moveaxis(weights.reshape(members, directions, parts, -1, *inputs), 0, 2)
    if apart:
        wide = np.einsum("dpmui,mn->dpmuni", wide, np.eye(members, dtype=weights.dtype))
    return wide.reshape(directions, members * weights.shape[2], *[-1] * len(inputs))
