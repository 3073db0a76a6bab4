"""Puts each of a stored row's signals beside the thresholds that it was held to."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.core.replies import ABSTAIN, DECISIONS, TRADE, Decision, Prediction
from demur.journal.stored_signals import StoredSignals
from demur.journal.versions import Version
from demur.pipeline.gate import Column, lay_out
from demur.pipeline.thresholds import NO_LIMIT, as_limits
from demur.signals import SIGNALS, names_for


class SignalCheck(msgspec.Struct):
    """One signal of one row.

    Attributes:
        target: The target that it is about, if the model has several.
        value: None if it wasn't finite, or wasn't `kept`.
        thresholds: By decision, the value above which the signal asks for that decision.
        decision: What this signal alone asked for, or None if that can't be known.
    """

    name: str
    target: str | None
    meaning: str
    value: float | None
    kept: bool
    thresholds: dict[Decision, float]
    decision: Decision | None


class SignalChecks:
    """The signals of one stored answer. Before format 5, only those in its reply are `stored`."""

    def __init__(self, version: Version, stored: StoredSignals | None) -> None:
        manifest = version.manifest
        self._manifest = manifest
        self._values = stored.values if stored else None
        names = [
            name for name in names_for(manifest) if SIGNALS[name].file in (None, *manifest.sha256)
        ]
        signals = {name: SIGNALS[name] for name in (stored.names if stored else names)}
        self.columns, _ = lay_out(signals, manifest.targets)
        self._limits: dict[int, Floats] = {}

    def of_row(self, row: int, prediction: Prediction, subgroup: int) -> list[SignalCheck]:
        """Checks the signals of a row that the members answered."""
        if self._values is None:
            values = self._in_reply(prediction)
        else:
            values = dict(zip(self.columns, self._values[row].tolist(), strict=True))
        by_column = zip(self.columns, self._limits_of(subgroup).T.tolist(), strict=True)
        return [
            self._check(column, values.get(column), limits, prediction)
            for column, limits in by_column
        ]

    def _limits_of(self, subgroup: int) -> Floats:
        """Returns a subgroup's own thresholds, or if it has none, those of all rows."""
        if subgroup not in self._limits:
            gate = self._manifest.subgroups[subgroup - 1].gate if subgroup else {}
            limits = as_limits(gate, self.columns)
            if (limits == NO_LIMIT).all():
                limits = as_limits(self._manifest.gate, self.columns)
            self._limits[subgroup] = limits
        return self._limits[subgroup]

    def _in_reply(self, prediction: Prediction) -> Mapping[Column, float]:
        """Finds the values that fired, and all of them if the caller asked for detail."""
        values: dict[Column, float] = {}
        for name, shown in (prediction.signals or {}).items():
            columns = [column for column in self.columns if column[0] == name]
            given = np.broadcast_to(np.array(shown, float), len(columns))
            values |= dict(zip(columns, given.tolist(), strict=True))
        for reason in prediction.reasons:
            for name, target in self.columns:
                if name == reason.code and reason.target in (msgspec.UNSET, target):
                    values[name, target] = math.inf if reason.value is None else reason.value
        return values

    def _check(
        self, column: Column, value: float | None, limits: list[float], prediction: Prediction
    ) -> SignalCheck:
        name, target = column
        stated = zip(DECISIONS[1:], limits, strict=True)
        thresholds = {decision: limit for decision, limit in stated if limit < NO_LIMIT}
        decision: Decision | None = DECISIONS[TRADE]
        if value is None:
            # A reply names only the worst of a signal's targets.
            if prediction.has_reason(name) or prediction.mean is None:
                decision = None
        elif not math.isfinite(value):
            decision = DECISIONS[ABSTAIN]
        elif passed := [asked for asked, limit in thresholds.items() if value > limit]:
            decision = passed[-1]
        return SignalCheck(
            name=name,
            target=target if len(self._manifest.targets) > 1 else None,
            meaning=SIGNALS[name].meaning,
            value=value if value is not None and math.isfinite(value) else None,
            kept=value is not None,
            thresholds=thresholds,
            decision=decision,
        )
