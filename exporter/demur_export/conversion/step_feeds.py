"""Steps before a member of sequences, which turn a bundle's tensors into what it was trained on.

A bundle has raw (rows, steps, channels), and each row's length if they are padded. The member may
want them scaled, with the channels first, and with a mask. As in `input_steps`, this is written
twice, in NumPy for the original and in ONNX for the bundle, so that export checks one by the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from demur.arrays import Array, Floats, Ints
from demur.heads.head import HeadType
from demur_export.conversion.input_steps import put_in_front, scaled
from demur_export.members.graph_steps import GraphSteps
from demur_export.members.member import Converted, FreeSteps, InputHint, Member

StepsLayout = Literal["channels last", "channels first", "no channels"]


class MaskForm(NamedTuple):
    """What a member's mask holds for a real step, and for padding."""

    real: float
    padding: float
    dtype: str


@dataclass(frozen=True)
class StepsFeed:
    """Makes one member's inputs. The names are its own."""

    steps_input: str
    layout: StepsLayout
    scaling: Floats | None  # (2, channels): means and scales
    lengths_input: str | None = None
    mask_input: str | None = None
    mask_form: MaskForm | None = None

    @property
    def free_axes(self) -> dict[str, int]:
        """The axis of steps in each of the member's inputs that has one."""
        axes = {self.steps_input: 2 if self.layout == "channels first" else 1}
        if self.mask_input:
            axes[self.mask_input] = 1
        return axes

    def values(self, steps: Array, lengths: Ints | None) -> dict[str, Array]:
        """Computes the inputs in NumPy. Without `lengths`, no row is padded."""
        if lengths is None:
            lengths = np.full(len(steps), steps.shape[1], np.int64)
        longest = lengths.max()
        steps = steps[:, :longest]
        if self.scaling is not None:
            mean, scale = self.scaling
            steps = ((steps - mean) / scale).astype(steps.dtype)
        if self.layout == "channels first":
            steps = steps.transpose(0, 2, 1)
        elif self.layout == "no channels":
            steps = steps[:, :, 0]
        inputs = {self.steps_input: np.ascontiguousarray(steps)}
        if self.lengths_input:
            inputs[self.lengths_input] = lengths
        if self.mask_input and (form := self.mask_form):
            is_real = np.arange(longest) < lengths[:, None]
            inputs[self.mask_input] = np.where(is_real, form.real, form.padding).astype(form.dtype)
        return inputs

    def build(self, front: GraphSteps, steps: str, lengths: str | None) -> dict[str, str]:
        """Adds the same computation to a graph, and returns the name of each input's value."""
        zero, one = front.constant([0], "int64"), front.constant([1], "int64")
        if lengths:
            # An engine may run any part of a batch, and members count on one row being whole.
            longest = front.then("ReduceMax", lengths, keepdims=1)
            steps = front.then("Slice", steps, zero, longest, one)
        else:
            shape = front.then("Shape", steps)
            longest = front.then("Gather", shape, one)
            lengths = front.then("Expand", longest, front.then("Gather", shape, zero))
        if self.scaling is not None:
            steps = scaled(front, steps, *self.scaling)
        if self.layout == "channels first":
            steps = front.then("Transpose", steps, perm=(0, 2, 1))
        elif self.layout == "no channels":
            steps = front.then("Gather", steps, front.constant(0, "int64"), axis=2)
        inputs = {self.steps_input: steps}
        if self.lengths_input:
            inputs[self.lengths_input] = lengths
        if self.mask_input and (form := self.mask_form):
            start, stride = front.constant(0, "int64"), front.constant(1, "int64")
            places = front.then("Range", start, front.then("Gather", longest, start), stride)
            ends = front.then("Reshape", lengths, front.constant([-1, 1], "int64"))
            marks = (front.constant(mark, np.float32) for mark in (form.real, form.padding))
            inputs[self.mask_input] = front.then("Where", front.then("Less", places, ends), *marks)
        return inputs


@dataclass(frozen=True)
class MemberOfSteps:
    """A member that takes a bundle's steps, then any lengths, then its `others` as they are."""

    member: Member
    feed: StepsFeed
    padded: bool
    others: Sequence[InputHint] = ()

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        hints = [InputHint("given/steps", dtype="float32")]
        if self.padded:
            hints.append(InputHint("given/lengths", shape=(), dtype="int64"))
        return [*hints, *self.others]

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        assert free_steps
        others = [hint.name for hint in self.others]

        def fed(rows: Mapping[str, Array]) -> dict[str, Array]:
            inputs = self.feed.values(rows["given/steps"], rows.get("given/lengths"))
            return inputs | {name: rows[name] for name in others}

        inner_steps = FreeSteps(self.feed.free_axes, list(map(fed, free_steps.others)))
        converted = self.member.convert(fed(example), head, outputs, inner_steps)
        front = onnx.GraphProto()
        lengths = "given/lengths" if self.padded else None
        values = self.feed.build(GraphSteps(front, "steps/"), "given/steps", lengths)
        values |= {name: name for name in others}
        put_in_front(converted.graph.graph, front, values, example)
        return converted.fed_by(fed)
