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
PATIENCE_PIECES, PATIENCE_SECONDS = 20, 3600

# The rises that are bet on, as odds. An edge is a few points of the share that lose, and so its end
# is a small rise. A group's rate is steadier than a row's, and bears bolder bets.
_THIN_ODDS, _ROW_ODDS, _BOLD_ODDS = (1.12, 1.25), (1.5, 2.25, 5.0), (20.0, 100.0)
_ODDS = (*_THIN_ODDS, *_ROW_ODDS, *_BOLD_ODDS)
_RISES = np.array(_ODDS) - 1
# Half of the stake goes on starts before so many rows, though never on fewer pieces than this.
_HALF_SPENT_ROWS, _HALF_SPENT_PIECES = 5000, 200


class Terms(msgspec.Struct, frozen=True):
    promised: float
    grouped: bool = False
    largest: int = 1
    weight: float = 1.0  # by Hölder's inequality, k overlapping pieces may each count 1/k
    thin: bool = False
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
    """Of the wealth at each odds, that is put on an excess."""
    fractions: Floats = _RISES / (1 + promised * _RISES)
    return fractions


class Piece(msgspec.Struct, array_like=True, gc=False):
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
        if terms not in self.terms:
            self.terms.append(terms)
        piece = self.pieces[key] = Piece(terms=self.terms.index(terms))
        return piece

    def count(self, piece: Piece, trials: int, errors: int, promised: float) -> None:
        """A correction takes some away."""
        trials = max(trials, -piece.trials)
        piece.trials += trials
        piece.errors = min(max(piece.errors + errors, 0), piece.trials)
        piece.leeway += trials * (promised - self.terms[piece.terms].promised)

    def evidence(self, now: float = 0.0, missing: float | None = None) -> float:
        """The most that it has been. Or with `missing`, what is left if so many rows are right."""
        if not self.pieces:
            return 0.0
        wealth, left = self._path(now)
        if missing is None:
            return float((wealth.sum(axis=1) + left).max())
        kept = np.min([terms.after_right_row for terms in self.terms], axis=0) ** missing
        return float((wealth[-1] * kept).sum() + left[-1])

    def unspent(self) -> float:
        """The part of its stake that is kept for later pieces."""
        return float(unspent(self._progress()[-1:], half_spent=1)[0])

    def settle(self) -> None:
        """Lets the oldest pieces go. A group may return, so the bets that started there end."""
        if (surplus := len(self.pieces) - KEPT_PIECES) <= 0:
            return
        leaving = islice(self.pieces.values(), surplus)
        grouped = any(self.terms[piece.terms].grouped for piece in leaving)
        self.wealth = [] if grouped else self._path(0.0)[0][surplus - 1].tolist()
        self.progress = float(self._progress()[surplus])
        self.pieces = dict(islice(self.pieces.items(), surplus, None))
        used = sorted({piece.terms for piece in self.pieces.values()})
        if len(used) < len(self.terms):
            self.terms = [self.terms[place] for place in used]
            for piece in self.pieces.values():
                piece.terms = used.index(piece.terms)

    def _progress(self) -> Floats:
        """Before each piece, and after the last."""
        steps = [terms.step for terms in self.terms]
        by_piece = [steps[piece.terms] for piece in self.pieces.values()]
        progress: Floats = np.cumsum([self.progress, *by_piece])
        return progress

    def _path(self, now: float) -> tuple[Floats, Floats]:
        """After each piece: the wealth at each odds, and the stake that is left."""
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

        left, shares = unspent(self._progress(), half_spent=1), by_piece("share")
        stakes = (shares * -np.diff(left))[:, None] * by_piece("spread")
        stakes *= by_piece("after_right_row") ** early[:, None]
        return wealth_path(np.array(self.wealth or [0.0]), stakes, gains), shares * left[1:]
