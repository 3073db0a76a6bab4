"""Handles one module or graph that returns all of its members along an axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import onnx

from demur.arrays import Array
from demur.errors import ExportError, quoted
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import Converted, Reference
from demur_export.options import MOST_MEMBERS


@dataclass(frozen=True)
class AxisLayout:
    """A reshape and then a transposition, which give an output the form (rows, members, ...)."""

    shape: list[int]  # with the members apart, and -1 for the rows
    order: list[int]  # of the axes of that shape

    @property
    def members(self) -> int:
        return self.shape[self.order[1]]


@dataclass(frozen=True)
class MembersAxis:
    """The axis of an output along which the members lie.

    With a `count`, the axis may hold more too: the first member's rows or values come first.
    """

    number: int
    count: int | None

    @classmethod
    def checked(cls, number: object, count: int | None) -> "MembersAxis | None":
        """Reads the option, and returns None where it isn't given."""
        if number is not None and (not isinstance(number, Integral) or isinstance(number, bool)):
            raise ExportError(f"`members_axis=` is {quoted(number)}. Give a number, such as 0.")
        return None if number is None else cls(int(number), count)

    def layout(self, label: str, shape: tuple[int, ...], rows: int) -> AxisLayout:
        """Works out how to bring an output of this shape into the form (rows, members, ...)."""
        sizes = list(shape)
        position = self.number % max(len(shape), 1)
        exists = -len(shape) <= self.number < len(shape)
        count = 1
        if exists:
            count = self.count or shape[position]
            holds_more = shape[position] != count or len(shape) == 1
            if shape[position] % count == 0 and holds_more:
                sizes[position : position + 1] = count, shape[position] // count
        others = [axis for axis in range(len(sizes)) if axis != position]
        has_members = 2 <= count <= MOST_MEMBERS and sizes[position] == count
        if not (has_members and others and sizes[others[0]] == rows):
            wanted = self.count or f"2 to {MOST_MEMBERS}"
            raise ExportError(
                f"{label} returns {list(shape)} for {rows} rows, which doesn't have "
                f"{wanted} members on axis {self.number}. Give 0 for "
                "(members, rows, values), or 1 for (rows, members, values). If they share an axis "
                "with the rows or the values, give their number too, as `count=`."
            )
        sizes[others[0]] = -1
        return AxisLayout(shape=sizes, order=[others[0], position, *others[1:]])


def split_members(converted: Converted) -> list[Converted]:
    """Makes a graph for each member that a converted one holds along its axis.

    Each is the whole graph and one more step. The bundle keeps and runs the rest only once.
    """

    def one(index: int) -> Converted:
        model = onnx.ModelProto()
        model.CopyFrom(converted.graph)
        steps = GraphSteps(model.graph, "member/")
        for output in model.graph.output:
            output.name = steps.then("Gather", output.name, steps.constant(index, "int64"), axis=1)
            output.type.tensor_type.ClearField("shape")
        reference = partial(_of_one, converted.reference, index)
        return replace(converted, graph=model, reference=reference, members=None)

    return list(map(one, range(converted.members or 0)))


def _of_one(reference: Reference, index: int, rows: Mapping[str, Array]) -> list[Array]:
    return [part[:, index] for part in reference(rows)]
