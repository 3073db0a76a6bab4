"""The four charts of a diagnostic test: ROC, precision and recall, calibration and net benefit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.core.maths.intervals import Figure
from demur.evaluation.by_kind.diagnosis_figures import DiagnosticCurves, DiagnosticFigures
from demur.evaluation.charts import (
    BASELINE_PEN,
    BLACK,
    SERIES_PENS,
    Chart,
    ChartAxis,
    ChartLine,
    ChartMark,
    HorizontalLine,
    Pen,
    ShadedBand,
    shortened,
)
from demur.evaluation.formatting import format_value, title_of


@dataclass(frozen=True, kw_only=True)
class _DrawnGroup:
    """A group that has curves, with its name and its pen in every chart."""

    name: str
    pen: Pen
    figures: Mapping[str, Figure]
    curves: DiagnosticCurves

    def value(self, measure: str) -> float:
        value = self.figures[measure].value
        assert value is not None  # since the group has both classes
        return value


def diagnosis_charts(groups: Mapping[str, DiagnosticFigures], positive: str) -> list[Chart]:
    """Draws the groups together, or all the rows as one. Those with no curves are left out."""
    drawn: list[_DrawnGroup] = []
    for name, group in groups.items():
        if group.curves:
            pen = SERIES_PENS[len(drawn)]
            drawn.append(
                _DrawnGroup(
                    name=shortened(name), pen=pen, figures=group.figures, curves=group.curves
                )
            )
    if not drawn:
        return []
    return [
        _roc_chart(drawn),
        _precision_recall_chart(drawn),
        _calibration_chart(drawn, positive),
        _decision_chart(drawn),
    ]


def _describe(measure: str, groups: Sequence[_DrawnGroup]) -> str:
    values = [f"{format_value(measure, group.value(measure))} for {group.name}" for group in groups]
    return f"The {title_of(measure)} is {', '.join(values)}."


def _roc_chart(groups: Sequence[_DrawnGroup]) -> Chart:
    marks = []
    for group in groups:
        cuts = group.curves.cuts
        false_alarm_rate = np.subtract(1, [1, *cuts.specificity])
        curve = ChartLine(
            x=false_alarm_rate, y=[0, *cuts.sensitivity], pen=group.pen, label=group.name
        )
        as_labelled = ChartLine(
            x=[1 - group.value("specificity")],
            y=[group.value("sensitivity")],
            pen=Pen.points(group.pen.colour),
        )
        marks += [curve, as_labelled]
    marks.append(ChartLine(x=[0, 1], y=[0, 1], pen=BASELINE_PEN, label="by chance"))
    marks.append(ChartLine(pen=Pen.points(BLACK), label="the label"))
    return Chart(
        title="ROC curve",
        description=_describe("auroc", groups),
        x=ChartAxis("1 - label specificity", percent=True),
        y=ChartAxis("label sensitivity", percent=True),
        marks=marks,
    )


def _precision_recall_chart(groups: Sequence[_DrawnGroup]) -> Chart:
    marks: list[ChartMark] = []
    for group in groups:
        cuts = group.curves.cuts
        marks.append(ChartLine(x=cuts.sensitivity, y=cuts.ppv, pen=group.pen, label=group.name))
        marks.append(HorizontalLine(y=group.value("prevalence"), pen=BASELINE_PEN))
    marks.append(ChartLine(pen=BASELINE_PEN, label="by chance"))
    return Chart(
        title="Precision and recall",
        description=_describe("average_precision", groups),
        x=ChartAxis("label sensitivity", percent=True),
        y=ChartAxis("positive predictive value", percent=True, limits=(0, 1.02)),
        marks=marks,
    )


def _calibration_chart(groups: Sequence[_DrawnGroup], positive: str) -> Chart:
    points = [group.curves.calibration.error_bars(group.name, group.pen.colour) for group in groups]
    highest = max(max(group.curves.calibration.claimed) for group in groups)
    ideal = ChartLine(x=[0, highest], y=[0, highest], pen=BASELINE_PEN, label="ideal")
    return Chart(
        title=f"Probability of {positive}",
        description=f"{_describe('mean_probability', groups)} {_describe('prevalence', groups)}",
        x=ChartAxis("stated probability", percent=True),
        y=ChartAxis("share that turned out so", percent=True),
        marks=[*points, ideal],
    )


def _decision_chart(groups: Sequence[_DrawnGroup]) -> Chart:
    marks: list[ChartMark] = []
    for group in groups:
        curve = group.curves.decision
        benefit = np.array(curve.net_benefit, float)
        marks.append(ChartLine(x=curve.threshold, y=benefit, pen=group.pen, label=group.name))
        marks.append(ChartLine(x=curve.threshold, y=curve.treat_all, pen=BASELINE_PEN))
        if len(groups) == 1 and None not in curve.low:
            colour = group.pen.colour
            marks.append(
                ShadedBand(x=curve.threshold, low=curve.low, high=curve.high, colour=colour)
            )
    marks.append(ChartLine(pen=BASELINE_PEN, label="treat all"))
    marks.append(HorizontalLine(y=0, pen=Pen(BLACK, width=0.9), label="treat none"))

    # No net benefit exceeds the prevalence, and a rare class needs only the low thresholds.
    prevalence = max(group.value("prevalence") for group in groups)
    highest_threshold = min(max(12 * prevalence, 0.1), 1)
    return Chart(
        title="Decision curve",
        description=_where_the_model_helps(groups[0]),
        x=ChartAxis("threshold probability", percent=True, limits=(0, highest_threshold)),
        y=ChartAxis("net benefit", limits=(-0.2 * prevalence, 1.1 * prevalence)),
        marks=marks,
    )


def _where_the_model_helps(group: _DrawnGroup) -> str:
    curve = group.curves.decision
    helps = np.array(curve.net_benefit, float) > np.maximum(curve.treat_all, 0)
    thresholds = np.array(curve.threshold)[helps]
    where = f"from {thresholds[0]:.1%} to {thresholds[-1]:.1%}" if helps.any() else "nowhere"
    return f"For {group.name}, the model beats both plain policies {where}."
