"""Works out what each outcome changes, and cuts the changes into slices for writing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from demur.core.replies import ACTED_ON, Prediction
from demur.heads.fields import Truth, shown
from demur.journal import answers
from demur.journal.arrivals import GateAnswer
from demur.journal.feedback import evidence
from demur.journal.feedback.matching import Match

_MOST_OUTCOMES = 500
_MOST_TESTS = 12
_AMENDMENT_WEIGHT = 4  # in outcomes, since it is an event too
_LETTERS_AN_OUTCOME = 500  # of an amendment's reason


class Judgement(NamedTuple):
    """How a prediction fared against what its row turned out to be."""

    truth: Truth
    traded: bool  # by the gate, in a model that can be told right from wrong
    acted_on: bool  # with `trade` or `reduce`
    wrong: bool
    miss: float | None  # of its interval or label set
    # These are 0 unless the version gives positions.
    position: float = 0.0  # that was sent
    profit: float = 0.0  # of that position, after costs
    gate_position: float = 0.0  # before any stop or limit
    gate_profit: float = 0.0
    gate_variance: float = 0.0  # of that profit, as the model forecast it


@dataclass(frozen=True)
class OutcomeChange:
    """What one outcome adds to what was known of its row, or corrects in it."""

    match: Match
    gate_answer: GateAnswer
    before: Truth | None
    after: Truth
    amends: bool  # it contradicts what was known
    judged_before: Judgement | None
    judged_after: Judgement
    miss: float | None  # by this outcome alone, where others gave the row's other targets

    @classmethod
    def of(cls, match: Match, before: Truth | None) -> "OutcomeChange":
        """Judges an outcome at once, so that no such work is left for when the model is locked."""
        given = match.truth
        after: Truth
        if isinstance(before, list) and isinstance(given, list):  # either may lack some targets
            pairs = list(zip(before, given, strict=True))
            after = [old if new is None else new for old, new in pairs]
            amends = any(old is not None and new is not None and old != new for old, new in pairs)
        else:
            after = given
            amends = before not in (None, given)
        prediction = answers.decode_prediction(match.prediction_json)
        judged_after = _judge(match, prediction, after)
        judged_before = None
        miss = judged_after.miss
        if before is not None:
            judged_before = _judge(match, prediction, before)
            miss = _judge(match, prediction, given).miss
        return cls(
            match=match,
            gate_answer=GateAnswer.of(prediction),
            before=before,
            after=after,
            amends=amends,
            judged_before=judged_before,
            judged_after=judged_after,
            miss=miss,
        )

    @property
    def record(self) -> dict[str, Any]:
        """The amendment, as it is stored and shown in the audit trail."""
        return {"from": shown(self.before), "to": shown(self.after), "why": self.match.outcome.why}


def _judge(match: Match, prediction: Prediction, truth: Truth) -> Judgement:
    if prediction.mean is None:  # the model gave no answer
        return Judgement(truth=truth, traded=False, acted_on=False, wrong=False, miss=None)
    rule, context = match.version.rule, match.context
    wrong = rule.sent_error(prediction, truth, context)
    position = prediction.position or 0.0
    gate_position = rule.gate_position(prediction, context)
    decision = prediction.before_stops
    return Judgement(
        truth=truth,
        traded=wrong is not None and decision == "trade",
        acted_on=decision in ACTED_ON,
        wrong=bool(wrong),
        miss=match.version.head.sent_miss(prediction, truth),
        position=position,
        profit=rule.profit(position, truth, context),
        gate_position=gate_position,
        gate_profit=rule.profit(gate_position, truth, context),
        gate_variance=_variance_of(gate_position, prediction),
    )


def _variance_of(position: float, prediction: Prediction) -> float:
    variance: Any = prediction.total_variance  # one number, wherever there is a position
    return position * position * variance if position else 0.0


class Slice(NamedTuple):
    """Some of a request's outcomes, which are written in one short transaction."""

    changes: list[OutcomeChange]  # by version, which is the order in which those are locked
    unfinished: set[int]  # the scopes that have more in later slices


def in_slices(changes: list[OutcomeChange]) -> Iterator[Slice]:
    """Cuts changes, which come in the order in which they count, into slices.

    A slice costs something for each outcome, and much more for each test whose evidence it must
    work out anew. So it takes the earliest outcomes of a few subgroups. Within a subgroup they keep
    their order, which is all that its tests depend on.
    """
    waiting = sorted(changes, key=lambda change: change.match.version.key)
    one_of_each = {_subgroup_of(change.match): change.match for change in changes}
    scopes = {
        key: evidence.scope_of(match.version, match.subgroup) for key, match in one_of_each.items()
    }
    while waiting:
        taken, waiting = _take(waiting)
        yield Slice(taken, {scopes[_subgroup_of(change.match)] for change in waiting})


def _take(waiting: list[OutcomeChange]) -> tuple[list[OutcomeChange], list[OutcomeChange]]:
    """Splits the waiting changes into the next slice and the rest."""
    taken: list[OutcomeChange] = []
    passed: list[OutcomeChange] = []
    chosen: set[tuple[int, int]] = set()
    outcomes = tests = 0
    for number, change in enumerate(waiting):
        if outcomes >= _MOST_OUTCOMES:
            return taken, passed + waiting[number:]
        if _subgroup_of(change.match) not in chosen:
            if tests >= _MOST_TESTS:
                passed.append(change)
                continue
            chosen.add(_subgroup_of(change.match))
            tests += _tests(change.match)
        taken.append(change)
        outcomes += _weight(change)
    return taken, passed


def _subgroup_of(match: Match) -> tuple[int, int]:
    return match.version.key, match.subgroup


def _tests(match: Match) -> int:
    """Counts the tests in a row's subgroup: one for each claim, in each grouping of the rows."""
    manifest = match.version.manifest
    claims = len(manifest.bounds) + match.version.has_skill(match.subgroup)
    if not claims:
        return 1  # its live figures
    return claims * max(len(manifest.fits[match.subgroup].groupings), 1)


def _weight(change: OutcomeChange) -> int:
    if change.amends:
        return _AMENDMENT_WEIGHT + len(change.match.outcome.why) // _LETTERS_AN_OUTCOME
    return 1
