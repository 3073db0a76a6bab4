"""A toy rule for a number: all that counts is on which side of a limit it lies."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from demur.core.reasons import Hold
from demur.core.replies import REVIEW
from demur.core.subgroups import NONE
from demur.heads.regression import RegressionHead
from demur.rules.rule import Rule, RuleSettings

NEAR_LIMIT = "near-limit"


class LimitSettings(RuleSettings):
    limit: float
    margin: NonNegativeFloat = 0.5


class LimitRule(Rule):
    name = "limit"
    head_type = RegressionHead
    settings_type = LimitSettings
    reasons = (NEAR_LIMIT,)
    brief_reasons: ClassVar = {NEAR_LIMIT: "close to the limit"}

    def answers(self, mean, subgroups=NONE):
        return mean

    def holds(self, estimate):
        distances = abs(estimate.mean - self.settings.limit).min(axis=1)
        margins = np.full_like(distances, self.settings.margin)
        near = distances < margins
        return [Hold(NEAR_LIMIT, REVIEW, rows=near, values=distances, thresholds=margins)]

    def wrong(self, answers, truth):
        limit = self.settings.limit
        return ((np.asarray(answers) - limit) * (np.asarray(truth, float) - limit) < 0).any(axis=-1)

    def error_in_words(self):
        return f"are on the wrong side of {self.settings.limit:g}"

    def in_words(self):
        return f"A person decides any row within {self.settings.margin:g} of the limit."

    def explain(self, reason, subgroup):
        if reason.code != NEAR_LIMIT:
            return None
        return f"The forecast is only {reason.value:.1f} from the limit of {self.settings.limit:g}."
