"""Whether a regressor's intervals hold the truth as often as they claim."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from demur.core.maths.intervals import Figure
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.charts import ORANGE, Chart, ChartAxis, ChartLine, Pen
from demur.evaluation.findings import Finding, finding_state, for_target, join_findings
from demur.evaluation.formatting import format_with_interval, title_of
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.sections import ConfidenceSection, Glossary, Paragraph
from demur.evaluation.summary import ScoreSummary

_NEAR = 0.02  # a coverage this close to its claim is as good as met
_RING = Pen(ORANGE, dashes="none", marker="o", marker_size=11, hollow=True)
_MEANINGS = {
    "coverage": "The share of rows whose interval holds the truth.",
    "nll": "Surprise at the truth. It punishes confident mistakes most. Lower is better.",
    "rmse": "The typical error, in the target's units. Lower is better.",
    "crps": "The error of the whole predicted range, in the target's units. Lower is better.",
    "pinball": "The quantiles' average error, in the target's units. Lower is better.",
}


@dataclass(frozen=True, kw_only=True)
class IntervalCoverage(ConfidenceSection):
    """The coverage of the intervals that are served, beside their claim."""

    skill_score: ClassVar[str] = "rmse"
    chart_note: ClassVar[str] = (
        "The ring marks the intervals that are served, and the other points stretch or shrink "
        "those."
    )

    claimed: float
    observed: float  # the mean over the targets
    quality: ForecastQuality

    def finding(self) -> Finding:
        by_target = zip(self.quality.targets, self.quality.figures["coverage"], strict=True)
        return join_findings(self._of_target(target, coverage) for target, coverage in by_target)

    def _of_target(self, target: str, coverage: Figure) -> Finding:
        assert coverage.value is not None
        excess = coverage.value - self.claimed
        enough = self.claimed - _NEAR
        state = finding_state(good=coverage.above(enough), bad=coverage.below(enough))
        if state == "bad":
            verb = "are too narrow"
        elif state == "unclear":
            verb = "may be too narrow" if excess < 0 else "are not shown to keep their claim"
        elif excess <= _NEAR:
            verb = "are close to their claim"
        elif coverage.above(self.claimed):
            verb = "are wider than they need be"
        else:
            verb = "may be wider than they need be"
        side = "under" if excess < 0 else "over"
        return Finding(
            state,
            f"The {100 * self.claimed:g}% intervals{for_target(target, self.quality.targets)} "
            f"{verb}: {format_with_interval('share', coverage)} of the true values lie in them, "
            f"which is {100 * abs(excess):.1f} points {side}.",
        )

    def chart(self) -> Chart:
        served = ChartLine(x=[self.claimed], y=[self.observed], pen=_RING, label="as served")
        return Chart(
            title="Coverage of the intervals",
            description=self.quality.curve_description(),
            x=ChartAxis("stated coverage", percent=True),
            y=ChartAxis("share covered", percent=True),
            marks=[*self.quality.curve_marks(ideal_from=0), served],
        )

    def glossary(self) -> Glossary:
        of_scores = {
            title_of(score): Paragraph(_MEANINGS[score])
            for score in _MEANINGS
            if score in self.quality.figures
        }
        constant = "The same forecast for every row, fitted to the true values of these rows."
        return {"constant answer": Paragraph(constant), **of_scores}


def measure_coverage(
    rows: AssessedRows, summary: ScoreSummary, quality: ForecastQuality
) -> IntervalCoverage:
    """Compares the intervals' coverage on these rows with the coverage that they claim."""
    claimed = rows.predictor.head.coverage
    assert claimed is not None
    observed = float(np.mean(summary.ensemble["coverage"]))
    return IntervalCoverage(claimed=claimed, observed=observed, quality=quality)
