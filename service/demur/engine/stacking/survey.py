"""What members of one architecture have in common, found by running the first of them."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.graphs import bodies, input_name, opsets
from demur.engine.providers import open_session
from demur.engine.session import failure, resized

ROWS = -1  # in a shape, an axis whose length follows the number of rows

_FIRST_OPSET = 17
_BATCHES = (2, 3, 7)


class CannotStackError(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise CannotStackError


class Survey:
    """Arithmetic on shapes keeps nodes on the CPU, so any with a fixed result becomes a weight."""

    def __init__(self, members: Sequence[onnx.ModelProto], sample: Sequence[Array]) -> None:
        self.first, self.members = members[0], len(members)
        weights, steps = zip(*(_parts(it.graph) for it in members), strict=True)
        require(opsets(self.first).get("", 0) >= _FIRST_OPSET and not self.first.functions)
        require(all(own == steps[0] for own in steps))
        require(not any(it.domain or any(bodies(it)) for it in steps[0]))
        self.weights: dict[str, list[Array]] = {
            it: [own[it] for own in weights] for it in weights[0]
        }
        # These are the same for every member, and depend on nothing but the number of rows.
        self.settled = {"", *(it for it, own in self.weights.items() if _are_equal(own))}
        for node in steps[0]:
            if node.op_type == "Shape" or self.settled.issuperset(node.input):
                self.settled.update(node.output)
        self.shapes = {name: own[0].shape for name, own in self.weights.items()}
        self.zeros: set[str] = set()
        for name, seen in _values(self.first, steps[0], sample).items():
            lengths = zip(*(it.shape for it in seen), strict=True)
            self.shapes[name] = tuple(it[0] if len(set(it)) == 1 else ROWS for it in lengths)
            if name in self.settled and _are_equal(seen):
                self.weights[name] = [seen[0]] * self.members
            if name in self.settled and not any(it.any() for it in seen):
                self.zeros.add(name)
        self.steps = [it for it in steps[0] if not self.weights.keys() >= set(it.output)]


def _parts(graph: onnx.GraphProto) -> tuple[dict[str, Array], list[onnx.NodeProto]]:
    weights, steps = {it.name: numpy_helper.to_array(it) for it in graph.initializer}, []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            weights[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
        else:
            steps.append(node)
    return weights, steps


def _values(
    member: onnx.ModelProto, steps: Sequence[onnx.NodeProto], sample: Sequence[Array]
) -> dict[str, tuple[Array, ...]]:
    """Every input and every step's result, for each of a few batches."""
    names = [name for node in steps for name in node.output if name]
    del member.graph.output[:]
    member.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(member.SerializeToString(), Provider.CPU)
    inputs, runs = list(map(input_name, range(len(sample)))), []
    for tensors in (resized(sample, rows) for rows in _BATCHES):
        try:
            runs.append([*tensors, *session.run(names, dict(zip(inputs, tensors, strict=True)))])
        except Exception as error:
            raise failure(Provider.CPU, error) from error
        require(all(isinstance(it, np.ndarray) for it in runs[-1]))
    return dict(zip([*inputs, *names], zip(*runs, strict=True), strict=True))


def _are_equal(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(it, arrays[0]) for it in arrays)
