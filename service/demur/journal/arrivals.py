"""Counts a version's rows and outcomes by what the gate said, to see which outcomes lag behind.

A promise about a class is a share of that class's rows. Only a row that was acted on as another
class can break it, and any other row can only keep it. So if the outcomes of one sort come sooner,
as flagged patients' diagnoses do, those that are in so far are no fair sample.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from demur.core.maths.betting import Lag
from demur.core.records import Bound
from demur.core.replies import ACTED_ON, Decision, Prediction


class GateAnswer(NamedTuple):
    """What the gate said of a row, before any stop."""

    decision: Decision
    label: str | None

    @classmethod
    def of(cls, prediction: Prediction) -> "GateAnswer":
        return cls(prediction.before_stops, prediction.label or None)


class _Count(msgspec.Struct, array_like=True):
    rows: int = 0
    outcomes: int = 0

    def lacking(self, share: float) -> float:
        """Returns how many more outcomes these rows need, for that share of them to be known."""
        return share * self.rows - self.outcomes


class Arrivals(msgspec.Struct):
    """The counts of one version, or of one of its subgroups."""

    since: float | None = None  # of the first answer counted, as earlier releases counted none
    traded: dict[str, _Count] = {}  # by label
    reduced: dict[str, _Count] = {}
    held: _Count = msgspec.field(default_factory=_Count)
    noted: dict[str, Lag] = {}  # by class, the lag at the latest outcome

    def add_rows(self, answer: GateAnswer, rows: int, answered_at: float) -> None:
        self.since = min(self.since or answered_at, answered_at)
        self._count_of(answer).rows += rows

    def add_outcome(
        self, answer: GateAnswer, answered_at: float, bounds: Iterable[Bound]
    ) -> dict[str, Lag]:
        """Counts an outcome, and returns how far each class's lag has grown since the last one."""
        if self.since is None or answered_at < self.since:
            return {}
        self._count_of(answer).outcomes += 1
        growth = {}
        for bound in bounds:
            if bound.of_class:
                before, now = self.noted.get(bound.of_class, Lag()), self._lag(bound)
                growth[bound.of_class] = now.plus(before, times=-1)
                self.noted[bound.of_class] = now
        return growth

    def _count_of(self, answer: GateAnswer) -> _Count:
        if answer.decision not in ACTED_ON:
            return self.held
        by_label = self.traded if answer.decision == "trade" else self.reduced
        return by_label.setdefault(answer.label or "", _Count())

    def _lag(self, bound: Bound) -> Lag:
        """Measures the rows that can only keep a promise against those that could break it."""
        risky, safe = _Count(), _Count()
        for by_label, can_err in ((self.traded, True), (self.reduced, bound.counts_reduce)):
            for label, count in by_label.items():
                total = risky if can_err and label != bound.of_class else safe
                total.rows += count.rows
                total.outcomes += count.outcomes
        known = risky.outcomes / max(risky.rows, 1)
        return Lag(acted_on=safe.lacking(known), held=self.held.lacking(known))
