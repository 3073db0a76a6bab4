"""What the heads that predict numbers share: each member gives a mean and a variance by target."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveFloat

from demur.arrays import Array, Bools, Floats
from demur.core.answer_view import AnswerText, AnswerView, Dot, DotChart, OverrideForm, number
from demur.core.answers import Answers
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scaling, scores
from demur.core.maths.blocks import blocks_of, by_block
from demur.core.maths.conformal import conformal_quantile
from demur.core.maths.dependence import Dependence
from demur.core.records import Calibration
from demur.core.replies import Prediction, Reason
from demur.core.results import Field, Values
from demur.errors import CalibrationError, RequestError, listed, quoted
from demur.heads.estimate import TINY, Answerer, Estimate, RowFacts, average, finite_or_nan
from demur.heads.fields import VARIANCES, shown
from demur.heads.head import ExportChoices, FittingRows, Head, HeadSettings, Members
from demur.heads.regression_scoring import RegressionScoring

UNCALIBRATED_COVERAGE = 0.9
_TOO_SURE = 0.75  # the coverage of those intervals
_FEWEST_TO_TELL = 100  # rows


@dataclass(slots=True)
class Mixture(Estimate):
    """A Gaussian with the members' mean and total variance. Its risk is the standard deviation."""

    fields_by_member = (*Estimate.fields_by_member, "variances")

    variances: Floats  # shaped like `members`

    @classmethod
    def of(cls, means: Floats, variances: Floats, **more: Any) -> Self:
        """Combines the members. `more` fills the fields that a subclass adds."""
        mean = average(means)
        # Subtracting first keeps a small spread beside a large mean.
        squares = np.square(means - mean)
        aleatoric, epistemic = average(variances), average(squares)
        total = aleatoric + epistemic
        # Targets differ in scale, so with several, each counts against its own variance.
        strays = squares[..., 0] if mean.shape[1] == 1 else (squares / (total + TINY)).sum(axis=2)
        return cls(
            members=means,
            mean=mean,
            aleatoric=aleatoric,
            epistemic=epistemic,
            total=total,
            disagreement=np.sqrt(epistemic),
            risk=np.sqrt(total),
            strays=strays,
            variances=variances,
            **more,
        )

    def of_members(self, chosen: list[int]) -> "Mixture":
        """Returns what only these members would say."""
        some = Mixture.of(self.members[chosen], self.variances[chosen])
        return replace(some, subgroups=self.subgroups, amounts=self.amounts)

    def reach(self, radius: Any) -> Floats:
        """Gives half the width of the interval that holds what `radius` standard deviations do."""
        return np.asarray(radius * self.risk)

    def radius(self, reach: Floats) -> Floats:
        """Gives the standard deviations that hold as much as an interval of this reach does."""
        return reach / self.risk

    def chance_below(self, error: Floats) -> Floats:
        """Gives the chance that the truth is less than the mean plus `error`."""
        return np.asarray(scipy.special.ndtr(error / self.risk))

    def chance_of_gain_below(self, gain: Floats) -> Floats:
        """Gives the chance that the truth, taken in the mean's direction, is less than `gain`."""
        return self.chance_below(gain - abs(self.mean))

    def nll(self, truth: Array) -> Floats:
        return scores.gaussian_nll(truth - self.mean, self.total)

    def crps(self, truth: Array) -> Floats:
        return scores.gaussian_crps(truth - self.mean, self.total)


class RegressionSettings(HeadSettings):
    variance_scale: tuple[PositiveFloat, ...] | None = None  # by target


