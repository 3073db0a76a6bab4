"""How well each signal finds errors: the error among the rows kept, as its threshold rises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.core.maths import scores
from demur.core.replies import DECISIONS
from demur.core.words import Words
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.charts import (
    BASELINE_PEN,
    BLUE,
    OCHRE,
    PURPLE,
    RED,
    Chart,
    ChartAxis,
    ChartLine,
    ChartMark,
    HorizontalLine,
    Pen,
    VerticalLine,
    shortened,
)
from demur.evaluation.formatting import format_value

_THRESHOLD_PENS = {
    "reduce": Pen(OCHRE),
    "human-review": Pen(PURPLE, dashes=":"),
    "abstain": Pen(RED, dashes="--"),
}
_FEWEST_UNMARKED_POINTS = 5


@dataclass(frozen=True, kw_only=True)
class ThresholdOnCurve:
    """Where one of the gate's thresholds cuts a curve."""

    value: float
    kept: float  # the share of rows at or below it


@dataclass(frozen=True, kw_only=True)
class RiskCoverageCurve:
    """The errors among the rows that one signal ranks as safest. Its fields are its JSON."""

    signal: str
    target: str | None  # named only where there are several
    measure: str  # `error` or `rmse`
    kept: Sequence[float]  # shares of the rows, from the lowest signal up
    loss: Sequence[float]  # the measure among those rows
    thresholds: Mapping[str, ThresholdOnCurve]  # by the decision that rows above each get

    def chart(self, words: Words) -> Chart:
        marker = "o" if len(self.loss) < _FEWEST_UNMARKED_POINTS else ""
        marks: list[ChartMark] = [
            ChartLine(x=self.kept, y=self.loss, pen=Pen(BLUE, marker=marker)),
            HorizontalLine(y=self.loss[-1], pen=BASELINE_PEN, label="no gate"),
        ]
        for decision, threshold in self.thresholds.items():
            label = f"{shortened(words[decision])} above {format_value('', threshold.value)}"
            marks.append(VerticalLine(x=threshold.kept, pen=_THRESHOLD_PENS[decision], label=label))

        if self.measure == "rmse":
            y_axis = ChartAxis("RMSE among them", limits=(0, None))
        else:
            y_axis = ChartAxis("errors among them", percent=True, limits=(0, None))
        with_half = format_value(self.measure, float(np.interp(0.5, self.kept, self.loss)))
        with_all = format_value(self.measure, self.loss[-1])
        return Chart(
            title=f"{self.signal} ({self.target})" if self.target else self.signal,
            description=f"Keeping half of the rows gives {with_half}, and all {with_all}.",
            x=ChartAxis("rows kept", percent=True, limits=(0, 1.02)),
            y=y_axis,
            marks=marks,
        )


def risk_coverage_curves(rows: AssessedRows) -> list[RiskCoverageCurve]:
    """Traces a curve for each of the gate's signals, and each target that a signal has."""
    gate = rows.predictor.gate
    targets = rows.manifest.targets
    wrong = rows.wrong()
    squared_errors = rows.scoring.squared_errors(rows.estimate, rows.truth)

    curves = []
    columns = zip(gate.columns, rows.assessment.matrix.T, gate.thresholds, strict=True)
    for (signal, target), values, limits in columns:
        if squared_errors is not None:
            # Each target has its own errors, so a signal of the whole row takes the first's.
            target = target or targets[0]
        if wrong is not None:
            measure = "error"
            kept, loss = scores.risk_coverage(values, np.asarray(wrong, float))
        else:
            assert squared_errors is not None and target is not None
            measure = "rmse"
            kept, squares = scores.risk_coverage(values, squared_errors[:, targets.index(target)])
            loss = np.sqrt(squares)

        # Subgroups each have thresholds of their own, so none would be true of the whole curve.
        named = {} if rows.predictor.subgroups.column else _by_decision(limits)
        curves.append(
            RiskCoverageCurve(
                signal=signal,
                target=target if len(targets) > 1 else None,
                measure=measure,
                kept=kept.tolist(),
                loss=loss.tolist(),
                thresholds={
                    decision: ThresholdOnCurve(value=limit, kept=float(np.mean(values <= limit)))
                    for decision, limit in named.items()
                },
            )
        )
    return curves


def _by_decision(limits: Sequence[float | None]) -> dict[str, float]:
    # A missing threshold repeats the next one's, and the most cautious name is the true one.
    decisions = {
        limit: decision
        for limit, decision in zip(limits, DECISIONS, strict=True)
        if limit is not None
    }
    return {decision: limit for limit, decision in decisions.items()}
