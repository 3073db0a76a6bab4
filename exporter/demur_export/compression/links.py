"""Maps a head's outputs to numbers that may take any value, on which a student learns, and back."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats
from demur.heads.head import HeadType
from demur_export.members.graph_steps import GraphSteps

_LEAST = 1e-12  # of a probability or a variance, whose logarithm is taken


@dataclass(frozen=True)
class Link:
    """The first `width` of a member's values are its head's, and any further one is a likeness."""

    head: HeadType
    width: int
    values: int

    @np.errstate(all="ignore")
    def unbounded(self, outputs: Array) -> Floats:
        """Maps (members, rows, values). A value that the head can't have becomes NaN."""
        free = outputs.astype(np.float64)
        own = free[..., : self.width]
        if self.head.output_form == "shares":
            own[...] = np.log(own.clip(_LEAST)) - (self.width == 1) * np.log((1 - own).clip(_LEAST))
        if self.head.output_form != "numbers" and self.width > 1:
            own -= own.mean(axis=2, keepdims=True)  # which changes no probability
        return np.where(self._is_positive, np.log(free + _LEAST), free)

    def add_inverse(self, steps: GraphSteps, free: str) -> str:
        """Appends the steps that undo it, for (rows x members, values)."""
        if self._is_positive.any():
            free = steps.then(
                "Where", steps.constant(self._is_positive), steps.then("Exp", free), free
            )
        if self.head.output_form != "shares":
            return free

        def columns(start: int, stop: int) -> str:
            return steps.then("Gather", free, steps.constant(range(start, stop), np.int64), axis=1)

        own = columns(0, self.width)
        shares = (
            steps.then("Sigmoid", own) if self.width == 1 else steps.then("Softmax", own, axis=1)
        )
        if self.width == self.values:
            return shares
        return steps.then("Concat", shares, columns(self.width, self.values), axis=1)

    @property
    def _is_positive(self) -> Array:
        parts = self.head.parts
        marks = np.zeros(self.values, bool)
        if self.head.positive_parts:
            by_part = np.isin(parts, self.head.positive_parts)
            marks[: self.width] = by_part.repeat(self.width // len(parts))
        return marks
