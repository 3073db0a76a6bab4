"""How regression is fitted and scored. With several targets, each score is a list by target."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from demur.arrays import Array, Floats
from demur.bundle.heads import Head
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.request import Request
from demur.offline.tasks.scoring import INPUTS, Facts, Scoring, log, plain
from demur.pipeline.maths import scaling, scores
from demur.pipeline.maths.conformal import conformal_quantile
from demur.pipeline.tasks.regression import Mixture, Regression, decompose, means_and_variances

_LEVELS = np.arange(1, 20) / 20
_FAR_OFF = 5  # the median error over the stated risk, where about 0.7 is usual


class RegressionScoring(Scoring):
    task: Regression

    def check(self, request: Request) -> None:
        if request.per_class or request.max_miss:
            raise CalibrationError("--per-class and --max-miss are for classifiers.")
        if request.max_error is not None and not request.tolerance:
            raise CalibrationError(
                "--max-error needs --tolerance, the distance from the truth that is an error."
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

    def fit(self, outputs: Array, truth: Array) -> dict[str, Any]:
        raw = decompose(*means_and_variances(self.task.head, outputs))
        errors = (truth - raw.mean).T
        if self.task.head is Head.MEAN:
            return {"noise_variance": tuple(map(scaling.noise_variance, errors, raw.epistemic.T))}
        scales = tuple(map(scaling.variance_scale, errors, raw.aleatoric.T, raw.epistemic.T))
        if not all(0.01 < scale < 100 for scale in scales):
            log.warning(
                "The variances were off over 100-fold. Check the head, and the target's unit."
            )
        return {"variance_scale": scales}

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
        some = decompose(estimate.members[chosen], estimate.variances[chosen])
        return replace(some, subgroups=estimate.subgroups)

    @np.errstate(over="ignore")  # a member that claims a variance of 0 has an infinite NLL
    def scores(self, estimate: Mixture, truth: Array) -> Facts:
        errors, (low, high) = truth - estimate.mean, self.task.interval(estimate)
        return {
            "rmse": plain(np.sqrt((errors**2).mean(axis=0))),
            "nll": plain(scores.gaussian_nll(errors, estimate.total).mean(axis=0)),
            "crps": plain(scores.gaussian_crps(errors, estimate.total).mean(axis=0)),
            "coverage": plain(self.task.covered(estimate, truth).mean(axis=0)),
            "width": plain((high - low).mean(axis=0)),
        }

    def calibration_curve(self, estimates: Sequence[Mixture], truth: Array) -> Facts:
        within = [
            np.mean([np.mean(abs(truth - it.mean) <= radius * it.risk) for it in estimates])
            for radius in ndtri(0.5 + _LEVELS / 2)
        ]
        return {"claimed": _LEVELS.tolist(), "observed": list(map(float, within))}

    def loss(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray(scores.gaussian_nll(truth - estimate.mean, estimate.total).sum(axis=1))

    def entropy(self, estimate: Mixture) -> Floats:
        """That of a Gaussian with the total variance."""
        return np.asarray(np.log(2 * np.pi * np.e * estimate.total).sum(axis=1) / 2)

    def squared_errors(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray((truth - estimate.mean) ** 2)

    def typical_error(self, estimate: Mixture, truth: Array) -> Floats:
        return np.asarray(np.sqrt(self.squared_errors(estimate, truth).mean(axis=0)))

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
