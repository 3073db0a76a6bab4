"""The figures and curves of a diagnostic test. Each baseline is a test that ignores the row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths import scores
from demur.core.maths.intervals import Figure, Intervals, percentiles
from demur.core.replies import DECISIONS, REDUCE
from demur.evaluation.formatting import JsonObject, figures_json
from demur.evaluation.quality import CalibrationCurve

_MOST_POINTS = 200
_THRESHOLDS = np.concatenate([np.arange(1, 10) / 1000, np.arange(1, 100) / 100])


@dataclass(frozen=True, kw_only=True)
class DiagnosticCases:
    """Rows of two classes, with what the model and the gate said of each."""

    chance: Floats  # of the positive class
    flagged: Bools  # labelled as positive
    actual: Bools  # truly positive
    decisions: Array
    intervals: Intervals

    def take(self, rows: Ints) -> "DiagnosticCases":
        return DiagnosticCases(
            chance=self.chance[rows],
            flagged=self.flagged[rows],
            actual=self.actual[rows],
            decisions=self.decisions[rows],
            intervals=self.intervals.take(rows),
        )


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """The confusion matrix of the rows that got one decision. Its fields are its JSON."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int


@dataclass(frozen=True, kw_only=True)
class CutCurve:
    """What the label would give if it flagged from each threshold's probability up."""

    threshold: Sequence[float]
    sensitivity: Sequence[float]
    specificity: Sequence[float]
    ppv: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class DecisionCurve:
    """The net benefit of treating from each threshold up. Its fields are its JSON."""

    threshold: Sequence[float]
    net_benefit: Sequence[float | None]
    treat_all: Sequence[float]  # the net benefit of treating every row
    low: Sequence[float | None]  # with `high`, the interval of the model's net benefit
    high: Sequence[float | None]


@dataclass(frozen=True, kw_only=True)
class DiagnosticCurves:
    """The curves of rows that hold both classes."""

    cuts: CutCurve  # for the ROC curve, and that of precision and recall
    calibration: CalibrationCurve
    decision: DecisionCurve

    def as_json(self) -> JsonObject:
        common = {"threshold": self.cuts.threshold, "sensitivity": self.cuts.sensitivity}
        return {
            "roc": {**common, "specificity": self.cuts.specificity},
            "precision_recall": {**common, "ppv": self.cuts.ppv},
            "calibration": self.calibration.as_json(),
            "decision_curve": self.decision,
        }


@dataclass(frozen=True, kw_only=True)
class DiagnosticFigures:
    """How the test fared on all the rows, or on one group."""

    rows: int
    positives: int
    confusion: Mapping[str, Confusion]  # by decision
    figures: Mapping[str, Figure]  # by name, such as `sensitivity` or `ppv`
    curves: DiagnosticCurves | None  # None where a class is missing, or groups are many

    def as_json(self) -> JsonObject:
        return {
            "rows": self.rows,
            "positives": self.positives,
            "confusion": self.confusion,
            **(self.curves.as_json() if self.curves else {}),
            "figures": figures_json(self.figures),
        }


def measure_cases(cases: DiagnosticCases, *, with_curves: bool) -> DiagnosticFigures:
    """Measures a diagnostic test. Average precision is measured only along with the curves."""
    rows = len(cases.actual)
    positives = int(cases.actual.sum())
    figures = _label_figures(cases)
    figures["auroc"] = cases.intervals.auroc(cases.chance, cases.actual)
    figures["average_precision"] = Figure()
    curves = None
    if with_curves and 0 < positives < rows:
        ranking = _Ranking(cases)
        resampled = cases.intervals.resampled(ranking.average_precision)
        precision = percentiles(ranking.average_precision(np.ones(rows)), resampled)
        figures["average_precision"] = precision.beside(cases.actual.mean())
        curves = DiagnosticCurves(
            cuts=ranking.cut_curve(),
            calibration=_calibration_curve(cases),
            decision=_decision_curve(cases),
        )
    return DiagnosticFigures(
        rows=rows,
        positives=positives,
        confusion={name: _confusion(cases, level) for level, name in enumerate(DECISIONS)},
        figures=figures,
        curves=curves,
    )


