"""What one outcome adds to what was known of its row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from demur.journal.feedback.matching import Match
from demur.pipeline.replies import ACTED_ON
from demur.pipeline.tasks.task import Truth, shown


class Judgement(NamedTuple):
    truth: Truth
    traded: bool  # by the gate, in a model that can be told right from wrong
    acted_on: bool  # with `trade` or `reduce`
    wrong: bool
    miss: float | None  # of its interval or label set


@dataclass(frozen=True)
class Change:
    match: Match
    before: Truth | None
    after: Truth
    amends: bool  # it contradicts what was known

    @classmethod
    def of(cls, match: Match, before: Truth | None) -> "Change":
        given = match.truth
        if not (isinstance(before, list) and isinstance(given, list)):
            return cls(match, before, given, before not in (None, given))
        pairs = list(zip(before, given, strict=True))
        after = [old if new is None else new for old, new in pairs]
        return cls(match, before, after, any(None not in it and it[0] != it[1] for it in pairs))

    @property
    def record(self) -> dict[str, Any]:
        return {"from": shown(self.before), "to": shown(self.after), "why": self.match.outcome.why}

    def judged(self, truth: Truth) -> Judgement:
        said, version = self.match.prediction, self.match.version
        if said.mean is None:
            return Judgement(truth, False, False, False, None)
        task, promise = version.task, version.manifest.promise
        tolerance = promise.tolerance if promise else None
        wrong = task.sent_error(said, truth, tolerance, self.match.context)
        decision, miss = said.gate_decision or said.decision, task.sent_miss(said, truth)
        traded = wrong is not None and decision == "trade"
        return Judgement(truth, traded, decision in ACTED_ON, bool(wrong), miss)
