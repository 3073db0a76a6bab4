"""What one outcome adds to what was known of its row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from demur.core.replies import ACTED_ON, Prediction
from demur.heads.task import Truth, shown
from demur.journal import answers
from demur.journal.feedback.matching import Match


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
    judged_before: Judgement | None
    judged_after: Judgement
    miss: float | None  # by this outcome alone, where others gave the row's other targets

    @classmethod
    def of(cls, match: Match, before: Truth | None) -> "Change":
        """It is judged at once, so that none of that work is left for when the model is locked."""
        given, said = match.truth, answers.decode_prediction(match.said)
        if isinstance(before, list) and isinstance(given, list):
            pairs = list(zip(before, given, strict=True))
            after: Truth = [old if new is None else new for old, new in pairs]
            amends = any(None not in pair and pair[0] != pair[1] for pair in pairs)
        else:
            after, amends = given, before not in (None, given)
        judged = _judged(match, said, after)
        if before is None:
            return cls(match, before, after, amends, None, judged, judged.miss)
        earlier, alone = _judged(match, said, before), _judged(match, said, given)
        return cls(match, before, after, amends, earlier, judged, alone.miss)

    @property
    def record(self) -> dict[str, Any]:
        return {"from": shown(self.before), "to": shown(self.after), "why": self.match.outcome.why}


def _judged(match: Match, said: Prediction, truth: Truth) -> Judgement:
    if said.mean is None:
        return Judgement(truth, False, False, False, None)
    task, promise = match.version.task, match.version.manifest.promise
    tolerance = promise.tolerance if promise else None
    wrong = task.sent_error(said, truth, tolerance, match.context)
    decision, miss = said.gate_decision or said.decision, task.sent_miss(said, truth)
    traded = wrong is not None and decision == "trade"
    return Judgement(truth, traded, decision in ACTED_ON, bool(wrong), miss)
