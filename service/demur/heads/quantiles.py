"""The head for skewed forecasts: each member gives quantiles of each target, at some levels.

The mean, the variances and the chance of a loss are those of the members' distributions, mixed
equally. The interval and the quantiles that are served come from the members' average quantiles,
by conformalised quantile regression.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from demur.arrays import Array, Floats, Ints
from demur.core.answer_view import AnswerTable, AnswerView, Dot, DotChart, number
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import scaling
from demur.core.maths.blocks import blocks_of
from demur.core.maths.dependence import Dependence
from demur.core.maths.quantile_curves import QuantileCurves, normal_scores, pinball_losses
from demur.core.reasons import Hold
from demur.core.records import Calibration, Share
from demur.core.replies import REVIEW, Reason
from demur.core.results import Field, Values
from demur.errors import ExportError, listed
from demur.heads import quantile_outputs
from demur.heads.estimate import Answerer, Estimate, RowFacts, average, finite_or_nan
from demur.heads.fields import shown
from demur.heads.head import ExportChoices, FittingRows, HeadSettings, Members, OutputNames
from demur.heads.quantile_outputs import GROSS_CROSSING, crossing, level_name
from demur.heads.quantile_scoring import QuantileScoring
from demur.heads.regression import Mixture, RegressionHead, RegressionSettings

CROSSED, NO_SPREAD = "crossed-quantiles", "no-spread"

_HOLDS_IN_WORDS = {
    CROSSED: "The members' quantiles are far out of order, so their range means little.",
    NO_SPREAD: "Each member's quantiles are all equal, so nothing says how far off they may be.",
}

_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_MEDIAN = np.zeros(1)  # as a z
_SHORTEST_SIDE = 0.1  # of an interval, as its scores count it
_MOST_SHOWN = 11  # levels, for a reviewer

# Each step of calibration makes the head anew.
_curves_of = lru_cache(16)(QuantileCurves)


@dataclass(slots=True)
class QuantileMixture(Mixture):
    """The members' own distributions, each as likely as the others."""

    fields_by_member = (*Mixture.fields_by_member, "stated")
    needs_members = True

    curves: QuantileCurves
    stated: Floats  # (members, rows, targets, levels), sorted
    quantiles: Floats  # their average
    stretch: Floats  # (rows, targets): calibration's factor on each member's own spread
    crossing: Floats  # (rows, targets): how far they were out of order, from 0 to 1

    def of_members(self, chosen: list[int]) -> Mixture:
        stated = self.stated[chosen]
        some = self.of(
            self.members[chosen],
            self.variances[chosen],
            curves=self.curves,
            stated=stated,
            quantiles=average(stated),
            stretch=self.stretch,
            crossing=self.crossing,
        )
        return replace(some, subgroups=self.subgroups, amounts=self.amounts)

    def chance_below(self, error: Floats) -> Floats:
        unstretched = self.members + (self.mean + error - self.members) / self.stretch
        return average(self.curves.chance_below(self.stated, unstretched))

    def chance_of_gain_below(self, gain: Floats) -> Floats:
        is_short = self.mean < 0
        below = self.chance_below(np.where(is_short, -gain, gain) - self.mean)
        return np.where(is_short, 1 - below, below)


class QuantileSettings(RegressionSettings):
    quantile_levels: tuple[Share, ...]  # rising, as the members' graphs give them
    interval_levels: tuple[Share, Share] = (0.05, 0.95)  # at which the interval's ends are read

    @model_validator(mode="after")
    def _levels_are_usable(self) -> Self:
        levels = self.quantile_levels
        if quantile_outputs.why_unusable(levels) or list(levels) != sorted(levels):
            raise ValueError("quantile_levels must rise, and lie on both sides of the median")
        return self


