"""Scores of an ensemble, of its single members, and of parts of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.pipeline.gate import DECISIONS, TRADE
from demur.pipeline.maths import decompose, scores
from demur.pipeline.maths.decompose import Classification, Regression
from demur.pipeline.predictor import Assessment, Assessor

Estimate = Regression | Classification
Facts = dict[str, Any]

_REDUCE = DECISIONS.index("reduce")


def of_members(estimate: Estimate, chosen: Sequence[int]) -> Estimate:
    """The ensemble that only these members would make."""
    if isinstance(estimate, Regression):
        means, variances = estimate.member_means, estimate.member_variances
        return decompose.regression(means[list(chosen)], variances[list(chosen)])
    return decompose.classification(estimate.members[list(chosen)])


def is_wrong(estimate: Estimate, truth: Array, tolerance: Sequence[float] | None) -> Bools:
    wrong: Any
    if isinstance(estimate, Classification):
        wrong = estimate.mean.argmax(axis=1) != truth
    else:
        wrong = (abs(truth - estimate.mean) > np.array(tolerance)).sum(axis=1) > 0
    return np.asarray(wrong, bool)


@np.errstate(over="ignore")  # a member that claims a variance of 0 has an infinite NLL
def overall(estimate: Estimate, truth: Array, assessor: Assessor) -> Facts:
    """With several targets, each score is a list by target."""
    if isinstance(estimate, Classification):
        right = ~is_wrong(estimate, truth, None)
        facts: Facts = {
            "accuracy": right.mean(),
            "nll": scores.class_nll(estimate.mean, truth).mean(),
            "brier": scores.brier(estimate.mean, truth).mean(),
            "ece": scores.ece(estimate.mean.max(axis=1), right),
        }
        if (sets := assessor.label_sets(estimate)) is not None:
            facts["coverage"] = sets[np.arange(len(truth)), truth].mean()
            facts["set_size"] = sets.sum(axis=1).mean()
        return {name: float(value) for name, value in facts.items()}
    errors, radius = truth - estimate.mean, assessor.radius * estimate.risk
    return {
        "rmse": plain(np.sqrt((errors**2).mean(axis=0))),
        "nll": plain(scores.gaussian_nll(errors, estimate.total).mean(axis=0)),
        "crps": plain(scores.gaussian_crps(errors, estimate.total).mean(axis=0)),
        "coverage": plain((abs(errors) <= radius).mean(axis=0)),
        "width": plain(2 * radius.mean(axis=0)),
    }


def averaged(facts: Sequence[Facts]) -> Facts:
    return {name: np.mean([it[name] for it in facts], axis=0).tolist() for name in facts[0]}


def plain(by_target: Floats) -> Any:
    return by_target.item() if by_target.size == 1 else by_target.tolist()


class Parts:
    """Summarises any part of the rows. Errors count only among rows with a valid output."""

    def __init__(
        self, assessment: Assessment, truth: Array, tolerance: Sequence[float] | None
    ) -> None:
        estimate = assessment.estimate
        self._decisions, self._valid = assessment.verdict.decisions, assessment.valid
        self._means: dict[str, Array] = {}
        self._squares = None
        if isinstance(estimate, Classification) or tolerance:
            self._means["error"] = is_wrong(estimate, truth, tolerance)
        if assessment.interval:
            low, high = assessment.interval
            self._squares = (truth - estimate.mean) ** 2
            self._means["coverage"] = (low <= truth) & (truth <= high)
        elif assessment.label_sets is not None:
            self._means["coverage"] = assessment.label_sets[np.arange(len(truth)), truth]

    def by_decision(self, rows: Array | None = None) -> dict[str, Facts]:
        rows = np.arange(len(self._valid)) if rows is None else rows
        parts = [rows[self._decisions[rows] == level] for level in range(len(DECISIONS))]
        return {
            name: {"share": len(part) / len(rows)} | self._summary(part)
            for name, part in zip(DECISIONS, parts, strict=True)
        }

    def by_group(self, groups: Array, names: Sequence[str]) -> dict[str, Facts]:
        """`groups` holds positions in `names`."""
        found = {}
        for position, name in enumerate(names):
            if len(rows := np.flatnonzero(groups == position)):
                found[name] = self._summary(rows) | {"decisions": self.by_decision(rows)}
                if "error" in self._means:
                    wrong, decisions = self._means["error"][rows], self._decisions[rows]
                    found[name]["traded_wrong"] = float((wrong & (decisions == TRADE)).mean())
                    found[name]["acted_wrong"] = float((wrong & (decisions <= _REDUCE)).mean())
        return found

    def _summary(self, rows: Array) -> Facts:
        known = rows[self._valid[rows]]
        facts: Facts = {"rows": len(rows)}
        if self._squares is not None:
            facts["rmse"] = (
                plain(np.sqrt(self._squares[known].mean(axis=0))) if len(known) else None
            )
        for name, values in self._means.items():
            facts[name] = plain(values[known].mean(axis=0)) if len(known) else None
        return facts
