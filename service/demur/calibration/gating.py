"""Sets the gate's thresholds from held-out rows, with or without a promise."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.calibration.promise import certify_risk, certify_twice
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


class Outcomes(NamedTuple):
    """What becomes of labelled rows under one gate."""

    traded: Bools
    wrong: Bools


@dataclass(frozen=True)
class _OpenGate:
    """A gate that lacks only its limit on the rule's risk, with the rows that are to prove one."""

    thresholds: dict[str, Any]
    risk: Floats  # of each row's worst target, in the rule's units
    trials: Trials
    max_miss: dict[int, float]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        assessment: Assessment,
        sample: Sample,
        request: CalibrationRequest,
    ) -> Self:
        rule, head, truth = predictor.rule, predictor.head, sample.data.truth
        wrong = rule.errors(assessment.estimate, truth)
        assert wrong is not None
        max_miss = missed_classes(request, head.classes)
        _require_found(max_miss, truth, wrong, head.classes)
        if request.gate is None:
            thresholds = _pilot_gate(predictor, assessment, sample.split[0], request)
        else:
            thresholds = dict(request.gate)
        levels = Gate(thresholds, predictor.signals, head.targets).decide(assessment.matrix).levels
        may_trade = levels.max(axis=1) == TRADE
        for hold in assessment.gate_result.holds:
            may_trade &= ~hold.rows
        risk = (assessment.signals[rule.risk_signal] / rule.risk_units()).max(axis=1)
        trials = Trials(np.where(may_trade, risk, np.inf), wrong, truth, sample.dependence)
        return cls(thresholds, risk=risk, trials=trials, max_miss=max_miss)


def promised_gate(
    predictor: Predictor, assessment: Assessment, sample: Sample, request: CalibrationRequest
) -> Thresholds:
    """Fits a gate whose threshold on the rule's risk provably keeps `max_error`."""
    rule, open_gate = predictor.rule, _OpenGate.of(predictor, assessment, sample, request)
    limit = certify_risk(
        open_gate.trials, sample.split, request, open_gate.max_miss, rule.loosest_promise
    )
    gate = _trading_up_to(limit, open_gate.thresholds, predictor)
    if request.gate is None:
        # These lie outside the trade region, so every row may inform them.
        signal, risk = rule.risk_signal, open_gate.risk
        if "human-review" in SIGNALS[signal].shares:
            halfway = rounded_quantile(risk, (1 + np.mean(risk <= limit)) / 2)
            limits = np.multiply(max(limit, halfway), rule.risk_units()).tolist()
            gate[signal]["human-review"] = by_target(limits, predictor.head.targets)
        if "novelty" in gate:
            usual = rounded_quantile(assessment.signals["novelty"], _NEVER_ABSTAINING)
            gate["novelty"]["abstain"] = max(gate["novelty"]["abstain"], usual)
    return gate


def narrowed_gate(
    predictor: Predictor,
    assessment: Assessment,
    sample: Sample,
    request: CalibrationRequest,
    promised: Thresholds,
    outcomes_under: Callable[[Thresholds], Outcomes],
) -> Thresholds | None:
    """Narrows what `promised_gate` gave until other outcomes keep the promise too, if they can."""
    open_gate = _OpenGate.of(predictor, assessment, sample, request)

    def others_at(limit: float) -> Trials:
        traded, wrong = outcomes_under(_trading_up_to(limit, promised, predictor))
        return replace(open_gate.trials, risk=np.where(traded, limit, np.inf), wrong=wrong)

    limit = certify_twice(open_gate.trials, others_at, sample.split, request, open_gate.max_miss)
    return None if limit is None else _trading_up_to(limit, promised, predictor)


def _trading_up_to(risk: float, gate: Mapping[str, Any], predictor: Predictor) -> dict[str, Any]:
    """Returns a copy of a gate under which no row trades above this risk, in the rule's units."""
    rule, targets = predictor.rule, predictor.head.targets
    before = Gate(gate, predictor.signals, targets)
    stated = np.array(before.thresholds[before.spans[rule.risk_signal]], float)[:, REDUCE]
    limits = np.fmin(np.multiply(risk, rule.risk_units()), stated).tolist()
    narrowed = copy.deepcopy(dict(gate))
    narrowed.setdefault(rule.risk_signal, {})["reduce"] = by_target(limits, targets)
    return narrowed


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
