"""A test, valid at every moment, of whether live signals are like those of the calibration rows.

Calibration notes how many rows lay beyond a few cuts in each signal. If live rows are like those,
the next lies beyond a cut about as often as all rows so far did, which is Pólya's urn. That allows
for the luck of a small calibration set. The test bets against the urn, in both directions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import Manifest
from demur.core.maths.wealth import FALSE_ALARM_CHANCE, unspent, wealth_path
from demur.core.records import Fit, Tails
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.errors import listed, quoted

_DIRECTIONS = ("higher", "lower")
_SHARES = (0.5, 0.8, 0.95)  # of the calibration rows that lie within each cut
_SIGNS = np.repeat([1.0, -1.0], len(_SHARES))  # the upper cuts, and then the lower
_ODDS = np.array([2.0, 6.0])
# A third of the stake is on the first row, since a model often meets other rows from the start.
_AT_START = 1 / 3
_HALF_SPENT = 1000  # rows
# The urn isn't exact, since the calibration rows also scaled the signals.
_MARGIN = 2
# A row that ties with a cut must stay within it.
_RELATIVE_ROUNDING = 1e-4
_ABSOLUTE_ROUNDING = 1e-9


def signal_names(columns: Sequence[tuple[str, str | None]], targets: Sequence[str]) -> list[str]:
    """Names each of the gate's columns, with its target where there are several."""
    return [
        f"{name} ({target})" if target and len(targets) > 1 else name for name, target in columns
    ]


def usual_tails(names: Sequence[str], signals: Floats) -> dict[str, Tails]:
    """Places each signal's cuts, and counts the calibration rows that lie beyond them."""
    tails = {}
    for name, values in zip(names, signals.T, strict=True):
        finite = values[np.isfinite(values)]
        if not len(finite):
            continue
        # A lower cut is handled as an upper cut of the negated values.
        sides = [np.quantile(side, _SHARES, method="higher") for side in (finite, -finite)]
        signed_cuts = np.concatenate(sides)
        signed_cuts += _RELATIVE_ROUNDING * abs(signed_cuts) + _ABSOLUTE_ROUNDING
        beyond = tuple(
            int(np.count_nonzero(values * sign > cut))
            for sign, cut in zip(_SIGNS, signed_cuts, strict=True)
        )
        cuts = tuple((signed_cuts * _SIGNS).tolist())
        tails[name] = Tails(rows=len(values), cuts=cuts, beyond=beyond)
    return tails


class Move(msgspec.Struct):
    """A signal that is shown to have moved higher or lower."""

    signal: str
    direction: str
    after_rows: int

    def facts(self, subgroup: str | None) -> dict[str, Any]:
        """Returns the move as a status shows it, with a sentence about it."""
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
        """Adds rows to the test, and returns the moves that are newly shown.

        So many `tests` share the chance of a false alarm.
        """
        names = list(fit.usual)
        values = np.array([signals[name] for name in names]).T
        values = values[~np.isnan(values).any(axis=1)]
        if not len(values):
            return []
        # A request's rows may have come sorted.
        values = values[np.random.default_rng(self.rows).permutation(len(values))]
        counts, wealth = self._bet_on(values, fit)

        evidence = wealth.reshape(len(values), len(names), len(_DIRECTIONS), -1).mean(axis=3)
        shown = evidence >= _MARGIN * tests * evidence[0].size / FALSE_ALARM_CHANCE
        new_moves = self._new_moves(names, shown)
        self.rows += len(values)
        self.moved = self.moved + new_moves
        self.beyond = counts[-1].tolist()
        self.wealth = wealth[-1].tolist()
        return new_moves

    def _bet_on(self, values: Floats, fit: Fit) -> tuple[Array, Floats]:
        """Returns the live rows beyond each cut, and the wealth, after each of these rows.

        Their axes are (rows, signals, cuts) and (rows, signals, cuts, odds).
        """
        usual = fit.usual.values()
        cuts = np.array([tails.cuts for tails in usual])
        beyond = values[..., None] * _SIGNS > cuts * _SIGNS
        counts = np.cumsum(beyond, axis=0) + (self.beyond or 0)
        seen = self.rows + np.arange(len(values) + 1.0)

        # The urn holds the calibration rows, and the live rows before this one.
        beyond_in_urn = counts - beyond + [tails.beyond for tails in usual]
        rows_in_urn = seen[:-1, None, None] + [[tails.rows] for tails in usual]
        chance = (beyond_in_urn + 1) / (rows_in_urn + 1)
        gains = beyond[..., None] * np.log(_ODDS) - np.log1p(chance[..., None] * (_ODDS - 1))

        # The largest group's rows are together worth one, however alike they are.
        weights = (grouping.weight / grouping.largest for grouping in fit.groupings)
        weight = min(weights, default=1.0)
        left = np.where(seen > 0, (1 - _AT_START) * unspent(weight * seen, _HALF_SPENT), 1.0)
        stakes = -np.diff(left).reshape(-1, 1, 1, 1)
        return counts, wealth_path(np.array(self.wealth or 0.0), stakes, weight * gains)

    def _new_moves(self, names: Sequence[str], shown: Bools) -> list[Move]:
        """Returns the moves in `shown`, by row, signal and direction, that weren't known."""
        known = {(move.signal, move.direction) for move in self.moved}
        moves = []
        for signal, side in np.argwhere(shown.any(axis=0)).tolist():
            name, direction = names[signal], _DIRECTIONS[side]
            if (name, direction) not in known:
                after_rows = self.rows + int(shown[:, signal, side].argmax()) + 1
                moves.append(Move(signal=name, direction=direction, after_rows=after_rows))
        return sorted(moves, key=lambda move: move.after_rows)


def findings(manifest: Manifest, tests: Mapping[int, Drift]) -> dict[str, Any]:
    """Sums up what a version's tests show. They are given by the number of their subgroup."""
    moved, too_small = [], []
    for number, test in tests.items():
        subgroup = manifest.subgroups[number - 1] if number else None
        moved += [move.facts(subgroup.name if subgroup else None) for move in test.moved]
        is_quiet = test.rows > 0 and not test.moved
        if subgroup and subgroup.independent_rows < FEWEST_IN_A_SUBGROUP and is_quiet:
            too_small.append(subgroup.name)
    caveat = None
    if too_small:
        caveat = (
            f"The test can miss even a large shift in {listed(too_small)}, for lack of "
            "calibration rows."
        )
    return {"shown": bool(moved), "moved": moved, "caveat": caveat}
