"""The case against the promises of one version, or of one of its subgroups."""

import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import msgspec
import sqlalchemy as sa

from demur.bundle.manifest import Bound, Grouping
from demur.bundle.words import Words
from demur.errors import quoted
from demur.journal import answers, contexts, versions
from demur.journal.feedback.changes import Change, Judgement
from demur.journal.feedback.matching import Match
from demur.journal.states import State
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import bets
from demur.journal.versions import Version
from demur.pipeline.context import key_in, time_key, value_in
from demur.pipeline.maths.betting import Bet, Piece, Terms
from demur.pipeline.maths.wealth import FALSE_ALARM_CHANCE

# The key of the promise about all trades. No class has an empty name.
_ALL_TRADES = ""

# By promise, a bet for each way of grouping the rows.
_decode = msgspec.json.Decoder(dict[str, list[Bet]]).decode

log = logging.getLogger("demur")


class Breaker:
    """It lasts for one transaction, in which its version is locked."""

    def __init__(self, connection: sa.Connection, version: Version, state: State) -> None:
        manifest = version.manifest
        self.state, self._connection, self._version = state, connection, version
        self._bounds = {it.of_class or _ALL_TRADES: it for it in manifest.bounds}
        self._groupings: list[Grouping | None] = [*manifest.fits[state.number].groupings] or [None]
        self._own = {"version_key": version.key, "number": state.number}
        self._bets = _decode(
            connection.scalar(sa.select(bets.c.state).filter_by(**self._own)) or b"{}"
        )
        self._uncounted: dict[int, Piece] = {}  # new groups, by their term
        self._now = int(time.time())

    def observe(self, change: Change, before: Judgement | None, after: Judgement) -> None:
        """`state` already counts the row."""
        if change.match.answered_at < self.state.watch.reset_at:
            return
        for claim, bound in self._bounds.items():
            old, new = _counts(bound, before), _counts(bound, after)
            for grouping, bet in self._bets_on(claim) if old[0] or new[0] else ():
                key, term = self._piece_of(change.match, grouping)
                piece, since = bet.pieces.get(key), old
                if piece is None:
                    if change.amends and old[0]:
                        continue  # what it said before is no longer kept
                    piece = bet.pieces[key] = self._begin(claim, change.match, grouping, term)
                    since = (0, 0)
                piece.trials = max(piece.trials + new[0] - since[0], 0)
                piece.errors = min(max(piece.errors + new[1] - since[1], 0), piece.trials)
                piece.heard = self._now

    def conclude(self, database: Database) -> str | None:
        """Stores the evidence, and says why if it shows a promise to be broken."""
        version, state, why = self._version, self.state, None
        totals = contexts.trades_with(
            self._connection, self._uncounted, version.key, state.number, state.watch.reset_at
        )
        for term, trades in totals.items():
            self._uncounted[term].expected = trades
        watched = len(self._bounds) * max(
            sum(bool(it.gate) for it in version.manifest.subgroups), 1
        )
        for claim in self._bets:
            # A share of a class counts its rows held back too, whose outcomes may come apart from
            # those of trades, or never. Each that is out of step is taken to speak for the model.
            missing, least = max(state.missing, 0) if claim else None, float("inf")
            for grouping, bet in self._bets_on(claim):
                own = self._terms(claim, grouping)
                least = min(least, bet.evidence(own, self._now, missing))
                bet.settle(own)
            if least >= watched / FALSE_ALARM_CHANCE:
                why = why or self._broken(claim)
        insert = database.insert(bets).values(**self._own, state=msgspec.json.encode(self._bets))
        kept = {"state": insert.excluded.state}
        self._connection.execute(
            insert.on_conflict_do_update(index_elements=[*self._own], set_=kept)
        )
        return why

    def _bets_on(self, claim: str) -> Iterator[tuple[Grouping | None, Bet]]:
        if claim not in self._bets:
            self._bets[claim] = [Bet() for _ in self._groupings]
        return zip(self._groupings, self._bets[claim], strict=True)

    def _piece_of(self, match: Match, grouping: Grouping | None) -> tuple[str, int | None]:
        """A row stands alone, or with its group, or if it names none with its request."""
        if grouping is None:
            return f"{match.answer}-{match.position}", None
        if grouping.column and (key := key_in(match.context, grouping.column)):
            term = terms.term(self._version.model, grouping.column, key)
            group = self._group_key(match, grouping.column)
            return _name(terms.term(self._version.model, grouping.column, group)), term
        if grouping.column and grouping.largest > 1:
            _warn_of_lack(self._version.model, grouping.column)
        return str(match.answer), None

    def _group_key(self, match: Match, column: str) -> str:
        fitted, value = self._version.manifest.calibration, value_in(match.context, column)
        if fitted and value is not None and column == fitted.time_column:
            return time_key(value, fitted.daily)
        return key_in(match.context, column)

    def _begin(
        self, claim: str, match: Match, grouping: Grouping | None, term: int | None
    ) -> Piece:
        if claim:
            return Piece(early=round(max(-self.state.missing, 0), 2))
        piece = Piece()
        if grouping and grouping.largest > 1:
            if term is not None:
                self._uncounted[term] = piece
            else:
                said = (answers.decode_prediction(it) for it in match.rows if it != answers.REMOVED)
                trades = sum(it.gate_decision == "trade" for it in said)
                # Of those, a subgroup has an unknown part.
                piece.expected = min(trades, grouping.largest) if self.state.number else trades
        return piece

    def _terms(self, claim: str, grouping: Grouping | None) -> Terms:
        own = Terms(self._bounds[claim].limit, thin=self._version.manifest.edge is not None)
        if not grouping:
            return own
        return replace(own, grouped=True, largest=grouping.largest, weight=grouping.weight)

    def _broken(self, claim: str) -> str:
        bound, manifest = self._bounds[claim], self._version.manifest
        words = Words(manifest.words)
        what = f"{words.trades} {'are wrong' if manifest.edge is None else 'lose'}"
        if claim:
            how = "acted on" if bound.counts_reduce else words.traded
            what = f"'{claim}' rows are {how} as another class"
        where = self._version.within(self.state.number)
        return f"Outcomes show that more than {bound.limit * 100:g}% of {what}{where}."


