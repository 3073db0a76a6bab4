"""The gate's thresholds: checked where a person states them, and otherwise fitted to rows."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import Thresholds
from demur.core.replies import DECISIONS
from demur.errors import GateError, quoted
from demur.signals import SIGNALS

# Stands for "no threshold": only an infinite or NaN signal gets past it.
NO_LIMIT = sys.float_info.max
_WITH_AN_EDGE = "Use [loss_chance] with `demur calibrate --edge` and [risk] without it"


def as_limits(thresholds: Mapping[str, Any], columns: Sequence[tuple[str, str | None]]) -> Floats:
    """(reduce to abstain, columns), where a column is a signal with its target."""
    limits = np.full((3, len(columns)), NO_LIMIT)
    for signal, by_decision in thresholds.items():
        if signal not in SIGNALS or not isinstance(by_decision, Mapping):
            *others, last = (f"[{name}]" for name in SIGNALS)
            raise GateError(
                f"The gate has {quoted(signal)} where a signal's section belongs. "
                f"Put thresholds under {', '.join(others)} or {last}."
            )
        own = {target: at for at, (name, target) in enumerate(columns) if name == signal}
        if by_decision and not own:
            remedy = "Export with --data" if SIGNALS[signal].file else _WITH_AN_EDGE
            raise GateError(
                f"The gate has a threshold on {signal}, which this bundle can't compute. "
                f"{remedy}, or remove [{signal}]."
            )
        for decision, value in by_decision.items():
            if decision not in DECISIONS[1:]:
                raise GateError(
                    f"The gate has {quoted(decision)} under [{signal}]. "
                    "The thresholds are reduce, human-review and abstain."
                )
            where = f"The gate's {decision} under [{signal}]"
            stated = value if isinstance(value, Mapping) else dict.fromkeys(own, value)
            for target, limit in stated.items():
                if target not in own:
                    known = ", ".join(quoted(name) for name in own if name)
                    advice = f"The targets are {known}." if known else "Give a single number."
                    raise GateError(f"{where} names the target {quoted(target)}. {advice}")
                limits[DECISIONS.index(decision) - 1, own[target]] = _number(limit, where)
        if any((np.diff(it[it < NO_LIMIT]) < 0).any() for it in limits.T[[*own.values()]]):
            raise GateError(
                f"The gate's thresholds under [{signal}] are out of order. "
                f"They must satisfy reduce <= human-review <= abstain, and are {dict(by_decision)}."
            )
    return limits


def _number(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise GateError(f"{where} is {quoted(value)}. Give a finite number, 0 or above.")
    return float(value)


def fitted(
    signals: Mapping[str, Floats], targets: Sequence[str], under_promise: bool = False
) -> Thresholds:
    """They hold back each signal's set shares of rows like these."""
    thresholds: Thresholds = {}
    for name, values in signals.items():
        shares = SIGNALS[name].shares_under_promise if under_promise else SIGNALS[name].shares
        thresholds[name] = {}
        for decision, share in shares.items():
            # The worst target decides, so each gets its part of the rows to hold back.
            limits = [quantile(column, 1 - (1 - share) / values.shape[1]) for column in values.T]
            thresholds[name][decision] = by_target(limits, targets)
    return thresholds


def by_target(limits: Sequence[float], targets: Sequence[str]) -> float | dict[str, float]:
    return limits[0] if len(limits) == 1 else dict(zip(targets, limits, strict=True))


def quantile(values: Floats, share: float) -> float:
    """Rounded up to four digits, so that rounding alone can't lift a tied row over it."""
    value = float(np.quantile(values[np.isfinite(values)], share, method="higher"))
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return float(f"{(math.floor(value / step + 0.5) + 1) * step:.4g}")
