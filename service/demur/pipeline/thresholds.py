"""The gate's thresholds: checked where a person states them, and otherwise fitted to rows."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.core.maths.quantiles import rounded_quantile
from demur.core.records import Thresholds
from demur.core.replies import DECISIONS
from demur.errors import GateError, quoted
from demur.signals import SIGNALS

# Stands for "no threshold": only an infinite or NaN signal gets past it.
NO_LIMIT = sys.float_info.max
_WITH_AN_EDGE = "Use [loss_chance] if you calibrate with `edge=`, and [risk] if not"


def as_limits(thresholds: Mapping[str, Any], columns: Sequence[tuple[str, str | None]]) -> Floats:
    """Checks a gate's thresholds, and returns them as a table of (decisions, columns).

    The decisions are reduce, human-review and abstain. A column is a signal with its target.
    """
    limits = np.full((3, len(columns)), NO_LIMIT)
    for signal, by_decision in thresholds.items():
        column_of = {
            target: index for index, (name, target) in enumerate(columns) if name == signal
        }
        _check_section(signal, by_decision, is_computed=bool(column_of))
        for decision, value in by_decision.items():
            for target, limit in _read_threshold(signal, decision, value, column_of).items():
                limits[DECISIONS.index(decision) - 1, column_of[target]] = limit
        for column in column_of.values():
            stated = limits[limits[:, column] < NO_LIMIT, column]
            if (np.diff(stated) < 0).any():
                raise GateError(
                    f"The gate's thresholds under [{signal}] are out of order. They must satisfy "
                    f"reduce <= human-review <= abstain, and are {dict(by_decision)}."
                )
    return limits


def _check_section(signal: str, by_decision: object, is_computed: bool) -> None:
    if signal not in SIGNALS or not isinstance(by_decision, Mapping):
        *others, last = (f"[{name}]" for name in SIGNALS)
        raise GateError(
            f"The gate has {quoted(signal)} where a signal's section belongs. "
            f"Put thresholds under {', '.join(others)} or {last}. "
            "If a later release of Demur wrote this gate, upgrade."
        )
    if by_decision and not is_computed:
        remedy = "Export with `data=`" if SIGNALS[signal].file else _WITH_AN_EDGE
        raise GateError(
            f"The gate has a threshold on {signal}, which this bundle can't compute. "
            f"{remedy}, or remove [{signal}]."
        )


def _read_threshold(
    signal: str, decision: str, value: object, targets: Collection[str | None]
) -> dict[str | None, float]:
    """Returns a threshold for each target that it applies to. A single number applies to all."""
    if decision not in DECISIONS[1:]:
        raise GateError(
            f"The gate has {quoted(decision)} under [{signal}]. "
            "The thresholds are reduce, human-review and abstain."
        )
    where = f"The gate's {decision} under [{signal}]"
    stated = value if isinstance(value, Mapping) else dict.fromkeys(targets, value)
    limits = {}
    for target, limit in stated.items():
        if target not in targets:
            known = ", ".join(quoted(name) for name in targets if name)
            advice = f"The targets are {known}." if known else "Give a single number."
            raise GateError(f"{where} names the target {quoted(target)}. {advice}")
        limits[target] = _number(limit, where)
    return limits


def _number(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise GateError(f"{where} is {quoted(value)}. Give a finite number, 0 or above.")
    return float(value)


def fitted(
    signals: Mapping[str, Floats], targets: Sequence[str], under_promise: bool = False
) -> Thresholds:
    """Returns the thresholds that hold back each signal's set shares of rows like these."""
    thresholds: Thresholds = {}
    for name, values in signals.items():
        shares = SIGNALS[name].shares_under_promise if under_promise else SIGNALS[name].shares
        thresholds[name] = {}
        for decision, share in shares.items():
            # The worst target decides, so each gets its part of the rows to hold back.
            limits = [
                rounded_quantile(column, 1 - (1 - share) / values.shape[1]) for column in values.T
            ]
            thresholds[name][decision] = by_target(limits, targets)
    return thresholds


def by_target(limits: Sequence[float], targets: Sequence[str]) -> float | dict[str, float]:
    """Returns a threshold as a bundle stores it: one number, or one for each target."""
    return limits[0] if len(limits) == 1 else dict(zip(targets, limits, strict=True))
