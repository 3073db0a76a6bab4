"""How classification is fitted and scored."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import Manifest
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.request import Request, positive_class
from demur.offline.intervals import Figure, Intervals, percentiles
from demur.offline.tasks.scoring import INPUTS, Constant, Facts, Scoring, ends, log
from demur.pipeline.maths import scaling, scores
from demur.pipeline.maths.conformal import conformal_quantile, rows_needed
from demur.pipeline.tasks import classification
from demur.pipeline.tasks.classification import Classification, Distribution, probabilities

_FAR_BETTER = 0.15  # in accuracy
_FEWEST_ERRORS = 5


class ClassificationScoring(Scoring):
    task: Classification

    def check(self, request: Request) -> None:
        request.missed_classes(self.task.classes)
        if request.positive is not None:
            positive_class(request.positive, self.task.classes, CalibrationError)
        if request.edge is not None or request.fit_noise:
            raise CalibrationError("--edge and --fit-noise are for regression.")

    def tolerance(self, given: Sequence[float]) -> None:
        if given:
            raise CalibrationError(
                "--tolerance is for regression. A classifier errs by a wrong label."
            )

    def fit(self, outputs: Array, data: Labelled, request: Request) -> dict[str, Any]:
        def mean(temperature: float) -> Floats:
            return np.asarray(probabilities(self.task.head, outputs, temperature).mean(axis=0))

        errors = np.count_nonzero(mean(1.0).argmax(axis=1) != data.truth)
        if not errors:
            log.warning(
                "No row that fits the temperature has a wrong label, so any fit would claim "
                "certainty. T stays 1. Give more rows, or harder ones."
            )
            return {"temperature": 1.0}
        temperature = scaling.temperature(mean, data.truth)
        if temperature < 1 and errors < _FEWEST_ERRORS:
            log.warning(
                "Only %d row(s) that fit the temperature have a wrong label, which is too few to "
                "make the model surer. T stays 1. Give more rows, or harder ones.",
                errors,
            )
            return {"temperature": 1.0}
        if temperature in scaling.TEMPERATURES:
            log.warning("The temperature stopped at its bound, %g. Check --target.", temperature)
        return {"temperature": temperature}

    def limits(
        self, scores: Floats, truth: Array, rows: Dependence, request: Request
    ) -> list[float]:
        coverage = request.coverage
        if not request.covers_each_class:
            return [conformal_quantile(scores, coverage, rows.effective)] * len(self.task.classes)
        return [
            limit_of_class(name, scores, truth == position, rows, coverage)
            for position, name in enumerate(self.task.classes)
        ]

    def of_members(self, estimate: Distribution, chosen: list[int]) -> Distribution:
        some = classification.decompose(estimate.members[chosen])
        return replace(some, subgroups=estimate.subgroups)

    def scores(self, estimate: Distribution, truth: Array) -> Facts:
        facts = {name: float(it.mean()) for name, it in self._by_row(estimate, truth).items()}
        ece = scores.ece(*_likeliest(estimate, truth))
        return (
            {name: facts.pop(name) for name in ("accuracy", "nll", "brier")} | {"ece": ece} | facts
        )

    def _by_row(self, estimate: Distribution, truth: Array) -> dict[str, Array]:
        mean = estimate.mean
        found: dict[str, Array] = {
            "accuracy": self.task.answers(mean, estimate.subgroups) == truth,
            "nll": scores.class_nll(mean, truth),
            "brier": scores.brier(mean, truth),
        }
        if (sets := self.task.label_sets(mean, estimate.subgroups)) is not None:
            found["coverage"] = np.asarray(self.task.covered(estimate, truth))
            found["set_size"] = sets.sum(axis=1)
        return found

    def figures(
        self, estimate: Distribution, truth: Array, intervals: Intervals
    ) -> dict[str, list[Figure]]:
        """The constant answer is each class's share of these rows."""
        shares = self._shares(truth)
        covered = np.cumsum(np.sort(shares)[::-1])
        size = min(int(covered.searchsorted(self.task.coverage or 0)) + 1, len(shares))
        constant = np.broadcast_to(shares, estimate.mean.shape)
        naive = {
            "accuracy": shares.max(),
            "nll": scores.class_nll(constant, truth).mean(),
            "brier": scores.brier(constant, truth).mean(),
            "coverage": covered[size - 1],
            "set_size": size,
        }
        found = {
            name: [
                (intervals.share if it.dtype == bool else intervals.mean)(it).beside(naive[name])
            ]
            for name, it in self._by_row(estimate, truth).items()
        }
        sure, right = _likeliest(estimate, truth)
        drawn = intervals.resampled(lambda weights: scores.ece(sure, right, weights))
        return found | {"ece": [percentiles(scores.ece(sure, right), drawn).beside(0)]}

    def advantage(self, estimate: Distribution, truth: Array) -> Floats:
        constant = np.broadcast_to(self._shares(truth), estimate.mean.shape)
        return (scores.brier(constant, truth) - scores.brier(estimate.mean, truth))[:, None]

    def _shares(self, truth: Array) -> Floats:
        return np.bincount(truth, minlength=len(self.task.classes)) / len(truth)

    def constant_answer(
        self, estimate: Distribution, truth: Array, traded: Bools, manifest: Manifest
    ) -> Constant | None:
        counts = np.bincount(truth)
        commonest = self.task.classes[int(counts.argmax())]
        if any(it.of_class not in (None, commonest) for it in manifest.bounds):
            return None
        return Constant(
            f"answering {quoted(commonest)}",
            1 - counts.max() / len(truth),
            "all rows",
            "To promise that a rare class is found, use --positive with --sensitivity, or "
            "--max-miss.",
        )

    def calibration_curve(
        self, estimates: Sequence[Distribution], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        pairs = [_likeliest(it, truth) for it in estimates]
        confidence, right = map(np.concatenate, zip(*pairs, strict=True))
        return curve_of_labels(confidence, right, len(truth), len(estimates), intervals)

    def loss(self, estimate: Distribution, truth: Array) -> Floats:
        """The log-odds of a wrong label, which rise with the NLL but don't round to 0 when sure."""
        others = np.where(truth[:, None] == np.arange(len(self.task.classes)), 0, estimate.mean)
        return np.asarray(np.log(others.sum(axis=1)) + scores.class_nll(estimate.mean, truth))

    def entropy(self, estimate: Distribution) -> Floats:
        return estimate.entropy

    def typical_error(self, estimate: Distribution, truth: Array) -> Floats:
        errors = (truth[:, None] == np.arange(len(self.task.classes))) - estimate.mean
        return np.asarray(np.sqrt(np.mean(errors**2)))

    def diversity(self, estimate: Distribution) -> Facts:
        pairs = combinations(self.task.answers(estimate.members, estimate.subgroups), 2)
        return {"label_disagreement": float(np.mean([np.mean(a != b) for a, b in pairs]))}

    def mislabelled(self, estimate: Distribution, data: Labelled) -> str | None:
        classes, counts = self.task.classes, self._confusion(estimate, data.truth)
        given, meant = linear_sum_assignment(counts + np.eye(len(classes)) / 2, maximize=True)
        now, best, rows = counts.trace(), counts[given, meant].sum(), len(data)
        if best - now < max(_FAR_BETTER * rows, 3 * np.sqrt(rows * (len(classes) - 1))):
            return None
        moved = [(a, b) for a, b in zip(given, meant, strict=True) if a != b and counts[a].any()]
        names = range(len(classes)) if data.numbered else classes
        other = ", ".join(f"{quoted(names[a])} meant {quoted(classes[b])}" for a, b in moved[:6])
        return (
            f"The model gets {now / rows:.0%} of the labels in {data.name} right, and would get "
            f"{best / rows:.0%} if {other}. Write the classes' names in the file, and check the "
            "order of --classes at export."
        )

    def training_doubts(self, estimate: Distribution, truth: Array) -> list[str]:
        counts = self._confusion(estimate, truth).T / len(truth)
        accuracy, commonest = counts.trace(), counts.sum(axis=0).max()
        log.info(
            "On the training rows, accuracy is %.1f%% (always guessing the commonest class: "
            "%.1f%%).",
            *(100 * accuracy, 100 * commonest),
        )
        order = counts.argmax(axis=1)
        if len(set(order)) == len(order) and counts.max(axis=1).sum() > accuracy + 0.1:
            better = listed([self.task.classes[at] for at in order])
            return [
                f"The outputs fit the target better as {better}. "
                "Give --classes in the order of the members' outputs."
            ]
        doubt = f"The members are less accurate than a guess. Check --classes. {INPUTS}"
        return [doubt] if accuracy < commonest - 0.1 else []

    def _confusion(self, estimate: Distribution, truth: Array) -> Floats:
        """Rows by their true class and their likeliest one."""
        counts = np.zeros((len(self.task.classes), len(self.task.classes)))
        np.add.at(counts, (truth, estimate.mean.argmax(axis=1)), 1)
        return counts


def curve_of_labels(
    confidence: Floats, right: Bools, rows: int, estimates: int, intervals: Intervals | None
) -> Facts:
    """How often labels are right, by their confidence, over several estimates of the same rows."""
    bins = scores.even_bins(confidence, rows)
    sizes, claimed, observed = scores.reliability(bins, confidence, right)
    counts = (sizes / estimates).tolist()
    curve = {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": counts}
    if intervals:
        curve |= ends([intervals.among(right, bins == it) for it in np.unique(bins)])
    return curve


def limit_of_class(
    name: str, scores: Floats, own: Bools, rows: Dependence, coverage: float
) -> float:
    """From its `own` rows alone, so that a rare class is covered too."""
    count = rows.take(np.flatnonzero(own)).effective
    if count < rows_needed(coverage):
        log.warning(
            "The class %s has too few rows (%d of the %d needed), so every label set holds it.",
            *(quoted(name), count, rows_needed(coverage)),
        )
    return min(conformal_quantile(scores[own], coverage, count), 1.0)


def _likeliest(estimate: Distribution, truth: Array) -> tuple[Floats, Bools]:
    """Each row's highest probability, and whether that class is the true one."""
    return estimate.mean.max(axis=1), estimate.mean.argmax(axis=1) == truth
