"""Steps before a member that takes a table's values beside a picture or a sequence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.heads.head import HeadType
from demur_export.conversion.input_steps import Feed, Feeder, put_in_front
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import Converted, FreeSteps, InputHint, Member


@dataclass(frozen=True)
class Arrangement:
    """Which of a member's inputs takes the picture or the steps, and which take the values.

    To the code for tables it is a member that takes only the values.
    """

    label: str
    main: InputHint
    values: Sequence[InputHint]  # each with its shape

    def inputs(self) -> list[InputHint]:
        return list(self.values)


@dataclass(frozen=True)
class ValuesFeed:
    """Makes one member's inputs of values from a row of the `table`."""

    arrangement: Arrangement
    table: Schema
    scaling: Floats | None  # (2, features): means and scales

    @cached_property
    def feeds(self) -> list[Feed]:
        return Feeder(self.arrangement, self.table, self.scaling, by_column=True).feeds()

    def values(self, tensors: Sequence[Array]) -> dict[str, Array]:
        """Computes them in NumPy. The table's row is the first tensor, and any flags the last."""
        inputs = {feed.name: feed.values(tensors) for feed in self.feeds}
        for hint in self.arrangement.values:
            if hint.dtype == "int64":
                inputs[hint.name] = inputs[hint.name].astype(np.int64)
        return inputs


@dataclass(frozen=True)
class MemberWithValues:
    """A member that takes a table's row, then the `main_inputs` as they are, then any flags."""

    member: Member
    feed: ValuesFeed
    main_inputs: Sequence[str]  # by the member's own names

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        count = 1 + len(self.main_inputs) + bool(self.feed.table.imputation)
        return [InputHint(f"beside/{index}") for index in range(count)]

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        passed_on = dict(zip(self.main_inputs, list(example)[1:], strict=False))

        def fed(rows: Mapping[str, Array]) -> dict[str, Array]:
            # The main input comes first, since augmentation changes the first.
            main = {inner: rows[outer] for inner, outer in passed_on.items()}
            return main | self.feed.values(list(rows.values()))

        if free_steps:
            axes = free_steps.axes
            free_steps = replace(
                free_steps,
                axes={inner: axes[outer] for inner, outer in passed_on.items() if outer in axes},
                others=list(map(fed, free_steps.others)),
            )
        converted = self.member.convert(fed(example), head, outputs, free_steps)
        front = onnx.GraphProto()
        steps = GraphSteps(front, "values/")
        values = {feed.name: feed.build(steps, list(example)) for feed in self.feed.feeds}
        put_in_front(converted.graph.graph, front, passed_on | values, example)
        return converted.fed_by(fed)
