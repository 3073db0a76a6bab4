"""A test, valid at every moment, of the promise that errors come at no more than some rate.

A piece's excess is (errors - promised x trials) / the largest group, whose mean is at most 0
exactly if the promise holds over rows. The divisor can't be the group's own size, since large
groups may err more.
"""

from functools import partial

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


class Piece(msgspec.Struct, array_like=True, gc=False):
    """The outcomes so far of one row, or of one group. Journals store its fields in this order."""

    trials: int = 0
    errors: int = 0
    expected: int = 0  # trials in all. While it waits, those to come count as right.
    heard: int = 0  # when its last outcome came, in seconds
    early: float = 0.0  # rows that came out of turn. A bet that starts here pays for them.
    terms: int = 0  # their place in its bet's list
    leeway: float = 0.0  # the further errors that its trials under another promise may have
    day: int = 0


class Bet(KeptPieces[Terms, Piece]):
    """The evidence so far against one promise."""

    progress: float = 0.0  # of the pieces that are no longer kept. At 1, half the stake is spent.
    wealth: list[float] = msgspec.field(default_factory=list)  # that those left, by odds

    def count(self, piece: Piece, trials: int, errors: int, promised: float) -> None:
        """Adds trials and errors to a piece. A correction takes some away, with negative counts."""
        trials = max(trials, -piece.trials)
        piece.trials += trials
        piece.errors = min(max(piece.errors + errors, 0), piece.trials)
        piece.leeway += trials * (promised - self.terms[piece.terms].promised)

    def evidence(self, now: float = 0.0, missing: float | None = None) -> float:
        """Returns the greatest wealth so far, which is the evidence against the promise.

        With `missing`, it returns the wealth that would be left if so many more rows were right.
        """
        if not self.pieces:
            return 0.0
        course = self.course(now)
        return float(course.evidence.max()) if missing is None else self.left_of(course, missing)

    def left_of(self, course: Course, missing: float) -> float:
        """Returns the evidence that would be left if so many more rows were right."""
        kept = np.min([terms.after_right_row for terms in self.terms], axis=0) ** missing
        return float(course._replace(wealth=course.wealth * kept).evidence[-1])

    def course(self, now: float) -> Course:
        table = np.array(list(map(msgspec.structs.astuple, self.pieces.values())), float)
        trials, errors, expected, heard, early, places, leeway, _ = table.T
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
        stakes *= by_piece("after_right_row") ** early[:, None]
        return Course(
            log_gains=log_gains,
            wealth=wealth_path(np.array(self.wealth or [0.0]), stakes, log_gains),
            unspent=left[1:],
            shares=shares,
            unfinished=missing > 0,
        )

    def _fold(self, count: int, *, keep_wealth: bool) -> None:
        self.wealth = self.course(now=0.0).wealth[count - 1].tolist() if keep_wealth else []
        self.progress = float(self._progress()[count])

    def _progress(self) -> Floats:
        """Returns the progress before each piece, and after the last."""
        steps = [terms.step for terms in self.terms]
        by_piece = [steps[piece.terms] for piece in self.pieces.values()]
        progress: Floats = np.cumsum([self.progress, *by_piece])
        return progress
