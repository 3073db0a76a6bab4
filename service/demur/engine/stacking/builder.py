"""Holds the stacked graph as it grows, and the layouts of its values.

A value that is the same for all members is *shared*, and stands in the graph once. Any other is
*varying*, and has one of two layouts. Most steps take it *leading*, with a first axis for the
member. Convolutions and recurrent layers take it *merged*, with all the members' channels along
one axis. A value changes layout only when it must.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array
from demur.engine.stacking.tracing import ROWS, MemberTrace, require

_LEADING = None  # in place of the axis along which a layout is merged


class StackBuilder:
    """Builds the stacked graph.

    In its methods, `name` is a value in a member's graph. `stacked`, like every name that they
    return, is a value in the stacked graph.
    """

    def __init__(self, trace: MemberTrace) -> None:
        self.trace = trace
        self.members = trace.members
        self.shapes = trace.shapes
        self.graph = onnx.GraphProto(name="ensemble")
        self.varying = trace.weights.keys() - trace.settled
        self._shared = {value.name: value.name for value in trace.first.graph.input}
        self._shared[""] = ""  # an optional input that is left out
        self._layouts: dict[str, dict[int | None, str]] = {}  # by name, then by the merged axis
        self._new_names = (f"stacked/{number}" for number in itertools.count())

    def add(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Adds a node, and returns its first output."""
        if not outputs:
            outputs = self.new_names(1)
        self.graph.node.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs[0]

    def new_names(self, count: int) -> list[str]:
        return list(itertools.islice(self._new_names, count))

    def constant(self, values: Any) -> str:
        stacked = next(self._new_names)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), stacked))
        return stacked

    def reshaped(self, stacked: str, shape: Sequence[int]) -> str:
        require(shape.count(ROWS) <= 1)  # Reshape can infer the length of only one axis
        return self.add("Reshape", [stacked, self.constant(np.array(shape, np.int64))])

    def set_varying(self, name: str, stacked: str, merged_on: int | None = _LEADING) -> None:
        """Records where a varying value stands in the stacked graph, and in which layout."""
        self.varying.add(name)
        self._layouts[name] = {merged_on: stacked}

    def set_shared(self, name: str, stacked: str) -> None:
        """Records where a shared value stands in the stacked graph."""
        self._shared[name] = stacked

    def weights(self, name: str) -> Array:
        """Returns all members' arrays for one weight, along a new first axis."""
        return np.stack(self.trace.weights[name])

    def shared_weight(self, name: str) -> Array:
        """Returns a weight that has to be the same for all members."""
        require(name in self.trace.settled)
        return self.trace.weights[name][0]

    def shared(self, name: str) -> str:
        """Returns a shared value, in the shape that it has in a member."""
        if name not in self._shared:
            self._shared[name] = self.constant(self.shared_weight(name))
        return self._shared[name]

    def is_merged(self, name: str, axis: int) -> bool:
        """Tells whether the step that made a value gave it merged along this axis."""
        return next(iter(self._layouts.get(name, ())), _LEADING) == axis

    def leading(self, name: str) -> str:
        """Returns a value as (members, ...)."""
        shape = self.shapes[name]
        if name in self.trace.weights:
            return self.constant(self.weights(name))
        if name not in self.varying:
            copies = self.constant(np.array([self.members, *[1] * len(shape)]))
            return self.add("Expand", [self.shared(name), copies])
        layouts = self._layouts.get(name, {})
        if _LEADING not in layouts:
            axis, merged = next(iter(layouts.items()))
            assert axis is not None
            apart = self.reshaped(merged, (*shape[:axis], self.members, *shape[axis:]))
            other_axes = [other for other in range(len(shape) + 1) if other != axis]
            layouts[_LEADING] = self.add("Transpose", [apart], perm=[axis, *other_axes])
        return layouts[_LEADING]

    def merged(self, name: str, axis: int) -> str:
        """Returns a value with all members' channels side by side along `axis`."""
        shape = self.shapes[name]
        layouts = self._layouts.setdefault(name, {})
        if axis not in layouts:
            require(shape[axis] != ROWS)
            order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
            beside = self.add("Transpose", [self.leading(name)], perm=order)
            channels = self.members * shape[axis]
            layouts[axis] = self.reshaped(beside, (*shape[:axis], channels, *shape[axis + 1 :]))
        return layouts[axis]

    def aligned(self, name: str, rank: int) -> str:
        """Returns a value that broadcasts against others which have this rank in a member.

        Broadcasting counts axes from the right, and must not reach the members' axis.
        """
        if name not in self.varying:
            return self.shared(name)
        shape = self.shapes[name]
        if len(shape) == rank:
            return self.leading(name)
        padded = (self.members, *[1] * (rank - len(shape)), *shape)
        if name in self.trace.weights:
            return self.constant(self.weights(name).reshape(padded))
        return self.reshaped(self.leading(name), padded)
