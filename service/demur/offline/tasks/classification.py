"""How classification is fitted and scored."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur.arrays import Array, Bools, Floats
from demur.errors import CalibrationError, listed, quoted
from demur.files.labelled import Labelled
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.request import Request
from demur.offline.tasks.scoring import INPUTS, Facts, Scoring, log
from demur.pipeline.maths import scaling, scores
from demur.pipeline.maths.conformal import conformal_quantile, rows_needed
from demur.pipeline.tasks import classification
from demur.pipeline.tasks.classification import Classification, Distribution, probabilities

_FAR_BETTER = 0.15  # in accuracy


class ClassificationScoring(Scoring):
    task: Classification

    def check(self, request: Request) -> None:
        request.missed_classes(self.task.classes)

    def tolerance(self, given: Sequence[float]) -> None:
        if given:
            raise CalibrationError(
                "--tolerance is for regression. A classifier errs by a wrong label."
            )

    def fit(self, outputs: Array, truth: Array) -> dict[str, Any]:
        def mean(temperature: float) -> Floats:
            return np.asarray(probabilities(self.task.head, outputs, temperature).mean(axis=0))

        if self._right(mean(1.0), truth).all():
            log.warning(
                "No row that fits the temperature has a wrong label, so any fit would claim "
                "certainty. T stays 1. Give more rows, or harder ones."
            )
            return {"temperature": 1.0}
        temperature = scaling.temperature(mean, truth)
        if temperature in scaling.TEMPERATURES:
            log.warning("The temperature stopped at its bound, %g. Check --target.", temperature)
        return {"temperature": temperature}

    def limits(
        self, scores: Floats, truth: Array, rows: Dependence, request: Request
    ) -> list[float]:
        coverage = request.coverage
        if not request.per_class:
            return [conformal_quantile(scores, coverage, rows.effective)] * len(self.task.classes)
        limits = []
        for position, name in enumerate(self.task.classes):
            own = rows.take(np.flatnonzero(truth == position)).effective
            limits.append(min(conformal_quantile(scores[truth == position], coverage, own), 1.0))
            if own < rows_needed(coverage):
                log.warning(
                    "The class %s has too few rows (%d of the %d needed), so every label set "
                    "holds it.",
                    *(quoted(name), own, rows_needed(coverage)),
                )
        return limits

    def of_members(self, estimate: Distribution, chosen: list[int]) -> Distribution:
        some = classification.decompose(estimate.members[chosen])
        return replace(some, subgroups=estimate.subgroups)

    def scores(self, estimate: Distribution, truth: Array) -> Facts:
        mean, right = estimate.mean, self._right(estimate.mean, truth)
        facts: Facts = {
            "accuracy": right.mean(),
            "nll": scores.class_nll(mean, truth).mean(),
            "brier": scores.brier(mean, truth).mean(),
            "ece": scores.ece(mean.max(axis=1), right),
        }
        if (sets := self.task.label_sets(mean, estimate.subgroups)) is not None:
            facts["coverage"] = np.asarray(self.task.covered(estimate, truth)).mean()
            facts["set_size"] = sets.sum(axis=1).mean()
        return {name: float(value) for name, value in facts.items()}

    def calibration_curve(self, estimates: Sequence[Distribution], truth: Array) -> Facts:
        confidence = np.concatenate([it.mean.max(axis=1) for it in estimates])
        right = np.concatenate([self._right(it.mean, truth) for it in estimates])
        rows, claimed, observed = scores.reliability(confidence, right)
        counts = (rows / len(estimates)).tolist()
        return {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": counts}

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
        pairs = combinations(self.task.answers(estimate.members), 2)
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

    def _right(self, mean: Floats, truth: Array) -> Bools:
        return ~self.task.wrong(self.task.answers(mean), truth)

    def _confusion(self, estimate: Distribution, truth: Array) -> Floats:
        """Rows by their true class and their label."""
        counts = np.zeros((len(self.task.classes), len(self.task.classes)))
        np.add.at(counts, (truth, self.task.answers(estimate.mean)), 1)
        return counts
