"""How well a model of several labels finds each of them."""

from collections.abc import Mapping
from dataclasses import dataclass

from demur.core.maths.intervals import Figure
from demur.errors import quoted
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.by_kind.miscalibration import Forecast
from demur.evaluation.findings import Finding, finding_state, join_findings
from demur.evaluation.formatting import format_with_interval
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.sections import KindSection


@dataclass(frozen=True)
class LabelSensitivities(KindSection):
    """For each label, the share that the model finds among the rows that truly have it."""

    by_label: Mapping[str, Figure]

    @classmethod
    def of(cls, quality: ForecastQuality) -> "LabelSensitivities":
        return cls(dict(zip(quality.targets, quality.figures["sensitivity"], strict=True)))

    def findings(self) -> dict[str, Finding]:
        findings = []
        for label, sensitivity in self.by_label.items():
            if sensitivity.value is None:
                text = f"No row has {quoted(label)}."
            else:
                share = format_with_interval("share", sensitivity)
                text = f"The label finds {share} of the rows with {quoted(label)}."
            state = finding_state(good=sensitivity.above(0.5), bad=sensitivity.below(0.5))
            findings.append(Finding(state, text))
        return {"diagnosis": join_findings(findings)}


def forecasts_by_label(rows: AssessedRows) -> list[Forecast]:
    """Takes each label's probability as a forecast of its own."""
    return [
        Forecast(
            event=f"have {quoted(label)}",
            chances=rows.estimate.mean[:, column],
            happened=rows.truth[:, column] == 1,
        )
        for column, label in enumerate(rows.manifest.targets)
    ]