def _label_figures(cases: DiagnosticCases) -> dict[str, Figure]:
    flagged = cases.flagged
    actual = cases.actual
    acted = cases.decisions <= REDUCE
    missed = acted & ~flagged
    alarms = acted & flagged
    flagged_share = flagged.mean()
    prevalence = actual.mean()
    share_among = cases.intervals.among
    return {
        "prevalence": cases.intervals.share(actual),
        "mean_probability": cases.intervals.mean(cases.chance).beside(prevalence),
        "sensitivity": share_among(flagged, actual).beside(flagged_share),
        "specificity": share_among(~flagged, ~actual).beside(1 - flagged_share),
        "ppv": share_among(actual, flagged).beside(prevalence),
        "npv": share_among(~actual, ~flagged).beside(1 - prevalence),
        "missed": share_among(missed, actual).beside(missed.mean()),
        "false_alarms": share_among(alarms, ~actual).beside(alarms.mean()),
        # What a promise of sensitivity or specificity is about: a held row is no error.
        "sensitivity_with_review": share_among(~missed, actual).beside(1 - missed.mean()),
        "specificity_with_review": share_among(~alarms, ~actual).beside(1 - alarms.mean()),
    }


def _confusion(cases: DiagnosticCases, decision: int) -> Confusion:
    chosen = cases.decisions == decision
    flagged = cases.flagged[chosen]
    actual = cases.actual[chosen]
    return Confusion(
        true_positive=int((flagged & actual).sum()),
        false_negative=int((~flagged & actual).sum()),
        false_positive=int((flagged & ~actual).sum()),
        true_negative=int((~flagged & ~actual).sum()),
    )


class _Ranking:
    """The rows from the likeliest down. Tied rows pass a threshold together."""

    def __init__(self, cases: DiagnosticCases) -> None:
        self._order = np.argsort(-cases.chance)
        self._chance = cases.chance[self._order]
        self._actual = cases.actual[self._order]
        self._last_of_ties = np.flatnonzero(np.diff(self._chance, append=-1))

    def average_precision(self, weights: Floats) -> float:
        hits, flagged = self._hits_and_flagged(weights)
        return float(np.diff(hits, prepend=0) @ (hits / flagged) / hits[-1])

    def cut_curve(self) -> CutCurve:
        hits, flagged = self._hits_and_flagged(np.ones(len(self._order)))
        false_alarms = flagged - hits
        sensitivity = hits / hits[-1]
        false_alarm_rate = false_alarms / false_alarms[-1]
        # The points that are kept lie evenly along the ROC curve.
        steps = np.linspace(0, 2, _MOST_POINTS)
        kept = np.unique((sensitivity + false_alarm_rate).searchsorted(steps))
        return CutCurve(
            threshold=self._chance[self._last_of_ties][kept].tolist(),
            sensitivity=sensitivity[kept].tolist(),
            specificity=(1 - false_alarm_rate[kept]).tolist(),
            ppv=(hits / flagged)[kept].tolist(),
        )

    def _hits_and_flagged(self, weights: Floats) -> tuple[Floats, Floats]:
        """Weighs the positive rows that each threshold flags, and all the rows that it flags."""
        weights = weights[self._order]
        hits = np.cumsum(weights * self._actual)
        return hits[self._last_of_ties], np.cumsum(weights)[self._last_of_ties]


def _calibration_curve(cases: DiagnosticCases) -> CalibrationCurve:
    bins = scores.even_bins(cases.chance, len(cases.chance))
    rows, claimed, observed = scores.reliability(bins, cases.chance, cases.actual)
    shares = [cases.intervals.among(cases.actual, bins == number) for number in np.unique(bins)]
    return CalibrationCurve(
        claimed=claimed.tolist(),
        observed=observed.tolist(),
        rows=rows.tolist(),
        low=[share.low for share in shares],
        high=[share.high for share in shares],
    )


def _decision_curve(cases: DiagnosticCases) -> DecisionCurve:
    """Traces Vickers and Elkin's net benefit: a false alarm costs the threshold's odds of a hit."""
    of_model = []
    of_treating_all = []
    for threshold in _THRESHOLDS:
        gain = np.where(cases.actual, 1.0, -threshold / (1 - threshold))
        of_model.append(cases.intervals.mean(gain * (cases.chance >= threshold)))
        of_treating_all.append(float(gain.mean()))
    return DecisionCurve(
        threshold=_THRESHOLDS.tolist(),
        net_benefit=[benefit.value for benefit in of_model],
        treat_all=of_treating_all,
        low=[benefit.low for benefit in of_model],
        high=[benefit.high for benefit in of_model],
    )
