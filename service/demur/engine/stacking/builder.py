"""The stacked graph as it grows, and the layouts of the values that differ between members.

Most steps take them with a leading axis for the member. Convolutions and recurrent layers take
them merged: all the members' channels along one axis. A value changes layout only when it must.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array
from demur.engine.stacking.survey import ROWS, Survey, require


class Builder:
    """Its methods take the names of a member's values, and give names in the stacked graph."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.members, self.shapes = survey, survey.members, survey.shapes
        self.graph = onnx.GraphProto(name="ensemble")
        self.varying = survey.weights.keys() - survey.settled
        self._shared = {"": "", **{it.name: it.name for it in survey.first.graph.input}}
        self._layouts: dict[str, dict[int | None, str]] = {}  # by the merged axis, or else None
        self._names = map("stacked/{}".format, itertools.count())

    def add(
        self, kind: str, inputs: Sequence[str], outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        outputs = outputs or self.new_names(1)
        self.graph.node.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def new_names(self, count: int) -> list[str]:
        return list(itertools.islice(self._names, count))

    def constant(self, values: Any) -> str:
        self.graph.initializer.append(
            numpy_helper.from_array(np.asarray(values), next(self._names))
        )
        return str(self.graph.initializer[-1].name)

    def reshaped(self, made: str, shape: Sequence[int]) -> str:
        require(shape.count(ROWS) <= 1)
        return self.add("Reshape", [made, self.constant(np.array(shape, np.int64))])

    def keep(self, name: str, made: str, merged_on: int | None = None) -> None:
        self.varying.add(name)
        self._layouts[name] = {merged_on: made}

    def keep_shared(self, name: str, made: str) -> None:
        self._shared[name] = made

    def weights(self, name: str) -> Array:
        return np.stack(self.survey.weights[name])

    def setting(self, name: str) -> Array:
        require(name in self.survey.settled)
        return self.survey.weights[name][0]

    def shared(self, name: str) -> str:
        if name not in self._shared:
            self._shared[name] = self.constant(self.setting(name))
        return self._shared[name]

    def is_merged(self, name: str, axis: int) -> bool:
        return next(iter(self._layouts.get(name, ())), None) == axis

    def leading(self, name: str) -> str:
        shape, made = self.shapes[name], self._layouts.get(name, {})
        if name in self.survey.weights:
            return self.constant(self.weights(name))
        if name not in self.varying:
            copies = self.constant(np.array([self.members, *[1] * len(shape)]))
            return self.add("Expand", [self.shared(name), copies])
        if None not in made:
            axis, merged = next(iter(made.items()))
            assert axis is not None
            apart = self.reshaped(merged, (*shape[:axis], self.members, *shape[axis:]))
            others = [it for it in range(len(shape) + 1) if it != axis]
            made[None] = self.add("Transpose", [apart], perm=[axis, *others])
        return made[None]

    def merged(self, name: str, axis: int) -> str:
        shape, made = self.shapes[name], self._layouts.setdefault(name, {})
        if axis not in made:
            require(shape[axis] != ROWS)
            order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
            beside = self.add("Transpose", [self.leading(name)], perm=order)
            channels = self.members * shape[axis]
            made[axis] = self.reshaped(beside, (*shape[:axis], channels, *shape[axis + 1 :]))
        return made[axis]

    def aligned(self, name: str, rank: int) -> str:
        """Broadcasting counts axes from the right, which must not reach the members' axis."""
        if name not in self.varying:
            return self.shared(name)
        if len(shape := self.shapes[name]) == rank:
            return self.leading(name)
        shape = (self.members, *[1] * (rank - len(shape)), *shape)
        if name in self.survey.weights:
            return self.constant(self.weights(name).reshape(shape))
        return self.reshaped(self.leading(name), shape)
