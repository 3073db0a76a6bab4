"""Whether the probabilities of classes, or of several labels, fit what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from demur.core.words import Words
from demur.errors import quoted
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.by_kind.miscalibration import CalibrationTest, Forecast, worst_calibration
from demur.evaluation.charts import Chart, ChartAxis
from demur.evaluation.findings import Finding, finding_state
from demur.evaluation.formatting import TextTable, format_value, format_with_interval
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.sections import ConfidenceSection, Glossary, Italic, Paragraph
from demur.evaluation.summary import ScoreSummary

_FEWEST_TO_CLEAR = 300  # rows. With fewer, even a large fault in the probabilities can hide.
_MOST_CLASSES = 20  # the likeliest overall. More would cost each test power, and much time.
_CONCLUSIONS = {
    "good": "The stated probabilities fit what happened, within chance.",
    "unclear": "The rows are too few to tell whether the stated probabilities are honest.",
    "bad": "The model is miscalibrated: its stated probabilities don't fit what happened.",
}


@dataclass(frozen=True, kw_only=True)
class ProbabilityCalibration(ConfidenceSection):
    """The test of the stated probabilities, and their calibration curve."""

    skill_score: ClassVar[str] = "brier"

    worst: CalibrationTest  # of the forecast that fits least
    rows: int
    quality: ForecastQuality
    words: Words

    def finding(self) -> Finding:
        test = self.worst
        state = finding_state(good=self.rows >= _FEWEST_TO_CLEAR, bad=test.is_off)
        return Finding(
            state,
            f"{_CONCLUSIONS[state]} In total they predict {test.expected:,.0f} rows that "
            f"{test.event}, and there are {test.observed:,}. The fit is worst where the "
            f"model says {format_value('share', test.stated_in_worst_bin)}, and "
            f"{format_with_interval('share', test.share_in_worst_bin)} {test.event}.",
        )

    def chart(self) -> Chart:
        return Chart(
            title="Confidence in the likeliest class",
            description=self.quality.curve_description(),
            x=ChartAxis("stated confidence", percent=True),
            y=ChartAxis("share right", percent=True),
            marks=self.quality.curve_marks(ideal_from=min(self.quality.ensemble_curve.claimed)),
        )

    def chart_table(self) -> TextTable:
        return self.quality.ensemble_curve.table("right")

    def glossary(self) -> Glossary:
        trade = Italic(self.words["trade"])
        return {
            "constant answer": Paragraph(
                "The same forecast for every row: each class's share of these rows."
            ),
            "coverage": Paragraph(
                "The share of rows whose set of plausible labels holds the truth."
            ),
            "NLL": Paragraph(
                "Surprise at the truth. It punishes confident mistakes most. Lower is better."
            ),
            "Brier score": Paragraph("The squared error of the probabilities. Lower is better."),
            "ECE": Paragraph(
                "The average gap between stated confidence and the share right. 0 is ideal, and "
                "chance alone lifts it."
            ),
            f"{self.words.traded} and wrong": Paragraph(
                "The share of all of a group's rows that got ", trade, " under a wrong label."
            ),
            "acted on": Paragraph("Given ", trade, " or ", Italic(self.words["reduce"]), "."),
        }


def measure_probabilities(
    forecasts: Sequence[Forecast],
    rows: AssessedRows,
    summary: ScoreSummary,
    quality: ForecastQuality,
) -> ProbabilityCalibration:
    """Tests each forecast against what happened in these rows."""
    return ProbabilityCalibration(
        worst=worst_calibration(forecasts, rows.intervals),
        rows=summary.rows,
        quality=quality,
        words=rows.words,
    )


def forecast_of_class(rows: AssessedRows, position: int) -> Forecast:
    """Takes one class's probability as a forecast that a row is of that class."""
    classes = rows.predictor.head.classes
    return Forecast(
        event=f"are {quoted(classes[position])}",
        chances=rows.estimate.mean[:, position],
        happened=rows.truth == position,
    )


def forecasts_of_many_classes(rows: AssessedRows) -> list[Forecast]:
    """Gives the forecast of each row's likeliest class, and then those of the commonest classes."""
    chances = rows.estimate.mean
    likeliest = Forecast(
        event="are of their likeliest class",
        chances=chances.max(axis=1),
        happened=chances.argmax(axis=1) == rows.truth,
    )
    commonest = np.argsort(-chances.sum(axis=0))[:_MOST_CLASSES]
    return [likeliest, *(forecast_of_class(rows, position) for position in commonest)]
