"""Closer looks at parts of a row, for what its distance as a whole would miss.

Export has put each look's score on the scale of that distance, and novelty is the highest of all.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.signals.reference import Reference

_NO_IDS = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)


@dataclass
class Look(ABC):
    """Its methods take the `values` of its own columns."""

    kind: ClassVar[str]
    columns: Ints
    offset: Floats
    gain: Floats

    def novelty(self, values: Floats) -> Floats:
        return np.asarray(self.offset + self.gain * self.score(values))

    @abstractmethod
    def score(self, values: Floats) -> Floats: ...

    @abstractmethod
    def blame(self, values: Floats) -> Ints:
        """For each row, a place among its columns."""


@dataclass
class OneInput(Look):
    """The distance within one input, so that a picture can't drown the values beside it."""

    kind = "input"
    centre: Floats
    scale: Floats
    axes: Floats
    variances: Floats

    def __post_init__(self) -> None:
        self._reference = Reference(*_NO_IDS, self.centre, self.scale, self.axes, self.variances)

    def score(self, values: Floats) -> Floats:
        return self._reference.distance(values)

    def blame(self, values: Floats) -> Ints:
        return self._reference.blame(values)


@dataclass
class WorstStep(Look):
    """The value of a sequence that lies furthest out. Padding is no value, and widens no range."""

    kind = "steps"
    padding: Floats  # by column, as are the others
    middle: Floats
    below: Floats  # how far from the middle the usual values reach
    above: Floats

    def score(self, values: Floats) -> Floats:
        return np.asarray(self._reaches(values).max(axis=1))

    def blame(self, values: Floats) -> Ints:
        return np.asarray(self._reaches(values).argmax(axis=1))

    def _reaches(self, values: Floats) -> Floats:
        offsets = values - self.middle
        reaches = np.maximum(offsets / self.above, -offsets / self.below)
        return np.where(values.astype(np.float32) == self.padding, 0, reaches)


@dataclass
class LearntValues(Look):
    """One column that the members look up among the values that they were trained on."""

    kind = "learnt"
    known: Floats

    def score(self, values: Floats) -> Floats:
        is_known = np.isin(values[:, 0].astype(np.float32), self.known) | np.isnan(values[:, 0])
        return np.where(is_known, 0.0, np.inf)

    def blame(self, values: Floats) -> Ints:
        return np.zeros(len(values), np.int64)


_KINDS: dict[str, type[Look]] = {look.kind: look for look in (OneInput, WorstStep, LearntValues)}


def as_arrays(looks: Sequence[Look]) -> dict[str, Array]:
    """Under names such as steps.0.middle, which stand beside those of the whole row's distance."""
    return {
        f"{look.kind}.{number}.{part.name}": np.asarray(getattr(look, part.name))
        for number, look in enumerate(looks)
        for part in fields(look)
    }


def from_arrays(arrays: Mapping[str, Array]) -> list[Look]:
    found: dict[tuple[str, str], dict[str, Array]] = {}
    for name, array in arrays.items():
        kind, number, part = name.split(".")
        found.setdefault((kind, number), {})[part] = array
    return [_KINDS[kind](**parts) for (kind, _), parts in found.items()]
