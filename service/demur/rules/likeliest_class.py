"""The usual rule for classes: the label is the likeliest class, and an error is a wrong label."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.records import Calibration, Promise
from demur.core.results import Values
from demur.core.subgroups import NONE, Numbers
from demur.errors import CalibrationError, quoted
from demur.heads.classes import ClassHead, Distribution
from demur.heads.estimate import TINY
from demur.rules.rule import ConstantAnswer, Rule, RuleSettings, Tolerance


class LikeliestClassRule(Rule):
    """It is also the base of any rule that picks a class in another way."""

    name = "likeliest-class"
    head_type = ClassHead
    options: ClassVar[tuple[str, ...]] = ("max_miss",)
    has_quick_path = True

    head: ClassHead

    def __init__(
        self, settings: RuleSettings, head: ClassHead, calibration: Calibration | None
    ) -> None:
        super().__init__(settings, head, calibration)
        self._names = np.array(head.classes, object)

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Ints:
        labels: Ints = mean.argmax(axis=-1)
        return labels

    def values(self, estimate: Distribution) -> Values:
        return {"label": self._names[self.answers(estimate.mean, estimate.subgroups)]}

    def side(self, prediction: Any) -> str:
        return str(prediction.label)

    def margins(self, estimate: Distribution) -> Floats:
        """Gives the log-odds of each class against the likeliest of the others."""
        logs = np.log(estimate.mean + TINY)
        second, first = np.partition(logs, -2, axis=1)[:, -2:].T[..., None]
        return np.asarray(logs - np.where(logs == first, second, first))

    def margin_of_one(self, prediction: Any) -> float:
        *_, second, first = sorted(prediction.mean.values())
        return math.log(first + TINY) - math.log(second + TINY)

    def wrong(self, answers: Any, truth: Any) -> Bools:
        return np.asarray(answers != truth)

    def checked_tolerance(self, given: Sequence[float]) -> Tolerance:
        if given:
            raise CalibrationError(
                "`tolerance=` is for regression. A classifier errs by a wrong label."
            )
        return None

    def constant_answer(
        self, estimate: Distribution, truth: Array, traded: Bools, promise: Promise
    ) -> ConstantAnswer | None:
        counts = np.bincount(truth)
        commonest = self.head.classes[int(counts.argmax())]
        bounds = self.bounds(promise, self.head.classes)
        if any(bound.of_class not in (None, commonest) for bound in bounds):
            return None
        return ConstantAnswer(
            what=f"answering {quoted(commonest)}",
            error=1 - counts.max() / len(truth),
            rows="all rows",
            advice="To promise that a rare class is found, use `positive=` with `sensitivity=`, "
            "or `max_miss=`.",
        )

    def error_in_words(self) -> str:
        return "have a wrong label"

    def error_definition(self) -> str:
        return ""

    def answer_notes(self, prediction: Any) -> list[str]:
        if not isinstance(prediction.label_set, list):
            return []
        if not prediction.label_set:
            return ["No class is likely enough to stand."]
        return [f"The classes that it finds likely: {', '.join(prediction.label_set)}."]
