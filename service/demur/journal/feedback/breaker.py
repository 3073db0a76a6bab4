"""The circuit breaker, which stops a model once outcomes show that it breaks a promise.

Each trade is tested by the promise under which it was made. A scope is what one test covers: a
subgroup, or all of a model's rows. A piece is a trade, or a group of trades that depend on each
other and so are bet on together.
"""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from demur.core.context import key_in, time_key, value_in
from demur.core.maths.betting import Bet, Piece, Terms
from demur.core.maths.wealth import FALSE_ALARM_CHANCE
from demur.core.records import Bound, GroupWeight
from demur.core.words import Words
from demur.errors import quoted
from demur.journal import contexts, models, states, stops, versions
from demur.journal.audit import Action, Event
from demur.journal.feedback import evidence
from demur.journal.feedback.changes import Judgement, OutcomeChange
from demur.journal.feedback.evidence import ALL_TRADES, BreakerEvidence, ClaimEvidence
from demur.journal.feedback.matching import Match
from demur.journal.states import VersionState
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import BREAKER

log = logging.getLogger("demur")


class _TrialCounts(NamedTuple):
    """What one row adds to the test of one promise. Each count is 0 or 1."""

    trials: int
    errors: int


_NO_TRIAL = _TrialCounts(trials=0, errors=0)
_NO_ERROR = _TrialCounts(trials=1, errors=0)
_ERROR = _TrialCounts(trials=1, errors=1)


@dataclass
class _ScopeNews:
    """What this transaction's outcomes added to one scope."""

    number: int  # of the subgroup, in `version`
    version: Version  # the latest that they were about
    bounds: dict[str, Bound] = field(default_factory=dict)  # by claim
    version_keys: set[int] = field(default_factory=set)
    # New groups, whose trades are yet to be counted, by their term.
    uncounted: dict[int, list[Piece]] = field(default_factory=lambda: defaultdict(list))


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


