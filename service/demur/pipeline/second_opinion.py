"""Answers rows that another version has answered, and says where the two versions differ."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from demur.core.answers import with_bad_rows
from demur.core.batch import Batch
from demur.core.replies import ACTED_ON, INVALID_ROW, Prediction
from demur.errors import InferenceError
from demur.pipeline.predictor import Predictor
from demur.rules.rule import Rule

REFUSED = "refused"  # in place of a decision, for a row that is bad to the second version alone


class DecisionPairs(msgspec.Struct):
    """How two versions' gates decided on the same rows."""

    counts: list[tuple[str, str, int]]  # the first decision, the second, and their rows
    differing: int


def second_opinion(predictor: Predictor, batch: Batch) -> list[Prediction]:
    """Answers every row. One that this version would have refused or failed on abstains."""
    batch.faults = batch.faults or {}
    predictor.input.check_times(batch)
    try:
        return predictor.predict(batch, with_gate_decisions=True).predictions
    except InferenceError:
        if batch.row_count == 1:
            faults: dict[int, str | None] = {0: None}
            return with_bad_rows(predictor.layout, None, faults).predictions
    half = batch.row_count // 2
    first, second = batch.take(slice(half)), batch.take(slice(half, None))
    first.faults = {row: feature for row, feature in batch.faults.items() if row < half}
    second.faults = {row - half: feature for row, feature in batch.faults.items() if row >= half}
    return second_opinion(predictor, first) + second_opinion(predictor, second)


def differ(rule: Rule, first: Prediction, second: Prediction) -> bool:
    """Says whether the gates decide otherwise, or both act and take other sides."""
    decision = first.before_stops
    if decision != second.before_stops:
        return True
    return decision in ACTED_ON and rule.side(first) != rule.side(second)


def decision_pairs(
    rule: Rule, firsts: Sequence[Prediction], seconds: Sequence[Prediction]
) -> DecisionPairs:
    """Counts the rows by their two decisions. `rule` is that of the first version."""
    counts = Counter[tuple[str, str]]()
    differing = 0
    for first, second in zip(firsts, seconds, strict=True):
        is_refused = second.has_reason(INVALID_ROW)
        counts[first.before_stops, REFUSED if is_refused else second.before_stops] += 1
        differing += is_refused or differ(rule, first, second)
    return DecisionPairs([(*decisions, rows) for decisions, rows in counts.items()], differing)
