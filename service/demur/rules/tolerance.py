"""The usual rule for numbers: the answer is the mean, and an error is a miss beyond a tolerance."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat

from demur.arrays import Array, Bools, Floats
from demur.core.calibration_request import CalibrationRequest
from demur.core.records import Calibration, Promise
from demur.core.subgroups import NONE, Numbers
from demur.errors import CalibrationError, listed
from demur.heads.regression import Mixture, RegressionHead
from demur.rules.rule import ConstantAnswer, Rule, RuleSettings, Tolerance

_CALM = 0.8  # the share of the rows, by their risk, whose errors a promise is likely to be about


class ToleranceSettings(RuleSettings):
    # By target. It is stored in the promise, since it means nothing without one.
    tolerance: tuple[PositiveFloat, ...] | None = Field(default=None, exclude=True)

    @classmethod
    def from_stored(cls, name: str, stored: Mapping[str, Any]) -> Self:
        promise = stored.get("promise")
        tolerance = promise.get("tolerance") if isinstance(promise, Mapping) else None
        return cls(name=name, tolerance=tolerance)


class ToleranceRule(Rule):
    name = "tolerance"
    head_type = RegressionHead
    settings_type = ToleranceSettings
    options = ("tolerance",)
    has_quick_path = True

    def __init__(
        self, settings: ToleranceSettings, head: RegressionHead, calibration: Calibration | None
    ) -> None:
        super().__init__(settings, head, calibration)
        self.tolerance = settings.tolerance

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Floats:
        return mean

    @property
    def tells_errors(self) -> bool:
        return bool(self.tolerance)

    def wrong(self, answers: Any, truth: Any) -> Bools | None:
        if not self.tolerance:
            return None
        misses = abs(np.asarray(truth, float) - answers)
        return np.asarray((misses > self.tolerance).any(axis=-1))

    def checked_tolerance(self, given: Sequence[float]) -> Tolerance:
        return _by_target(given, len(self.head.targets))

    def with_tolerance(self, tolerance: Tolerance) -> Self:
        other = copy.copy(self)
        other.tolerance = tolerance
        return other

    # Calibration

    @classmethod
    def settings_for(cls, request: CalibrationRequest, head: RegressionHead) -> RuleSettings:
        if request.max_error is not None and not request.tolerance:
            raise CalibrationError(
                "`max_error=` needs `tolerance=`, the distance from the truth that is an error. "
                "For a return, `edge=` makes a loss the error instead."
            )
        tolerance = _by_target(request.tolerance, len(head.targets))
        return ToleranceSettings(name=cls.name, tolerance=tolerance)

    def kept_options(self, promise: Promise | None) -> dict[str, Any]:
        if promise and promise.max_error and self.tolerance:
            return {"tolerance": self.tolerance}
        return {}

    def error_series(self, estimate: Mixture, truth: Array) -> list[Floats]:
        """Gives the errors that a promise would count. The wildest rows are held back."""
        wrong = self.errors(estimate, truth)
        if wrong is None:
            return []
        risk = (estimate.risk / np.array(self.tolerance)).max(axis=1)
        return [(wrong & (risk <= np.nanquantile(risk, _CALM)))[:, None]]

    def risk_units(self) -> Sequence[float]:
        """With several targets, each one's risk counts against its own tolerance."""
        return self.tolerance if self.tolerance and len(self.tolerance) > 1 else [1.0]

    def promise_fields(self, request: CalibrationRequest) -> dict[str, Any]:
        return {"tolerance": self.tolerance}

    def constant_answer(
        self, estimate: Mixture, truth: Array, traded: Bools, promise: Promise
    ) -> ConstantAnswer:
        usual = np.median(truth[traded], axis=0)
        return ConstantAnswer(
            what="answering " + " / ".join(f"{value:.6g}" for value in usual),
            error=float(np.asarray(self.wrong(usual, truth[traded])).mean()),
            rows="the rows that the gate lets through",
            advice="So it shows only that those rows are calm. For a return, use `edge=`.",
        )

    # Words

    def error_in_words(self) -> str:
        return "are off by more than " + " / ".join(f"{size:g}" for size in self.tolerance or ())

    def error_definition(self) -> str:
        if not self.tolerance:
            return ""
        sizes = (f"{size:,.0f}" if size >= 999.95 else f"{size:.4g}" for size in self.tolerance)
        return f"An error is a prediction off by more than {' / '.join(sizes)}."


def _by_target(given: Sequence[float], targets: int) -> Tolerance:
    if not given:
        return None
    if len(given) not in (1, targets) or not all(0 < size < math.inf for size in given):
        raise CalibrationError(
            f"`tolerance=` is {listed(given)}. Give a number above 0, in the target's units: "
            "one for all targets, or one for each."
        )
    return tuple(given) * (targets // len(given))
