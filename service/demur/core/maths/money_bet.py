"""A test, valid at every moment, of the claim that positions make no loss after costs.

A piece's loss is measured in units of its usual spread, which is known before its outcomes are. A
bet stakes a fixed part of its wealth on each unit. It can't lose more than it has, so a gain counts
only up to a cap, and to be fair so does a loss. The wealth is then a supermartingale if the mean of
each piece's capped profit, given all before it, is not below 0. That holds whenever a loss is no
likelier than a gain of the same size, however heavy the tails are and however wrong the spread is.

The stake is placed mostly during drawdowns. A sound model has few, so it spends little of the
stake, and much is left for the day on which it goes wrong.
"""

import math
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from demur.arrays import Bools, Floats
from demur.core.maths.pieces_of_evidence import Course, KeptPieces, awaited
from demur.core.maths.wealth import unspent, wealth_path

# Each bet is best against a mean loss of so many spreads. The boldest has most of the stake, since
# the others take so many pieces to win that a small stake adds little to their delay.
_BOLDNESS = np.array([0.05, 0.15, 0.35, 0.6])
_PARTS_OF_STAKE = np.array([0.1, 0.1, 0.2, 0.6])
_MOST_AT_RISK = 0.98  # of a bet's wealth, on one piece
# The profit of fewer independent positions is more skewed, and its mean is smaller. So the bets on
# it are less bold, which puts the cap further out.
_FULLY_BOLD_POSITIONS = 10

# A bet's doubt is the drawdown of its winnings, which fades. At _FULL_DOUBT it places its stake at
# the full pace, and below that exponentially more slowly. A new test starts there.
_FULL_DOUBT = 2.0
_DOUBT_FADES = 0.25  # a piece, times the square of the boldness
_FULL_PACE = 0.5  # likewise
_SLOWING = 4.0

_AWAITED_GAIN = 2.0  # that a trade counts for until its outcome comes, in spreads of one position
_MEMORY_PIECES = 100
_TRUST_IN_FORECAST = 10  # in pieces
_MOST_TIMES_USUAL = 25.0  # that one piece counts for in a running variance


class MoneyTerms(msgspec.Struct, frozen=True):
    """Whose positions a piece holds, and how the test bets on it."""

    version_key: int
    grouped: bool = False
    largest: int = 1  # the most positions that a group can hold
    weight: float = 1.0  # by Hölder's inequality, k overlapping pieces may each count 1/k
    share: float = 1.0  # of the stake that all of a model's tests divide


class MoneyPiece(msgspec.Struct, array_like=True, gc=False):
    """The outcomes so far of one position, or of a group. Journals store its fields in order."""

    positions: int = 0
    trades: int = 0  # those of its positions that are of full size
    profit: float = 0.0
    variance: float = 0.0  # the sum of those that the model forecast for its positions' profits
    expected: int = 0
    heard: int = 0
    terms: int = 0
    day: int = 0


class _RunningMean(msgspec.Struct, array_like=True, frozen=True):
    """A mean of variances, in which old ones fade, and which no single one can swamp."""

    value: float
    count: int

    def after(self, variance: float, usual: float) -> "_RunningMean":
        count = min(self.count + 1, _MEMORY_PIECES)
        step = min(variance, _MOST_TIMES_USUAL * usual) - self.value
        return _RunningMean(self.value + step / count, count)


class Spreads(msgspec.Struct):
    """Learns how much a piece's profit usually varies.

    The model's forecasts give the scale, which may be another in each version. Outcomes give the
    factor by which that falls short, as it does where positions move together.
    """

    forecast: dict[int, _RunningMean] = {}  # by version's key
    shortfall: _RunningMean = _RunningMean(1.0, _TRUST_IN_FORECAST)
    last_profit: float = 0.0  # in the spreads that were forecast

    def copy(self) -> "Spreads":
        return Spreads(dict(self.forecast), self.shortfall, self.last_profit)

    def advance(self, piece: MoneyPiece, version_key: int) -> tuple[float, float]:
        """Returns the next piece's usual variance and factor, and then learns from its profit."""
        earlier = self.forecast.get(version_key) or _RunningMean(piece.variance, 0)
        forecast = self.forecast[version_key] = earlier.after(piece.variance, earlier.value)
        # A calm spell must not shrink it, or the cap would hide the gain that follows one.
        factor = max(self.shortfall.value, 1.0)
        # Successive differences, since a steady gain or a steady loss is no part of the spread.
        profit = piece.profit / math.sqrt(forecast.value)
        self.shortfall = self.shortfall.after((profit - self.last_profit) ** 2 / 2, factor)
        self.last_profit = profit
        return forecast.value * factor, factor


