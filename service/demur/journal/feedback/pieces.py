"""Enters outcomes in the pieces of the breaker's bets, and weighs those bets.

A piece is a row, or a group of rows that depend on each other and so are bet on together. A scope
is what one test covers: a subgroup, or all of a model's rows.
"""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from demur.core.context import key_in, time_key, value_in
from demur.core.maths.betting import Lag
from demur.core.maths.pieces_of_evidence import AnyPiece
from demur.core.records import GroupWeight
from demur.errors import quoted
from demur.journal import contexts, versions
from demur.journal.feedback import evidence, row_days
from demur.journal.feedback.changes import OutcomeChange
from demur.journal.feedback.claims import Claim, Weight
from demur.journal.feedback.evidence import Bets
from demur.journal.feedback.matching import Match
from demur.journal.storage import terms

log = logging.getLogger("demur")


class ClaimTest(NamedTuple):
    """The bets on one claim, and the rows that they cover."""

    claim: Claim[Any]
    bets: Bets
    scope: int
    since: float  # earlier answers are no evidence


class Weighed(NamedTuple):
    """What all the bets of a test show, which is what the weakest does."""

    weight: Weight
    bet: Any
    unspent: float


class TradeCounts:
    """Counts each group's trades once for a request, however many slices it is written in."""

    def __init__(self) -> None:
        self._by_start: dict[float, dict[int, list[contexts.Trades]]] = defaultdict(dict)

    def of(
        self, connection: sa.Connection, wanted: set[int], since: float
    ) -> dict[int, list[contexts.Trades]]:
        """Returns, by term, the trades that each group has made since that time."""
        known = self._by_start[since]
        known |= contexts.trades_with(connection, wanted - known.keys(), since)
        return {term: known[term] for term in wanted}


class PieceKeeper:
    """Keeps the pieces of one model's bets, for one transaction."""

    def __init__(self, connection: sa.Connection, counts: TradeCounts) -> None:
        self._connection = connection
        self._counts = counts
        self._now = int(time.time())
        # New groups whose trades are yet to be counted: by start, and then by term and scope.
        self._uncounted: dict[float, dict[tuple[int, int], list[AnyPiece]]] = defaultdict(dict)

    def count_ahead(self, entries: Sequence[tuple[ClaimTest, Match]]) -> None:
        """Counts the trades of the groups that these rows would begin. It needs no lock."""
        terms_by_start = defaultdict[float, set[int]](set)
        for test, match in entries:
            bets = test.claim.evidence_in(test.bets).bets
            for grouping in filter(_has_several, _groupings_of(match)):
                key, term = _piece_of(match, grouping)
                if term is not None and not any(key in bet.pieces for bet in bets):
                    terms_by_start[test.since].add(term)
        for since, group_terms in terms_by_start.items():
            self._counts.of(self._connection, group_terms, since)

    def enter(
        self, test: ClaimTest, change: OutcomeChange, share: float, lags: Mapping[str, Lag]
    ) -> None:
        """Adds an outcome to each of a test's bets.

        A piece that it begins has this `share` of the stake. `lags` says how far each class's lag
        grew with the outcome, which it may do though the row is of another class.
        """
        self._count(test, change, share)
        if test.claim.of_class in lags:
            test.claim.fall_behind(test.bets, lags[test.claim.name])

    def _count(self, test: ClaimTest, change: OutcomeChange, share: float) -> None:
        claim, match = test.claim, change.match
        old, new = claim.tally(change.judged_before), claim.tally(change.judged_after)
        if not (old.rows or new.rows):
            return
        so_far = claim.evidence_in(test.bets)
        key_of_version = match.version.key
        excess = so_far.excess.get(key_of_version, 0.0) + claim.excess(new - old)
        so_far.excess[key_of_version] = excess
        for grouping, bet in _paired(claim, so_far.bets, _groupings_of(match)):
            key, term = _piece_of(match, grouping)
            piece = bet.pieces.get(key)
            counted = change.judged_before
            if piece is None:
                if change.amends and old.rows:
                    continue  # what it said before is no longer kept
                piece = claim.begin(bet, key, grouping, share)
                piece.day = row_days.day_of(match)
                counted = None
                if not claim.of_class and grouping and _has_several(grouping):
                    self._expect_trades(test, piece, match, grouping, term)
            claim.add(bet, piece, counted, change.judged_after)
            piece.heard = self._now

    def _expect_trades(
        self,
        test: ClaimTest,
        piece: AnyPiece,
        match: Match,
        grouping: GroupWeight,
        term: int | None,
    ) -> None:
        """Notes how many trades a new piece has, or leaves its group to be counted later."""
        if term is not None:
            self._uncounted[test.since].setdefault((term, test.scope), []).append(piece)
            return
        # Of its request's trades, a subgroup has an unknown part.
        trades = match.trades_beside
        piece.expected = min(trades, grouping.largest) if match.subgroup else trades

    def count_trades(self) -> None:
        """Tells new groups of their trades, which count against a bet until their outcomes come."""
        version_at = cache(partial(versions.version_at, self._connection))
        scope_at = cache(lambda key, number: evidence.scope_of(version_at(key), number))
        for since, pieces in self._uncounted.items():
            wanted = {term for term, _ in pieces}
            for term, counted in self._counts.of(self._connection, wanted, since).items():
                for trades in counted:
                    scope = scope_at(trades.version_key, trades.subgroup)
                    for piece in pieces.get((term, scope), ()):
                        piece.expected += trades.rows
        self._uncounted.clear()

    def weigh(self, test: ClaimTest) -> Weighed | None:
        """Weighs a test's bets, or returns None if any has no pieces."""
        bets = test.claim.evidence_in(test.bets).bets
        if not bets or not all(bet.pieces for bet in bets):
            return None
        weights = [test.claim.weigh(bet, self._now) for bet in bets]
        weight, weakest = min(zip(weights, bets, strict=True), key=lambda pair: pair[0].greatest)
        return Weighed(
            weight=weight._replace(latest=min(each.latest for each in weights)),
            bet=weakest,
            unspent=max(float(each.course.unspent[-1]) for each in weights),
        )


