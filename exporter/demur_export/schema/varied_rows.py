"""Picks the rows on which members are converted and checked, where rows vary in size."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from demur.arrays import Array, Ints
from demur.bundle.schema import Input, Schema
from demur.core.batch import Batch
from demur.core.maths.folds import shuffled
from demur.inputs.kind import InputKind
from demur_export.schema.samples import EXAMPLE_ROWS

_TRIED_ROWS = 48  # each goes through every member alone
_MIXED_IN = 7
_FEWEST_SCORED_ROWS = 500  # however long they are
_MOST_SCORED_STEPS = 200_000


@dataclass(frozen=True)
class VariedRows:
    """Rows of many lengths for one input kind, which has been given its files.

    Attributes:
        kind: Makes the members' tensors from them.
        real: A sample of the training rows, if there are any.
        extremes: The shortest and the longest rows that will be served, and some ordinary ones.
    """

    kind: InputKind
    real: Batch | None
    extremes: Batch

    @classmethod
    def of(cls, kind: InputKind, training: Batch | None, probes: Batch | None) -> "VariedRows":
        """Samples the training rows, and mixes a few of them with the probes."""
        real = None
        parts = [probes] if probes else []
        if training:
            real = training.take(shuffled(training.row_count, _TRIED_ROWS).tolist())
            parts.append(real.take(slice(_MIXED_IN)))
        return cls(kind=kind, real=real, extremes=kind.join(parts))

    def example(self) -> list[Array]:
        """Returns the tensors with which members are converted: three rows of a middling length."""
        rows = each_alone(self.kind, self.real or self.extremes)
        lengths = [steps_in(self.kind, tensors) for tensors in rows]
        # Exporters take a size of 1 for a constant, and could mistake the steps for the rows.
        usable = sorted(length for length in lengths if length > EXAMPLE_ROWS)
        if not usable and self.real:
            return VariedRows(self.kind, real=None, extremes=self.extremes).example()
        middle = usable[(len(usable) - 1) // 2] if usable else max(lengths)
        alike = [tensors for tensors, length in zip(rows, lengths, strict=True) if length == middle]
        chosen = (alike * EXAMPLE_ROWS)[:EXAMPLE_ROWS]
        return [np.concatenate(tensors) for tensors in zip(*chosen, strict=True)]

    def other_lengths(self) -> list[list[Array]]:
        """Returns the tensors of rows of other lengths, alone and then as they would be served."""
        served = [run.tensors for run in self.kind.runs(self.extremes)]
        together = [tensors for tensors in served if len(tensors[0]) > 1]
        return [*each_alone(self.kind, self.extremes), *together]

    def member_schema(self, example: list[Array]) -> Schema:
        """Describes the kind's tensors, which may be more than the inputs of its own schema."""
        names = self.kind.schema.names
        inputs = [
            Input.model_validate(
                {
                    "name": names[index] if index < len(names) else f"further/{index}",
                    "dtype": tensor.dtype.name,
                    "shape": tensor.shape[1:],
                    "steps_axis": axis,
                }
            )
            for index, (tensor, axis) in enumerate(zip_longest(example, self.kind.steps_axes))
        ]
        return Schema.model_construct(inputs=tuple(inputs))


def affordable(kind: InputKind, batch: Batch, places: Ints) -> Ints:
    """Keeps as many of the first of these rows as the members can run in good time."""
    lengths = [steps_in(kind, tensors) for tensors in each_alone(kind, batch.take(places.tolist()))]
    count = int(np.cumsum(lengths).searchsorted(_MOST_SCORED_STEPS))
    return places[: max(count, _FEWEST_SCORED_ROWS)]


def each_alone(kind: InputKind, batch: Batch) -> list[list[Array]]:
    """Returns each row's own tensors, which have no padding."""
    return [kind.tensors(batch.take(slice(row, row + 1))) for row in range(batch.row_count)]


def steps_in(kind: InputKind, tensors: list[Array]) -> int:
    """Counts the steps of one run's tensors, with any padding."""
    pairs = zip(tensors, kind.steps_axes, strict=False)
    return max(int(tensor.shape[1 + axis]) for tensor, axis in pairs if axis is not None)
