"""The rule for findings: each is present if it is likelier than not, and any wrong label errs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.records import Promise
from demur.core.results import Values
from demur.core.subgroups import NONE, Numbers
from demur.errors import CalibrationError
from demur.heads.fields import in_order
from demur.heads.findings import Chances, FindingsHead
from demur.heads.label_maths import log_odds
from demur.rules.rule import ConstantAnswer, Rule, Tolerance


class LikelyFindingsRule(Rule):
    name = "likely-findings"
    head_type = FindingsHead

    head: FindingsHead

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Bools:
        return mean >= 0.5

    def values(self, estimate: Chances) -> Values:
        labels = self.answers(estimate.mean, estimate.subgroups)
        return {"labels": labels, "label_set": self.head.label_sets(estimate, labels)}

    def side(self, prediction: Any) -> frozenset[str]:
        return frozenset(name for name, is_present in prediction.labels.items() if is_present)

    def margins(self, estimate: Chances) -> Floats:
        return log_odds(estimate.mean)

    def wrong(self, answers: Any, truth: Any) -> Bools:
        # A finding that isn't known is NaN, which is above nothing.
        differences = abs(np.asarray(truth, float) - in_order(answers))
        return np.asarray((differences > 0).any(axis=-1))

    def checked_tolerance(self, given: Sequence[float]) -> Tolerance:
        if given:
            raise CalibrationError("`tolerance=` is for regression. Here any wrong label errs.")
        return None

    def constant_answer(
        self, estimate: Chances, truth: Array, traded: Bools, promise: Promise
    ) -> ConstantAnswer:
        _, counts = np.unique(truth, axis=0, return_counts=True)
        return ConstantAnswer(
            what="giving the commonest labels",
            error=1 - counts.max() / len(truth),
            rows="all rows",
            advice="For a rare finding, act on the label set, which holds it with `coverage=`.",
        )

    def error_in_words(self) -> str:
        return "have a wrong label"

    def error_definition(self) -> str:
        return ""