class Breaker:
    """One model's circuit breaker, for one transaction in which that model is locked."""

    def __init__(self, connection: sa.Connection, model: str, counts: TradeCounts) -> None:
        self._connection = connection
        self._model = model
        self._counts = counts
        self._version = cache(partial(versions.version_at, connection))
        self._stops = stops.read(connection).values()
        self._stakes = evidence.read_stakes(connection, model)
        self._evidence: dict[int, BreakerEvidence] = {}
        self._heard: dict[int, _ScopeNews] = {}
        self._now = int(time.time())

    def watched(self, version: Version, numbers: set[int]) -> dict[int, int]:
        """Returns, by number, the scopes of those subgroups that have a promise and no stop."""
        stopped = stops.by_subgroup(self._stops, version)
        scopes = {
            number: evidence.scope_of(version, number)
            for number in numbers
            if version.promises(number) and not stopped.keys() & {stops.WHOLE, number}
        }
        unread = set(scopes.values()) - self._evidence.keys()
        self._evidence |= {scope: BreakerEvidence() for scope in unread}
        self._evidence |= evidence.read(self._connection, self._model, unread)
        return scopes

    def count_ahead(self, changes: Sequence[OutcomeChange]) -> None:
        """Counts the trades of the groups that these outcomes begin. This alone needs no lock."""
        terms_by_start = defaultdict[float, set[int]](set)
        for _, of_version in groupby(changes, lambda change: change.match.version.key):
            traded = [change.match for change in of_version if change.judged_after.traded]
            grouped = [(match, grouping) for match in traded for grouping in _groupings_of(match)]
            if not grouped:
                continue
            scopes = self.watched(traded[0].version, {match.subgroup for match in traded})
            for match, grouping in grouped:
                if match.subgroup not in scopes:
                    continue
                so_far = self._evidence[scopes[match.subgroup]]
                key, term = _piece_of(match, grouping)
                bets = so_far.claims[ALL_TRADES].bets if ALL_TRADES in so_far.claims else []
                if term is not None and not any(key in bet.pieces for bet in bets):
                    terms_by_start[so_far.since].add(term)
        for since, group_terms in terms_by_start.items():
            self._counts.of(self._connection, group_terms, since)

    def observe(self, scope: int, state: VersionState, change: OutcomeChange) -> None:
        """Adds an outcome to the evidence on each of its version's promises.

        `state` is that of the row's subgroup in its own version, and already counts the row.
        """
        so_far = self._evidence[scope]
        version = change.match.version
        if change.match.answered_at < so_far.since or change.match.was_stopped:
            return
        heard = self._heard.setdefault(scope, _ScopeNews(state.number, version))
        heard.number = state.number
        heard.version = version
        heard.version_keys.add(version.key)
        so_far.missing[version.key] = max(state.missing, 0)
        for bound in version.manifest.bounds:
            heard.bounds[bound.of_class or ALL_TRADES] = bound
            self._bet_on(bound, scope, state, change)

    def _bet_on(self, bound: Bound, scope: int, state: VersionState, change: OutcomeChange) -> None:
        old = _trial_of(bound, change.judged_before)
        new = _trial_of(bound, change.judged_after)
        if not (old.trials or new.trials):
            return
        match, version = change.match, change.match.version
        name = bound.of_class or ALL_TRADES
        claim = self._evidence[scope].claims.setdefault(name, ClaimEvidence())
        excess = (new.errors - old.errors) - bound.limit * (new.trials - old.trials)
        claim.excess[version.key] = claim.excess.get(version.key, 0.0) + excess
        for grouping, bet in _bets(claim, version.manifest.fits[state.number].groupings):
            key, term = _piece_of(match, grouping)
            piece = bet.pieces.get(key)
            counted = old
            if piece is None:
                if change.amends and old.trials:
                    continue  # what it said before is no longer kept
                share = self._stakes.share(version, scope, name)
                piece = bet.begin(key, _terms(version, bound, grouping, share))
                counted = _NO_TRIAL
                if bound.of_class:
                    piece.early = round(max(-state.missing, 0), 2)
                elif grouping and grouping.largest > 1:
                    _expect_trades(piece, self._heard[scope], match, grouping, term)
            more_trials, more_errors = new.trials - counted.trials, new.errors - counted.errors
            bet.count(piece, more_trials, more_errors, promised=bound.limit)
            piece.heard = self._now

    def conclude(self, database: Database, unfinished: Container[int]) -> list[Event]:
        """Stores the evidence, stops whatever it shows to break a promise, and returns the trips.

        The `unfinished` scopes have more outcomes to come in this request.
        """
        self._count_trades()
        trips = []
        for scope, heard in self._heard.items():
            broken = [
                name for name in heard.bounds if self._is_broken(scope, name, scope in unfinished)
            ]
            if broken:
                trips.append(self._trip(scope, heard, broken[0]))
        if self._heard:
            changed = {scope: self._evidence[scope] for scope in self._heard}
            evidence.save(database, self._connection, self._model, changed)
            evidence.save_stakes(database, self._connection, self._model, self._stakes)
        return trips

    def _count_trades(self) -> None:
        """Tells new groups of their trades, which count as right until their outcomes come."""
        by_start = defaultdict[float, set[int]](set)
        for scope, heard in self._heard.items():
            by_start[self._evidence[scope].since].update(heard.uncounted)
        scope_at = cache(lambda key, number: evidence.scope_of(self._version(key), number))
        for since, wanted in by_start.items():
            for term, counted in self._counts.of(self._connection, wanted, since).items():
                for trades in counted:
                    scope = scope_at(trades.version_key, trades.subgroup)
                    if scope in self._heard and self._evidence[scope].since == since:
                        for piece in self._heard[scope].uncounted.get(term, ()):
                            piece.expected += trades.rows

    def _is_broken(self, scope: int, name: str, unfinished: bool) -> bool:
        """Settles the bets on one claim, and says whether all of them show it to be broken."""
        so_far = self._evidence[scope]
        if name not in so_far.claims:
            return False
        # A share of a class counts its rows held back too, whose outcomes may come apart from
        # those of trades, or never. Each that is out of step is taken to speak for the model.
        missing = None if name == ALL_TRADES else sum(so_far.missing.values())
        bets = so_far.claims[name].bets
        least = min(bet.evidence(self._now, missing) for bet in bets)
        for bet in bets:
            # A group that was let go, and came again in the next slice, would count twice.
            if not (unfinished and any(bet_terms.grouped for bet_terms in bet.terms)):
                bet.settle()
        if any(bet.pieces for bet in bets):
            self._stakes.note_unspent(scope, name, max(bet.unspent() for bet in bets))
        return least >= 1 / FALSE_ALARM_CHANCE

    def _trip(self, scope: int, heard: _ScopeNews, name: str) -> Event:
        """Stores a stop, starts the scope's evidence afresh, and returns the event."""
        so_far = self._evidence[scope]
        version = heard.version
        now = time.time()
        why = _why_tripped(version, heard.number, heard.bounds[name])
        # The live version was promoted before the trip, so that promotion can't end it.
        blamed = heard.version_keys | {states.live_key(self._connection, self._model)}
        blamed |= {key for key, excess in so_far.claims[name].excess.items() if excess > 0}
        stopped = list(map(self._version, blamed))
        stop = stops.Stop(
            model=self._model,
            version=version.version,
            time=now,
            why=why,
            members=frozenset().union(*(culprit.manifest.member_marks for culprit in stopped)),
            spared=self._watched_apart(stopped),
            by=version.manifest.by,
            subgroup=version.subgroups.names[heard.number],
        )
        stops.add(self._connection, stop)
        self._stakes.renew(scope, so_far.claims)
        self._evidence[scope] = BreakerEvidence(since=now)
        log.error("The breaker of %s/%s tripped. %s", self._model, version.version, why)
        return Event(BREAKER, Action.TRIP, self._model, version.facts(heard.number, why))

    def _watched_apart(self, stopped: list[Version]) -> frozenset[tuple[str, str]]:
        """Finds other models' live bundles that use these members under their own promise."""
        spared = set()
        for name in set(models.names(self._connection)) - {self._model}:
            live = self._version(states.live_key(self._connection, name))
            members = live.manifest.member_marks
            shares_members = any(members & version.manifest.member_marks for version in stopped)
            is_copy = any(live.fingerprint == version.fingerprint for version in stopped)
            if shares_members and live.manifest.promise and not is_copy:
                spared.add((name, live.fingerprint))
        return frozenset(spared)


