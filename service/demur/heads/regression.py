"""Regression: each member gives a mean and a variance for each target."""

import sys
from collections.abc import Callable
from itertools import repeat
from math import exp, hypot, nan, sqrt
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.core.replies import Prediction
from demur.core.subgroups import NONE, Numbers
from demur.errors import RequestError, listed, quoted
from demur.heads import noise, task
from demur.heads.mixtures import Mixture, decompose
from demur.heads.task import VARIANCES, Batch, Field, RowEstimate, Task, Tolerance, Values

_FIELDS = ("mean", *VARIANCES, "interval")
# The interval of a model that was never calibrated.
GAUSSIAN_COVERAGE, GAUSSIAN_RADIUS = 0.9, 1.645
_STUDENT_RADIUS = 1.6448536269514722  # unrounded, since heavy tails magnify the difference

# A member's variance, from the parts of its head that follow the mean.
HEADS: dict[Head, Callable[..., Floats]] = {
    Head.MEAN: lambda noise: noise,
    Head.VARIANCE: lambda variance: np.where(variance < 0, np.nan, variance),
    Head.LOGVAR: np.exp,
    Head.STD: lambda std: np.where(std < 0, np.nan, std * std),
    # Up to 2 degrees of freedom there is no variance.
    Head.STUDENT: lambda scale, df: np.where(
        (scale > 0) & (df > 2), scale**2 / (1 - 2 / df), np.nan
    ),
}
# The sum of one row's variances. A head that isn't here has no quick path.
_QUICK: dict[Head, Callable[[list[float]], float]] = {
    Head.MEAN: sum,
    Head.VARIANCE: lambda variances: sum(variances) if min(variances) >= 0 else nan,
    Head.LOGVAR: lambda logs: sum(map(exp, logs)),
    Head.STD: lambda stds: hypot(*stds) ** 2 if min(stds) >= 0 else nan,
}


def means_and_variances(head: Head, outputs: Array, noise: Any = 0.0) -> tuple[Floats, ...]:
    """Then the degrees of freedom, if any. `noise` is the variance of a head with only a mean."""
    values, size = task.finite_or_nan(outputs), outputs.shape[2] // len(head.parts)
    means, *rest = (values[..., at : at + size] for at in range(0, outputs.shape[2], size))
    return means, HEADS[head](*(rest or [np.full_like(means, noise)])), *rest[1:]


