"""How regression is fitted and scored. With several targets, each score is a list by target."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from demur.arrays import Array, Bools, Floats
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.calibration import noise as noise_fit
from demur.calibration.dependence import Dependence
from demur.calibration.request import Request
from demur.core.maths import scaling, scores
from demur.core.maths.conformal import conformal_quantile
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.heads import noise
from demur.heads.edge import Edge, net
from demur.heads.mixtures import Mixture, StudentMixture, decompose
from demur.heads.regression import Regression, means_and_variances
from demur.heads.task import Tolerance
from demur.offline.blocks import blocks_of, by_block
from demur.offline.intervals import Figure, Intervals, root
from demur.offline.tasks.scoring import Constant, Facts, Scoring, ends, plain

_LEVELS = np.arange(1, 20) / 20
_FAR_OFF = 5  # the median error over the stated risk, where about 0.7 is usual
_FEWEST_TO_COMPARE = 30  # rows
_TELLING = 0.6  # a correlation of forecasts with the truth
# Calm years are a third the size of wild ones. Members that overfit understate the size further.
_OTHER_SLOPE, _OTHER_SIZE = 2.5, 3.5
_USUAL_SQUARE = 0.455  # the median square of a standard normal value
_CALM = 0.8  # of the rows, by their risk


class RegressionScoring(Scoring):
    task: Regression

    def check(self, request: Request) -> None:
        if request.per_class or request.max_miss or request.positive is not None:
            raise CalibrationError(
                "--per-class and --max-miss are for classifiers, as is --positive."
            )
        if request.edge is not None and (request.tolerance or len(self.task.targets) > 1):
            raise CalibrationError(
                "--edge is for a single return, where an error is a loss. It takes no --tolerance, "
                "and no model with several targets."
            )
        if request.max_error is not None and not request.tolerance and request.edge is None:
            raise CalibrationError(
                "--max-error needs --tolerance, the distance from the truth that is an error. "
                "For a return, --edge makes a loss the error instead."
            )
        if request.fit_noise and self.task.head is not Head.MEAN:
            raise CalibrationError(
                f"--fit-noise is for the head mean. With {self.task.head}, the members give the "
                "noise themselves."
            )

    def tolerance(self, given: Sequence[float]) -> tuple[float, ...] | None:
        if not given:
            return None
        count = len(self.task.targets)
        if len(given) not in (1, count) or not all(0 < value < math.inf for value in given):
            raise CalibrationError(
                f"--tolerance is {listed(given)}. Give a number above 0, in the target's units: "
                "one for all targets, or one for each."
            )
        return tuple(given) * (count // len(given))

    def fit(self, outputs: Array, data: Labelled, request: Request) -> dict[str, Any]:
        head = self.task.head
        if head is not Head.MEAN:
            targets = range(data.truth.shape[1])
            scales = (_variance_scale(head, outputs, data.truth, target) for target in targets)
            return {"variance_scale": tuple(scales)}
        mean = by_block(outputs, lambda block: _unscaled(head, outputs[:, block]).mean)
        epistemic = by_block(outputs, lambda block: _unscaled(head, outputs[:, block]).epistemic)
        if request.fit_noise:
            return self._fit_noise(mean, epistemic, data)
        errors = (data.truth - mean).T
        return {"noise_variance": tuple(map(scaling.noise_variance, errors, epistemic.T))}

    def _fit_noise(self, mean: Floats, epistemic: Floats, data: Labelled) -> dict[str, Any]:
        schema, errors = self.task.schema, (data.truth - mean).T
        table = noise.inputs(schema.filled(data.rows), mean)
        curves = tuple(noise_fit.fitted_curves(table, it, schema) for it in errors)
        factors = (noise.factors(it, table) for it in curves)
        levels = tuple(map(scaling.noise_variance, errors, epistemic.T, factors))
        return {"noise_curves": curves, "noise_variance": levels}

    def limits(
        self, scores: Floats, truth: Array, rows: Dependence, request: Request
    ) -> list[float]:
        radii = [conformal_quantile(it, request.coverage, rows.effective) for it in scores.T]
        if math.inf in radii:
            raise CalibrationError(
                "The members claim a variance of 0 on rows where they are wrong, and no interval "
                "can be scaled from that. Export them with the right --head."
            )
        return radii

    def of_members(self, estimate: Mixture, chosen: list[int]) -> Mixture:
        return estimate.of(chosen)

    @np.errstate(over="ignore")  # a member that claims a variance of 0 has an infinite NLL
    def scores(self, estimate: Mixture, truth: Array) -> Facts:
        means = {name: it.mean(axis=0) for name, it in self._by_row(estimate, truth).items()}
        return {name: plain(it) for name, it in (means | {"rmse": np.sqrt(means["rmse"])}).items()}

    def _by_row(self, estimate: Mixture, truth: Array) -> dict[str, Array]:
        """For `rmse`, the squares."""
        errors, (low, high) = truth - estimate.mean, self.task.interval(estimate)
        return {
            "rmse": errors**2,
            "nll": _nll(estimate, truth),
            "crps": _crps(estimate, truth),
            "coverage": self.task.covered(estimate, truth),
            "width": high - low,
        }

    @np.errstate(over="ignore")
    def figures(
        self, estimate: Mixture, truth: Array, intervals: Intervals
    ) -> dict[str, list[Figure]]:
        """The constant answer is a Gaussian with these rows' mean and variance."""
        errors, variance = truth - truth.mean(axis=0), truth.var(axis=0)
        reach = ndtri(0.5 + (self.task.coverage or 0) / 2) * np.sqrt(variance)
        naive = {
            "rmse": variance,
            "nll": scores.gaussian_nll(errors, variance).mean(axis=0),
            "crps": scores.gaussian_crps(errors, variance).mean(axis=0),
            "coverage": (abs(errors) <= reach).mean(axis=0),
            "width": 2 * reach,
        }
        found = {}
        for name, values in self._by_row(estimate, truth).items():
            measured = map(intervals.share if values.dtype == bool else intervals.mean, values.T)
            found[name] = list(map(Figure.beside, measured, naive[name]))
        return found | {"rmse": [it.through(root) for it in found["rmse"]]}

    def advantage(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray((truth - truth.mean(axis=0)) ** 2 - self.squared_errors(estimate, truth))

    def constant_answer(
        self, estimate: Mixture, truth: Array, traded: Bools, manifest: Manifest
    ) -> Constant:
        truth, rows = truth[traded], "the rows that the gate lets through"
        if manifest.edge is not None:
            losses = [np.mean(net(it, truth, estimate.costs[traded]) < 0) for it in (1, -1)]
            side = ("buying", "selling")[int(np.argmin(losses))]
            return Constant(
                side,
                float(min(losses)),
                rows,
                "The limit may be too loose, or the edge only a drift.",
            )
        assert manifest.promise
        usual = np.median(truth, axis=0)
        wrong = self.task.wrong(usual, truth, manifest.promise.tolerance)
        return Constant(
            "answering " + " / ".join(f"{it:.6g}" for it in usual),
            float(np.asarray(wrong).mean()),
            rows,
            "So it shows only that those rows are calm. For a return, use --edge.",
        )

    @np.errstate(all="ignore")
    def calibration_curve(
        self, estimates: Sequence[Mixture], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        """Of the intervals that are served, stretched or shrunk to each coverage."""
        stretch = self.task.radii(estimates[0]) / ndtri(0.5 + (self.task.coverage or 0) / 2)
        radii = np.array([self.task.conformal_scores(it, truth) / stretch for it in estimates])
        within = [(radii <= it).mean(axis=(0, 2)) for it in ndtri(0.5 + _LEVELS / 2)]
        curve = {"claimed": _LEVELS.tolist(), "observed": [float(it.mean()) for it in within]}
        return curve | (ends(list(map(intervals.share, within))) if intervals else {})

    def loss(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray(_nll(estimate, truth).sum(axis=1))

    def entropy(self, estimate: Mixture) -> Floats:
        """That of a Gaussian with the total variance."""
        return np.asarray(np.log(2 * np.pi * np.e * estimate.total).sum(axis=1) / 2)

    def squared_errors(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray((truth - estimate.mean) ** 2)

    def typical_error(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray(np.sqrt(self.squared_errors(estimate, truth).mean(axis=0)))

    def error_series(self, estimate: Mixture, truth: Array, tolerance: Tolerance) -> Floats:
        """The errors with their signs, and whatever a promise would count."""
        unit = np.where(estimate.aleatoric > 0, estimate.risk, 1.0)
        series = [(truth - estimate.mean) / unit]
        if isinstance(self.task, Edge):
            series.append(np.sign(estimate.mean) * truth / unit)
        elif tolerance:  # the wildest rows are held back, and no promise is about them
            risk = (estimate.risk / tolerance).max(axis=1)
            wrong = np.asarray(self.task.errors(estimate, truth, tolerance))
            series.append((wrong & (risk <= np.nanquantile(risk, _CALM)))[:, None])
        return np.hstack(series)

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        return np.asarray((truth - mean) ** 2)

    def constant_losses(self, truth: Array) -> Floats:
        return np.asarray((truth - truth.mean(axis=0)) ** 2)

    @np.errstate(all="ignore")
    def wrong_scale(self, estimate: Mixture, data: Labelled) -> str | None:
        if len(data) < _FEWEST_TO_COMPARE:
            return None
        for target, truth in enumerate(data.truth.T):
            mean = estimate.mean[:, target]
            times = _times_expected(truth, mean, estimate.aleatoric[:, target])
            if times is not None:
                how = f"{times:.2g} times" if times > 1 else f"1/{1 / times:.3g} of"
                return (
                    f"The values of {quoted(self.task.targets[target])} in {data.name} are about "
                    f"{how} the size that the model expects. Give them in the unit of training, "
                    "such as percent and not fractions, or export with the --target-scaler."
                )
        return None

    def far_off(self, estimate: Mixture, data: Labelled) -> str | None:
        errors = abs(data.truth - estimate.mean)
        far = (errors > _FAR_OFF * estimate.risk) & (estimate.aleatoric > 0)
        if (far.mean(axis=0) > 0.5).any():
            return (
                f"Most answers in {data.name} lie over {_FAR_OFF} standard deviations from the "
                "model's. Check that its features and its target are in the units of training."
            )
        return None

    def fit_in_words(self, estimate: Mixture, truth: Array) -> str:
        rmses, spreads = self.typical_error(estimate, truth), truth.std(axis=0)
        shares = self.task.covered(estimate, truth).mean(axis=0)
        columns = zip(self.task.targets, rmses, spreads, shares, strict=True)
        return "; ".join(
            f"{quoted(name)} has RMSE {rmse:.4g} (always guessing its mean: {spread:.4g}), and 90% "
            f"intervals cover {covered:.0%}"
            for name, rmse, spread, covered in columns
        )


def _times_expected(truth: Floats, mean: Floats, noise: Floats) -> float | None:
    """The size of one target over that which the members expect, where that shows another unit.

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


def _nll(estimate: Mixture, truth: Array) -> Floats:
    if isinstance(estimate, StudentMixture):
        return scores.student_nll(truth - estimate.mean, estimate.scale, estimate.df)
    return scores.gaussian_nll(truth - estimate.mean, estimate.total)


def _crps(estimate: Mixture, truth: Array) -> Floats:
    if isinstance(estimate, StudentMixture):
        return scores.student_crps(truth - estimate.mean, estimate.scale, estimate.df)
    return scores.gaussian_crps(truth - estimate.mean, estimate.total)


def _unscaled(head: Head, outputs: Array) -> Mixture:
    return decompose(*means_and_variances(head, outputs))


def _variance_scale(head: Head, outputs: Array, truth: Array, target: int) -> float:
    """The factor for the members' own variances. Their means, and so disagreement, stay put."""
    if not any(
        _unscaled(head, outputs[:, block]).aleatoric[:, target].any()
        for block in blocks_of(outputs)
    ):
        return 1.0

    def nll(factor: float, block: slice) -> Floats:
        means, variances, *dfs = means_and_variances(head, outputs[:, block])
        return _nll(decompose(means, variances * factor, *dfs), truth[block])[:, target]

    return scaling.variance_scale(lambda factor: by_block(outputs, partial(nll, factor)))
