"""How good the forecasts are: each score beside a constant answer's, and the calibration curve."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from demur.core.maths.intervals import Figure
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.charts import (
    BASELINE_PEN,
    BLUE,
    GREY,
    ChartLine,
    ChartMark,
    ErrorBars,
    Pen,
)
from demur.evaluation.findings import Finding, finding_state, for_target, join_findings
from demur.evaluation.formatting import (
    JsonObject,
    TextTable,
    baseline_row,
    figure_json,
    format_range,
    format_value,
    format_with_interval,
    title_of,
)
from demur.evaluation.summary import ScoreSummary

_SKILL_VERBS = {"good": "beats", "unclear": "is not shown to beat", "bad": "does worse than"}


@dataclass(frozen=True, kw_only=True)
class CalibrationCurve:
    """What was claimed against what happened, point by point."""

    claimed: Sequence[float]
    observed: Sequence[float]
    rows: Sequence[float] = ()  # in each point, where the points are bins of rows
    low: Sequence[float | None] = ()  # with `high`, the interval of each observed share
    high: Sequence[float | None] = ()

    def as_json(self) -> JsonObject:
        return {name: values for name, values in asdict(self).items() if values}

    def table(self, outcome: str) -> TextTable:
        """Lists a curve of bins. `outcome` completes "share ...", as "right" does."""
        points = zip(self.claimed, self.rows, self.observed, self.low, self.high, strict=True)
        rows = [
            [
                format_value("share", claimed),
                format_value("rows", count),
                format_value("share", observed),
                format_range("share", low, high),
            ]
            for claimed, count, observed, low, high in points
        ]
        return TextTable(["stated", "rows", f"share {outcome}", "95% interval"], rows)

    def error_bars(self, label: str, colour: str) -> ErrorBars:
        return ErrorBars(
            x=self.claimed,
            y=self.observed,
            low=self.low,
            high=self.high,
            colour=colour,
            label=label,
        )


@dataclass(frozen=True, kw_only=True)
class ForecastQuality:
    """The scores with their intervals, and the curves that test the stated confidence."""

    targets: Sequence[str]
    figures: Mapping[str, Sequence[Figure]]  # by score and target, beside a constant answer's
    advantages: Sequence[Figure]  # by target, how much less the squared error is than that answer's
    ensemble_curve: CalibrationCurve
    single_member_curve: CalibrationCurve

    def as_json(self) -> JsonObject:
        return {
            "figures": {
                score: [figure_json(figure) for figure in by_target]
                for score, by_target in self.figures.items()
            },
            "calibration_curve": {
                "ensemble": self.ensemble_curve.as_json(),
                "single_member": self.single_member_curve.as_json(),
            },
        }

    def tables(self, summary: ScoreSummary) -> list[TextTable]:
        """Lists the scores beside a constant answer's and a single member's, for each target."""
        tables = []
        for position, target in enumerate(self.targets):
            rows = []
            for score in summary.ensemble:
                single = summary.single_member[score]
                if isinstance(single, list):
                    single = single[position]
                figure = self.figures[score][position]
                rows.append([*baseline_row(score, figure), format_value(score, single)])
            title = target if len(self.targets) > 1 else ""
            header = [title, "ensemble", "95% interval", "constant answer", "single member"]
            tables.append(TextTable(header, rows))
        return tables

    def skill_finding(self, score: str) -> Finding:
        """Says whether the model beats a constant answer, and quotes `score` to show it."""
        findings = []
        by_target = zip(self.targets, self.figures[score], self.advantages, strict=True)
        for target, figure, advantage in by_target:
            state = finding_state(good=advantage.above(0), bad=advantage.below(0))
            text = (
                f"The model {_SKILL_VERBS[state]} a constant answer"
                f"{for_target(target, self.targets)}: its {title_of(score)} is "
                f"{format_with_interval(score, figure)}, against "
                f"{format_value(score, figure.baseline)}."
            )
            findings.append(Finding(state, text))
        return join_findings(findings)

    def curve_marks(self, ideal_from: float) -> list[ChartMark]:
        """Plots both calibration curves, over a diagonal that starts at `ideal_from`."""
        single = self.single_member_curve
        return [
            ChartLine(x=[ideal_from, 1], y=[ideal_from, 1], pen=BASELINE_PEN, label="ideal"),
            ChartLine(
                x=single.claimed,
                y=single.observed,
                pen=Pen.points(GREY, marker="x"),
                label="single member",
            ),
            self.ensemble_curve.error_bars("ensemble", BLUE),
        ]

    def curve_description(self) -> str:
        curve = self.ensemble_curve
        gap = max(abs(np.subtract(curve.claimed, curve.observed)))
        return f"The largest gap from what was stated is {gap:.1%}."


def measure_quality(rows: AssessedRows) -> ForecastQuality:
    """Scores rows that all have a valid output."""
    scoring = rows.scoring
    estimate = rows.estimate
    members = rows.of_members.estimate
    singles = [scoring.of_members(members, [member]) for member in range(len(members.members))]
    ensemble_curve = scoring.calibration_curve([estimate], rows.truth, rows.intervals)
    advantages = scoring.advantage(estimate, rows.truth)
    return ForecastQuality(
        targets=rows.manifest.targets,
        figures=scoring.figures(estimate, rows.truth, rows.intervals),
        advantages=[rows.intervals.mean(of_target) for of_target in advantages.T],
        ensemble_curve=CalibrationCurve(**ensemble_curve),
        single_member_curve=CalibrationCurve(**scoring.calibration_curve(singles, rows.truth)),
    )
