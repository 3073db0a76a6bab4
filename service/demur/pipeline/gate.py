"""Turns signals into decisions, and says why. Every doubt ends on the cautious side."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.batch import Batch
from demur.core.reasons import Hold, Reasons, finite_or_none
from demur.core.replies import ABSTAIN, DECISIONS, REDUCE, REVIEW, TRADE, Prediction, Reason
from demur.core.subgroups import NONE, Numbers
from demur.pipeline.thresholds import NO_LIMIT, as_limits
from demur.signals.signal import Signal

NO_GATE = "no-gate"
NO_PROMISE = "no-promise"
INVALID_OUTPUT = "invalid-output"

# A signal's name, with a target's name if the signal has a value for each target.
Column: TypeAlias = tuple[str, str | None]


class GateResult(NamedTuple):
    """What the gate decided for a batch. A decision or a level is an index into DECISIONS."""

    levels: Array  # (rows, columns): the decision that each signal alone asks for
    decisions: Array  # (rows,)
    subgroups: Numbers
    holds: Sequence[Hold]


@dataclass(frozen=True)
class ThresholdTable:
    """A gate's thresholds as arrays. Subgroup 0 stands for a row that is in none.

    Attributes:
        limits: The thresholds of reduce, human-review and abstain, by column and subgroup.
        boldest: By subgroup, the best decision that a row can get.
    """

    limits: Floats
    boldest: Array

    @classmethod
    def from_settings(
        cls,
        columns: Sequence[Column],
        overall: Mapping[str, Any],
        by_subgroup: Sequence[Mapping[str, Any]],
    ) -> "ThresholdTable":
        """Checks thresholds as a manifest or a gate.toml holds them, and lays them out.

        Where subgroups have their own, no row trades but by those. The overall ones then only say
        which of the other rows are too strange for a person to be asked.
        """
        stated = np.array([as_limits(settings, columns) for settings in (overall, *by_subgroup)])
        may_trade = np.array([(limits < NO_LIMIT).any() for limits in stated])
        stated[~may_trade] = stated[0]
        if by_subgroup:
            may_trade[0] = False
        # A missing threshold takes the next one's value, so that counting those passed works.
        filled = np.minimum.accumulate(stated[:, ::-1], axis=1)[:, ::-1]
        return cls(
            limits=filled.transpose(1, 2, 0).copy(),
            boldest=np.where(may_trade, TRADE, REVIEW).astype(np.int8),
        )


class Gate:
    """Decides from a matrix of (rows, columns), in which a signal has the columns `spans[name]`."""

    def __init__(
        self,
        thresholds: Mapping[str, Any],
        signals: Mapping[str, Signal],
        targets: Sequence[str],
        subgroups: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.signals = signals
        self._has_several_targets = len(targets) > 1
        self.columns, self.spans = lay_out(signals, targets)
        self._table = ThresholdTable.from_settings(self.columns, thresholds, subgroups)
        # Whether there are thresholds to trade by, and the same ones for every row.
        self.is_set = bool(self._table.boldest[0] == TRADE)
        self._why_unset = NO_PROMISE if subgroups else NO_GATE

        self._reason_fields = self._tabulate_reasons()
        self._of_outputs = np.array([signals[name].of_outputs for name, _ in self.columns])
        self._overall_limits: list[list[float]] = self._table.limits[..., 0].T.tolist()

    def _tabulate_reasons(self) -> Array:
        """Gives a reason's code, decision, threshold and target, by level, column and subgroup."""
        limits = self._table.limits
        table = np.empty((4, len(DECISIONS), *limits.shape[1:]), object)
        codes, decisions, thresholds, targets = table
        for column, (name, target) in enumerate(self.columns):
            codes[:, column] = name
            targets[:, column] = target if target and self._has_several_targets else UNSET
        for level in (REDUCE, REVIEW, ABSTAIN):
            decisions[level] = DECISIONS[level]
            thresholds[level] = np.where(limits[level - 1] < NO_LIMIT, limits[level - 1], None)
        return table

    @property
    def thresholds(self) -> list[list[float | None]]:
        """By column, the overall threshold of each decision, of which `trade` never has one."""
        return [[None, *map(_shown_limit, limits)] for limits in self._overall_limits]

    def limits_of(self, decision: int) -> Floats:
        """Gives, by column and subgroup, the value past which a row gets this decision or worse."""
        limits: Floats = self._table.limits[decision - 1]
        return limits

    def decide(
        self, signals: Floats, subgroups: Numbers = NONE, holds: Sequence[Hold] = ()
    ) -> GateResult:
        """Gives each row the most cautious decision that any signal or hold asks for."""
        # Counting down from abstain, because NaN compares false with everything.
        within = self._table.limits[..., subgroups] >= signals.T
        levels = np.subtract.reduce(within.view(np.int8), 0, initial=ABSTAIN)
        decisions = np.maximum.reduce(levels, 0)
        if not self.is_set:
            decisions = np.maximum(decisions, self._table.boldest[subgroups])
        for hold in holds:
            decisions[hold.rows & (decisions < hold.level)] = hold.level
        return GateResult(levels=levels.T, decisions=decisions, subgroups=subgroups, holds=holds)

    def sizes(self, signals: Floats, gate_result: GateResult) -> Floats:
        """Sizes each row: 1 to trade, 0 to hold back, and (threshold / signal)² to reduce."""
        if not np.count_nonzero(gate_result.decisions):
            return np.ones(len(signals))
        reduce_limits = self._table.limits[0][:, gate_result.subgroups]
        smallest_ratio = np.fmin.reduce(reduce_limits / signals.T, 0, initial=1.0)
        return np.where(gate_result.decisions <= REDUCE, smallest_ratio * smallest_ratio, 0.0)

    def reasons(
        self, batch: Batch, signals: Floats, gate_result: GateResult, valid: Bools
    ) -> Reasons:
        """Says why each row is held back. An invalid output stands for the signals made of it."""
        reasons = Reasons()
        if not np.count_nonzero(gate_result.decisions):
            return reasons
        subgroups, levels = gate_result.subgroups, gate_result.levels
        if isinstance(subgroups, slice):
            subgroups = np.zeros(len(signals), int)
        if self._has_several_targets:
            levels = self._of_worst_targets(levels, signals, subgroups)
        if np.count_nonzero(valid) < len(valid):
            levels = np.where(valid[:, None] | ~self._of_outputs, levels, TRADE)
            reasons.add(Reasons.alike(~valid, INVALID_OUTPUT, "abstain"))
        for hold in gate_result.holds:
            values, thresholds = np.broadcast_arrays(hold.values, hold.thresholds)
            decision = DECISIONS[hold.level]
            reasons.add(Reasons.alike(hold.rows, hold.code, decision, values, thresholds))
        reasons.add(self._reasons_of_signals(batch, signals, levels, subgroups))
        if not self.is_set:
            may_not_trade = self._table.boldest[subgroups] > TRADE
            reasons.add(Reasons.alike(may_not_trade, self._why_unset, "human-review"))
        return reasons

    def _reasons_of_signals(
        self, batch: Batch, signals: Floats, levels: Array, subgroups: Ints
    ) -> Reasons:
        columns, rows = levels.T.nonzero()  # in the order of the columns
        values = signals[rows, columns]
        looked_up = self._reason_fields[:, levels[rows, columns], columns, subgroups[rows]]
        codes, decisions, thresholds, targets = looked_up.tolist()
        features: list[Any] = []
        for name, signal in self.signals.items():
            fired = slice(len(features), len(features) + codes.count(name))
            if fired.start == fired.stop:
                continue
            if signal.names_features:
                features += signal.blame(batch, rows[fired], values[fired])
            else:
                features += [UNSET] * (fired.stop - fired.start)
        return Reasons(
            rows=rows.tolist(),
            codes=codes,
            decisions=decisions,
            values=finite_or_none(values),
            thresholds=thresholds,
            features=features,
            targets=targets,
        )

    def _of_worst_targets(self, levels: Array, signals: Floats, subgroups: Ints) -> Array:
        """Keeps, for each signal, the target at the highest level that is furthest past it."""
        limits = self._table.limits[levels - 1, np.arange(len(self.columns)), subgroups[:, None]]
        excess = np.nan_to_num(signals / limits, nan=np.inf)
        excess[~np.isfinite(signals)] = np.inf
        kept = levels.copy()
        for span in self.spans.values():
            worst = np.lexsort((excess[:, span], levels[:, span]))[:, -1:]
            kept[:, span] *= np.arange(span.stop - span.start) == worst
        return kept

    def decide_one(self, prediction: Prediction, batch: Batch, signals: list[float]) -> int:
        """Does `decide`, `sizes` and `reasons` on the quick path, and fills in the prediction.

        It needs a gate that `is_set`, one target, and finite signals.
        """
        levels = list(map(bisect_left, self._overall_limits, signals))
        decision = max(levels)
        if decision == TRADE:
            return decision
        smallest_ratio = 1.0
        for column, level in enumerate(levels):
            if level == TRADE:
                continue
            code, _ = self.columns[column]
            signal, value, limits = (
                self.signals[code],
                signals[column],
                self._overall_limits[column],
            )
            reason = Reason(code, DECISIONS[level], value=value, threshold=limits[level - 1])
            if signal.names_features:
                (reason.feature,) = signal.blame(batch, [0], [value])
            prediction.reasons.append(reason)
            smallest_ratio = min(smallest_ratio, limits[0] / value)
        prediction.decision = DECISIONS[decision]
        prediction.size = smallest_ratio * smallest_ratio if decision == REDUCE else 0.0
        return decision


def lay_out(
    signals: Mapping[str, Signal | type[Signal]], targets: Sequence[str]
) -> tuple[list[Column], dict[str, slice]]:
    """Returns the gate's columns, and which of them each signal has."""
    columns: list[Column] = []
    spans = {}
    for name, signal in signals.items():
        start = len(columns)
        if signal.of_outputs:
            columns += [(name, target) for target in targets]
        else:
            columns.append((name, None))
        spans[name] = slice(start, len(columns))
    return columns, spans


def _shown_limit(limit: float) -> float | None:
    return limit if limit < NO_LIMIT else None
