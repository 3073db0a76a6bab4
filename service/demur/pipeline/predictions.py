"""Words an assessment as one prediction for each row, with its reasons."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, repeat
from typing import Any

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Bools, Floats
from demur.pipeline.gate import DECISIONS
from demur.pipeline.maths.decompose import Classification, Regression
from demur.pipeline.predictor import Assessment, Assessor
from demur.pipeline.replies import Prediction, Reason

_INVALID = "invalid-output"
_NUMBERS = (
    "mean",
    "aleatoric_variance",
    "epistemic_variance",
    "total_variance",
    "interval",
    "label",
    "label_set",
    "entropy",
    "mutual_information",
)


class Narrator:
    def __init__(self, assessor: Assessor) -> None:
        self._gate = assessor.gate
        self._novelty = assessor.novelty
        self._schema = assessor.manifest.input_schema
        self._column_name = lru_cache(1024)(self._schema.column_name)
        self._classes = assessor.manifest.classes or ()
        self._targets = len(assessor.manifest.targets)
        self._wording = [
            [
                (signal, decision, self._gate.threshold(level, column), named)
                for level, decision in enumerate(DECISIONS)
            ]
            for column, (signal, target) in enumerate(self._gate.columns)
            for named in [target if target and self._targets > 1 else UNSET]
        ]

    def predictions(self, assessment: Assessment) -> list[Prediction]:
        """Works a column at a time, so that Python's loops visit only the rows held back."""
        it = assessment.estimate
        verdicts: list[Any] = [repeat("trade"), repeat(1.0), [[] for _ in range(len(it.mean))]]
        if isinstance(it, Regression):
            assert assessment.interval is not None
            table = np.array([it.mean, it.aleatoric, it.epistemic, it.total, *assessment.interval])
            table = table[..., 0] if self._targets == 1 else table
            intervals = table[4:].transpose(*range(1, table.ndim), 0).tolist()
            predictions = list(map(Prediction, *table[:4].tolist(), *verdicts, intervals))
        else:
            predictions = self._classified(it, assessment.label_sets, verdicts)
        for row, decision, size, reasons in self._held_back(assessment):
            held = predictions[row]
            held.decision, held.size, held.reasons = DECISIONS[decision], size, reasons
            if reasons[0].code == _INVALID:
                _blank(held)
        return predictions

    def reasons(self, row: Floats, levels: list[int], signals: list[float]) -> list[Reason]:
        """For a single valid row, with one target."""
        found = [self._reason(at, level, signals[at]) for at, level in enumerate(levels) if level]
        if self._novelty and levels[-1]:
            found[-1].feature = self._column_name(int(self._novelty.blame(row)[0]))
        return found

    def add_detail(self, prediction: Prediction, assessment: Assessment, row: int) -> None:
        estimate, valid = assessment.estimate, prediction.mean is not None
        signals, count = assessment.signals[row], self._targets
        gaps = np.flatnonzero(np.isnan(assessment.rows[row])).tolist()
        prediction.imputed = list(map(self._column_name, gaps))
        prediction.signals = {
            "disagreement": self._by_target(signals[:count]) if valid else None,
            "risk": self._by_target(signals[count : 2 * count]) if valid else None,
            "novelty": _finite(float(signals[-1])) if self._novelty else None,
        }
        if isinstance(estimate, Regression):
            pairs = zip(
                estimate.member_means[:, row], estimate.member_variances[:, row], strict=True
            )
            prediction.members = [
                {"mean": self._by_target(mean), "variance": self._by_target(variance)}
                for mean, variance in pairs
            ]
            prediction.covariance = estimate.covariance(row).tolist() if valid else None
        else:
            prediction.members = [
                dict(zip(self._classes, map(_finite, member), strict=True))
                for member in estimate.members[:, row].tolist()
            ]
            prediction.kl_disagreement = estimate.kl_disagreement(row) if valid else None
            prediction.variation_ratio = estimate.variation_ratio(row) if valid else None

    def _classified(
        self, it: Classification, label_sets: Bools | None, verdicts: list[Any]
    ) -> list[Prediction]:
        classes = self._classes
        sets: Any = repeat(None)
        if label_sets is not None:
            sets = [list(compress(classes, chosen)) for chosen in label_sets.tolist()]
        columns = [
            [dict(zip(classes, mean, strict=True)) for mean in it.mean.tolist()],
            *(values.tolist() for values in (it.aleatoric, it.epistemic, it.total)),
            *verdicts,
            repeat(UNSET),
            [classes[label] for label in it.mean.argmax(axis=1).tolist()],
            sets,
            it.entropy.tolist(),
            it.mutual_information.tolist(),
        ]
        return list(map(Prediction, *columns))

    def _held_back(self, assessment: Assessment) -> Iterable[tuple[int, int, float, list[Reason]]]:
        """Each row that doesn't trade, with its decision, size and reasons."""
        decisions = assessment.verdict.decisions
        (held,) = decisions.nonzero()
        if not len(held):
            return ()
        sizes = self._gate.sizes(decisions, assessment.signals)[held]
        reasons: dict[int, list[Reason]] = {row: [] for row in held.tolist()}
        self._explain(reasons, assessment)
        return zip(reasons, decisions[held].tolist(), sizes.tolist(), reasons.values(), strict=True)

    def _explain(self, reasons: dict[int, list[Reason]], assessment: Assessment) -> None:
        levels, signals = assessment.verdict.levels, assessment.signals
        outputs = 2 * self._targets
        if self._targets > 1:
            levels = self._worst_targets(levels, signals)
        rows, columns = levels.nonzero()
        novel: dict[int, Reason] = {}
        invalid = set()
        for row, column, level, value in zip(
            rows.tolist(),
            columns.tolist(),
            levels[rows, columns].tolist(),
            signals[rows, columns].tolist(),
            strict=True,
        ):
            reason = self._reason(column, level, value)
            reasons[row].append(reason)
            if column == outputs:
                novel[row] = reason
            elif reason.value is None:
                invalid.add(row)
        for row in invalid:
            reasons[row] = [Reason(_INVALID, "abstain"), *filter(None, [novel.get(row)])]
        if self._novelty and novel:
            blamed = self._novelty.blame(self._schema.filled(assessment.rows[list(novel)])).tolist()
            for reason, column in zip(novel.values(), blamed, strict=True):
                reason.feature = self._column_name(column)
        if not self._gate.is_set:
            for own in reasons.values():
                own.append(Reason("no-gate", "human-review"))

    @np.errstate(all="ignore")
    def _worst_targets(self, levels: Array, signals: Floats) -> Array:
        """Keeps each signal's target that is at the highest level, and furthest past it."""
        limits = np.array([[it[2] for it in column] for column in self._wording], float)
        excess = np.nan_to_num(signals / limits[np.arange(len(limits)), levels], nan=np.inf)
        excess[~np.isfinite(signals)] = np.inf
        kept = levels.copy()
        for first in (0, self._targets):
            part = slice(first, first + self._targets)
            worst = np.lexsort((excess[:, part], levels[:, part]))[:, -1:]
            kept[:, part] *= np.arange(self._targets) == worst
        return kept

    def _reason(self, column: int, level: int, value: float) -> Reason:
        code, decision, threshold, target = self._wording[column][level]
        finite = value if value < math.inf else None
        return Reason(code, decision, finite, threshold, UNSET, target)

    def _by_target(self, values: Floats) -> Any:
        numbers = [_finite(value) for value in values.tolist()]
        return numbers[0] if self._targets == 1 else numbers


def _blank(prediction: Prediction) -> None:
    for name in _NUMBERS:
        if getattr(prediction, name) is not UNSET:
            setattr(prediction, name, None)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
