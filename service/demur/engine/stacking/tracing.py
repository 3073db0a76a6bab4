"""Finds the shapes and constants of members of one architecture, by running the first of them."""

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
_TRACED_ROWS = (2, 3, 7)


class CannotStackError(Exception):
    """The members differ in architecture, or have a step with no stacked form."""


def require(condition: object) -> None:
    """Gives up on stacking unless the condition holds."""
    if not condition:
        raise CannotStackError


class MemberTrace:
    """The steps that the members share, each member's weights, and the shape of every value.

    Arithmetic on shapes keeps nodes on the CPU, so any step with a fixed result becomes a weight.
    """

    def __init__(self, members: Sequence[onnx.ModelProto], sample: Sequence[Array]) -> None:
        self.first = members[0]
        self.members = len(members)
        member_weights, member_steps = zip(
            *(_weights_and_steps(member.graph) for member in members), strict=True
        )
        steps = member_steps[0]
        require(opsets(self.first).get("", 0) >= _FIRST_OPSET and not self.first.functions)
        require(all(other_steps == steps for other_steps in member_steps))
        require(not any(node.domain or any(bodies(node)) for node in steps))

        # By name, with one array for each member.
        self.weights: dict[str, list[Array]] = {
            name: [weights[name] for weights in member_weights] for name in member_weights[0]
        }
        self.shapes = {name: arrays[0].shape for name, arrays in self.weights.items()}
        self.settled = self._settled_values(steps)
        self.zeros: set[str] = set()  # the settled values that hold nothing but zeros
        for name, arrays in _trace(self.first, steps, sample).items():
            self.shapes[name] = _common_shape(arrays)
            if name in self.settled and _are_equal(arrays):
                self.weights[name] = [arrays[0]] * self.members
            if name in self.settled and not any(array.any() for array in arrays):
                self.zeros.add(name)
        self.steps = [node for node in steps if not self.weights.keys() >= set(node.output)]

    def _settled_values(self, steps: Sequence[onnx.NodeProto]) -> set[str]:
        """Names the values that all members share, and that only the number of rows can change."""
        settled = {name for name, arrays in self.weights.items() if _are_equal(arrays)}
        settled.add("")  # an optional input that is left out
        for node in steps:
            if node.op_type == "Shape" or settled.issuperset(node.input):
                settled.update(node.output)
        return settled


def _weights_and_steps(graph: onnx.GraphProto) -> tuple[dict[str, Array], list[onnx.NodeProto]]:
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    steps = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            weights[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
        else:
            steps.append(node)
    return weights, steps


def _trace(
    member: onnx.ModelProto, steps: Sequence[onnx.NodeProto], sample: Sequence[Array]
) -> dict[str, tuple[Array, ...]]:
    """Runs a few batches, and returns what every input and every step's result held in each."""
    inputs = [input_name(index) for index in range(len(sample))]
    results = [name for node in steps for name in node.output if name]
    del member.graph.output[:]
    member.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    session = open_session(member.SerializeToString(), Provider.CPU)
    runs = []
    for rows in _TRACED_ROWS:
        tensors = resized(sample, rows)
        try:
            outputs = session.run(results, dict(zip(inputs, tensors, strict=True)))
        except Exception as error:
            raise failure(Provider.CPU, error) from error
        require(all(isinstance(output, np.ndarray) for output in outputs))
        runs.append([*tensors, *outputs])
    return dict(zip([*inputs, *results], zip(*runs, strict=True), strict=True))


def _common_shape(arrays: Sequence[Array]) -> tuple[int, ...]:
    """Returns a value's shape, with ROWS for each axis whose length differed between batches."""
    axes = zip(*(array.shape for array in arrays), strict=True)
    return tuple(lengths[0] if len(set(lengths)) == 1 else ROWS for lengths in axes)


def _are_equal(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(array, arrays[0]) for array in arrays)