def _groupings_of(match: Match) -> list[GroupWeight]:
    """Returns the groupings in which a row's trade can have others beside it."""
    fits = match.version.manifest.fits
    return (
        [grouping for grouping in fits[match.subgroup].groupings if grouping.largest > 1]
        if fits
        else []
    )


def _bets(
    claim: ClaimEvidence, groupings: Sequence[GroupWeight]
) -> Iterator[tuple[GroupWeight | None, Bet]]:
    """Pairs each of a claim's bets with a grouping.

    Versions may group their rows in more ways or fewer, and every bet must run on.
    """
    ways: list[GroupWeight | None] = [*groupings] or [None]
    while len(claim.bets) < len(ways):
        claim.bets.append(copy.deepcopy(claim.bets[0]) if claim.bets else Bet())
    for place, bet in enumerate(claim.bets):
        yield ways[min(place, len(ways) - 1)], bet


def _terms(version: Version, bound: Bound, grouping: GroupWeight | None, share: float) -> Terms:
    return Terms(
        bound.limit,
        grouped=grouping is not None,
        largest=grouping.largest if grouping else 1,
        weight=grouping.weight if grouping else 1.0,
        thin=version.rule.thin_margin,
        share=share,
    )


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


def _expect_trades(
    piece: Piece, heard: _ScopeNews, match: Match, grouping: GroupWeight, term: int | None
) -> None:
    """Notes how many trades a new piece has, or leaves its group to be counted later."""
    if term is not None:
        heard.uncounted[term].append(piece)
        return
    # Of its request's trades, a subgroup has an unknown part.
    trades = match.trades_beside
    piece.expected = min(trades, grouping.largest) if heard.number else trades


def _trial_of(bound: Bound, judged: Judgement | None) -> _TrialCounts:
    """Says whether a row is a trial of this promise, and whether it is an error."""
    if judged is None:
        return _NO_TRIAL
    is_trial = judged.truth == bound.of_class if bound.of_class else judged.traded
    if not is_trial:
        return _NO_TRIAL
    acted = judged.acted_on if bound.counts_reduce else judged.traded
    return _ERROR if judged.wrong and acted else _NO_ERROR


def _why_tripped(version: Version, number: int, bound: Bound) -> str:
    words = Words(version.manifest.words)
    what = f"{words.trades} {version.rule.errors_verb}"
    if bound.of_class:
        how = "acted on" if bound.counts_reduce else words.traded
        what = f"'{bound.of_class}' rows are {how} as another class"
    return f"Outcomes show that more than {bound.limit * 100:g}% of {what}{version.within(number)}."


@cache
def _warn_of_missing_context(model: str, column: str) -> None:
    log.warning(
        "Rows of %s lack the context %s, so its breaker counts them together by request.",
        model,
        quoted(column),
    )
