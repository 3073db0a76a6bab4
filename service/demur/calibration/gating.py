"""Sets the gate's thresholds from held-out rows, with or without a promise."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Thresholds
from demur.calibration.promise import Certificate, Trials, certify_risk
from demur.calibration.request import Request
from demur.calibration.sample import Sample
from demur.core.replies import REDUCE, TRADE
from demur.errors import UnprovenError, quoted
from demur.offline.tasks import scoring_of
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.thresholds import by_target, fitted, quantile
from demur.signals import SIGNALS
from demur.signals.novelty import Novelty
from demur.signals.signal import LossChance

_FAR_PAST = 2  # times the highest disagreement of any row
_SURELY_USUAL = 0.95  # of the pilot rows, however unlike the training rows they are


def usual_gate(
    signals: Mapping[str, Floats], targets: Sequence[str], request: Request
) -> Thresholds:
    """Where a promise, cuts or an edge draw the line, the signals only catch the strangest rows."""
    if "novelty" in signals and not np.isfinite(signals["novelty"]).any():
        raise UnprovenError(
            "Every row has a category that training never held",
            "Check the data. If a feature is an id, train again without it, by --features.",
        )
    ruled = (request.max_error, request.positive, request.edge) != (None, None, None)
    gate = fitted(signals, targets, ruled)
    if request.edge is not None:
        # Members disagree most where they forecast most, and those are the best rows.
        gate["disagreement"] = {"abstain": _FAR_PAST * quantile(signals["disagreement"], 1.0)}
        chances = signals[LossChance.name]
        if request.max_error is None and (chances < 0.5).any():
            gate |= fitted({LossChance.name: chances[chances < 0.5, None]}, targets)
    return {name: limits for name, limits in gate.items() if limits}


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
) -> tuple[Thresholds, Certificate]:
    truth, dependence, (pilot, test) = sample.data.truth, sample.dependence, sample.split
    task, targets, classes = predictor.task, predictor.task.targets, predictor.task.classes
    tolerance = scoring_of(task).tolerance(request.tolerance)
    max_miss = request.missed_classes(classes)
    wrong = task.errors(found.estimate, truth, tolerance)
    assert request.max_error is not None and wrong is not None
    _require_found(max_miss, truth, wrong, classes)
    gate: Thresholds = copy.deepcopy(dict(request.gate or {}))
    if request.gate is None:
        gate = usual_gate({name: it[pilot] for name, it in found.signals.items()}, targets, request)
        if isinstance(novelty := predictor.signals.get("novelty"), Novelty):
            # The pilot rows are few, and one odd picture among them would let spoilt ones trade.
            line = max(novelty.line, quantile(found.signals["novelty"][pilot], _SURELY_USUAL))
            gate["novelty"]["human-review"] = min(
                cast(float, gate["novelty"]["human-review"]), line
            )
    others = Gate(gate, predictor.signals, targets)
    allowed = others.decide(found.matrix).levels.max(axis=1) == TRADE
    for hold in found.verdict.holds:
        allowed &= ~hold.rows
    # Each target's risk counts against its own tolerance.
    units = np.array(tolerance if tolerance and len(targets) > 1 else [1.0])
    name = "risk" if request.edge is None else LossChance.name
    risk = (found.signals[name] / units).max(axis=1)
    trials = Trials(np.where(allowed, risk, np.inf), wrong, truth, dependence)
    region = certify_risk(trials, pilot, test, request, max_miss)

    stated = np.array(others.thresholds[others.spans[name]], float)[:, REDUCE]
    lines = np.fmin(region.risk * units, stated).tolist()
    gate.setdefault(name, {})["reduce"] = by_target(lines, targets)
    if request.gate is None:
        # These lie outside the trade region, so every row may inform them.
        if "human-review" in SIGNALS[name].shares:
            review = max(region.risk, quantile(risk, (1 + np.mean(risk <= region.risk)) / 2))
            gate[name]["human-review"] = by_target((review * units).tolist(), targets)
        if "novelty" in gate:
            limits: Any = gate["novelty"]
            limits["abstain"] = max(limits["abstain"], quantile(found.signals["novelty"], 0.99))
    return gate, region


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
