"""Signs that a gate says less than it seems to."""

from collections.abc import Iterator

import numpy as np

from demur.arrays import Array, Bools
from demur.bundle.words import Words
from demur.core.replies import TRADE
from demur.errors import quoted
from demur.heads.classification import Classification
from demur.heads.operating_point import OperatingPoint
from demur.offline.intervals import Intervals
from demur.offline.tasks import scoring_of
from demur.pipeline.predictor import Assessment, Predictor


def as_a_constant(
    predictor: Predictor, found: Assessment, truth: Array, intervals: Intervals
) -> Iterator[str]:
    """These and the next are warnings, from rows with a valid output."""
    task, manifest, estimate = predictor.task, predictor.manifest, found.estimate
    traded: Bools = found.verdict.decisions == TRADE
    if (promise := manifest.promise) and promise.max_error and traded.any():
        constant = scoring_of(task).constant_answer(estimate, truth, traded, manifest)
        if constant and constant.error <= promise.max_error:
            yield (
                f"A constant answer would keep this promise too: always {constant.what} is wrong "
                f"on only {constant.error:.1%} of {constant.rows}. {constant.advice}"
            )
    if isinstance(task, OperatingPoint):
        flagged = task.answers(estimate.mean, estimate.subgroups) == task.positive
        actual = truth == task.positive
        hits, alarms = (intervals.among(flagged, it) for it in (actual, ~actual))
        if hits.value is not None and alarms.value is not None and not hits.above(alarms.value):
            yield (
                f"The cut is not shown to do better than a constant answer or a coin: it flags "
                f"{hits.value:.1%} of the rows that are {quoted(manifest.positive)}, and "
                f"{alarms.value:.1%} of the others. "
                "Always flagging has a sensitivity of 100%."
            )


def empty_sets(predictor: Predictor, found: Assessment) -> Iterator[str]:
    task, manifest, estimate = predictor.task, predictor.manifest, found.estimate
    traded: Bools = found.verdict.decisions == TRADE
    if isinstance(task, Classification):
        sets = task.label_sets(estimate.mean, estimate.subgroups)
        if sets is not None and (empty := np.count_nonzero(traded & ~sets.any(axis=1))):
            yield (
                f"{empty:,} of the {traded.sum():,} {Words(manifest.words).trades} have an empty "
                "label set: no class is likely enough to be covered, and yet the gate acts. To "
                "mend that, calibrate with a higher --coverage, or with a stricter gate."
            )
