"""A test, valid at every moment, of the promise that errors come at no more than some rate.

A piece's excess is (errors - promised x trials) / the largest group, whose mean is at most 0
exactly if the promise holds over rows. The divisor can't be the group's own size, since large
groups may err more.
"""

from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.core.maths.pieces_of_evidence import Course, KeptPieces, awaited
from demur.core.maths.wealth import unspent, wealth_path

# The rises that are bet on, as odds. An edge is a few points of the share that lose, and so its end
# is a small rise. A group's rate is steadier than a row's, and bears bolder bets.
_THIN_ODDS = (1.12, 1.25)
_ROW_ODDS = (1.5, 2.25, 5.0)
_BOLD_ODDS = (20.0, 100.0)
_ODDS = (*_THIN_ODDS, *_ROW_ODDS, *_BOLD_ODDS)
_RISES = np.array(_ODDS) - 1
# Half of the stake goes on starts before so many rows, though never on fewer pieces than this.
_HALF_SPENT_ROWS = 5000
_HALF_SPENT_PIECES = 200


class Terms(msgspec.Struct, frozen=True):
    """The promise that a piece of evidence is held to, and how the test bets on it."""

    promised: float  # the error rate
    grouped: bool = False
    largest: int = 1  # the most trials that a group can hold
    weight: float = 1.0  # by Hölder's inequality, k overlapping pieces may each count 1/k
    thin: bool = False  # whether small rises are bet on too, as for an edge
    share: float = 1.0  # of the stake that all of a model's tests divide
    haste: float = 1.0  # how many times sooner than usual the stake is placed

    @property
    def step(self) -> float:
        """How far a piece moves its bet's `progress`."""
        return self.haste / max(_HALF_SPENT_ROWS / self.largest, _HALF_SPENT_PIECES)

    @property
    def spread(self) -> Floats:
        """How a piece's stake is divided among the odds."""
        chosen = [*_ROW_ODDS]
        if self.thin:
            chosen += _THIN_ODDS
        if self.largest > 1:
            chosen += _BOLD_ODDS
        parts: Floats = np.isin(_ODDS, chosen) / len(chosen)
        return parts

    @property
    def after_right_row(self) -> Floats:
        """The part of the wealth at each odds that one right row leaves."""
        lost = _fractions(self.promised) * self.promised / self.largest
        kept: Floats = (1 - lost) ** self.weight
        return kept


def _fractions(promised: Floats | float) -> Floats:
    """Returns the fraction of the wealth at each odds that is staked on an excess."""
    fractions: Floats = _RISES / (1 + promised * _RISES)
    return fractions


class Lag(NamedTuple):
    """Right rows whose outcomes may be behind those of the errors, or below 0, ahead of them.

    The two sorts are kept apart, since a surplus of one can't stand in for a lack of the other.
    """

    acted_on: float = 0.0
    held: float = 0.0

    def plus(self, more: "Lag", times: float = 1.0) -> "Lag":
        return Lag(self.acted_on + times * more.acted_on, self.held + times * more.held)


class Piece(msgspec.Struct, array_like=True, gc=False):
    """The outcomes so far of one row, or of one group. Journals store its fields in this order."""

    trials: int = 0
    errors: int = 0
    expected: int = 0  # trials in all. While it waits, those to come count as right.
    heard: int = 0  # when its last outcome came, in seconds
    early: float = 0.0  # right rows that a bet from here pays for, as earlier formats stored them
    terms: int = 0  # their place in its bet's list
    leeway: float = 0.0  # the further errors that its trials under another promise may have
    day: int = 0
    lag: tuple[float, ...] = ()  # its bet's when it began, unless that was 0


class Bet(KeptPieces[Terms, Piece]):
    """The evidence so far against one promise."""

    progress: float = 0.0  # of the pieces that are no longer kept. At 1, half the stake is spent.
    wealth: list[float] = msgspec.field(default_factory=list)  # that those left, by odds
    lag: Lag = Lag()

    def count(self, piece: Piece, trials: int, errors: int, promised: float) -> None:
        """Adds trials and errors to a piece. A correction takes some away, with negative counts."""
        trials = max(trials, -piece.trials)
        piece.trials += trials
        piece.errors = min(max(piece.errors + errors, 0), piece.trials)
        piece.leeway += trials * (promised - self.terms[piece.terms].promised)

    def evidence(self, now: float = 0.0) -> float:
        """Returns the greatest wealth so far, which is the evidence against the promise."""
        return float(self.course(now).evidence.max()) if self.pieces else 0.0

    def course(self, now: float) -> Course:
        """Each stake pays for as many right rows as the lag has grown by since it was placed.

        None gains from a lag that has shrunk, so this is never above the wealth with no lag. Where
        there is one, only the last piece's wealth is fair.
        """
        return self._course(now, self.lag)

    def _course(self, now: float, lag: Lag) -> Course:
        pieces = self.pieces.values()
        table = np.array([msgspec.structs.astuple(piece)[:-2] for piece in pieces], float)
        trials, errors, expected, heard, early, places, leeway = table.T
        by_piece = partial(self._by_piece, places=places)

        promised = by_piece("promised") + leeway / np.maximum(trials, 1)
        missing = awaited(expected, trials, heard, now)
        trials = trials + missing
        excess = (errors - promised * trials) / np.maximum(trials, by_piece("largest"))
        growth = np.log1p(excess[:, None] * _fractions(promised[:, None]))
        log_gains = by_piece("weight")[:, None] * growth

        left = unspent(self._progress(), half_spent=1)
        shares = by_piece("share")
        stakes = (shares * -np.diff(left))[:, None] * by_piece("spread")
        grown = np.subtract(lag, [piece.lag or (0.0, 0.0) for piece in pieces])
        owed = early + np.maximum(grown, 0).sum(axis=1)
        after_right_row = by_piece("after_right_row")
        stakes *= after_right_row ** owed[:, None]
        before = np.array(self.wealth or [0.0])
        before = before * after_right_row.min(axis=0) ** np.maximum(lag, 0).sum()
        return Course(
            log_gains=log_gains,
            wealth=wealth_path(before, stakes, log_gains),
            unspent=left[1:],
            shares=shares,
            unfinished=missing > 0,
        )

    def _fold(self, count: int, *, keep_wealth: bool) -> None:
        # Their stakes pay for the way up to a lag of 0 now, and for any more when they are read.
        left = self._course(now=0.0, lag=Lag()).wealth[count - 1]
        self.wealth = left.tolist() if keep_wealth else []
        self.progress = float(self._progress()[count])

    def _progress(self) -> Floats:
        """Returns the progress before each piece, and after the last."""
        steps = [terms.step for terms in self.terms]
        by_piece = [steps[piece.terms] for piece in self.pieces.values()]
        progress: Floats = np.cumsum([self.progress, *by_piece])
        return progress
