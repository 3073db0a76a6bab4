"""Sets the gate's thresholds from held-out rows, with or without a promise."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.calibration.promise import Certificate, certify_risk
from demur.calibration.sample import Sample
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.quantiles import rounded_quantile
from demur.core.maths.trials import Trials
from demur.core.records import Thresholds
from demur.core.replies import REDUCE, TRADE
from demur.errors import CalibrationError, UnprovenError, quoted
from demur.heads.class_names import class_named
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.thresholds import by_target, fitted
from demur.signals import SIGNALS
from demur.signals.novelty import SURELY_USUAL, Novelty, tied_to_training

_NEVER_ABSTAINING = 0.99  # the share of all rows, for their novelty


def usual_gate(
    signals: Mapping[str, Floats], predictor: Predictor, request: CalibrationRequest
) -> Thresholds:
    """Fits thresholds that hold back each signal's usual shares of these rows."""
    if "novelty" in signals and not np.isfinite(signals["novelty"]).any():
        raise UnprovenError(
            "Every row has a category that training never held",
            "Check the data. If a feature is an id, train again without it, by `features=`.",
        )
    # Where a promise or the rule's holds draw the line, the signals only catch the strangest rows.
    rule = predictor.rule
    line_is_drawn = request.max_error is not None or bool(rule.reasons)
    gate = fitted(signals, rule.head.targets, line_is_drawn)
    if "novelty" in signals:
        gate = tied_to_training(gate, predictor.signals, signals["novelty"])
    gate |= rule.usual_thresholds(signals, request)
    return {signal: limits for signal, limits in gate.items() if limits}


def gate_of_strangers(
    signals: Mapping[str, Floats], targets: Sequence[str], request: CalibrationRequest
) -> Thresholds:
    """Fits the gate for rows in no subgroup that trades.

    They go to a person, unless they are stranger than any calibration row.
    """
    if request.gate is not None:
        return dict(request.gate)
    gate: Thresholds = {}
    for signal, values in signals.items():
        if "abstain" in SIGNALS[signal].shares:
            highest = [rounded_quantile(of_target, 1.0) for of_target in values.T]
            gate[signal] = {"abstain": by_target(highest, targets)}
    return gate


def promised_gate(
    predictor: Predictor, assessment: Assessment, sample: Sample, request: CalibrationRequest
) -> tuple[Thresholds, Certificate]:
    """Fits a gate whose threshold on the rule's risk provably keeps `max_error`."""
    rule, targets, truth = predictor.rule, predictor.head.targets, sample.data.truth
    wrong = rule.errors(assessment.estimate, truth)
    assert wrong is not None
    max_miss = missed_classes(request, predictor.head.classes)
    _require_found(max_miss, truth, wrong, predictor.head.classes)
    gate: dict[str, Any]
    if request.gate is None:
        gate = _pilot_gate(predictor, assessment, sample.split[0], request)
    else:
        gate = copy.deepcopy(dict(request.gate))

    before = Gate(gate, predictor.signals, targets)
    may_trade = before.decide(assessment.matrix).levels.max(axis=1) == TRADE
    for hold in assessment.gate_result.holds:
        may_trade &= ~hold.rows
    signal, units = rule.risk_signal, np.array(rule.risk_units())
    risk = (assessment.signals[signal] / units).max(axis=1)
    trials = Trials(np.where(may_trade, risk, np.inf), wrong, truth, sample.dependence)
    region = certify_risk(trials, sample.split, request, max_miss, rule.loosest_promise)

    stated = np.array(before.thresholds[before.spans[signal]], float)[:, REDUCE]
    limits = np.fmin(region.risk * units, stated).tolist()
    gate.setdefault(signal, {})["reduce"] = by_target(limits, targets)
    if request.gate is None:
        # These lie outside the trade region, so every row may inform them.
        if "human-review" in SIGNALS[signal].shares:
            halfway = rounded_quantile(risk, (1 + np.mean(risk <= region.risk)) / 2)
            limits = (max(region.risk, halfway) * units).tolist()
            gate[signal]["human-review"] = by_target(limits, targets)
        if "novelty" in gate:
            usual = rounded_quantile(assessment.signals["novelty"], _NEVER_ABSTAINING)
            gate["novelty"]["abstain"] = max(gate["novelty"]["abstain"], usual)
    return gate, region


def _pilot_gate(
    predictor: Predictor, assessment: Assessment, pilot: Ints, request: CalibrationRequest
) -> dict[str, Any]:
    """Fits the thresholds on the other signals, from the rows that don't test the promise."""
    signals = {signal: values[pilot] for signal, values in assessment.signals.items()}
    gate: dict[str, Any] = usual_gate(signals, predictor, request)
    novelty = predictor.signals.get("novelty")
    if isinstance(novelty, Novelty):
        # The pilot rows are few, and one odd picture among them would let spoilt ones trade.
        line = max(novelty.line, rounded_quantile(signals["novelty"], SURELY_USUAL))
        gate["novelty"]["human-review"] = min(gate["novelty"]["human-review"], line)
    return gate


def missed_classes(request: CalibrationRequest, classes: Sequence[str]) -> dict[int, float]:
    """Gives the limits of `max_miss` by the position of their class."""
    return {
        class_named("max_miss", name, classes, CalibrationError): limit
        for name, limit in request.max_miss.items()
    }


def _require_found(
    max_miss: Mapping[int, float], truth: Array, wrong: Array, classes: Sequence[str]
) -> None:
    for position in max_miss:
        of_class = truth == position
        if wrong[of_class].all():
            raise UnprovenError(
                f"The model labels none of the {of_class.sum()} rows of "
                f"{quoted(classes[position])} rightly",
                "`max_miss=` could be met only by trading almost nothing. Train a model that finds "
                "this class, or give rows that hold it.",
            )
