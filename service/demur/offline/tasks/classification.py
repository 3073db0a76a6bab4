"""How classification is fitted and scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax
from scipy.stats import rankdata

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.manifest import Manifest
from demur.calibration.dependence import Dependence
from demur.calibration.request import Request, positive_class
from demur.core.maths import scaling, scores
from demur.core.maths.conformal import conformal_quantile, rows_needed
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.heads import classification
from demur.heads.classification import Classification, Distribution, probabilities
from demur.heads.task import Tolerance
from demur.offline.blocks import blocks, blocks_of, by_block
from demur.offline.intervals import Figure, Intervals, percentiles
from demur.offline.tasks.scoring import Constant, Facts, Scoring, ends, log

_FAR_BETTER = 0.1  # in the area under the ROC curve
_SURE = 3.5  # standard errors
_SUREST = 1e-3  # so that a few rows can't decide a score
_WEIGHTINGS = (0.0, 0.5, 1.0, 1.5)  # of the classes in training: 0 is none, and 1 is balanced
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
        def members(block: slice, temperature: float = 1.0) -> Floats:
            return probabilities(self.task.head, outputs[:, block], temperature)

        def mean(temperature: float) -> Floats:
            return by_block(outputs, lambda block: members(block, temperature).mean(axis=0))

        def parts() -> Iterator[tuple[Floats, Ints]]:
            return ((members(block), data.truth[block]) for block in blocks_of(outputs))

        errors = np.count_nonzero(mean(1.0).argmax(axis=1) != data.truth)
        if not errors:
            log.warning(
                "No row that fits the temperature has a wrong label, so any fit would claim "
                "certainty. T stays 1. Give more rows, or harder ones."
            )
            return {"temperature": 1.0}
        lowest = 1.0 if errors < _FEWEST_ERRORS else scaling.TEMPERATURES[0]
        temperature = scaling.temperature(mean, data.truth)
        if temperature < lowest:
            log.warning(
                "Only %d row(s) that fit the temperature have a wrong label, which is too few to "
                "make the model surer. T stays 1. Give more rows, or harder ones.",
                errors,
            )
            temperature = lowest
        if not scaling.shares_differ(mean(temperature), data.truth):
            return {"temperature": temperature}
        # As after training with class weights, or on rows that were drawn evenly from the classes.
        classes = len(self.task.classes)
        temperature, offsets = scaling.temperature_and_offsets(parts, classes, temperature, lowest)
        return {"temperature": temperature, "class_offsets": tuple(offsets.tolist())}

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

    def outcomes(self, truth: Array) -> Floats:
        return np.asarray(truth[:, None] == np.arange(len(self.task.classes)), float)

    def error_series(self, estimate: Distribution, truth: Array, tolerance: Tolerance) -> Floats:
        """The surprise in the commonest class, and whether the likeliest class is wrong."""
        commonest = np.bincount(truth).argmax()
        surprise = (truth == commonest) - estimate.mean[:, commonest]
        return np.column_stack([surprise, estimate.mean.argmax(axis=1) != truth])

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        return lenient_nll(mean, truth, temperatures)[:, None]

    def constant_losses(self, truth: Array) -> Floats:
        return constant_nll(truth, len(self.task.classes))[:, None]

    def wrong_order(self, estimate: Distribution, data: Labelled, worth: float) -> str | None:
        classes = self.task.classes
        outputs = better_outputs(estimate.mean, self.outcomes(data.truth) == 1, worth)
        if outputs is None:
            return None
        order = [classes[position] for position in np.argsort(outputs)]
        advice = "Export again with --classes in that order, or correct the labels."
        if data.numbered:
            advice = f"Write the classes' names in the file. {advice}"
        return (
            f"The labels in {data.name} fit the members' outputs far better in the order "
            f"{listed(order)} than as {listed(classes)}. {advice}"
        )

    def fit_in_words(self, estimate: Distribution, truth: Array) -> str:
        accuracy = np.mean(estimate.mean.argmax(axis=1) == truth)
        return (
            f"accuracy is {accuracy:.1%} (always guessing the commonest class: "
            f"{self._shares(truth).max():.1%})"
        )


def lenient_nll(mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
    """By row, after the best allowance for class weights in training, and for overconfidence."""
    shares = (np.bincount(truth, minlength=mean.shape[1]) + 0.5) / len(truth)

    def nll(temperature: float, weighting: float, block: slice) -> Floats:
        logs, own = np.log(np.clip(np.nan_to_num(mean[block]), _SUREST, 1)), truth[block]
        allowed = log_softmax(logs / temperature + weighting * np.log(shares), axis=1)
        return np.asarray(-allowed[np.arange(len(own)), own])

    tried = (
        np.concatenate([nll(temperature, weighting, block) for block in blocks(*mean.shape)])
        for temperature in temperatures
        for weighting in _WEIGHTINGS
    )
    return np.asarray(min(tried, key=np.sum))


def constant_nll(truth: Array, classes: int) -> Floats:
    """Of the rows' own shares. Rows of one class can't say what is usual, so of equal ones."""
    shares = np.bincount(truth) / len(truth)
    return -np.log(shares[truth]) if shares.max() < 1 else np.full(len(truth), np.log(classes))


def better_outputs(chances: Floats, present: Bools, worth: float) -> Ints | None:
    """For each class or finding, the output that tells it best, if that order is surely better.

    It goes by ranks, which neither class weights nor a rare class can fool.
    """
    rows, counts = len(present), present.sum(axis=0)
    pairs = np.maximum(counts * (rows - counts), 1)[:, None]
    ranks = np.empty(chances.shape)
    for output, column in enumerate(chances.T):  # ranking takes several times their room
        ranks[:, output] = rankdata(column) - (rows + 1) / 2
    areas = 0.5 + present.T @ ranks / pairs
    own = np.arange(len(areas))
    outputs: Ints = linear_sum_assignment(areas + _FAR_BETTER * np.eye(len(own)), maximize=True)[1]
    moved = (outputs != own) & (counts > 0) & (counts < rows)
    gains = (areas[own, outputs] - areas[own, own])[moved]
    by_chance = 2 * np.sqrt((rows + 1) / (12 * pairs[moved, 0] * worth))
    return outputs if (gains > _SURE * by_chance).any() else None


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
