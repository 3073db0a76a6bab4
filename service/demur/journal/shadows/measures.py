"""What a shadow and the live version are compared on. The live version's rule chooses it."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from demur.core.context import Context
from demur.core.replies import ACTED_ON, Prediction
from demur.core.words import Words
from demur.errors import DataError, listed
from demur.heads.fields import Truth
from demur.journal.versions import Version


class Measure(ABC):
    """A figure that is the mean of an amount, over the rows that are its trials.

    Both versions are judged by one rule, so that a wider tolerance or a lower cost wins nothing.
    """

    name: ClassVar[str]
    higher_is_better: ClassVar[bool] = False
    is_share: ClassVar[bool] = True  # then each amount is 0 or 1

    def __init__(self, judge: Version) -> None:
        self._judge = judge
        self._words = Words(judge.manifest.words)

    @property
    @abstractmethod
    def title(self) -> str:
        """The figure's name, as it stands in a sentence."""

    @abstractmethod
    def amount(
        self, version: Version, prediction: Prediction, truth: Truth, context: Context
    ) -> float | None:
        """Returns what one row adds to a version's figure, or None if it is no trial of it."""

    def limit(self, version: Version) -> float | None:
        """Returns the worst figure that a version's promise allows, if it has one."""
        return None

    def acts_rightly(self, prediction: Prediction, truth: Truth, context: Context) -> bool:
        """Says whether a row was acted on, and isn't known to be wrong."""
        if prediction.before_stops not in ACTED_ON:
            return False
        return not self._judge.rule.sent_error(prediction, truth, context)


class Profit(Measure):
    name = "profit"
    higher_is_better = True
    is_share = False

    def __init__(self, judge: Version, largest_position: float | None) -> None:
        """Both versions' positions are cut to the model's present limit, as they would be live."""
        super().__init__(judge)
        self._largest = math.inf if largest_position is None else largest_position

    @property
    def title(self) -> str:
        return "profit after costs, for each row"

    def amount(
        self, version: Version, prediction: Prediction, truth: Truth, context: Context
    ) -> float:
        position = version.rule.gate_position(prediction, context)
        position = min(max(position, -self._largest), self._largest)
        return self._judge.rule.profit(position, truth, context)


class MissedCases(Measure):
    """Of the rows of the classes that must be found, those that went by as another class."""

    name = "missed-cases"

    def __init__(self, judge: Version) -> None:
        super().__init__(judge)
        self._to_find = _classes_to_find(judge)
        self._must_reach_someone = any(rate.must_reach_someone for rate in judge.rule.class_rates)

    @property
    def title(self) -> str:
        return f"missed cases of {listed(self._to_find)}"

    def amount(
        self, version: Version, prediction: Prediction, truth: Truth, context: Context
    ) -> float | None:
        if truth not in self._to_find:
            return None
        decision = prediction.before_stops
        if decision in ACTED_ON:
            return float(not self.acts_rightly(prediction, truth, context))
        return float(self._must_reach_someone and decision not in version.for_a_person)

    def limit(self, version: Version) -> float | None:
        bounds = version.manifest.bounds
        return max((one.limit for one in bounds if one.of_class in self._to_find), default=None)


class WrongTrades(Measure):
    name = "error-among-trades"

    @property
    def title(self) -> str:
        return f"error among {self._words.trades}"

    def amount(
        self, version: Version, prediction: Prediction, truth: Truth, context: Context
    ) -> float | None:
        if prediction.before_stops != "trade":
            return None
        return float(not self.acts_rightly(prediction, truth, context))

    def limit(self, version: Version) -> float | None:
        promise = version.manifest.promise
        return promise.max_error if promise else None


class SizeOfErrors(Measure):
    """For a number that has no tolerance, and so is never simply right or wrong."""

    name = "mean-absolute-error"
    is_share = False

    @property
    def title(self) -> str:
        return f"mean absolute error among {self._words.trades}"

    def amount(
        self, version: Version, prediction: Prediction, truth: Truth, context: Context
    ) -> float | None:
        if prediction.before_stops != "trade":
            return None
        return float(abs(np.asarray(truth, float) - prediction.mean).sum())


def measure_for(live: Version, shadow: Version, largest_position: float | None = None) -> Measure:
    """Chooses the measure, or refuses versions that no measure is fair to."""
    _require_same_question(live, shadow)
    if live.gives_positions:
        return Profit(live, largest_position)
    for judge in (live, shadow):
        if _classes_to_find(judge):
            return MissedCases(judge)
        if judge.rule.tells_errors and judge.manifest.promise:
            return WrongTrades(judge)
    if live.rule.tells_errors:
        return WrongTrades(live)
    if len(live.manifest.targets) > 1:
        raise DataError(
            "Nothing says what an error is, over several targets. Calibrate the shadow with "
            "`max_error=` and `tolerance=`, and shadow that version."
        )
    return SizeOfErrors(live)


def _require_same_question(live: Version, shadow: Version) -> None:
    def question(version: Version) -> tuple[object, ...]:
        manifest = version.manifest
        return version.head.answer, manifest.targets, set(manifest.classes or ())

    if question(live) != question(shadow):
        raise DataError(
            f"Versions {live.version} and {shadow.version} have other targets or classes, so the "
            "outcomes of one can't judge the other."
        )
    if live.gives_positions != shadow.gives_positions:
        lacking = shadow if live.gives_positions else live
        raise DataError(
            f"Version {lacking.version} has no edge, so it takes no positions that could be "
            "compared with the other's. Calibrate it with `edge=`, and start the shadow again."
        )


def _classes_to_find(version: Version) -> list[str]:
    """Names the positive class, or else those whose misses are promised to be few."""
    rates = version.rule.class_rates
    if rates:
        return [rate.of_class for rate in rates if rate.must_reach_someone]
    return [bound.of_class for bound in version.manifest.bounds if bound.of_class]
