"""How regression is fitted and scored. With several targets, each score is a list by target."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from demur.arrays import Array, Bools, Floats
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.offline.calibration import noise as noise_fit
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.request import Request
from demur.offline.intervals import Figure, Intervals, root
from demur.offline.tasks.scoring import INPUTS, Constant, Facts, Scoring, ends, log, plain
from demur.pipeline.maths import scaling, scores
from demur.pipeline.maths.conformal import conformal_quantile
from demur.pipeline.tasks import noise
from demur.pipeline.tasks.edge import net
from demur.pipeline.tasks.mixtures import Mixture, StudentMixture, decompose
from demur.pipeline.tasks.regression import Regression, means_and_variances

_LEVELS = np.arange(1, 20) / 20
_FAR_OFF = 5  # the median error over the stated risk, where about 0.7 is usual
_TOO_LARGE, _FEWEST_TO_COMPARE = 8, 30  # times the targets' size; and rows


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
        raw = decompose(*means_and_variances(self.task.head, outputs))
        errors = (data.truth - raw.mean).T
        if request.fit_noise:
            return self._fit_noise(raw, data)
        if self.task.head is Head.MEAN:
            return {"noise_variance": tuple(map(scaling.noise_variance, errors, raw.epistemic.T))}
        scales = tuple(_variance_scale(raw, data.truth, at) for at in range(len(errors)))
        if not all(0.01 < scale < 100 for scale in scales):
            log.warning(
                "The variances were off over 100-fold. Check the head, and the target's unit."
            )
        return {"variance_scale": scales}

    def _fit_noise(self, raw: Mixture, data: Labelled) -> dict[str, Any]:
        schema, errors = self.task.schema, (data.truth - raw.mean).T
        table = noise.inputs(schema.filled(data.rows), raw.mean)
        curves = tuple(noise_fit.fitted_curves(table, it, schema) for it in errors)
        factors = (noise.factors(it, table) for it in curves)
        levels = tuple(map(scaling.noise_variance, errors, raw.epistemic.T, factors))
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

    @np.errstate(all="ignore")
    def small_targets(self, estimate: Mixture, data: Labelled) -> str | None:
        expected = np.median(np.hypot(estimate.mean, estimate.risk), axis=0)
        sizes = np.sqrt((data.truth**2).mean(axis=0))
        times = np.where(sizes > 0, expected / sizes, 0).max()
        if len(data) < _FEWEST_TO_COMPARE or times < _TOO_LARGE:
            return None
        return (
            f"The model expects answers {times:.0f} times as large as those in {data.name}. Check "
            "that its target is in the unit of training, such as percent and not fractions."
        )

    def wrong_units(self, estimate: Mixture, data: Labelled) -> str | None:
        errors = abs(data.truth - estimate.mean)
        far = (errors > _FAR_OFF * estimate.risk) & (estimate.aleatoric > 0)
        if (far.mean(axis=0) > 0.5).any():
            return (
                f"Most answers in {data.name} lie over {_FAR_OFF} standard deviations from the "
                "model's. Check that its features and its target are in the units of training."
            )
        return None

    def training_doubts(self, estimate: Mixture, truth: Array) -> list[str]:
        doubts, rmses = [], self.typical_error(estimate, truth)
        shares = self.task.covered(estimate, truth).mean(axis=0)
        columns = (rmses, shares, np.median(estimate.risk, axis=0), truth.std(axis=0))
        for name, rmse, covered, risk, std in zip(
            map(quoted, self.task.targets), *columns, strict=True
        ):
            log.info(
                "On the training rows, %s has RMSE %.4g (always guessing its mean: %.4g), and 90%% "
                "intervals cover %.0f%%.",
                *(name, rmse, std, 100 * covered),
            )
            if rmse > 1.2 * std > 0:
                doubts.append(f"The members predict {name} worse than its mean would. {INPUTS}")
            elif len(truth) >= 100 and (covered < 0.8 or risk > 3 * rmse):
                advice = "Check --head, or run `demur calibrate`."
                doubts.append(f"The variances of {name} don't fit its errors. {advice}")
        return doubts


def _nll(estimate: Mixture, truth: Array) -> Floats:
    if isinstance(estimate, StudentMixture):
        return scores.student_nll(truth - estimate.mean, estimate.scale, estimate.df)
    return scores.gaussian_nll(truth - estimate.mean, estimate.total)


def _crps(estimate: Mixture, truth: Array) -> Floats:
    if isinstance(estimate, StudentMixture):
        return scores.student_crps(truth - estimate.mean, estimate.scale, estimate.df)
    return scores.gaussian_crps(truth - estimate.mean, estimate.total)


def _variance_scale(raw: Mixture, truth: Array, target: int) -> float:
    """The factor for the members' own variances. Their means, and so disagreement, stay put."""
    if not raw.aleatoric[:, target].any():
        return 1.0
    return scaling.variance_scale(lambda it: _nll(raw.rescaled(it), truth)[:, target])