class _Rounds(NamedTuple):
    """The bets that were made. Pieces are on the first axis, and the bets on the second."""

    boldness: Floats
    winnings: Floats  # as a part of the wealth
    weights: Floats
    shares: Floats
    unfinished: Bools


class MoneyBet(KeptPieces[MoneyTerms, MoneyPiece]):
    """The evidence so far that positions lose money."""

    # What the pieces that are no longer kept have left. The lists are by boldness.
    spreads: Spreads = msgspec.field(default_factory=Spreads)
    doubt: list[float] = msgspec.field(default_factory=list)
    progress: list[float] = msgspec.field(default_factory=list)  # at 1, half the stake is spent
    wealth: list[float] = msgspec.field(default_factory=list)

    def course(self, now: float) -> Course:
        rounds = self._rounds(now, self.spreads.copy())
        _, progress = self._pace(rounds)
        left = _PARTS_OF_STAKE * unspent(progress, half_spent=1)
        stakes = rounds.shares[:, None] * -np.diff(left, axis=0)
        log_gains = rounds.weights * np.log1p(rounds.winnings)
        return Course(
            log_gains=log_gains,
            wealth=wealth_path(np.array(self.wealth or [0.0]), stakes, log_gains),
            unspent=left[1:].sum(axis=1),
            shares=rounds.shares,
            unfinished=rounds.unfinished,
        )

    def _fold(self, count: int, *, keep_wealth: bool) -> None:
        done_waiting = {
            key: msgspec.structs.replace(piece, expected=0)
            for key, piece in islice(self.pieces.items(), count)
        }
        leaving = msgspec.structs.replace(self, pieces=done_waiting)
        self.wealth = leaving.course(now=0.0).wealth[-1].tolist() if keep_wealth else []
        doubt, progress = leaving._pace(leaving._rounds(now=0.0, spreads=self.spreads))
        self.doubt = doubt[-1].tolist()
        self.progress = progress[-1].tolist()

    def _rounds(self, now: float, spreads: Spreads) -> _Rounds:
        """Plays each piece, and advances `spreads` past them all."""
        pieces = self.pieces.values()
        table = np.array(list(map(msgspec.structs.astuple, pieces)), float)
        positions, trades, profits, variances, expected, heard, places, _ = table.T
        learnt = [spreads.advance(piece, self.terms[piece.terms].version_key) for piece in pieces]
        usual_variances, factors = np.array(learnt).T

        missing = awaited(expected, trades, heard, now)
        profits = profits + missing * _AWAITED_GAIN * np.sqrt(variances / positions)
        independent = np.clip(self._by_piece("largest", places) / factors, 1, _FULLY_BOLD_POSITIONS)
        boldness = np.sqrt(independent / _FULLY_BOLD_POSITIONS)[:, None] * _BOLDNESS
        losses = -profits / np.sqrt(usual_variances)
        return _Rounds(
            boldness=boldness,
            winnings=np.clip(losses[:, None] * boldness, -_MOST_AT_RISK, _MOST_AT_RISK),
            weights=self._by_piece("weight", places)[:, None],
            shares=self._by_piece("share", places),
            unfinished=missing > 0,
        )

    def _pace(self, rounds: _Rounds) -> tuple[Floats, Floats]:
        """Returns each bet's doubt and progress before each piece, and after the last."""
        squares = rounds.boldness**2
        start = np.broadcast_to(self.doubt or _FULL_DOUBT, _BOLDNESS.shape)
        rises = rounds.weights * (rounds.winnings - _DOUBT_FADES * squares)
        sums = np.cumsum(np.vstack([start, rises]), axis=0)
        doubt = sums - np.minimum(np.minimum.accumulate(sums, axis=0), 0)
        slowed = np.exp(_SLOWING * np.minimum(doubt[:-1] - _FULL_DOUBT, 0))
        steps = rounds.weights * _FULL_PACE * squares * slowed
        before = np.broadcast_to(self.progress or 0.0, _BOLDNESS.shape)
        return doubt, np.cumsum(np.vstack([before, steps]), axis=0)
