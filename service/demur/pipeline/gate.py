"""Turns signals into decisions. Every doubt ends on the cautious side."""

import math
import sys
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from demur.arrays import Array, Floats
from demur.errors import GateError, quoted

Decision: TypeAlias = Literal["trade", "reduce", "human-review", "abstain"]
DECISIONS: tuple[Decision, ...] = ("trade", "reduce", "human-review", "abstain")
TRADE, REDUCE, REVIEW, ABSTAIN = range(4)
SIGNALS = ("disagreement", "risk", "novelty")

# signal -> decision -> one threshold, or one for each target
Thresholds: TypeAlias = dict[str, dict[str, float | dict[str, float]]]

# Stands for "no threshold": only an infinite or NaN signal gets past it.
_UNSET = sys.float_info.max


@dataclass(slots=True)
class Verdict:
    levels: Array  # (rows, columns): what each signal asks for, as an index into DECISIONS
    decisions: Array  # (rows,)


class Gate:
    """Judges signals laid out as columns: disagreement by target, risk by target, novelty."""

    def __init__(
        self, thresholds: Mapping[str, Any], targets: Sequence[str], has_novelty: bool
    ) -> None:
        self.columns: list[tuple[str, str | None]] = [
            (signal, target) for signal in SIGNALS[:2] for target in targets
        ]
        if has_novelty:
            self.columns.append(("novelty", None))
        self._limits = np.full((3, 1, len(self.columns)), _UNSET)
        for signal, by_decision in thresholds.items():
            self._set_signal(signal, by_decision)
        self.is_set = bool((self._limits < _UNSET).any())
        # A missing threshold takes the next one's value, so that counting those passed works.
        self._limits = np.minimum.accumulate(self._limits[::-1])[::-1].copy()
        self._listed: list[list[float]] = self._limits[:, 0].tolist()
        self._by_column: list[list[float]] = self._limits[:, 0].T.tolist()

    def decide(self, signals: Floats) -> Verdict:
        # Counting down from abstain, because NaN compares false with everything.
        within = self._limits.swapaxes(1, 2) >= signals.T
        levels = np.subtract.reduce(within.view(np.int8), 0, initial=ABSTAIN)
        boldest = TRADE if self.is_set else REVIEW
        return Verdict(levels.T, np.maximum.reduce(levels, 0, initial=boldest))

    def levels(self, signals: Sequence[float]) -> list[int]:
        """What `decide` gives for one row."""
        return [
            bisect_left(limits, signal) if signal == signal else ABSTAIN
            for limits, signal in zip(self._by_column, signals, strict=True)
        ]

    def threshold(self, level: int, column: int) -> float | None:
        limit = self._listed[level - 1][column]
        return None if limit == _UNSET else limit

    def size(self, decision: int, signals: Sequence[float]) -> float:
        """The multiplier for the caller's position, from one row's decision and signals."""
        if decision != REDUCE:
            return float(decision == TRADE)
        smallest = 1.0
        for limit, signal in zip(self._listed[0], signals, strict=True):
            if signal * smallest > limit:
                smallest = limit / signal
        return smallest * smallest

    @np.errstate(all="ignore")
    def sizes(self, decisions: Array, signals: Floats) -> Floats:
        """`size` for many rows."""
        smallest = np.fmin.reduce(self._limits[0].T / signals.T, 0, initial=1.0)
        sizes: Floats = np.where(decisions > REDUCE, 0.0, smallest * smallest)
        return sizes

    def _set_signal(self, signal: str, by_decision: object) -> None:
        if signal not in SIGNALS or not isinstance(by_decision, Mapping):
            raise GateError(
                f"The gate has {quoted(signal)} where a signal's section belongs. "
                "Put thresholds under [disagreement], [risk] or [novelty]."
            )
        columns = {target: i for i, (name, target) in enumerate(self.columns) if name == signal}
        if by_decision and not columns:
            raise GateError(
                "The gate has a threshold on novelty, which this bundle can't compute. "
                "Export with --data, or remove [novelty]."
            )
        for decision, value in by_decision.items():
            if decision not in DECISIONS[1:]:
                raise GateError(
                    f"The gate has {quoted(decision)} under [{signal}]. "
                    "The thresholds are reduce, human-review and abstain."
                )
            by_target = value if isinstance(value, Mapping) else dict.fromkeys(columns, value)
            for target, limit in by_target.items():
                where = f"The gate's {decision} under [{signal}]"
                if target not in columns:
                    known = ", ".join(quoted(name) for name in columns if name)
                    advice = f"The targets are {known}." if known else "Give a single number."
                    raise GateError(f"{where} names the target {quoted(target)}. {advice}")
                self._limits[DECISIONS.index(decision) - 1, 0, columns[target]] = _number(
                    limit, where
                )
        for column in columns.values():
            limits = [limit for limit in self._limits[:, 0, column] if limit < _UNSET]
            if limits != sorted(limits):
                raise GateError(
                    f"The gate's thresholds under [{signal}] are out of order. "
                    "They must satisfy reduce <= human-review <= abstain."
                )


def _number(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise GateError(f"{where} is {quoted(value)}. Give a finite number, 0 or above.")
    return float(value)
