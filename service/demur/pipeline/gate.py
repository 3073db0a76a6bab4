"""Turns signals into decisions, and says why. Every doubt ends on the cautious side."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Floats
from demur.pipeline.replies import ABSTAIN, DECISIONS, REDUCE, REVIEW, TRADE, Prediction, Reason
from demur.pipeline.signals.signal import Signal
from demur.pipeline.thresholds import NO_LIMIT, as_limits


class Verdict(NamedTuple):
    levels: Array  # (rows, columns): what each signal asks for, as an index into DECISIONS
    decisions: Array  # (rows,)


class Gate:
    """It judges a matrix, in which each signal has the columns `spans[name]`."""

    def __init__(
        self, thresholds: Mapping[str, Any], signals: Mapping[str, Signal], targets: Sequence[str]
    ) -> None:
        self._signals, self._several = signals, len(targets) > 1
        self.columns: list[tuple[str, str | None]] = []
        self.spans: dict[str, slice] = {}
        for name, signal in signals.items():
            start = len(self.columns)
            self.columns += [(name, it) for it in targets] if signal.of_outputs else [(name, None)]
            self.spans[name] = slice(start, len(self.columns))
        limits = as_limits(thresholds, self.columns)
        self.is_set = bool((limits < NO_LIMIT).any())
        # A missing threshold takes the next one's value, so that counting those passed works.
        self._limits = np.minimum.accumulate(limits[::-1])[::-1, :, None].copy()
        self._by_column: list[list[float]] = self._limits[..., 0].T.tolist()
        # By column, the threshold of each decision. `trade` has none.
        self.thresholds = [
            [None, *(it if it < NO_LIMIT else None for it in own)] for own in self._by_column
        ]

    def decide(self, signals: Floats) -> Verdict:
        # Counting down from abstain, because NaN compares false with everything.
        levels = np.subtract.reduce((self._limits >= signals.T).view(np.int8), 0, initial=ABSTAIN)
        boldest = TRADE if self.is_set else REVIEW
        return Verdict(levels.T, np.maximum.reduce(levels, 0, initial=boldest))

    def mark(
        self, predictions: list[Prediction], rows: Floats, signals: Floats, verdict: Verdict
    ) -> None:
        """Gives each row that doesn't trade its decision, size and reasons."""
        (held,) = verdict.decisions.nonzero()
        if not len(held):
            return
        smallest = np.fmin.reduce(self._limits[0] / signals.T, 0, initial=1.0)[held].tolist()
        for row, decision, ratio in zip(
            held.tolist(), verdict.decisions[held].tolist(), smallest, strict=True
        ):
            _hold(predictions[row], decision, ratio)
        levels = self._worst_targets(verdict.levels, signals) if self._several else verdict.levels
        for name, span in self.spans.items():
            fired, columns = levels[:, span].nonzero()
            if len(fired):
                columns += span.start
                found = (columns, levels[fired, columns], signals[fired, columns])
                features = self._signals[name].blame(rows, fired)
                reasons = map(self._reason, *(it.tolist() for it in found), features)
                for row, reason in zip(fired.tolist(), reasons, strict=True):
                    predictions[row].reasons.append(reason)
        for prediction in () if self.is_set else predictions:
            prediction.reasons.append(Reason("no-gate", "human-review"))

    def mark_one(self, prediction: Prediction, row: Floats, signals: list[float]) -> None:
        """`decide` and `mark` for a single row with finite signals, where the gate is set."""
        levels, smallest = list(map(bisect_left, self._by_column, signals)), 1.0
        if decision := max(levels):
            for column in compress(count(), levels):
                (feature,) = self._signals[self.columns[column][0]].blame(row, [0])
                value = signals[column]
                prediction.reasons.append(self._reason(column, levels[column], value, feature))
                smallest = min(smallest, self._by_column[column][0] / value)
            _hold(prediction, decision, smallest)

    def _worst_targets(self, levels: Array, signals: Floats) -> Array:
        """Keeps each signal's target that is at the highest level, and furthest past it."""
        limits = np.array(self.thresholds, float)[np.arange(len(self.columns)), levels]
        excess = np.nan_to_num(signals / limits, nan=np.inf)
        excess[~np.isfinite(signals)] = np.inf
        kept = levels.copy()
        for span in self.spans.values():
            worst = np.lexsort((excess[:, span], levels[:, span]))[:, -1:]
            kept[:, span] *= np.arange(span.stop - span.start) == worst
        return kept

    def _reason(self, column: int, level: int, value: float, feature: Any) -> Reason:
        name, target = self.columns[column]
        finite, limit = value if value < math.inf else None, self.thresholds[column][level]
        named = target if target and self._several else UNSET
        return Reason(name, DECISIONS[level], finite, limit, feature, named)


def _hold(prediction: Prediction, decision: int, ratio: float) -> None:
    """`ratio` is the smallest of the signals' `reduce` thresholds over their values."""
    prediction.decision = DECISIONS[decision]
    prediction.size = ratio * ratio if decision == REDUCE else 0.0