def settle(test: ClaimTest, *, unfinished: bool) -> None:
    """Lets a test's oldest pieces go. It is `unfinished` if this request has more for it."""
    for bet in test.claim.evidence_in(test.bets).bets:
        # A group that was let go, and came again in the next slice, would count twice.
        if not (unfinished and any(bet_terms.grouped for bet_terms in bet.terms)):
            bet.settle()


def has_group(match: Match) -> bool:
    return any(map(_has_several, _groupings_of(match)))


def _groupings_of(match: Match) -> Sequence[GroupWeight]:
    fits = match.version.manifest.fits
    return fits[match.subgroup].groupings if fits else ()


def _has_several(grouping: GroupWeight) -> bool:
    """Says whether a row's trade can have others beside it in this grouping."""
    return grouping.largest > 1


def _paired(
    claim: Claim[Any], bets: list[Any], groupings: Sequence[GroupWeight]
) -> Iterator[tuple[GroupWeight | None, Any]]:
    """Pairs each of a claim's bets with a grouping.

    Versions may group their rows in more ways or fewer, and every bet must run on.
    """
    ways: list[GroupWeight | None] = [*groupings] or [None]
    while len(bets) < len(ways):
        bets.append(copy.deepcopy(bets[0]) if bets else claim.new_bet())
    for place, bet in enumerate(bets):
        yield ways[min(place, len(ways) - 1)], bet


def _piece_of(match: Match, grouping: GroupWeight | None) -> tuple[str, int | None]:
    """Returns the key of the piece that a row counts in, and the term of its group, if any.

    A row stands alone, or with its group, or if it names none with its request.
    """
    model = match.version.model
    if grouping is None:
        return f"{match.answer}-{match.position}", None
    key = key_in(match.context, grouping.column) if grouping.column else ""
    if grouping.column and key:
        group = terms.term(model, grouping.column, _group_key(match, grouping.column))
        return evidence.group_name(group), terms.term(model, grouping.column, key)
    if grouping.column and grouping.largest > 1:
        _warn_of_missing_context(model, grouping.column)
    return str(match.answer), None


def _group_key(match: Match, column: str) -> str:
    fitted = match.version.manifest.calibration
    value = value_in(match.context, column)
    if fitted and value is not None and column == fitted.time_column:
        return time_key(value, fitted.daily)
    return key_in(match.context, column)


@cache
def _warn_of_missing_context(model: str, column: str) -> None:
    log.warning(
        "Rows of %s lack the context %s, so its breaker counts them together by request.",
        model,
        quoted(column),
    )
