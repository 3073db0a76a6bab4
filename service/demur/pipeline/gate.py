"""Turns signals into decisions, and says why. Every doubt ends on the cautious side."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Floats, Ints
from demur.pipeline.replies import ABSTAIN, DECISIONS, REDUCE, REVIEW, TRADE, Prediction, Reason
from demur.pipeline.signals.signal import Signal
from demur.pipeline.subgroups import NONE, Numbers
from demur.pipeline.tasks.task import Hold
from demur.pipeline.thresholds import NO_LIMIT, as_limits

NO_GATE, NO_PROMISE = "no-gate", "no-promise"


class Verdict(NamedTuple):
    levels: Array  # (rows, columns): what each signal asks for, as an index into DECISIONS
    decisions: Array  # (rows,)
    subgroups: Numbers
    holds: Sequence[Hold]


class Gate:
    """It judges a matrix, in which each signal has the columns `spans[name]`.

    Where `subgroups` have thresholds of their own, no row trades but by those. `thresholds` then
    only say which of the other rows are too strange for a person to be asked.
    """

    def __init__(
        self,
        thresholds: Mapping[str, Any],
        signals: Mapping[str, Signal],
        targets: Sequence[str],
        subgroups: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self._signals, self._several = signals, len(targets) > 1
        self.columns: list[tuple[str, str | None]] = []
        self.spans: dict[str, slice] = {}
        for name, signal in signals.items():
            start = len(self.columns)
            self.columns += [(name, it) for it in targets] if signal.of_outputs else [(name, None)]
            self.spans[name] = slice(start, len(self.columns))
        stated = np.array([as_limits(it, self.columns) for it in (thresholds, *subgroups)])
        may_trade = np.array([(it < NO_LIMIT).any() for it in stated])
        stated[~may_trade] = stated[0]
        may_trade[0] &= not subgroups
        self.is_set = bool(may_trade[0])  # and the same for every row
        self._boldest = np.where(may_trade, TRADE, REVIEW).astype(np.int8)
        self._unset = NO_PROMISE if subgroups else NO_GATE
        # A missing threshold takes the next one's value, so that counting those passed works.
        limits = np.minimum.accumulate(stated[:, ::-1], axis=1)[:, ::-1]
        self._limits = limits.transpose(1, 2, 0).copy()  # (reduce to abstain, columns, subgroups)
        self._by_column: list[list[float]] = limits[0].T.tolist()
        # By subgroup and column, the threshold of each decision. `trade` has none.
        self._thresholds = [
            [[None, *(it if it < NO_LIMIT else None for it in own)] for own in table.T.tolist()]
            for table in limits
        ]
        self.thresholds = self._thresholds[0]

    def decide(
        self, signals: Floats, subgroups: Numbers = NONE, holds: Sequence[Hold] = ()
    ) -> Verdict:
        # Counting down from abstain, because NaN compares false with everything.
        within = self._limits[..., subgroups] >= signals.T
        levels = np.subtract.reduce(within.view(np.int8), 0, initial=ABSTAIN)
        decisions = np.maximum.reduce(levels, 0)
        if not self.is_set:
            decisions = np.maximum(decisions, self._boldest[subgroups])
        for hold in holds:
            decisions[hold.rows & (decisions < hold.level)] = hold.level
        return Verdict(levels.T, decisions, subgroups, holds)

    def sizes(self, signals: Floats, verdict: Verdict) -> Floats:
        """For `reduce`, the square of the smallest of the thresholds over their signals."""
        ratios = np.fmin.reduce(self._limits[0][:, verdict.subgroups] / signals.T, 0, initial=1.0)
        return np.where(verdict.decisions <= REDUCE, ratios * ratios, 0.0)

    def mark(
        self, predictions: list[Prediction], rows: Floats, signals: Floats, verdict: Verdict
    ) -> None:
        """Gives each row that doesn't trade its decision, size and reasons."""
        (held,) = verdict.decisions.nonzero()
        if not len(held):
            return
        decisions, sizes = verdict.decisions[held].tolist(), self.sizes(signals, verdict)[held]
        for row, decision, size in zip(held.tolist(), decisions, sizes.tolist(), strict=True):
            predictions[row].decision, predictions[row].size = DECISIONS[decision], size
        for hold in verdict.holds:
            _give_reasons(predictions, hold)
        subgroups = verdict.subgroups
        numbers = np.zeros(len(rows), int) if isinstance(subgroups, slice) else subgroups
        levels = verdict.levels
        if self._several:
            levels = self._worst_targets(levels, signals, numbers)
        for name, span in self.spans.items():
            fired, columns = levels[:, span].nonzero()
            if len(fired):
                columns += span.start
                found = (numbers[fired], columns, levels[fired, columns], signals[fired, columns])
                features = self._signals[name].blame(rows, fired, found[-1])
                reasons = map(self._reason, *(it.tolist() for it in found), features)
                for row, reason in zip(fired.tolist(), reasons, strict=True):
                    predictions[row].reasons.append(reason)
        for row in () if self.is_set else self._boldest[numbers].nonzero()[0].tolist():
            predictions[row].reasons.append(Reason(self._unset, "human-review"))

    def mark_one(self, prediction: Prediction, row: Floats, signals: list[float]) -> None:
        """`decide` and `mark` for a single row with finite signals, where the gate is set."""
        levels, smallest = list(map(bisect_left, self._by_column, signals)), 1.0
        if decision := max(levels):
            for column in compress(count(), levels):
                value = signals[column]
                (feature,) = self._signals[self.columns[column][0]].blame(row, [0], [value])
                prediction.reasons.append(self._reason(0, column, levels[column], value, feature))
                smallest = min(smallest, self._by_column[column][0] / value)
            prediction.decision = DECISIONS[decision]
            prediction.size = smallest * smallest if decision == REDUCE else 0.0

    def _worst_targets(self, levels: Array, signals: Floats, subgroups: Ints) -> Array:
        """Keeps each signal's target that is at the highest level, and furthest past it."""
        limits = self._limits[levels - 1, np.arange(len(self.columns)), subgroups[:, None]]
        excess = np.nan_to_num(signals / limits, nan=np.inf)
        excess[~np.isfinite(signals)] = np.inf
        kept = levels.copy()
        for span in self.spans.values():
            worst = np.lexsort((excess[:, span], levels[:, span]))[:, -1:]
            kept[:, span] *= np.arange(span.stop - span.start) == worst
        return kept

    def _reason(self, subgroup: int, column: int, level: int, value: float, feature: Any) -> Reason:
        name, target = self.columns[column]
        finite, limit = (
            value if value < math.inf else None,
            self._thresholds[subgroup][column][level],
        )
        named = target if target and self._several else UNSET
        return Reason(name, DECISIONS[level], finite, limit, feature, named)


def _give_reasons(predictions: list[Prediction], hold: Hold) -> None:
    numbers = np.array(np.broadcast_arrays(hold.values, hold.thresholds)).T[hold.rows].tolist()
    for row, pair in zip(hold.rows.nonzero()[0].tolist(), numbers, strict=True):
        value, threshold = (it if it < math.inf else None for it in pair)
        predictions[row].reasons.append(Reason(hold.code, DECISIONS[hold.level], value, threshold))
