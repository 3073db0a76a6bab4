"""A test, valid at every moment, of the promise that errors come at no more than some rate.

A piece of evidence is a row, or a group of rows that depend on each other. Its excess is
(errors - promised x trials) / the largest group, whose mean is at most 0 exactly if the promise
holds over rows. The divisor can't be the group's own size, since large groups may err more.

The latest pieces are kept, and the wealth is worked out anew from them. So a group counts once
however its outcomes are split up, and an outcome can be corrected. Each piece has the terms of
the version that answered it, so one test runs through all of a model's versions.
"""

from itertools import islice

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.core.maths.wealth import unspent, wealth_path

KEPT_PIECES = 1000
# A group waits for its other outcomes until both so many later groups and so long have passed.
PATIENCE_PIECES = 20
PATIENCE_SECONDS = 3600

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

    @property
    def step(self) -> float:
        """How far a piece moves its bet's `progress`."""
        return 1 / max(_HALF_SPENT_ROWS / self.largest, _HALF_SPENT_PIECES)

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


class Bet(msgspec.Struct):
    """The evidence so far against one promise."""

    terms: list[Terms] = []
    pieces: dict[str, Piece] = {}
    progress: float = 0.0  # of the pieces that are no longer kept. At 1, half the stake is spent.
    wealth: list[float] = []  # that those left, by odds

    def begin(self, key: str, terms: Terms) -> Piece:
        """Adds an empty piece of evidence under `key`, and returns it."""
        if terms not in self.terms:
            self.terms.append(terms)
        piece = self.pieces[key] = Piece(terms=self.terms.index(terms))
        return piece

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
        wealth, left = self._path(now)
        if missing is None:
            return float((wealth.sum(axis=1) + left).max())
        kept = np.min([terms.after_right_row for terms in self.terms], axis=0) ** missing
        return float((wealth[-1] * kept).sum() + left[-1])

    def unspent(self) -> float:
        """Returns the part of the stake that is kept for later pieces."""
        return float(unspent(self._progress()[-1:], half_spent=1)[0])

    def settle(self) -> None:
        """Folds the pieces beyond KEPT_PIECES into `wealth`, oldest first.

        A group may return after it has been dropped, so the bets that started at groups end there.
        """
        surplus = len(self.pieces) - KEPT_PIECES
        if surplus <= 0:
            return
        leaving = islice(self.pieces.values(), surplus)
        if any(self.terms[piece.terms].grouped for piece in leaving):
            self.wealth = []
        else:
            wealth, _ = self._path(now=0.0)
            self.wealth = wealth[surplus - 1].tolist()
        self.progress = float(self._progress()[surplus])
        self.pieces = dict(islice(self.pieces.items(), surplus, None))
        self._drop_unused_terms()

    def _drop_unused_terms(self) -> None:
        used = sorted({piece.terms for piece in self.pieces.values()})
        if len(used) < len(self.terms):
            self.terms = [self.terms[place] for place in used]
            for piece in self.pieces.values():
                piece.terms = used.index(piece.terms)

    def _progress(self) -> Floats:
        """Returns the progress before each piece, and after the last."""
        steps = [terms.step for terms in self.terms]
        by_piece = [steps[piece.terms] for piece in self.pieces.values()]
        progress: Floats = np.cumsum([self.progress, *by_piece])
        return progress

    def _path(self, now: float) -> tuple[Floats, Floats]:
        """Returns the wealth at each odds, and the stake that is left, after each piece."""
        table = np.array(list(map(msgspec.structs.astuple, self.pieces.values())), float)
        trials, errors, expected, heard, early, places, leeway = table.T

        def by_piece(name: str) -> Floats:
            by_terms = np.array([getattr(terms, name) for terms in self.terms])
            values: Floats = by_terms[places.astype(int)]
            return values

        promised = by_piece("promised") + leeway / np.maximum(trials, 1)
        waits = heard > now - PATIENCE_SECONDS
        waits[-PATIENCE_PIECES:] = True
        trials = np.maximum(trials, expected * waits)
        excess = (errors - promised * trials) / np.maximum(trials, by_piece("largest"))
        growth = np.log1p(excess[:, None] * _fractions(promised[:, None]))
        gains = by_piece("weight")[:, None] * growth

        left = unspent(self._progress(), half_spent=1)
        shares = by_piece("share")
        stakes = (shares * -np.diff(left))[:, None] * by_piece("spread")
        stakes *= by_piece("after_right_row") ** early[:, None]
        return wealth_path(np.array(self.wealth or [0.0]), stakes, gains), shares * left[1:]
