"""What the exporter needs from a member, whichever framework made it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import onnx

from demur.arrays import Array
from demur.errors import ExportError
from demur.heads.head import HeadType

TEXT = "str"  # the type of an input

# Runs an original member on its inputs by name, and returns its outputs.
Reference = Callable[[Mapping[str, Array]], list[Array]]


class MemberFailedError(ExportError):
    """The member itself raised, so the fault may lie in the rows that it was given."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}")
        self.problem = problem


@dataclass(frozen=True)
class InputHint:
    """What a member reveals of one input. None stands for unknown."""

    name: str
    shape: tuple[int, ...] | None = None  # of one row, so without the batch axis
    dtype: str | None = None  # as numpy names it
    required: bool = True
    texts: frozenset[str] = frozenset()  # for text, all that the member mentions
    channels_last: bool = False  # it could be a picture, as Keras lays one out

    def with_channels_first(self) -> "InputHint":
        """Describes a picture's input as a bundle lays it out."""
        if not self.channels_last:
            return self
        shape = self.shape and (self.shape[2], *self.shape[:2])
        return replace(self, shape=shape, channels_last=False)


@dataclass(frozen=True)
class ClassNames:
    """The names that a member itself gives to its classes."""

    names: tuple[str, ...]
    in_order: bool  # whether they are known to be in the order of its outputs


@dataclass(frozen=True)
class Converted:
    """A member as ONNX, beside the original that it must agree with.

    The graph's inputs carry the example's names, with a free batch axis first. Its
    outputs are the head's parts in order, or one output that holds both. `reference` runs the
    original on such inputs, cast to its own types, and returns the same outputs.
    """

    graph: onnx.ModelProto
    reference: Reference
    takes_float64: bool = False
    uses_float16: bool = False
    classes: ClassNames | None = None
    members: int | None = None  # where the outputs hold several, as (rows, members, ...)
    labels: Reference | None = None  # runs the original's own label output

    def fed_by(self, feed: Callable[[Mapping[str, Array]], Mapping[str, Array]]) -> "Converted":
        """Returns a copy whose original gets its inputs through `feed`, as the graph now does."""
        reference = self.reference
        labels = self.labels
        return replace(
            self,
            reference=lambda rows: reference(feed(rows)),
            labels=(lambda rows: labels(feed(rows))) if labels else None,
        )


@dataclass(frozen=True)
class FreeSteps:
    """Tells a conversion that rows vary in length, and gives it more lengths to try."""

    axes: Mapping[str, int]  # by the name of each input that has steps. The batch axis is 0.
    others: Sequence[Mapping[str, Array]]  # like the example, with any number of rows and steps


class TakesInputs(Protocol):
    """A member, or the part of one that takes a table's values."""

    @property
    def label(self) -> str:
        """Names the member in messages and in the manifest, so it holds no directory."""

    def inputs(self) -> list[InputHint]:
        """Describes the inputs, in the order in which the member takes them."""


class Member(TakesInputs, Protocol):
    """A trained network or other model that can be converted to ONNX."""

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        """Converts the member to ONNX.

        `example` has three rows of each input. `outputs` picks among the member's outputs.
        """


class GivenMember(Member, Protocol):
    """A member as the user gave it, which can be tried before it is converted."""

    def runner(self, head: HeadType, outputs: Sequence[str] | None) -> Reference:
        """Returns a function that runs it on those of its inputs that it is given."""
