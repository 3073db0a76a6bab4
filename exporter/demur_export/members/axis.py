"""One module or graph that returns all of its members along an axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import onnx

from demur.arrays import Array
from demur.errors import ExportError, quoted
from demur_export.members.member import Converted, Reference
from demur_export.members.steps import Steps
from demur_export.options import MOST_MEMBERS


@dataclass(frozen=True)
class MembersAxis:
    """With a `count`, the axis may hold more too: the first member's rows or values come first."""

    number: int
    count: int | None

    @classmethod
    def checked(cls, number: object, count: int | None) -> "MembersAxis | None":
        if number is not None and (not isinstance(number, Integral) or isinstance(number, bool)):
            raise ExportError(f"--members-axis is {quoted(number)}. Give a number, such as 0.")
        return None if number is None else cls(int(number), count)

    def layout(self, label: str, shape: tuple[int, ...], rows: int) -> tuple[list[int], list[int]]:
        """An output's shape with the members apart, where -1 stands for the rows, and then the
        order of its axes that gives (rows, members, ...)."""
        sizes, at = list(shape), self.number % max(len(shape), 1)
        exists = -len(shape) <= self.number < len(shape)
        count = (self.count or shape[at]) if exists else 1
        if exists and not shape[at] % count and (shape[at] != count or len(shape) == 1):
            sizes[at : at + 1] = count, shape[at] // count
        others = [axis for axis in range(len(sizes)) if axis != at]
        has_members = 2 <= count <= MOST_MEMBERS and sizes[at] == count
        if not (has_members and others and sizes[others[0]] == rows):
            raise ExportError(
                f"{label} returns {list(shape)} for {rows} rows, which doesn't have "
                f"{self.count or f'2 to {MOST_MEMBERS}'} members on axis {self.number}. Give 0 for "
                "(members, rows, values), or 1 for (rows, members, values). If they share an axis "
                "with the rows or the values, give their number too, as --members."
            )
        sizes[others[0]] = -1
        return sizes, [others[0], at, *others[1:]]


def split(converted: Converted) -> list[Converted]:
    """Each is the whole graph and one more step. The bundle keeps and runs the rest only once."""

    def one(index: int) -> Converted:
        model = onnx.ModelProto()
        model.CopyFrom(converted.graph)
        steps = Steps(model.graph, "member/")
        for output in model.graph.output:
            output.name = steps.then("Gather", output.name, steps.constant(index, "int64"), axis=1)
            output.type.tensor_type.ClearField("shape")
        reference = partial(_of_one, converted.reference, index)
        return replace(converted, graph=model, reference=reference, members=None)

    return list(map(one, range(converted.members or 0)))


def _of_one(reference: Reference, index: int, rows: Mapping[str, Array]) -> list[Array]:
    return [part[:, index] for part in reference(rows)]