class RegressionHead(Head[Mixture]):
    """The base of such heads. A new one needs `name`, `parts`, `combine` and `in_target_units`."""

    task = problem_type = "regression"
    settings_type: ClassVar[type[HeadSettings]] = RegressionSettings
    scoring_type = RegressionScoring
    default_rule = "tolerance"
    outcome = float
    answer = "mean"
    refusals: ClassVar[Mapping[tuple[str, ...], str]] = {
        ("per_class", "max_miss", "positive"): (
            "`per_class=True` and `max_miss=` are for classifiers, as is `positive=`."
        )
    }
    # The 90% interval of a model that was never calibrated, in a Gaussian's standard deviations.
    uncalibrated_method: ClassVar[str] = "gaussian"
    uncalibrated_radius: ClassVar[float] = 1.645

    settings: RegressionSettings

    def __init__(
        self, settings: RegressionSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        self._scale = settings.variance_scale
        if calibration:
            self._radii = np.array([fit.scores for fit in calibration.fits])
        else:
            self._radii = np.array([[self.uncalibrated_radius]])
            self.coverage = UNCALIBRATED_COVERAGE
            self.interval_method = self.uncalibrated_method
        shape = (len(targets),) if len(targets) > 1 else ()
        self.fields = {
            name: Field(float, shape, headings=self.by_target(name))
            for name in ("mean", *VARIANCES)
        }
        ends = self.by_target("interval_low", "interval_high")
        self.fields["interval"] = Field(float, (*shape, 2), headings=ends)
        self.table_order = tuple(self.fields)

    # Export

    @classmethod
    def check_export(cls, choices: ExportChoices) -> None:
        super().check_export(choices._replace(scales_targets=False))

    @classmethod
    @abstractmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]: ...

    def is_too_sure(self, estimate: Mixture, truth: Array) -> bool:
        coverage = self.covered(estimate, truth).mean(axis=0).min()
        return len(truth) >= _FEWEST_TO_TELL and bool(coverage < _TOO_SURE)

    # Serving

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        """Combines the members, with their own variances times any `scale`.

        Each of the `parts` is (members, rows, targets). A value that can't be must become NaN.
        A head that has an `estimate` and a `fit` of its own can do without this.
        """
        raise NotImplementedError

    @classmethod
    def split(cls, outputs: Array) -> list[Floats]:
        """Divides the members' outputs into the head's parts."""
        values, width = finite_or_nan(outputs), outputs.shape[2]
        size = width // len(cls.parts)
        return [values[..., start : start + size] for start in range(0, width, size)]

    def estimate(self, outputs: Array, rows: RowFacts) -> Mixture:
        return self.combine(self.split(outputs), self._scale)

    def radii(self, estimate: Mixture) -> Floats:
        """Gives the radius of each row's interval, in a Gaussian's standard deviations."""
        return self._radii[estimate.subgroups]

    def interval(self, estimate: Mixture) -> tuple[Floats, Floats]:
        reach = estimate.reach(self.radii(estimate))
        return estimate.mean - reach, estimate.mean + reach

    def values(self, estimate: Mixture) -> Values:
        targets = 0 if len(self.targets) == 1 else slice(None)
        return {
            "mean": estimate.mean[:, targets],
            "aleatoric_variance": estimate.aleatoric[:, targets],
            "epistemic_variance": estimate.epistemic[:, targets],
            "total_variance": estimate.total[:, targets],
            "interval": np.array(self.interval(estimate)).transpose(1, 2, 0)[:, targets],
        }

    def detail(
        self, estimate: Mixture, row: int, is_valid: bool, answers: Answerer
    ) -> dict[str, Any]:
        means, variances = estimate.members[:, row], estimate.variances[:, row]
        deviations = means - estimate.mean[row]
        covariance = deviations.T @ deviations / len(means) + np.diag(estimate.aleatoric[row])
        return {
            "members": [
                {"mean": shown(mean), "variance": shown(variance)}
                for mean, variance in zip(means, variances, strict=True)
            ],
            "covariance": covariance.tolist() if is_valid else None,
        }

    def by_member(self, estimate: Mixture) -> dict[str, Floats]:
        return {"means": estimate.members, "variances": estimate.variances}

    # Outcomes

    def read_outcome(self, value: Any, whole: bool = False) -> list[float | None]:
        targets = self.targets
        if isinstance(value, dict) and value.keys() <= set(targets):
            value = [value.get(target) for target in targets]
        numbers = value if isinstance(value, list) else [value]
        given = [cell for cell in numbers if whole or cell is not None]
        if len(numbers) != len(targets) or not given or not all(map(_is_number, given)):
            wanted = "a number" if len(targets) == 1 else f"a number for each of {listed(targets)}"
            raise RequestError(f"The value must be {wanted}, not {quoted(value)}.")
        # Adding 0 turns -0.0 into 0.0, so that the two count as the same outcome.
        return [None if cell is None else float(cell) + 0.0 for cell in numbers]

    def sent_miss(self, prediction: Prediction, truth: Any) -> float:
        """Gives the share of the known targets that lie outside their interval."""
        values = np.array(truth, float)
        low, high = np.array(prediction.interval, float).reshape(-1, 2).T
        return float(_outside(values, low, high)[~np.isnan(values)].mean())

    def sent_disagreements(self, answers: Answers) -> Iterable[float]:
        """Reads those of the first target."""
        return map(sqrt, answers.first_numbers("epistemic_variance"))

    # Calibration

    def check_request(self, request: CalibrationRequest) -> None:
        super().check_request(request)
        if request.fit_noise:
            raise CalibrationError(
                f"`fit_noise=True` is for the head mean. With {self.name}, the members give the "
                "noise themselves."
            )

    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        scales = tuple(self._variance_scale(rows, target) for target in range(len(self.targets)))
        return self.settings.model_copy(update={"variance_scale": scales})

    def _variance_scale(self, rows: FittingRows, target: int) -> float:
        """Fits a factor for the members' own variances. Means, and so disagreement, stay put."""

        def combined(block: slice, factor: float | None = None) -> Mixture:
            return self.combine(self.split(rows.outputs[:, block]), factor)

        def nll(factor: float, block: slice) -> Floats:
            return combined(block, factor).nll(rows.truth[block])[:, target]

        if not any(combined(block).aleatoric[:, target].any() for block in blocks_of(rows.outputs)):
            return 1.0
        return scaling.variance_scale(lambda factor: by_block(rows.outputs, partial(nll, factor)))

    @np.errstate(divide="ignore", invalid="ignore")
    def conformal_scores(self, estimate: Mixture, truth: Array) -> Floats:
        errors = abs(truth - estimate.mean)
        return np.where(errors > 0, estimate.radius(errors), 0)

    def conformal_limits(
        self, scores: Floats, truth: Array, dependence: Dependence, request: CalibrationRequest
    ) -> list[float]:
        radii = [
            conformal_quantile(of_target, request.coverage, dependence.effective)
            for of_target in scores.T
        ]
        if inf in radii:
            raise CalibrationError(
                "The members claim a variance of 0 on rows where they are wrong, and no interval "
                "can be scaled from that. Export them with the right `head=`."
            )
        return radii

    def covered(self, estimate: Mixture, truth: Array) -> Bools:
        low, high = self.interval(estimate)
        return ~_outside(truth, low, high)

    # Words

    def fitted_facts(self) -> Iterator[str]:
        if self._scale:
            yield "variances times " + ", ".join(f"{factor:.4g}" for factor in self._scale)

    def answer_view(self, prediction: Any, members: Members) -> AnswerView:
        paragraphs = []
        for index, target in enumerate(self.targets):
            ends = self.of_target(prediction.interval, index)
            low, high = ("no limit" if end is None else number(end) for end in ends)
            mean = number(self.of_target(prediction.mean, index), 5)
            paragraphs.append(AnswerText(f"{target} = {mean}", style="answer"))
            paragraphs.append(AnswerText(f"It most likely lies from {low} to {high}."))
        if members is None:
            return AnswerView(paragraphs)
        charts = [self.chart(prediction, members, index) for index in range(len(self.targets))]
        return AnswerView(paragraphs, charts=charts)

    def chart(self, prediction: Any, members: Sequence[Any], index: int) -> DotChart:
        """Sets what each member said of one target above what they said together."""

        def dot(name: str, mean: Any, variance: Any, whole: bool = False) -> Dot:
            point = self.of_target(mean, index) or 0.0
            deviation = sqrt(self.of_target(variance, index) or 0.0)
            return Dot(name, point, ends=(point - deviation, point + deviation), whole=whole)

        lines = [
            dot(f"member {position}", member["mean"], member["variance"])
            for position, member in enumerate(members)
        ]
        lines.append(dot("together", prediction.mean, prediction.total_variance, whole=True))
        title = f"Each member's {self.targets[index]}, give or take one standard deviation"
        return DotChart(title, lines)

    def of_target(self, value: Any, index: int) -> Any:
        """Picks one target's value out of a field of a prediction."""
        return value[index] if len(self.targets) > 1 else value

    def override_form(self, prediction: Any) -> OverrideForm:
        return OverrideForm("number", names=self.targets)

    def explain_risk(self, reason: Reason, prediction: Any) -> str:
        return f"It expects to miss {self._by_how_much(reason)}"

    def explain_disagreement(self, reason: Reason, prediction: Any, members: Members) -> list[str]:
        return [f"They differ on {self._by_how_much(reason)}"]

    def _by_how_much(self, reason: Reason) -> str:
        target = reason.target or self.targets[0]
        size = "an unknown amount" if reason.value is None else f"about ±{number(reason.value, 3)}"
        text = f"{target} by {size}, in its own units."
        if reason.threshold is not None:
            text += f" The limit is ±{number(reason.threshold, 3)}."
        return text


def scaled(variances: Floats, scale: Any) -> Floats:
    """Multiplies the members' variances by a factor for each target, if there is one."""
    return variances if scale is None else np.asarray(variances * scale)


def _outside(truth: Any, low: Floats, high: Floats) -> Bools:
    # An end that is NaN is endless, since it compares as false.
    outside: Bools = (truth < low) | (truth > high)
    return outside


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
