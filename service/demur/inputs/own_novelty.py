"""What an input kind's own measure of novelty offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from demur.arrays import Array, Floats
from demur.core.batch import Batch


class InputNovelty(ABC):
    """Measures how unlike the training rows a row's own values are."""

    # The share of the training rows that lie within their own line. Where a kind sets `headroom`,
    # the threshold for trades stays between that line and so many times it.
    within_line: ClassVar[float] = 0.99
    headroom: ClassVar[float] = math.inf

    @abstractmethod
    def measure(self, batch: Batch) -> Floats:
        """Returns a number for each row, from 0 up."""

    def measure_one(self, batch: Batch) -> float:
        """Measures a lone row."""
        return float(self.measure(batch).item())

    def with_members(self, own: Floats, of_members: Floats) -> tuple[Floats, Floats]:
        """Weighs this measure and that of the members' features. Novelty is the larger result."""
        return own, of_members

    @abstractmethod
    def blame(self, batch: Batch, novelties: Any) -> Sequence[str | None]:
        """Says what is strange about each row, or None if its values don't explain its novelty."""

    def flat_deviations(self, rows: Floats) -> Floats | None:
        """Gives flat rows in standard deviations from the usual, if callers pick their units."""
        return None


class FittedInputNovelty(NamedTuple):
    """An input kind's own measure of novelty, as export fits it."""

    arrays: dict[str, Array]  # for the novelty file
    # Of each training row, from a fit that left it out. 0 is usual, and 1 is one in a hundred.
    novelties: Floats
    blind_spot: str  # a warning, for when the members' features can't be checked too
