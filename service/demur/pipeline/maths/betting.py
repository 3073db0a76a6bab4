"""A test, valid at every moment, of the promise that errors come at no more than some rate.

A piece of evidence is a row, or a group of rows that depend on each other. Its excess is
(errors - promised x trials) / the largest group, whose mean is at most 0 exactly if the promise
holds over rows. The divisor can't be the group's own size, since large groups may err more.

The latest pieces are kept, and the wealth is worked out anew from them. So a group counts once
however its outcomes are split up, and an outcome can be corrected.
"""

from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.pipeline.maths.wealth import unspent, wealth_path

KEPT_PIECES = 1000
# A group waits for its other outcomes until both so many later groups and so long have passed.
PATIENCE_PIECES, PATIENCE_SECONDS = 20, 3600

# The rises that are bet on. A group's rate is steadier than a row's, and bears bolder bets.
_ROW_ODDS = (1.5, 2.25, 5.0)
_GROUP_ODDS = (*_ROW_ODDS, 20.0, 100.0)
# An edge is a few points of the share that lose, and so its end is a small rise.
_THIN_ODDS = (1.12, 1.25)
# Half of the stake goes on starts before so many rows, though never on fewer pieces than this.
_HALF_SPENT_ROWS, _HALF_SPENT_PIECES = 5000, 200


@dataclass(frozen=True)
class Terms:
    promised: float
    grouped: bool = False
    largest: int = 1
    weight: float = 1.0  # by Hölder's inequality, k overlapping pieces may each count 1/k
    thin: bool = False

    @property
    def fractions(self) -> Floats:
        """Of the wealth, that each bet puts on an excess."""
        odds = _THIN_ODDS * self.thin + (_GROUP_ODDS if self.largest > 1 else _ROW_ODDS)
        rises: Floats = np.array(odds) - 1
        return rises / (1 + self.promised * rises)

    def after_right(self, rows: Floats | float) -> Floats:
        """The part of each bet's wealth that so many right rows leave."""
        return (1 - self.fractions * self.promised / self.largest) ** (self.weight * rows)


class Piece(msgspec.Struct, array_like=True, gc=False):
    trials: int = 0
    errors: int = 0
    expected: int = 0  # trials in all. While it waits, those to come count as right.
    heard: int = 0  # when its last outcome came, in seconds
    early: float = 0.0  # rows that came out of turn. A bet that starts here pays for them.


class Bet(msgspec.Struct):
    """The evidence so far against one promise."""

    count: int = 0  # of the pieces that are no longer kept
    wealth: list[float] = []  # that those left, by bet
    pieces: dict[str, Piece] = {}

    def evidence(self, terms: Terms, now: float = 0.0, missing: float | None = None) -> float:
        """The most that it has been. Or with `missing`, what is left if so many rows are right."""
        if not self.pieces:
            return 0.0
        wealth, left = self._path(terms, now)
        if missing is not None:
            return float((wealth[-1] * terms.after_right(missing)).mean() + left[-1])
        return float((wealth.mean(axis=1) + left).max())

    def settle(self, terms: Terms) -> None:
        """Lets the oldest pieces go. A group may return, so the bets that started there end."""
        if (surplus := len(self.pieces) - KEPT_PIECES) > 0:
            if not terms.grouped:
                self.wealth = self._path(terms, 0.0)[0][surplus - 1].tolist()
            self.count += surplus
            self.pieces = dict(islice(self.pieces.items(), surplus, None))

    def _path(self, terms: Terms, now: float) -> tuple[Floats, Floats]:
        """After each piece: each bet's wealth, and the stake that is left."""
        table = np.array(list(map(msgspec.structs.astuple, self.pieces.values())), float)
        trials, errors, expected, heard, early = table.T
        waits = heard > now - PATIENCE_SECONDS
        waits[-PATIENCE_PIECES:] = True
        trials = np.maximum(trials, expected * waits)
        excess = (errors - terms.promised * trials) / np.maximum(trials, terms.largest)
        gains = terms.weight * np.log1p(excess[:, None] * terms.fractions)
        steps = np.arange(self.count, self.count + len(table) + 1.0)
        left = unspent(steps, max(_HALF_SPENT_ROWS / terms.largest, _HALF_SPENT_PIECES))
        stakes = -np.diff(left)[:, None] * terms.after_right(early[:, None])
        return wealth_path(np.array(self.wealth or [0.0]), stakes, gains), left[1:]
