"""What the breaker's bets share, whether they are on errors or on money.

A piece of evidence is a row, or a group of rows that depend on each other. The latest pieces are
kept, and the wealth is worked out anew from them. So a group counts once however its outcomes are
split up, and an outcome can be corrected. Each piece has the terms of the version that answered
it, so one test runs through all of a model's versions.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

from demur.arrays import Bools, Floats

KEPT_PIECES = 1000
# A group waits for its other outcomes until both so many later groups and so long have passed.
PATIENCE_PIECES = 20
PATIENCE_SECONDS = 3600


class AnyTerms(Protocol):
    @property
    def grouped(self) -> bool: ...


class AnyPiece(Protocol):
    expected: int  # trades in all
    heard: int  # when its last outcome came, in seconds
    terms: int  # their place in its bet's list
    day: int  # as `date.toordinal` gives it, or 0 if an earlier format stored the piece


TermsT = TypeVar("TermsT", bound=AnyTerms)
PieceT = TypeVar("PieceT", bound=AnyPiece)


class Course(NamedTuple):
    """How a bet has gone. Pieces are on the first axis, and the sizes of bet on the second."""

    log_gains: Floats
    wealth: Floats
    unspent: Floats  # the part of the stake that is kept for later pieces
    shares: Floats  # of the stake that all of a model's tests divide
    unfinished: Bools  # the pieces that still wait for outcomes

    @property
    def evidence(self) -> Floats:
        """The evidence after each piece."""
        evidence: Floats = self.wealth.sum(axis=1) + self.shares * self.unspent
        return evidence

    @property
    def latest(self) -> float:
        """The evidence now. Pieces that still wait count against it, so they may be left off."""
        (waiting,) = self.unfinished.nonzero()
        last_whole = max(waiting[0] - 1, 0) if len(waiting) else -1
        return float(self.evidence[last_whole:].max())

    @property
    def stretch(self) -> slice:
        """The run of pieces that led to the greatest evidence."""
        end = int(self.evidence.argmax())
        gains = self.log_gains[:end, self.wealth[end].argmax()]
        return slice(int(np.cumsum([0.0, *gains]).argmin()), end + 1)


class KeptPieces(msgspec.Struct, Generic[TermsT, PieceT]):
    """A bet's latest pieces, oldest first. Each kind of bet adds what the earlier ones left."""

    terms: list[TermsT] = []
    pieces: dict[str, PieceT] = {}

    def course(self, now: float) -> Course:
        """Works out the bet from its pieces, of which it needs at least one."""
        raise NotImplementedError

    def _fold(self, count: int, *, keep_wealth: bool) -> None:
        """Notes what the oldest pieces leave, before they are dropped."""
        raise NotImplementedError

    def begin(self, key: str, piece: PieceT, terms: TermsT) -> PieceT:
        """Adds an empty piece of evidence under `key`, and returns it."""
        if terms not in self.terms:
            self.terms.append(terms)
        piece.terms = self.terms.index(terms)
        self.pieces[key] = piece
        return piece

    def rename(self, new_keys: Mapping[str, str]) -> None:
        """Gives some pieces other keys, and keeps their order."""
        self.pieces = {new_keys.get(key, key): piece for key, piece in self.pieces.items()}

    def settle(self) -> None:
        """Drops the pieces beyond KEPT_PIECES, oldest first.

        A group may return after it has been dropped, so the bets that started at groups end there.
        """
        surplus = len(self.pieces) - KEPT_PIECES
        if surplus <= 0:
            return
        leaving = islice(self.pieces.values(), surplus)
        has_groups = any(self.terms[piece.terms].grouped for piece in leaving)
        self._fold(surplus, keep_wealth=not has_groups)
        self.pieces = dict(islice(self.pieces.items(), surplus, None))
        used = sorted({piece.terms for piece in self.pieces.values()})
        if len(used) < len(self.terms):
            self.terms = [self.terms[place] for place in used]
            for piece in self.pieces.values():
                piece.terms = used.index(piece.terms)

    def _by_piece(self, name: str, places: Floats) -> Floats:
        """Returns one attribute of the terms that are at these places."""
        by_terms = np.array([getattr(terms, name) for terms in self.terms])
        values: Floats = by_terms[places.astype(int)]
        return values


def awaited(expected: Floats, told: Floats, heard: Floats, now: float) -> Floats:
    """Counts, for each piece, the trades whose outcomes it still waits for."""
    waits = heard > now - PATIENCE_SECONDS
    waits[-PATIENCE_PIECES:] = True
    missing: Floats = np.maximum(expected - told, 0) * waits
    return missing
