"""A model of two classes as a diagnostic test. Each baseline is a test that ignores the row."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths import scores
from demur.core.names import loose
from demur.core.replies import DECISIONS, REDUCE
from demur.evaluation.parts import groups_of
from demur.files.labelled import Labelled
from demur.offline.intervals import Figure, Intervals, percentiles
from demur.offline.tasks.scoring import Facts, ends
from demur.pipeline.predictor import Assessment, Predictor

MOST_DRAWN = 8  # groups. More than that get figures, and no curves.
_MOST_POINTS = 200
_THRESHOLDS = np.concatenate([np.arange(1, 10) / 1000, np.arange(1, 100) / 100])


@dataclass(frozen=True)
class Cases:
    chance: Floats  # of the positive class
    flagged: Bools  # by the label
    actual: Bools
    decisions: Array
    intervals: Intervals

    def take(self, rows: Ints) -> "Cases":
        columns: list[Array] = [self.chance, self.flagged, self.actual, self.decisions]
        chance, flagged, actual, decisions = (it[rows] for it in columns)
        return Cases(chance, flagged, actual, decisions, self.intervals.take(rows))


def diagnoses(
    predictor: Predictor, found: Assessment, data: Labelled, positive: int, intervals: Intervals
) -> Facts:
    """Of all the rows, and under `by` of each of the bundle's subgroups and the user's groups."""
    task, estimate, subgroups = predictor.task, found.estimate, predictor.subgroups
    flagged = task.answers(estimate.mean, estimate.subgroups) == positive
    chance, actual = estimate.mean[:, positive], data.truth == positive
    cases = Cases(chance, flagged, actual, found.verdict.decisions, intervals)
    columns = {column: groups_of(column, cells) for column, cells in data.groups.items()}
    if subgroups.column and loose(subgroups.column) not in map(loose, columns):
        numbers = subgroups.of(data.contexts, len(data))
        columns[subgroups.column] = {
            subgroups.names[it] or "": np.flatnonzero(numbers == it) for it in np.unique(numbers)
        }
    by = {
        column: {name: _of(cases.take(it), len(own) <= MOST_DRAWN) for name, it in own.items()}
        for column, own in columns.items()
    }
    return {"positive": task.classes[positive], **_of(cases, True), "by": by}


def _of(cases: Cases, curves: bool) -> Facts:
    figures, both = _figures(cases), 0 < cases.actual.sum() < len(cases.actual)
    facts: Facts = {"rows": len(cases.actual), "positives": int(cases.actual.sum())}
    facts["confusion"] = _confusion(cases)
    figures["auroc"] = cases.intervals.auroc(cases.chance, cases.actual)
    figures["average_precision"] = Figure()
    if both and curves:
        ranking = _Ranking(cases)
        drawn = cases.intervals.resampled(ranking.average_precision)
        precision = percentiles(ranking.average_precision(np.ones(len(cases.actual))), drawn)
        figures["average_precision"] = precision.beside(cases.actual.mean())
        facts |= ranking.curves()
        facts |= {"calibration": _calibration(cases), "decision_curve": _decision_curve(cases)}
    return facts | {"figures": {name: it._asdict() for name, it in figures.items()}}


def _figures(cases: Cases) -> dict[str, Figure]:
    flagged, actual, among = cases.flagged, cases.actual, cases.intervals.among
    acted, alarms, prevalence = cases.decisions <= REDUCE, flagged.mean(), actual.mean()
    missed, false_alarms = acted & ~flagged, acted & flagged
    return {
        "prevalence": cases.intervals.share(actual),
        "mean_probability": cases.intervals.mean(cases.chance).beside(prevalence),
        "sensitivity": among(flagged, actual).beside(alarms),
        "specificity": among(~flagged, ~actual).beside(1 - alarms),
        "ppv": among(actual, flagged).beside(prevalence),
        "npv": among(~actual, ~flagged).beside(1 - prevalence),
        "missed": among(missed, actual).beside(missed.mean()),
        "false_alarms": among(false_alarms, ~actual).beside(false_alarms.mean()),
        # What a promise of sensitivity or specificity is about: a held row is no error.
        "sensitivity_with_review": among(~missed, actual).beside(1 - missed.mean()),
        "specificity_with_review": among(~false_alarms, ~actual).beside(1 - false_alarms.mean()),
    }


def _confusion(cases: Cases) -> Facts:
    flagged, actual = cases.flagged, cases.actual
    kinds = {
        "true_positive": flagged & actual,
        "false_negative": ~flagged & actual,
        "false_positive": flagged & ~actual,
        "true_negative": ~flagged & ~actual,
    }
    return {
        decision: {name: int(it[cases.decisions == level].sum()) for name, it in kinds.items()}
        for level, decision in enumerate(DECISIONS)
    }


class _Ranking:
    """The rows from the likeliest down. Tied rows pass a threshold together."""

    def __init__(self, cases: Cases) -> None:
        self._order = np.argsort(-cases.chance)
        self._chance, self._actual = cases.chance[self._order], cases.actual[self._order]
        self._lasts = np.flatnonzero(np.diff(self._chance, append=-1))

    def _flagged(self, weights: Floats) -> tuple[Floats, Floats]:
        """At each threshold: the positive rows, and all."""
        weights = weights[self._order]
        return np.cumsum(weights * self._actual)[self._lasts], np.cumsum(weights)[self._lasts]

    def average_precision(self, weights: Floats) -> float:
        hits, flagged = self._flagged(weights)
        return float(np.diff(hits, prepend=0) @ (hits / flagged) / hits[-1])

    def curves(self) -> Facts:
        hits, flagged = self._flagged(np.ones(len(self._order)))
        recall, alarms = hits / hits[-1], (flagged - hits) / (flagged - hits)[-1]
        steps = np.linspace(0, 2, _MOST_POINTS)
        kept = np.unique((recall + alarms).searchsorted(steps))
        both = {"threshold": self._chance[self._lasts][kept].tolist()}
        both["sensitivity"] = recall[kept].tolist()
        return {
            "roc": both | {"specificity": (1 - alarms[kept]).tolist()},
            "precision_recall": both | {"ppv": (hits / flagged)[kept].tolist()},
        }


def _calibration(cases: Cases) -> Facts:
    bins = scores.even_bins(cases.chance, len(cases.chance))
    rows, claimed, observed = scores.reliability(bins, cases.chance, cases.actual)
    curve = {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": rows.tolist()}
    return curve | ends([cases.intervals.among(cases.actual, bins == it) for it in np.unique(bins)])


def _decision_curve(cases: Cases) -> Facts:
    """Vickers and Elkin's net benefit: a false alarm costs the threshold's odds of a find."""
    model, everyone = [], []
    for threshold in _THRESHOLDS:
        gain = np.where(cases.actual, 1.0, -threshold / (1 - threshold))
        model.append(cases.intervals.mean(gain * (cases.chance >= threshold)))
        everyone.append(float(gain.mean()))
    benefit = {"net_benefit": [it.value for it in model], "treat_all": everyone}
    return {"threshold": _THRESHOLDS.tolist(), **benefit, **ends(model)}
