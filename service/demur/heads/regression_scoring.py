"""How the heads that predict numbers are scored. Each estimate is a `Mixture`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scores
from demur.core.maths.intervals import Figure, Intervals, root
from demur.errors import quoted
from demur.heads.estimate import Estimate
from demur.heads.scoring import Facts, KnownAnswers, Scoring, curve_ends, number_or_list

COVERAGES = np.arange(1, 20) / 20  # on the calibration curve
_FAR_OFF = 5  # the median error over the stated risk, where about 0.7 is usual
_FEWEST_TO_COMPARE = 30  # rows
_TELLING = 0.6  # a correlation of forecasts with the truth
# Calm years are a third the size of wild ones. Members that overfit understate the size further.
_OTHER_SLOPE, _OTHER_SIZE = 2.5, 3.5
_USUAL_SQUARE = 0.455  # the median square of a standard normal value


class RegressionScoring(Scoring):
    """The constant answer that it compares with is a Gaussian with the rows' mean and variance."""

    @np.errstate(over="ignore")  # a member that claims a variance of 0 has an infinite NLL
    def scores(self, estimate: Any, truth: Array) -> Facts:
        means = {name: rows.mean(axis=0) for name, rows in self.by_row(estimate, truth).items()}
        means["rmse"] = np.sqrt(means["rmse"])
        return {name: number_or_list(by_target) for name, by_target in means.items()}

    def by_row(self, estimate: Any, truth: Array) -> dict[str, Array]:
        """Gives each score by row and target. For `rmse`, those are the squared errors."""
        low, high = self.head.interval(estimate)
        return {
            "rmse": self.squared_errors(estimate, truth),
            "nll": estimate.nll(truth),
            "crps": estimate.crps(truth),
            "coverage": self.head.covered(estimate, truth),
            "width": high - low,
        }

    def baselines(self, truth: Array) -> dict[str, Floats]:
        """Gives the mean of each of those scores for the constant answer, by target."""
        errors, variance = truth - truth.mean(axis=0), truth.var(axis=0)
        reach = _gaussian_radius(self.head.coverage) * np.sqrt(variance)
        return {
            "rmse": variance,
            "nll": scores.gaussian_nll(errors, variance).mean(axis=0),
            "crps": scores.gaussian_crps(errors, variance).mean(axis=0),
            "coverage": (abs(errors) <= reach).mean(axis=0),
            "width": 2 * reach,
        }

    @np.errstate(over="ignore")
    def figures(self, estimate: Any, truth: Array, intervals: Intervals) -> dict[str, list[Figure]]:
        baselines = self.baselines(truth)
        figures = {}
        for name, values in self.by_row(estimate, truth).items():
            measure = intervals.share if values.dtype == bool else intervals.mean
            figures[name] = [
                measure(of_target).beside(baseline)
                for of_target, baseline in zip(values.T, baselines[name], strict=True)
            ]
        figures["rmse"] = [squared.through(root) for squared in figures["rmse"]]
        return figures

    def advantage(self, estimate: Any, truth: Array) -> Floats:
        return self.constant_losses(truth) - self.squared_errors(estimate, truth)

    @np.errstate(all="ignore")
    def calibration_curve(
        self, estimates: Sequence[Any], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        """Stretches or shrinks the intervals that are served to each coverage."""
        stretch = self.head.radii(estimates[0]) / _gaussian_radius(self.head.coverage)
        radii = np.array(
            [self.head.conformal_scores(estimate, truth) / stretch for estimate in estimates]
        )
        within = [(radii <= radius).mean(axis=(0, 2)) for radius in _gaussian_radius(COVERAGES)]
        curve = {"claimed": COVERAGES.tolist(), "observed": [float(rows.mean()) for rows in within]}
        if intervals:
            curve |= curve_ends([intervals.share(rows) for rows in within])
        return curve

    def loss(self, estimate: Any, truth: Array) -> Floats:
        return np.asarray(estimate.nll(truth).sum(axis=1))

    def entropy(self, estimate: Any) -> Floats:
        """Gives that of a Gaussian with the total variance."""
        return np.asarray(np.log(2 * np.pi * np.e * estimate.total).sum(axis=1) / 2)

    def squared_errors(self, estimate: Any, truth: Array) -> Floats:
        return np.asarray((truth - estimate.mean) ** 2)

    def fit_in_words(self, estimate: Any, truth: Array) -> str:
        rmses, spreads = self.typical_error(estimate, truth), truth.std(axis=0)
        shares = self.head.covered(estimate, truth).mean(axis=0)
        columns = zip(self.head.targets, rmses, spreads, shares, strict=True)
        return "; ".join(
            f"{quoted(name)} has RMSE {rmse:.4g} (always guessing its mean: {spread:.4g}), and 90% "
            f"intervals cover {covered:.0%}"
            for name, rmse, spread, covered in columns
        )

    def of_members(self, estimate: Any, chosen: list[int]) -> Estimate:
        some: Estimate = estimate.of_members(chosen)
        return some

    def typical_error(self, estimate: Any, truth: Array) -> Floats:
        return np.asarray(np.sqrt(self.squared_errors(estimate, truth).mean(axis=0)))

    def error_series(self, estimate: Any, truth: Array) -> Floats:
        """Gives the errors with their signs."""
        return np.asarray((truth - estimate.mean) / error_unit(estimate))

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        return np.asarray((truth - mean) ** 2)

    def constant_losses(self, truth: Array) -> Floats:
        return np.asarray((truth - truth.mean(axis=0)) ** 2)

    @np.errstate(all="ignore")
    def wrong_scale(self, estimate: Any, data: KnownAnswers) -> str | None:
        if len(data.truth) < _FEWEST_TO_COMPARE:
            return None
        for target, truth in enumerate(data.truth.T):
            times = _times_expected(truth, estimate.mean[:, target], estimate.aleatoric[:, target])
            if times is not None:
                how = f"{times:.2g} times" if times > 1 else f"1/{1 / times:.3g} of"
                return (
                    f"The values of {quoted(self.head.targets[target])} in {data.name} are about "
                    f"{how} the size that the model expects. Give them in the unit of training, "
                    "such as percent and not fractions, or export with the `target_scaler=`."
                )
        return None

    def far_off(self, estimate: Any, data: KnownAnswers) -> str | None:
        errors = abs(data.truth - estimate.mean)
        far = (errors > _FAR_OFF * estimate.risk) & (estimate.aleatoric > 0)
        if (far.mean(axis=0) > 0.5).any():
            return (
                f"Most answers in {data.name} lie over {_FAR_OFF} standard deviations from the "
                "model's. Check that its features and its target are in the units of training."
            )
        return None


def error_unit(estimate: Estimate) -> Floats:
    """Gives each row's standard deviation, or 1 where the members state no noise."""
    return np.where(estimate.aleatoric > 0, estimate.risk, 1.0)


def _gaussian_radius(coverage: Any) -> Any:
    return scipy.special.ndtri(0.5 + coverage / 2)


def _times_expected(truth: Floats, mean: Floats, noise: Floats) -> float | None:
    """Gives one target's size over that which the members expect, where that shows another unit.

    Forecasts that explain much show it by their slope. Weak ones can't, but their variances do.
    """
    if not truth.std():
        return None
    slope = np.cov(truth, mean)[0, 1] / mean.var(ddof=1)
    if abs(np.corrcoef(truth, mean)[0, 1]) > _TELLING:
        return float(slope) if slope > 0 and not 1 / _OTHER_SLOPE < slope < _OTHER_SLOPE else None
    # Members that state no noise say nothing of the size of a return.
    if not noise.all():
        return None
    squares = truth**2 / (mean**2 + noise)
    size = float(np.sqrt(squares.mean()))
    # A few wild rows raise the mean, but another unit moves the usual row too.
    usual_size = np.sqrt(np.median(squares) / _USUAL_SQUARE)
    return size if size < 1 / _OTHER_SIZE or usual_size > _OTHER_SIZE**2 else None
