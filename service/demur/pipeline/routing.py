"""Says which rows a compressed version's student may answer. The members answer all the others.

The student keeps a row only if the row lies clear of every line at which its decision would change,
by more than a window that allows for the student's errors. That depends on the row alone, so no
neighbour and no load can change who answers.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.arrays import Bools, Floats
from demur.core.records import Promise, Window
from demur.core.replies import ACTED_ON, DECISIONS, REDUCE, REVIEW, Prediction
from demur.heads.estimate import Estimate
from demur.pipeline.gate import Gate, GateResult
from demur.rules.rule import Rule


class Router:
    """Compares the student's own estimate and signals with a version's gate and rule.

    `windows` has one for each subgroup's number, or None where the student answers nothing.
    """

    def __init__(
        self, gate: Gate, rule: Rule, promise: Promise | None, windows: Sequence[Window | None]
    ) -> None:
        self._gate, self._rule = gate, rule
        self._for_a_person = np.isin(DECISIONS, rule.decisions_for_a_person(promise))
        names = [name for name, _ in gate.columns]
        # The members' own signals span orders of magnitude, and the student errs by a factor.
        self._in_ratios = np.array([gate.signals[name].of_outputs for name in names])
        self._reduce, self._review = (
            self.scaled(gate.limits_of(decision)) for decision in (REDUCE, REVIEW)
        )
        by_subgroup = [_widths(window, names) for window in windows]
        self._widths = np.array(by_subgroup).T  # (the gate's columns and then the rule, subgroups)
        numbers = np.column_stack([self._reduce[:, 0], self._review[:, 0], self._widths[:-1, 0]])
        self._lone_columns: list[Any] = [
            (gate.signals[name], *of_column)
            for name, of_column in zip(names, numbers.tolist(), strict=True)
        ]
        self._lone_rule_width = float(self._widths[-1, 0])

    @np.errstate(all="ignore")
    def scaled(self, values: Floats) -> Floats:
        """Puts (the gate's columns, any) on the scale on which windows are measured."""
        return np.where(self._in_ratios[:, None], np.log(values), values)

    def guessed(self, signals: Floats, estimate: Estimate) -> Floats:
        """Gives what a student may get wrong of each signal, `scaled`, as (columns, rows)."""
        gate = self._gate
        parts = [
            gate.signals[name].guessed(signals[:, span], estimate).T
            for name, span in gate.spans.items()
        ]
        return self.scaled(np.concatenate(parts))

    @np.errstate(all="ignore")
    def clearances(self, signals: Floats, estimate: Estimate, decided: GateResult) -> Floats:
        """Gives each row's distance from the nearest line that matters to it, in windows.

        It is 0 or less for a row that the student's own answer holds back as strange, or sends to
        a person.
        """
        subgroups = decided.subgroups
        values, widths = self.guessed(signals, estimate), self._widths[:-1, subgroups]
        # One signal far past its threshold settles `reduce`, however near the others are to theirs.
        past_reduce = np.maximum.reduce((values - self._reduce[:, subgroups]) / widths)
        short_of_review = np.minimum.reduce((self._review[:, subgroups] - values) / widths)
        clearances: Floats = np.minimum(abs(past_reduce), short_of_review)
        if (margins := self._rule.margins(estimate)) is not None:
            nearest = np.minimum.reduce(abs(margins), axis=1)
            clearances = np.minimum(clearances, nearest / self._widths[-1, subgroups])
        is_strange = np.maximum.reduce(decided.levels.T) >= REVIEW
        clearances[is_strange | self._for_a_person[decided.decisions] | np.isnan(clearances)] = 0
        return clearances

    def keeps(self, signals: Floats, estimate: Estimate, decided: GateResult) -> Bools:
        """Marks the rows for which the student's answer stands."""
        return self.clearances(signals, estimate, decided) > 1

    def keeps_one(
        self, prediction: Prediction, signals: Sequence[float], likeness: Sequence[float]
    ) -> bool:
        """Does `keeps` on the quick path, for finite signals."""
        if prediction.decision not in ACTED_ON:
            return False
        past_reduce = -math.inf
        for value, (signal, reduce, review, width) in zip(signals, self._lone_columns, strict=True):
            value = signal.guessed_of_one(value, likeness)
            if signal.of_outputs:
                value = math.log(value)
            if not review - value > width:
                return False
            past_reduce = max(past_reduce, (value - reduce) / width)
        return abs(past_reduce) > 1 and self._rule.margin_of_one(prediction) > self._lone_rule_width


def _widths(window: Window | None, names: Sequence[str]) -> list[Any]:
    if window is None:
        return [math.inf] * (len(names) + 1)
    # A signal that is younger than the bundle has no threshold, so any width will do.
    return [*(window.signals.get(name, 1.0) for name in names), window.rule]
