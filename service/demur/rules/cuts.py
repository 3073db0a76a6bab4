"""The rule for finding one of two classes, by cuts on its probability.

Calibration finds the boldest cuts that provably keep a sensitivity and a specificity. A bolder cut
can only miss more rows of its class, so the cuts are tested from cautious to bold, and the doubt is
spent once. For independent rows this is the order statistic of Tong, Feng and Li. One row of a rare
class is a large step, so any doubt that is left over moves the cut a part of the way to the next
row, as in Beran and Hall's interpolation.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.answer_view import percent
from demur.core.calibration_request import CalibrationRequest
from demur.core.context import Context, Contexts
from demur.core.maths import certify
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Intervals
from demur.core.maths.trials import Trials
from demur.core.reasons import Hold
from demur.core.records import Bound, Calibration, Cuts, Promise, Subgroup
from demur.core.replies import REVIEW, Decision, Reason
from demur.core.subgroups import NONE, Numbers
from demur.core.words import Words
from demur.errors import CalibrationError, GateError, UnprovenError, quoted
from demur.heads.class_names import positive_class
from demur.heads.classes import ClassHead, Distribution
from demur.heads.estimate import Estimate
from demur.heads.label_maths import log_odds
from demur.rules.likeliest_class import LikeliestClassRule
from demur.rules.rule import ClassRate, HeldOutRows, RuleCheck, RuleSettings

BETWEEN_CUTS = "between-cuts"

_CLAIMS = ("sensitivity", "specificity")
_THRESHOLDS = {"cuts.rule-out": "rule_out", "cuts.rule-in": "rule_in"}
# In log-odds. Rounding differs by batch and device, and must not carry a tied row over a cut.
_MARGIN = 1e-4
# Interpolation is close to exact, and no more, so it spends only this much of the doubt.
_INTERPOLATED = 0.9
_DISTINCT = 0.9  # the share of the values that must differ, for them to count as continuous
_FINDS_FOR_AN_ERROR = 10


class CutsSettings(RuleSettings):
    positive: str
    cuts: Cuts

    def subgroup_fields(self) -> dict[str, Any]:
        return {"cuts": self.cuts}

    def named_thresholds(self) -> dict[str, float]:
        return {name: getattr(self.cuts, field) for name, field in _THRESHOLDS.items()}

    def adjusted(self, values: Mapping[str, float | None]) -> Self:
        cuts = self.cuts
        for name, value in values.items():
            if name not in _THRESHOLDS or value is None or not 0 <= value <= 1:
                raise GateError("Set cuts.rule-out or cuts.rule-in to a probability, from 0 to 1.")
            cuts = cuts.model_copy(update={_THRESHOLDS[name]: value})
        if cuts.rule_out > cuts.rule_in:
            raise GateError(
                f"cuts.rule-out ({cuts.rule_out:g}) would lie above cuts.rule-in "
                f"({cuts.rule_in:g}). Set both."
            )
        return self.model_copy(update={"cuts": cuts})

    def claims_at_risk(self, old: Self) -> set[str]:
        # Both were proved for the cuts alone, as if every row beyond a cut were acted on.
        claims = set()
        if self.cuts.rule_out > old.cuts.rule_out:
            claims.add("sensitivity")
        if self.cuts.rule_in < old.cuts.rule_in:
            claims.add("specificity")
        return claims

    def changes_answers(self, old: Self) -> bool:
        return self.cuts.rule_out != old.cuts.rule_out


class CutsRule(LikeliestClassRule):
    """A row that isn't ruled out is positive, and goes to a person unless it is ruled in."""

    name = "cuts"
    settings_type = CutsSettings
    options = ("positive", *_CLAIMS, "threshold", "max_miss")
    chosen_by = "positive"
    reasons = (BETWEEN_CUTS,)
    brief_reasons: ClassVar = {BETWEEN_CUTS: "neither ruled out nor in"}
    threshold_sections: ClassVar[Mapping[str, str]] = {
        "cuts": "This model has no cuts. `demur calibrate --positive` fits them."
    }
    has_quick_path = False

    settings: CutsSettings

    def __init__(
        self, settings: CutsSettings, head: ClassHead, calibration: Calibration | None
    ) -> None:
        super().__init__(settings, head, calibration)
        if len(head.classes) != 2 or settings.positive not in head.classes:
            raise ValueError("positive must name one of two classes")
        self._positive = head.classes.index(settings.positive)
        self._by = calibration.by if calibration else None
        subgroups = calibration.subgroups if calibration else ()
        by_number = [settings.cuts, *(subgroup.cuts or settings.cuts for subgroup in subgroups)]
        self._rule_out = np.array([cuts.rule_out for cuts in by_number])
        self._rule_in = np.array([cuts.rule_in for cuts in by_number])
        self.class_rates = _class_rates(settings.positive, head.classes[1 - self._positive])

    # Serving

    def prepare(self, estimate: Distribution, contexts: Contexts) -> None:
        """Keeps risk the chance that the label is wrong, which a cut can put above a half."""
        labels = self.answers(estimate.mean, estimate.subgroups)
        estimate.risk = np.take_along_axis(estimate.mean, 1 - labels[:, None], axis=1)

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Ints:
        ruled_out = mean[..., self._positive] < self._rule_out[subgroups]
        return np.where(ruled_out, 1 - self._positive, self._positive)

    def holds(self, estimate: Distribution) -> list[Hold]:
        chance = estimate.mean[:, self._positive]
        rule_in = self._rule_in[estimate.subgroups]
        between = self._flagged(estimate) & (chance < rule_in)
        return [Hold(BETWEEN_CUTS, REVIEW, rows=between, values=chance, thresholds=rule_in)]

    def _flagged(self, estimate: Estimate) -> Bools:
        return np.asarray(self.answers(estimate.mean, estimate.subgroups) == self._positive)

    def margins(self, estimate: Distribution) -> Floats:
        cuts = np.column_stack([self._rule_out, self._rule_in])[estimate.subgroups]
        return log_odds(estimate.mean[:, self._positive, None]) - log_odds(cuts)

    def settings_of(self, subgroup: Subgroup) -> CutsSettings:
        return self.settings.model_copy(update={"cuts": subgroup.cuts or self.settings.cuts})

    @classmethod
    def bounds(cls, promise: Promise, classes: Sequence[str]) -> list[Bound]:
        bounds = super().bounds(promise, classes)
        negative = next(name for name in classes if name != promise.positive)
        promised = {promise.positive: promise.sensitivity, negative: promise.specificity}
        for name, share in promised.items():
            if share:
                bounds.append(Bound(name, limit=round(1 - share, 12), counts_reduce=True))
        return bounds

    def decisions_for_a_person(self, promise: Promise | None) -> tuple[Decision, ...]:
        """A promised sensitivity counts each held row as found, so a person must see them all."""
        if promise and promise.sensitivity:
            return ("human-review", "abstain")
        return super().decisions_for_a_person(promise)

    # Calibration

    @classmethod
    def check_options(cls, request: CalibrationRequest) -> None:
        for claim in _CLAIMS:
            share = getattr(request, claim)
            if share and share < 0.5:
                raise CalibrationError(
                    f"A {claim} of {share:g} allows an error on {1 - share:.0%} of that class. To "
                    f"allow only {share:.0%}, ask for {1 - share:g}. To fix a cut without a "
                    "promise, use `threshold=`."
                )
        if request.gives_any("positive") != request.gives_any(*_CLAIMS, "threshold"):
            raise CalibrationError(
                "`positive=` names the class to find, and `sensitivity=`, `specificity=` or "
                "`threshold=` says where to cut. Give both the class and a cut."
            )
        if request.gives_any(*_CLAIMS) and request.threshold:
            raise CalibrationError(
                "`threshold=` fixes the cut, and `sensitivity=` and `specificity=` fit it. "
                "Choose one."
            )
        if request.gives_any(*_CLAIMS) and request.max_miss:
            raise CalibrationError(
                "`sensitivity=` and `specificity=` already bound each class's misses. "
                "Leave out `max_miss=`."
            )

    @classmethod
    def settings_for(cls, request: CalibrationRequest, head: ClassHead) -> RuleSettings:
        """Starts from the likeliest class, until `fit` has found the cuts."""
        assert request.positive is not None
        positive = head.classes[positive_class(request.positive, head.classes, CalibrationError)]
        return CutsSettings(name=cls.name, positive=positive, cuts=Cuts(rule_out=0.5, rule_in=0.5))

    def kept_options(self, promise: Promise | None) -> dict[str, Any]:
        claims = {claim: getattr(promise, claim, None) for claim in _CLAIMS}
        cut = {claim: share for claim, share in claims.items() if share}
        if not cut and self.settings.cuts.rule_out:
            cut = {"threshold": self.settings.cuts.rule_out}
        return {"positive": self.settings.positive, **cut}

    def still_kept(self, kept: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        void = {"per_class"}  # which the cuts implied, and nobody asked for
        if {*given, *kept}.isdisjoint({*_CLAIMS, "threshold"}):
            void.add("positive")
        if not given.keys().isdisjoint(_CLAIMS):
            void.add("threshold")
        return {name: value for name, value in kept.items() if name not in void}

    def fit(self, rows: HeldOutRows, request: CalibrationRequest) -> RuleSettings:
        chance = rows.estimate.mean[rows.fitting, self._positive]
        is_positive = rows.truth[rows.fitting] == self._positive
        cuts = fitted_cuts(chance, is_positive, rows.dependence.take(rows.fitting), request)
        return self.settings.model_copy(update={"cuts": cuts})

    def promise_fields(self, request: CalibrationRequest) -> dict[str, Any]:
        return {
            "positive": self.settings.positive,
            "sensitivity": request.sensitivity,
            "specificity": request.specificity,
        }

    def triviality_warnings(
        self,
        estimate: Estimate,
        truth: Array,
        traded: Bools,
        promise: Promise | None,
        intervals: Intervals,
    ) -> Iterator[str]:
        yield from super().triviality_warnings(estimate, truth, traded, promise, intervals)
        flagged, is_positive = self._flagged(estimate), truth == self._positive
        hits = intervals.among(flagged, is_positive)
        alarms = intervals.among(flagged, ~is_positive)
        if hits.value is not None and alarms.value is not None and not hits.above(alarms.value):
            yield (
                "The cut is not shown to do better than a constant answer or a coin: it flags "
                f"{hits.value:.1%} of the rows that are {quoted(self.settings.positive)}, and "
                f"{alarms.value:.1%} of the others. Always flagging has a sensitivity of 100%."
            )

    # Words

    def limits_in_words(self, promise: Promise, words: Words) -> Iterator[tuple[float, str]]:
        positive = quoted(promise.positive)
        if promise.sensitivity:
            missed = f"the rows that are {positive} are acted on as the other class"
            yield 1 - promise.sensitivity, missed
        if promise.specificity:
            false_alarms = f"the rows that are not {positive} are acted on as {positive}"
            yield 1 - promise.specificity, false_alarms
        yield from super().limits_in_words(promise, words)

    def in_words(self) -> str:
        label = f"label is {quoted(self.settings.positive)} {_cuts_in_words(self.settings.cuts)}."
        if self._by:
            return f"Each subgroup has cuts of its own. For any other row, the {label}"
        return f"The {label}"

    def subgroup_in_words(self, subgroup: Subgroup) -> str | None:
        return f"They are flagged {_cuts_in_words(subgroup.cuts)}." if subgroup.cuts else None

    def explain(self, reason: Reason, subgroup: Subgroup | None) -> str | None:
        if reason.code != BETWEEN_CUTS:
            return None
        cuts = (self.settings_of(subgroup) if subgroup else self.settings).cuts
        return (
            f"The chance of “{self.settings.positive}” is {percent(reason.value)}. That is too "
            f"high to rule it out, which takes less than {percent(cuts.rule_out)}, and too low to "
            f"rule it in, which takes {percent(cuts.rule_in)}."
        )

    def checks(
        self, prediction: Any, context: Context, subgroup: Subgroup | None
    ) -> list[RuleCheck]:
        cuts = (self.settings_of(subgroup) if subgroup else self.settings).cuts
        chance = prediction.mean[self.settings.positive]
        text = (
            f"The chance of “{self.settings.positive}” is {percent(chance)}. It is ruled out below "
            f"{percent(cuts.rule_out)}, and ruled in from {percent(cuts.rule_in)}."
        )
        thresholds = {"rule-out": cuts.rule_out, "rule-in": cuts.rule_in}
        return [RuleCheck(code=BETWEEN_CUTS, value=chance, thresholds=thresholds, text=text)]

    def answer_notes(self, prediction: Any) -> list[str]:
        if prediction.mean[prediction.label] >= 0.5:
            return []
        return [
            "This is the less likely class. The model is set to flag it even at a low chance, so "
            "that few are missed."
        ]


def _class_rates(positive: str, negative: str) -> list[ClassRate]:
    """Names them as the report does, which also gives the label's own two rates."""
    meaning = "those not acted on in error. A row that is held back counts as no error."
    return [
        ClassRate(
            name="sensitivity",
            of_class=positive,
            title="Live sensitivity with review",
            meaning=f"Of the rows that are “{positive}”, {meaning}",
            must_reach_someone=True,
        ),
        ClassRate(
            name="specificity",
            of_class=negative,
            title="Live specificity with review",
            meaning=f"Of the rows that are not “{positive}”, {meaning}",
        ),
    ]


def _cuts_in_words(cuts: Cuts) -> str:
    text = f"from a probability of {cuts.rule_out:.4g}"
    if cuts.rule_in > cuts.rule_out:
        text += f", and up to {cuts.rule_in:.4g} a person reviews it"
    return text


def fitted_cuts(
    chance: Floats, is_positive: Bools, dependence: Dependence, request: CalibrationRequest
) -> Cuts:
    """Finds the cuts that a request asks for, from each row's chance of the positive class."""
    if request.threshold:
        return Cuts(rule_out=request.threshold, rule_in=request.threshold)
    expit, logit = scipy.special.expit, scipy.special.logit
    cuts = []
    if request.sensitivity:
        lowest = _boldest(chance, is_positive, dependence, request, "sensitivity")
        cuts.append(min(expit(logit(lowest) - _MARGIN), lowest))
    if request.specificity:
        highest = -_boldest(-chance, ~is_positive, dependence, request, "specificity")
        cuts.append(max(expit(logit(highest) + _MARGIN), np.nextafter(highest, 2)))
    if not request.specificity:
        cuts = [_eased(cuts[0], chance, is_positive)]
    elif not request.sensitivity:
        eased = _eased(1 - cuts[0], 1 - chance, ~is_positive)
        cuts = [1 - eased] if eased < 1 - cuts[0] else cuts
    if cuts[0] > cuts[-1]:  # any one cut between them keeps both
        cuts = [(cuts[0] + cuts[-1]) / 2]
    return Cuts(rule_out=cuts[0], rule_in=cuts[-1])


def _eased(cut: float, chance: Floats, of_class: Bools) -> float:
    """Lowers a class's cut towards a half, where that finds many of its rows at hardly any cost.

    A lower cut keeps the promise. Where the classes lie well apart, the boldest one would miss
    rows of which the model is nearly sure, and gain nothing.
    """
    (between,) = np.nonzero((chance >= 0.5) & (chance < cut))
    falling = between[np.argsort(-chance[between])]
    values = np.append(chance[falling], 0.0)
    gains = np.cumsum(np.where(of_class[falling], 1, -_FINDS_FOR_AN_ERROR))
    gains[values[:-1] == values[1:]] = 0  # no cut parts equal values
    if not len(gains) or gains.max() <= 0:
        return cut
    last = int(gains.argmax())
    return float(max((values[last] + values[last + 1]) / 2, 0.5))


def _boldest(
    values: Floats, of_class: Bools, dependence: Dependence, request: CalibrationRequest, claim: str
) -> float:
    """Finds the highest cut below which provably few enough of one class's rows lie."""
    every_row = np.arange(len(values))
    limit = 1 - getattr(request, claim)
    trials = Trials(
        risk=values, wrong=np.ones_like(of_class), truth=of_class.astype(int), dependence=dependence
    )

    def p_value(cut: float) -> float:
        rate = trials.of_class(every_row, np.nextafter([cut], -np.inf), 1, limit)
        return float(certify.p_values([rate])[0])

    candidates = np.unique(values[of_class]).tolist()
    passed = bisect_right(candidates, request.doubt, key=p_value)
    if not passed:
        raise _too_few(int(of_class.sum()), dependence, request, claim)
    cut, bolder = candidates[passed - 1], candidates[min(passed, len(candidates) - 1)]
    spare = _INTERPOLATED * request.doubt - p_value(cut)
    # Where values repeat, the least step past one would take all the rows that share it.
    is_continuous = len(np.unique(values)) > _DISTINCT * len(values) and np.sum(values == cut) == 1
    if spare > 0 and bolder > cut and is_continuous:
        cut += (bolder - cut) * spare / (p_value(bolder) - p_value(cut))
    return float(cut)


def _too_few(
    rows: int, dependence: Dependence, request: CalibrationRequest, claim: str
) -> UnprovenError:
    limit = 1 - getattr(request, claim)
    needed = math.ceil(math.log(request.doubt) / math.log(1 - limit))
    are = "are" if claim == "sensitivity" else "are not"
    advice = f"It takes at least {needed} independent ones"
    if dependence.groupings:
        advice += ", and rows of one group or time count together"
    advice += f". Give more, or a lower `{claim}=`."
    if request.max_error:
        advice += " With `max_error=`, only half of the rows fit the cuts."
    return UnprovenError(
        f"A {claim} of {1 - limit:g} can't be certified from {rows:,} rows that {are} "
        f"{quoted(request.positive)}",
        advice,
    )
