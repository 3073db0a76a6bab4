"""Turns signals into decisions, and says why. Every doubt ends on the cautious side."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import compress, count, starmap
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.reasons import Reasons, alike, finite
from demur.core.replies import (
    ABSTAIN,
    DECISIONS,
    REDUCE,
    REVIEW,
    TRADE,
    Prediction,
    Reason,
)
from demur.core.subgroups import NONE, Numbers
from demur.heads.task import Hold
from demur.pipeline.thresholds import NO_LIMIT, as_limits
from demur.signals.signal import Signal

NO_GATE, NO_PROMISE, INVALID_OUTPUT = "no-gate", "no-promise", "invalid-output"


class Verdict(NamedTuple):
    levels: Array  # (rows, columns): what each signal asks for, as an index into DECISIONS
    decisions: Array  # (rows,) of int8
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
        by_decision = [
            [[None, *(it if it < NO_LIMIT else None for it in own)] for own in table.T.tolist()]
            for table in limits
        ]
        self.thresholds = by_decision[0]
        # By the same and by decision, what a reason says whatever its row.
        words = [list(starmap(self._words_of, enumerate(own))) for own in by_decision]
        self._words, self._lone_words = np.array(words, object), words[0]
        self._ends = np.array([span.stop for span in self.spans.values()])
        self._of_outputs = np.array([signals[name].of_outputs for name, _ in self.columns])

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
        if not np.count_nonzero(verdict.decisions):
            return np.ones(len(signals))
        ratios = np.fmin.reduce(self._limits[0][:, verdict.subgroups] / signals.T, 0, initial=1.0)
        return np.where(verdict.decisions <= REDUCE, ratios * ratios, 0.0)

    def reasons(self, rows: Floats, signals: Floats, verdict: Verdict, valid: Bools) -> Reasons:
        """A row that isn't `valid` has none from a signal of the members' outputs."""
        found, subgroups, levels = Reasons(), verdict.subgroups, verdict.levels
        if not np.count_nonzero(verdict.decisions):
            return found
        numbers = np.zeros(len(rows), int) if isinstance(subgroups, slice) else subgroups
        if self._several:
            levels = self._worst_targets(levels, signals, numbers)
        if np.count_nonzero(valid) < len(valid):
            levels = levels * (valid[:, None] | ~self._of_outputs)
            found.add(alike(~valid, INVALID_OUTPUT, "abstain"))
        for it in verdict.holds:
            shown = np.broadcast_arrays(it.values, it.thresholds)
            found.add(alike(it.rows, it.code, DECISIONS[it.level], *shown))
        found.add(self._of_signals(rows, signals, levels, numbers))
        if not self.is_set:
            found.add(alike(self._boldest[numbers], self._unset, "human-review"))
        return found

    def _of_signals(self, rows: Floats, signals: Floats, levels: Array, numbers: Ints) -> Reasons:
        columns, fired = levels.T.nonzero()
        values, levels = signals[fired, columns], levels[fired, columns]
        features: list[Any] = []
        ends = columns.searchsorted(self._ends).tolist()
        for signal, end in zip(self._signals.values(), ends, strict=True):
            if (start := len(features)) < end:
                features += signal.blame(rows, fired[start:end], values[start:end])
        words = self._words[numbers[fired], columns, levels]
        codes, decisions, limits, targets = words.T.tolist()
        return Reasons(fired.tolist(), codes, decisions, finite(values), limits, features, targets)

    def mark_one(self, prediction: Prediction, row: Floats, signals: list[float]) -> int:
        """`decide`, `sizes` and `reasons` for one row with finite signals, if the gate is set."""
        levels, smallest = list(map(bisect_left, self._by_column, signals)), 1.0
        if decision := max(levels):
            for column in compress(count(), levels):
                code, asked, limit, target = self._lone_words[column][levels[column]]
                (feature,) = self._signals[code].blame(row, [0], [value := signals[column]])
                prediction.reasons.append(Reason(code, asked, value, limit, feature, target))
                smallest = min(smallest, self._by_column[column][0] / value)
            prediction.decision = DECISIONS[decision]
            prediction.size = smallest * smallest if decision == REDUCE else 0.0
        return decision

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

    def _words_of(self, column: int, thresholds: list[float | None]) -> list[tuple[Any, ...]]:
        name, target = self.columns[column]
        named = target if target and self._several else UNSET
        return [(name, *it, named) for it in zip(DECISIONS, thresholds, strict=True)]
