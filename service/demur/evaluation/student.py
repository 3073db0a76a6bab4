"""How a compressed version's student fared beside the members alone."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Bools
from demur.core.maths.intervals import Figure
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.findings import Finding, finding_state
from demur.evaluation.formatting import (
    JsonObject,
    format_with_interval,
    intervals_json,
    values_json,
)
from demur.pipeline.agreement import Comparison


@dataclass(frozen=True, kw_only=True)
class StudentResult:
    answered: Figure  # the share of the rows that the student answered
    same: Figure  # the share that got the decision of the members alone
    agreement: float  # the least that was asked of that

    def as_json(self) -> JsonObject:
        shares = {"answered": [self.answered], "same": [self.same]}
        return {**values_json(shares), "intervals": intervals_json(shares)}

    def finding(self) -> Finding:
        least = self.agreement
        return Finding(
            finding_state(good=self.same.above(least), bad=self.same.below(least)),
            f"The student answers {format_with_interval('share', self.answered)} of rows, and "
            f"{format_with_interval('share', self.same)} get the decision of the members alone, "
            f"where {100 * least:g}% was asked for.",
        )


def measure_student(rows: AssessedRows, by_student: Bools) -> StudentResult | None:
    """Compares what was served with what the members alone say, if the version has a student."""
    student = rows.manifest.student
    if student is None:
        return None
    served = Comparison(rows.predictor, members=rows.of_members, student=rows.assessment)
    return StudentResult(
        answered=rows.intervals.share(by_student),
        same=rows.intervals.share(np.asarray(~served.differ())),
        agreement=student.agreement,
    )
