"""A test, valid at every moment, of whether live signals are like those of the calibration rows.

Calibration notes how many rows lay beyond a few cuts in each signal. If live rows are like those,
the next lies beyond a cut about as often as all rows so far did, which is Pólya's urn. That allows
for the luck of a small calibration set. The test bets against the urn, in both directions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import Fit, Manifest, Tails
from demur.core.maths.wealth import FALSE_ALARM_CHANCE, unspent, wealth_path
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.errors import listed, quoted

_DIRECTIONS = ("higher", "lower")
_SHARES = (0.5, 0.8, 0.95)  # of the calibration rows that lie within each cut
_SIGNS = np.repeat([1.0, -1.0], len(_SHARES))
_ODDS = np.array([2.0, 6.0])
# A third of the stake is on the first row, since a model often meets other rows from the start.
_AT_START, _HALF_SPENT = 1 / 3, 1000
# The urn isn't exact, since the calibration rows also scaled the signals.
_MARGIN = 2
_ROUNDING = 1e-4, 1e-9  # relative and absolute. A row that ties with a cut must stay within it.


def signal_names(columns: Sequence[tuple[str, str | None]], targets: Sequence[str]) -> list[str]:
    """Of the gate's columns."""
    return [f"{name} ({of})" if of and len(targets) > 1 else name for name, of in columns]


def usual_tails(names: Sequence[str], signals: Floats) -> dict[str, Tails]:
    found = {}
    for name, values in zip(names, signals.T, strict=True):
        finite = values[np.isfinite(values)]
        if len(finite):
            sides = [np.quantile(it, _SHARES, method="higher") for it in (finite, -finite)]
            signed = np.concatenate(sides)
            signed += _ROUNDING[0] * abs(signed) + _ROUNDING[1]
            lines = zip(_SIGNS, signed, strict=True)
            beyond = [int(np.count_nonzero(values * sign > line)) for sign, line in lines]
            cuts = tuple((signed * _SIGNS).tolist())
            found[name] = Tails(rows=len(values), cuts=cuts, beyond=tuple(beyond))
    return found


class Move(msgspec.Struct):
    signal: str
    direction: str
    after_rows: int

    def facts(self, subgroup: str | None) -> dict[str, Any]:
        where = "" if subgroup is None else f" in {quoted(subgroup)}"
        text = f"{self.signal} is {self.direction}{where}, shown after {self.after_rows:,} rows"
        return {**msgspec.structs.asdict(self), "subgroup": subgroup, "text": text}


class Drift(msgspec.Struct):
    """What the live rows of a version, or of one of its subgroups, have shown."""

    rows: int = 0
    beyond: list[list[int]] = []  # by signal and cut
    wealth: list[list[list[float]]] = []  # by signal, cut and odds
    moved: list[Move] = []

    def observe(self, fit: Fit, signals: Mapping[str, Floats], tests: int) -> list[Move]:
        """Returns what is newly shown. So many `tests` share the chance of a false alarm."""
        names, tails = list(fit.usual), fit.usual.values()
        values = np.array([signals[name] for name in names]).T
        values = values[~np.isnan(values).any(axis=1)]
        if not len(values):
            return []
        # A request's rows may have come sorted.
        values = values[np.random.default_rng(self.rows).permutation(len(values))]
        beyond = values[..., None] * _SIGNS > np.array([it.cuts for it in tails]) * _SIGNS
        counts = np.cumsum(beyond, axis=0) + (self.beyond or 0)
        seen = self.rows + np.arange(len(values) + 1.0)
        before = counts - beyond + [it.beyond for it in tails]
        chance = (before + 1) / (seen[:-1, None, None] + [[it.rows + 1] for it in tails])
        gains = beyond[..., None] * np.log(_ODDS) - np.log1p(chance[..., None] * (_ODDS - 1))
        # The largest group's rows are together worth one, however alike they are.
        weight = min((it.weight / it.largest for it in fit.groupings), default=1.0)
        left = np.where(seen > 0, (1 - _AT_START) * unspent(weight * seen, _HALF_SPENT), 1.0)
        stakes = -np.diff(left).reshape(-1, 1, 1, 1)
        wealth = wealth_path(np.array(self.wealth or 0.0), stakes, weight * gains)

        evidence = wealth.reshape(len(values), len(names), len(_DIRECTIONS), -1).mean(axis=3)
        shown = evidence >= _MARGIN * tests * evidence[0].size / FALSE_ALARM_CHANCE
        known, new = {(it.signal, it.direction) for it in self.moved}, []
        for signal, side in np.argwhere(shown.any(axis=0)).tolist():
            if (names[signal], _DIRECTIONS[side]) not in known:
                after = self.rows + int(shown[:, signal, side].argmax()) + 1
                new.append(Move(names[signal], _DIRECTIONS[side], after))
        new.sort(key=lambda it: it.after_rows)
        self.rows, self.moved = self.rows + len(values), self.moved + new
        self.beyond, self.wealth = counts[-1].tolist(), wealth[-1].tolist()
        return new


def findings(manifest: Manifest, tests: Mapping[int, Drift]) -> dict[str, Any]:
    """What the tests show. They are given by the number of their subgroup."""
    moved, weak = [], []
    for number, test in tests.items():
        own = manifest.subgroups[number - 1] if number else None
        moved += [it.facts(own.name if own else None) for it in test.moved]
        if own and own.independent_rows < FEWEST_IN_A_SUBGROUP and test.rows and not test.moved:
            weak.append(own.name)
    caveat = (
        f"The test can miss even a large shift in {listed(weak)}, for lack of calibration rows."
    )
    return {"shown": bool(moved), "moved": moved, "caveat": caveat if weak else None}