class QuantileHead(RegressionHead):
    """A member's graph gives every target's lowest quantile first, and so on upwards."""

    name = "quantiles"
    parts: ClassVar[tuple[str, ...]] = ()  # `for_export` has one for each level
    settings_type = QuantileSettings
    scoring_type = QuantileScoring
    uncalibrated_method = "quantiles"
    uncalibrated_radius = 1.0  # the score of a value at an end of the members' own interval
    brief_reasons: ClassVar = {CROSSED: "quantiles out of order", NO_SPREAD: "no range given"}
    choices: ClassVar[ExportChoices]  # set by `for_export`

    settings: QuantileSettings

    def __init__(
        self, settings: QuantileSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        self.levels = settings.quantile_levels
        self.curves = _curves_of(self.levels)
        self._ends = normal_scores(settings.interval_levels)
        self._names = list(map(level_name, self.levels))
        shape = self.fields["mean"].shape
        self.fields["median"] = Field(float, shape, headings=self.by_target("median"))
        headings = np.reshape(
            self.by_target(*(f"quantile_{name}" for name in self._names)), (len(self.levels), -1)
        )
        self.fields["quantiles"] = Field(
            float, (len(self.levels), *shape), self._names, headings.T.ravel().tolist()
        )
        self.table_order = tuple(self.fields)

    # Export

    @classmethod
    def check_export(cls, choices: ExportChoices) -> None:
        super().check_export(choices._replace(levels=(), levels_axis=None))
        if not choices.levels:
            raise ExportError(
                "The head quantiles needs `levels=`, such as 0.05,0.5,0.95, in the order of the "
                "members' outputs."
            )
        if why := quantile_outputs.why_unusable(choices.levels):
            raise ExportError(f"`levels=` is {listed(choices.levels)}. {why}")

    @classmethod
    def for_export(cls, choices: ExportChoices) -> type[Self]:
        axis = quantile_outputs.checked_axis(choices.levels_axis)
        attributes = {
            "parts": tuple(f"quantile {level_name(level)}" for level in choices.levels),
            "choices": choices._replace(levels_axis=axis),
        }
        return type(cls.__name__, (cls,), attributes)

    @classmethod
    def output_order(cls, shapes: Sequence[tuple[int, ...]], returned: str) -> Ints:
        levels, axis = cls.choices.levels, cls.choices.levels_axis
        places = quantile_outputs.places_by_level(shapes, len(levels), axis, returned)
        return places[np.argsort(levels)].ravel()

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        if (scale < 0).any():
            raise ExportError(
                "`target_scaler=` has a negative scale, which would turn each level into its "
                "opposite. Change the sign inside the members."
            )
        return [(scale, mean)] * len(cls.parts)

    @classmethod
    def check_real_outputs(cls, outputs: Floats) -> None:
        quantile_outputs.check_order(_levels_last(outputs, len(cls.parts)), cls.choices.levels)

    @classmethod
    def comparable(cls, outputs: Floats) -> tuple[Floats, Floats]:
        """Gives every level, since members may share a floor, such as a lowest quantile of 0."""
        return outputs, abs(outputs).max(axis=0)

    @classmethod
    def exported_settings(cls, names: OutputNames, choices: ExportChoices) -> HeadSettings:
        return QuantileSettings(name=cls.name, quantile_levels=tuple(sorted(cls.choices.levels)))

    # Serving

    def estimate(self, outputs: Array, rows: RowFacts) -> Mixture:
        return self._mixture(outputs, self._scale or 1.0)

    def _mixture(self, outputs: Array, scale: Any) -> QuantileMixture:
        as_given = _levels_last(outputs, len(self.levels))
        stated = np.sort(as_given, axis=-1)
        means, variances = self.curves.moments(stated)
        return QuantileMixture.of(
            means,
            variances * scale,
            curves=self.curves,
            stated=stated,
            quantiles=average(stated),
            stretch=np.broadcast_to(np.sqrt(scale), means.shape[1:]),
            crossing=crossing(as_given),
        )

    def holds(self, estimate: Any) -> list[Hold]:
        """Holds back rows whose narrow range is a failure, and no sign of certainty."""
        lowest, highest = estimate.quantiles[..., 0], estimate.quantiles[..., -1]
        is_flat = (highest - lowest <= _ROUNDING * abs(highest)).any(axis=1)
        worst = estimate.crossing.max(axis=1)
        limit, no_number = np.full_like(worst, GROSS_CROSSING), np.full_like(worst, np.nan)
        return [
            Hold(CROSSED, REVIEW, rows=worst > limit, values=worst, thresholds=limit),
            Hold(NO_SPREAD, REVIEW, rows=is_flat, values=no_number, thresholds=no_number),
        ]

    def served_at(self, estimate: Any, z: Floats) -> Floats:
        """Reads (rows, targets, z) off the members' average curve, as calibration corrected it.

        A limit above 1 moves the interval's ends out by the excess, and other points in step with
        their z. One below 1 shrinks the curve towards its median, so no interval is ever empty.
        """
        points = self.curves.at(estimate.quantiles, np.r_[_MEDIAN, z])
        median, points = points[..., :1], points[..., 1:]
        excess = self.radii(estimate)[..., None] - 1
        steps = z / np.where(z < 0, -self._ends[0], self._ends[1])
        return points + excess * np.where(excess > 0, steps, points - median)

    def interval(self, estimate: Mixture) -> tuple[Floats, Floats]:
        ends = self.served_at(estimate, self._ends)
        return ends[..., 0], ends[..., 1]

    def quantiles(self, estimate: Estimate) -> Floats:
        """Gives (rows, targets, levels), as they are served."""
        return self.served_at(estimate, self.curves.knots)

    def values(self, estimate: Mixture) -> Values:
        points = self.served_at(estimate, np.r_[_MEDIAN, self.curves.knots]).swapaxes(1, 2)
        if len(self.targets) == 1:
            points = points[..., 0]
        return super().values(estimate) | {"median": points[:, 0], "quantiles": points[:, 1:]}

    def detail(self, estimate: Any, row: int, is_valid: bool, answers: Answerer) -> dict[str, Any]:
        detail = super().detail(estimate, row, is_valid, answers)
        stated = estimate.stated[:, row]
        medians = self.curves.at(stated, _MEDIAN)
        for member, median, quantiles in zip(detail["members"], medians, stated, strict=True):
            member["median"] = shown(median)
            member["quantiles"] = dict(zip(self._names, map(shown, quantiles.T), strict=True))
        return detail

    def by_member(self, estimate: Any) -> dict[str, Floats]:
        """Stores no variances, since rounding moves a narrow one a long way."""
        return {"quantiles": np.moveaxis(estimate.stated, -1, 0), "stretch": estimate.stretch}

    # Calibration

    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        """Scales the variances by the stretch about the mean that has the least pinball loss."""
        errors, offsets = [], []
        for block in blocks_of(rows.outputs):
            mixture = self._mixture(rows.outputs[:, block], 1.0)
            errors.append(rows.truth[block] - mixture.mean)
            offsets.append(mixture.quantiles - mixture.mean[..., None])
        by_target = np.concatenate(errors).T, np.concatenate(offsets).swapaxes(0, 1)
        # Rounded, so that a coverage of 0.9 reads exactly the levels 0.05 and 0.95.
        tail = round((1 - request.coverage) / 2, 12)
        fitted = {
            "variance_scale": tuple(map(self._best_scale, *by_target)),
            "interval_levels": (tail, round(1 - tail, 12)),
        }
        return self.settings.model_copy(update=fitted)

    def _best_scale(self, errors: Floats, offsets: Floats) -> float:
        if not offsets.any():
            return 1.0
        return scaling.variance_scale(
            lambda factor: pinball_losses(errors, np.sqrt(factor) * offsets, self.levels)
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def conformal_scores(self, estimate: Any, truth: Array) -> Floats:
        """Gives a limit at which `served_at` covers the truth, and as a rule the least."""
        points = self.curves.at(estimate.quantiles, np.r_[_MEDIAN, self._ends])
        median, low, high = np.moveaxis(points, -1, 0)
        beyond = np.maximum(low - truth, truth - high)
        # Outcomes that pile up at one end, as zeros do, are no reason to draw the other end in.
        shortest = _SHORTEST_SIDE * (high - low)
        depth = np.minimum(
            (truth - low) / np.maximum(median - low, shortest),
            (high - truth) / np.maximum(high - median, shortest),
        )
        return np.asarray(np.where(beyond >= 0, 1 + beyond, 1 - depth))

    def conformal_limits(
        self, scores: Floats, truth: Array, dependence: Dependence, request: CalibrationRequest
    ) -> list[float]:
        """Rounds them up, or rounding could shut out all the rows that tie with the last one in."""
        limits = super().conformal_limits(scores, truth, dependence, request)
        return [limit if limit == 1 else limit * (1 + 1e-14) for limit in limits]

    # Words

    def described(self) -> dict[str, Any]:
        return {"levels": self.levels, "variance_scale": self._scale}

    def name_lists(self) -> dict[str, Sequence[str]]:
        return {"levels": self._names}

    def fitted_facts(self) -> Iterator[str]:
        yield from super().fitted_facts()
        corrections = (
            f"widened by {limit - 1:.4g} at each end" if limit >= 1 else f"narrowed to {limit:.1%}"
            for limit in self._radii[0]
        )
        yield f"intervals {', '.join(corrections)}"

    def explain(self, reason: Reason) -> str | None:
        return _HOLDS_IN_WORDS.get(reason.code)

    def answer_view(self, prediction: Any, members: Members) -> AnswerView:
        view = super().answer_view(prediction, members)
        spread_out = np.linspace(0, len(self.levels) - 1, _MOST_SHOWN).round().astype(int)
        rows = []
        for place in np.unique(spread_out):
            by_target = np.atleast_1d(prediction.quantiles[self._names[place]])
            rows.append([_percent(self.levels[place]), *map(number, by_target)])
        view.table = AnswerTable("Quantiles", ["Chance that it is lower", *self.targets], rows)
        return view

    def chart(self, prediction: Any, members: Sequence[Any], index: int) -> DotChart:
        def dot(name: str, median: Any, quantiles: Any, whole: bool = False) -> Dot:
            point, low, high = (
                self.of_target(value, index) or 0.0
                for value in (median, quantiles[self._names[0]], quantiles[self._names[-1]])
            )
            return Dot(name, point, ends=(low, high), whole=whole)

        lines = [
            dot(f"member {position}", member["median"], member["quantiles"])
            for position, member in enumerate(members)
        ]
        lines.append(dot("together", prediction.median, prediction.quantiles, whole=True))
        span = f"{_percent(self.levels[0])} to {_percent(self.levels[-1])}"
        return DotChart(f"Each member's {self.targets[index]}: the median, and {span}", lines)


def _levels_last(outputs: Array, count: int) -> Floats:
    """Turns (members, rows, values) into (members, rows, targets, levels)."""
    members, rows, values = outputs.shape
    return finite_or_nan(outputs).reshape(members, rows, count, values // count).swapaxes(2, 3)


def _percent(level: float) -> str:
    return f"{100 * level:g}%"
