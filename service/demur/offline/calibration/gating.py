"""Sets the gate's thresholds from held-out rows, with or without a promise."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import Manifest, Promise
from demur.errors import CalibrationError, quoted
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.promise import Trials, certify_risk
from demur.offline.calibration.request import Request, tolerances
from demur.offline.evaluation.quality import is_wrong
from demur.pipeline.gate import DECISIONS, TRADE, Gate, Thresholds
from demur.pipeline.maths.quantiles import quantile, quantile_thresholds
from demur.pipeline.predictor import Assessment

# Under a promise, risk draws the line, and the other signals only catch the strangest rows.
_BESIDE_A_PROMISE = {
    "disagreement": {"reduce": 0.99, "human-review": 0.995, "abstain": 0.998},
    "risk": {},
    "novelty": {"human-review": 0.99, "abstain": 0.99},
}


def usual_gate(signals: Floats, targets: Sequence[str], **shares: Any) -> Thresholds:
    outputs = 2 * len(targets)
    novelty = signals[:, outputs] if signals.shape[1] > outputs else None
    if novelty is not None and not np.isfinite(novelty).any():
        raise CalibrationError("Every row has a category that training never held. Check the data.")
    return quantile_thresholds(signals[:, :outputs], novelty, targets, **shares)


def promised_gate(
    assessment: Assessment,
    truth: Array,
    dependence: Dependence,
    pilot: Ints,
    test: Ints,
    request: Request,
    manifest: Manifest,
) -> tuple[Thresholds, Promise]:
    assert request.max_error is not None
    targets, signals = manifest.targets, assessment.signals
    tolerance = tolerances(request.tolerance, manifest)
    max_miss = request.missed_classes(manifest)
    wrong = is_wrong(assessment.estimate, truth, tolerance)
    _require_found(max_miss, truth, wrong, manifest.classes or ())
    gate: Thresholds = copy.deepcopy(dict(request.gate or {}))
    if request.gate is None:
        gate = usual_gate(signals[pilot], targets, shares=_BESIDE_A_PROMISE)
    others = Gate(gate, targets, signals.shape[1] > 2 * len(targets))
    allowed = others.decide(signals).levels.max(axis=1) == TRADE
    # Each target's risk counts against its own tolerance.
    units = np.array(tolerance if tolerance and len(targets) > 1 else [1.0])
    risk = (assessment.estimate.risk / units).max(axis=1)
    trials = Trials(np.where(allowed, risk, np.inf), wrong, truth, dependence)
    found = certify_risk(trials, pilot, test, request.max_error, max_miss, request.confidence)

    def by_target(values: Sequence[float]) -> float | dict[str, float]:
        return values[0] if len(values) == 1 else dict(zip(targets, values, strict=True))

    stated = [others.threshold(1, len(targets) + at) for at in range(len(targets))]
    lines = [
        min(found.risk * unit, np.inf if it is None else it)
        for unit, it in zip(units, stated, strict=True)
    ]
    gate.setdefault("risk", {})["reduce"] = by_target(list(map(float, lines)))
    if request.gate is None:
        # These lie outside the trade region, so every row may inform them.
        review = max(found.risk, quantile(risk, (1 + np.mean(risk <= found.risk)) / 2))
        gate["risk"][DECISIONS[2]] = by_target((review * units).tolist())
        if "novelty" in gate:
            limits: Any = gate["novelty"]
            limits["abstain"] = max(limits["abstain"], quantile(signals[:, -1], 0.99))
    classes = manifest.classes or ()
    return gate, Promise(
        max_error=request.max_error,
        confidence=request.confidence,
        tolerance=tolerance,
        max_miss={classes[position]: limit for position, limit in max_miss.items()},
        rows=len(test),
        traded=found.traded,
        errors=found.errors,
    )


def _require_found(
    max_miss: Mapping[int, float], truth: Array, wrong: Array, classes: Sequence[str]
) -> None:
    for position in max_miss:
        own = truth == position
        if wrong[own].all():
            raise CalibrationError(
                f"The model labels none of the {own.sum()} rows of {quoted(classes[position])} "
                "rightly, so --max-miss could be met only by trading almost nothing. Nothing was "
                "written. Train a model that finds this class, or give rows that hold it."
            )