def unname(database: Database, model: str, erased: set[int]) -> None:
    """A group whose rows are all gone keeps its evidence, and loses the hash of its name."""
    by_name = {_name(it): it for it in erased}
    with database.transaction() as connection:
        for key in versions.versions_of(connection, model):
            versions.lock(connection, key)
            for row in connection.execute(sa.select(bets).filter_by(version_key=key)).all():
                own = _decode(row.state)
                for bet in (it for claim in own.values() for it in claim):
                    named = bet.pieces.keys() & by_name
                    gone = {it for it in named if not contexts.is_used(connection, by_name[it])}
                    pieces = bet.pieces.items()
                    bet.pieces = {uuid.uuid4().hex if at in gone else at: it for at, it in pieces}
                update = bets.update().filter_by(version_key=key, number=row.number)
                connection.execute(update.values(state=msgspec.json.encode(own)))


def _name(term: int) -> str:
    return f"#{term:x}"


@cache
def _warn_of_lack(model: str, column: str) -> None:
    log.warning(
        "Rows of %s lack the context %s, so its breaker counts them together by request.",
        model,
        quoted(column),
    )


def _counts(bound: Bound, it: Judgement | None) -> tuple[int, int]:
    """Whether a row is a trial of this promise, and whether it is an error."""
    if it is None:
        return 0, 0
    trial = it.truth == bound.of_class if bound.of_class else it.traded
    return int(trial), int(
        trial and it.wrong and (it.acted_on if bound.counts_reduce else it.traded)
    )
