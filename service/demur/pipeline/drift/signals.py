"""Tests whether live signals are like those of the calibration rows.

Calibration notes how many rows lay beyond a few cuts in each signal, on both sides. The test bets
that more of the live rows do.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.maths import urn
from demur.core.maths.wealth import FALSE_ALARM_CHANCE, wealth_path
from demur.core.records import Fit, Tails
from demur.pipeline.drift.inputs import InputMove
from demur.pipeline.drift.sites import SiteTally

SIGNALS_SHARE = 0.8  # of the chance of a false alarm. The inputs have the rest.

_DIRECTIONS = ("higher", "lower")
_SHARES = (0.5, 0.8, 0.95)  # of the calibration rows that lie within each cut
_SIGNS = np.repeat([1.0, -1.0], len(_SHARES))  # the upper cuts, and then the lower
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
    sites: SiteTally | None = None

    def condition(self, fit: Fit, signals: Mapping[str, Floats]) -> tuple[Bools, float]:
        """Says which rows lie beyond its side's middle cut, and what share usually does."""
        tails = fit.usual[self.signal]
        place = _DIRECTIONS.index(self.direction) * len(_SHARES) + len(_SHARES) // 2
        beyond = signals[self.signal] * _SIGNS[place] > tails.cuts[place] * _SIGNS[place]
        return beyond, tails.beyond[place] / tails.rows


class Drift(msgspec.Struct):
    """What the live rows of a version, or of one of its subgroups, have shown."""

    rows: int = 0
    beyond: list[list[int]] = []  # by signal and cut
    wealth: list[list[list[float]]] = []  # by signal, cut and odds
    moved: list[Move] = []
    inputs: list[InputMove] = []  # whose bets are too large to be kept here

    @property
    def all_moves(self) -> list[Move | InputMove]:
        """Inputs come first, since those are what a person can mend."""
        return [*self.inputs, *self.moved]

    @property
    def is_shown(self) -> bool:
        return bool(self.all_moves)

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
        doubt = FALSE_ALARM_CHANCE * SIGNALS_SHARE / (_MARGIN * tests * evidence[0].size)
        shown = evidence >= 1 / doubt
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
        live_before = self.rows + np.arange(len(values))
        gains = urn.log_gains(
            beyond,
            met_before=counts - beyond + [tails.beyond for tails in usual],
            rows_before=live_before[:, None, None] + [[tails.rows] for tails in usual],
        )
        stakes = urn.stakes(self.rows, len(values), fit.row_weight).reshape(-1, 1, 1, 1)
        return counts, wealth_path(np.array(self.wealth or 0.0), stakes, fit.row_weight * gains)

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