class Regression(Task[Mixture]):
    name, heads, outcome, answer = "regression", HEADS, float, "mean"

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._noise, self._scale = manifest.noise_variance, manifest.variance_scale
        fitted, several = manifest.calibration, len(self.targets) > 1
        self._curves, self.schema = manifest.noise_curves, manifest.input_schema
        student = self.head is Head.STUDENT
        method, radius = (
            ("student-t", _STUDENT_RADIUS) if student else ("gaussian", GAUSSIAN_RADIUS)
        )
        # By subgroup, in a Gaussian's standard deviations.
        self._radii = np.array([it.scores for it in manifest.fits] or [(radius,)])
        if not fitted:
            self.coverage, self.interval_method = GAUSSIAN_COVERAGE, method
        shape = (len(self.targets),) * several
        self.fields = dict.fromkeys(("mean", *VARIANCES), Field(float, shape))
        self.fields["interval"] = Field(float, (*shape, 2))
        self.tabled = _FIELDS
        self.columns = self.by_target("mean", *VARIANCES, "interval_low", "interval_high")
        self.has_quick_path = self.head in _QUICK and not (several or self._curves)

    def estimate(self, outputs: Array, batch: Batch) -> Mixture:
        means, variances, *dfs = means_and_variances(self.head, outputs, self._noise)
        if self._curves:
            table = noise.inputs(self.schema.filled(batch.rows), task.average(means))
            variances *= np.transpose([noise.factors(it, table) for it in self._curves])
        found = decompose(means, variances * self._scale if self._scale else variances, *dfs)
        found.subgroups = batch.subgroups
        return found

    def estimate_one(self, outputs: list[float]) -> RowEstimate:
        fixed = self._noise
        means, spreads = (outputs, [*fixed]) if fixed else (outputs[::2], outputs[1::2])
        aleatoric = _QUICK[self.head](spreads) / len(spreads) * (self._scale or (1.0,))[0]
        mean = sum(means) / len(means)
        strays = [(value - mean) ** 2 for value in means]
        epistemic = sum(strays) / len(means)
        total = aleatoric + epistemic
        reach = self._radii.item(0) * (risk := sqrt(total))
        interval = [mean - reach, mean + reach]
        prediction = Prediction(mean, aleatoric, epistemic, total, "trade", 1.0, [], interval)
        return RowEstimate(prediction, sqrt(epistemic), risk, strays)

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Floats:
        return mean

    def wrong(self, answers: Any, truth: Any, tolerance: Tolerance) -> Bools | None:
        if not tolerance:
            return None
        return np.asarray((abs(np.asarray(truth, float) - answers) > tolerance).any(axis=-1))

    @np.errstate(divide="ignore", invalid="ignore")
    def conformal_scores(self, estimate: Mixture, truth: Array) -> Floats:
        errors = abs(truth - estimate.mean)
        return np.where(errors > 0, estimate.radius(errors), 0)

    def radii(self, estimate: Mixture) -> Floats:
        return self._radii[estimate.subgroups]

    def interval(self, estimate: Mixture) -> tuple[Floats, Floats]:
        reach = estimate.reach(self.radii(estimate))
        return estimate.mean - reach, estimate.mean + reach

    def covered(self, estimate: Mixture, truth: Array) -> Bools:
        return ~_outside(truth, *self.interval(estimate))

    def values(self, estimate: Mixture) -> Values:
        it, targets = estimate, 0 if len(self.targets) == 1 else slice(None)
        ends = np.array(self.interval(estimate)).transpose(1, 2, 0)
        tables = it.mean, it.aleatoric, it.epistemic, it.total, ends
        return {name: own[:, targets] for name, own in zip(_FIELDS, tables, strict=True)}

    def predictions(self, values: Values) -> list[Prediction]:
        *numbers, intervals = (values[name].tolist() for name in _FIELDS)
        verdicts: list[Any] = [repeat("trade"), repeat(1.0), [[] for _ in intervals]]
        return list(map(Prediction, *numbers, *verdicts, intervals))

    def add_detail(self, prediction: Prediction, estimate: Mixture, row: int) -> None:
        means, variances = estimate.members[:, row], estimate.variances[:, row]
        prediction.members = [
            {"mean": task.shown(mean), "variance": task.shown(variance)}
            for mean, variance in zip(means, variances, strict=True)
        ]
        deviations = means - estimate.mean[row]
        covariance = deviations.T @ deviations / len(means) + np.diag(estimate.aleatoric[row])
        prediction.covariance = None if prediction.mean is None else covariance.tolist()

    def by_member(self, estimate: Mixture) -> dict[str, Floats]:
        return estimate.by_member

    def read_outcome(self, value: Any, whole: bool = False) -> list[float | None]:
        targets = self.targets
        if isinstance(value, dict) and value.keys() <= set(targets):
            value = list(map(value.get, targets))
        numbers = value if isinstance(value, list) else [value]
        given = [it for it in numbers if whole or it is not None]
        if len(numbers) != len(targets) or not given or not all(map(_is_number, given)):
            wanted = "a number" if len(targets) == 1 else f"a number for each of {listed(targets)}"
            raise RequestError(f"The value must be {wanted}, not {quoted(value)}.")
        return [None if it is None else float(it) + 0.0 for it in numbers]  # -0.0 repeats 0.0

    def sent_miss(self, prediction: Prediction, truth: Any) -> float:
        """The share of the known targets outside their interval."""
        values, ends = np.array(truth, float), np.array(prediction.interval, float).reshape(-1, 2)
        return float(_outside(values, *ends.T)[~np.isnan(values)].mean())

    def sent_disagreement(self, prediction: Prediction) -> float:
        """Of the first target."""
        variance: Any = prediction.epistemic_variance
        return sqrt(variance[0] if isinstance(variance, list) else variance)


def _outside(truth: Any, low: Floats, high: Floats) -> Bools:
    """An end that is NaN is endless, since it compares as false."""
    outside: Bools = (truth < low) | (truth > high)
    return outside


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
