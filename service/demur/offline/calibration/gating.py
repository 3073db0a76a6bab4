"""Sets the gate's thresholds from held-out rows, with or without a promise."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Promise, Thresholds
from demur.errors import UnprovenError, quoted
from demur.offline.calibration.promise import Trials, certify_risk
from demur.offline.calibration.request import Request
from demur.offline.calibration.sample import Sample
from demur.offline.tasks import scoring_of
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.replies import REDUCE, TRADE
from demur.pipeline.signals import SIGNALS
from demur.pipeline.thresholds import by_target, fitted, quantile


def usual_gate(
    signals: Mapping[str, Floats], targets: Sequence[str], under_promise: bool = False
) -> Thresholds:
    if "novelty" in signals and not np.isfinite(signals["novelty"]).any():
        raise UnprovenError(
            "Every row has a category that training never held",
            "Check the data. If a feature is an id, train again without it, by --features.",
        )
    return fitted(signals, targets, under_promise)


def gate_of_strangers(
    signals: Mapping[str, Floats], targets: Sequence[str], request: Request
) -> Thresholds:
    """Rows with no promise go to a person, unless they are stranger than any calibration row."""
    if request.gate is not None:
        return dict(request.gate)
    return {
        name: {"abstain": by_target([quantile(it, 1.0) for it in values.T], targets)}
        for name, values in signals.items()
        if "abstain" in SIGNALS[name].shares
    }


def promised_gate(
    predictor: Predictor,
    found: Assessment,
    sample: Sample,
    request: Request,
) -> tuple[Thresholds, Promise]:
    truth, dependence, (pilot, test) = sample.data.truth, sample.dependence, sample.split
    task, targets, classes = predictor.task, predictor.task.targets, predictor.task.classes
    tolerance = scoring_of(task).tolerance(request.tolerance)
    max_miss = request.missed_classes(classes)
    wrong = task.wrong(task.answers(found.estimate.mean), truth, tolerance)
    assert request.max_error is not None and wrong is not None
    _require_found(max_miss, truth, wrong, classes)
    gate: Thresholds = copy.deepcopy(dict(request.gate or {}))
    if request.gate is None:
        gate = usual_gate({name: it[pilot] for name, it in found.signals.items()}, targets, True)
    others = Gate(gate, predictor.signals, targets)
    allowed = others.decide(found.matrix).levels.max(axis=1) == TRADE
    # Each target's risk counts against its own tolerance.
    units = np.array(tolerance if tolerance and len(targets) > 1 else [1.0])
    risk = (found.signals["risk"] / units).max(axis=1)
    trials = Trials(np.where(allowed, risk, np.inf), wrong, truth, dependence)
    region = certify_risk(trials, pilot, test, request, max_miss)

    stated = np.array(others.thresholds[others.spans["risk"]], float)[:, REDUCE]
    lines = np.fmin(region.risk * units, stated).tolist()
    gate.setdefault("risk", {})["reduce"] = by_target(lines, targets)
    if request.gate is None:
        # These lie outside the trade region, so every row may inform them.
        review = max(region.risk, quantile(risk, (1 + np.mean(risk <= region.risk)) / 2))
        gate["risk"]["human-review"] = by_target((review * units).tolist(), targets)
        if "novelty" in gate:
            limits: Any = gate["novelty"]
            limits["abstain"] = max(limits["abstain"], quantile(found.signals["novelty"], 0.99))
    return gate, Promise(
        max_error=request.max_error,
        confidence=request.confidence,
        tolerance=tolerance,
        max_miss={classes[position]: limit for position, limit in max_miss.items()},
        rows=len(test),
        traded=region.traded,
        errors=region.errors,
    )


def _require_found(
    max_miss: Mapping[int, float], truth: Array, wrong: Array, classes: Sequence[str]
) -> None:
    for position in max_miss:
        own = truth == position
        if wrong[own].all():
            raise UnprovenError(
                f"The model labels none of the {own.sum()} rows of {quoted(classes[position])} "
                "rightly",
                "--max-miss could be met only by trading almost nothing. Train a model that finds "
                "this class, or give rows that hold it.",
            )
