"""The circuit breaker, which stops a model once outcomes show that a claim of its is false.

Each trade is tested by the promise under which it was made. A scope is what one test covers: a
subgroup, or all of a model's rows. While a scope is stopped, its outcomes go to the tests of its
recovery instead.
"""

import logging
import math
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.maths.wealth import THRESHOLD
from demur.journal import models, states, stops, versions
from demur.journal.audit import Action, Event
from demur.journal.feedback import evidence, pieces, readings, recovery
from demur.journal.feedback.changes import OutcomeChange
from demur.journal.feedback.claims import Claim, claims_of, days_in_words
from demur.journal.feedback.evidence import BreakerEvidence, RecoveryEvidence
from demur.journal.feedback.pieces import ClaimTest, PieceKeeper, TradeCounts, Weighed
from demur.journal.feedback.readings import BreakerReading, Nearness
from demur.journal.feedback.recovery import RecoveryTests
from demur.journal.states import VersionState
from demur.journal.storage.database import Database
from demur.journal.stretches import Trip
from demur.journal.versions import Version
from demur.people import BREAKER

log = logging.getLogger("demur")

_MOST_SHOWN = 1000  # of evidence, in words


@dataclass
class _ScopeNews:
    """What this transaction's outcomes added to one scope that isn't stopped."""

    number: int  # of the subgroup, in `version`
    version: Version  # the latest that they were about
    tests: dict[str, ClaimTest] = field(default_factory=dict)  # by claim
    version_keys: set[int] = field(default_factory=set)


class Breaker:
    """One model's circuit breaker, for one transaction in which that model is locked."""

    def __init__(self, connection: sa.Connection, model: str, counts: TradeCounts) -> None:
        self._connection = connection
        self._model = model
        self._keeper = PieceKeeper(connection, counts)
        self._version = cache(partial(versions.version_at, connection))
        self._stops = stops.read(connection).values()
        self._stakes = evidence.read_stakes(connection, model)
        self._evidence: dict[int, BreakerEvidence] = {}
        # Each of these two is by scope and version's key.
        self._running: dict[tuple[int, int], list[ClaimTest]] = {}
        self._stopped: dict[tuple[int, int], RecoveryTests] = {}
        self._heard: dict[int, _ScopeNews] = {}

    def watched(self, version: Version, numbers: set[int]) -> dict[int, int]:
        """Readies the tests of those subgroups that have claims, and returns their scopes."""
        claims = {number: claims_of(version, number) for number in numbers}
        tested = [number for number in numbers if claims[number]]
        scopes = {number: evidence.scope_of(version, number) for number in tested}
        self._read(set(scopes.values()) - self._evidence.keys())
        stopped = stops.by_subgroup(self._stops, version)
        for number, scope in scopes.items():
            so_far = self._evidence[scope]
            if stop := recovery.stop_of(stopped, number):
                since_stop = so_far.recoveries.get(version.key)
                if since_stop is None or since_stop.since != stop.time:
                    since_stop = so_far.recoveries[version.key] = RecoveryEvidence(since=stop.time)
                self._stopped[scope, version.key] = RecoveryTests(since_stop, scope, claims[number])
            else:
                self._running[scope, version.key] = [
                    ClaimTest(claim, so_far, scope, so_far.since) for claim in claims[number]
                ]
        return scopes

    def _read(self, scopes: set[int]) -> None:
        """Reads the evidence of these scopes, without that on stops which have ended."""
        stored = evidence.read(self._connection, self._model, scopes)
        standing = {stop.time for stop in self._stops}
        for scope in scopes:
            so_far = self._evidence[scope] = stored.get(scope, BreakerEvidence())
            so_far.recoveries = {
                key: since_stop
                for key, since_stop in so_far.recoveries.items()
                if since_stop.since in standing
            }

    def count_ahead(self, changes: Sequence[OutcomeChange]) -> None:
        """Counts the trades of the groups that these outcomes begin. This alone needs no lock."""
        entries = []
        for key, of_version in groupby(changes, lambda change: change.match.version.key):
            grouped = [
                change.match
                for change in of_version
                if change.judged_after.traded and pieces.has_group(change.match)
            ]
            if not grouped:
                continue
            scopes = self.watched(grouped[0].version, {match.subgroup for match in grouped})
            for match in grouped:
                if match.subgroup in scopes:
                    place = scopes[match.subgroup], key
                    tests = self._running.get(place) or self._stopped[place].tests
                    entries.append((tests[0], match))
        self._keeper.count_ahead(entries)

    def observe(self, scope: int, state: VersionState, change: OutcomeChange) -> None:
        """Adds an outcome to the evidence on each of its version's claims.

        `state` is that of the row's subgroup in its own version, to whose arrivals it is added.
        """
        version = change.match.version
        lags = {}
        if change.before is None:
            lags = state.watch.arrivals.add_outcome(
                change.gate_answer, change.match.answered_at, version.manifest.bounds
            )
        if since_stop := self._stopped.get((scope, version.key)):
            since_stop.observe(self._keeper, change, lags)
            return
        so_far = self._evidence[scope]
        if change.match.answered_at < so_far.since or change.match.was_stopped:
            return
        heard = self._heard.setdefault(scope, _ScopeNews(state.number, version))
        heard.number = state.number
        heard.version = version
        heard.version_keys.add(version.key)
        for test in self._running[scope, version.key]:
            heard.tests[test.claim.name] = test
            share = self._stakes.share(version, scope, test.claim.name)
            self._keeper.enter(test, change, share, lags)

    def conclude(self, database: Database, unfinished: Container[int]) -> list[Event]:
        """Stores the evidence, stops whatever it shows to break a claim, and returns the trips.

        The `unfinished` scopes have more outcomes to come in this request.
        """
        scopes = self._heard.keys() | {scope for scope, _ in self._stopped}
        if not scopes:
            return []
        self._keeper.count_trades()
        stored = readings.read(self._connection, self._model, scopes)
        by_scope = {scope: stored.get(scope, BreakerReading()) for scope in scopes}
        for (scope, key), since_stop in self._stopped.items():
            reading = since_stop.conclude(self._keeper, unfinished=scope in unfinished)
            by_scope[scope].recoveries[key] = reading
        trips = []
        for scope, heard in self._heard.items():
            weighed = self._weigh(heard)
            nearness = [_nearness(test.claim, shown) for test, shown in weighed]
            by_scope[scope].nearest = max(nearness, key=lambda near: near.evidence, default=None)
            broken = [pair for pair in weighed if pair[1].weight.greatest >= THRESHOLD]
            if broken:
                # A promise, which its user chose, is named before the claim about money.
                trips.append(self._trip(heard, *broken[-1]))
                by_scope[scope].nearest = None
                continue
            for test in heard.tests.values():
                pieces.settle(test, unfinished=scope in unfinished)
        changed = {scope: self._evidence[scope] for scope in scopes}
        evidence.save(database, self._connection, self._model, changed)
        evidence.save_stakes(database, self._connection, self._model, self._stakes)
        readings.save(database, self._connection, self._model, by_scope)
        return trips

    def _weigh(self, heard: _ScopeNews) -> list[tuple[ClaimTest, Weighed]]:
        """Weighs a scope's tests that have any evidence, and notes what they have spent."""
        results = []
        for test in heard.tests.values():
            if weighed := self._keeper.weigh(test):
                self._stakes.note_unspent(test.scope, test.claim.name, weighed.unspent)
                results.append((test, weighed))
        return results

    def _trip(self, heard: _ScopeNews, test: ClaimTest, weighed: Weighed) -> Event:
        """Stores a stop, starts the scope's evidence afresh, and returns the event."""
        version, claim = heard.version, test.claim
        now = time.time()
        why = f"Outcomes show that {claim.broken_in_words()}{version.within(heard.number)}."
        trip = _trip_of(claim, weighed)
        # The live version was promoted before the trip, so that promotion can't end it.
        blamed = heard.version_keys | {states.live_key(self._connection, self._model)}
        blamed |= {key for key, excess in claim.evidence_in(test.bets).excess.items() if excess > 0}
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
            trip=trip,
        )
        stops.add(self._connection, stop)
        self._stakes.renew(test.scope)
        recoveries = self._evidence[test.scope].recoveries  # of versions under an earlier stop
        self._evidence[test.scope] = BreakerEvidence(since=now, recoveries=recoveries)
        log.error(
            "The breaker of %s/%s tripped. %s %s", self._model, version.version, why, trip.text
        )
        facts = version.facts(heard.number, why) | {"trip": trip}
        return Event(BREAKER, Action.TRIP, self._model, facts)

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


def _nearness(claim: Claim[Any], weighed: Weighed) -> Nearness:
    latest = weighed.weight.latest
    return Nearness(
        about=claim.about,
        of_class=claim.of_class,
        evidence=latest,
        threshold=THRESHOLD,
        nearness=min(math.log(max(latest, 1.0), THRESHOLD), 1.0),
        text=_evidence_in_words(latest, f"that {claim.broken_in_words()}"),
    )


def _trip_of(claim: Claim[Any], weighed: Weighed) -> Trip:
    bet, greatest = weighed.bet, weighed.weight.greatest
    counted = list(bet.pieces.values())[weighed.weight.course.stretch]
    stretch = claim.stretch_of(bet, counted)
    groups = len(counted) if any(bet.terms[piece.terms].grouped for piece in counted) else None
    sentences = [f"{days_in_words(stretch)}, {claim.figures_in_words(stretch)}."]
    if groups not in (None, stretch.days, stretch.rows):
        sentences.append(f"They count as {groups:,} groups.")
    sentences.append(_evidence_in_words(greatest, "for that"))
    return Trip(
        **msgspec.structs.asdict(stretch),
        groups=groups,
        evidence=greatest,
        threshold=THRESHOLD,
        text=" ".join(sentences),
    )


def _evidence_in_words(value: float, for_what: str) -> str:
    shown = f"over {_MOST_SHOWN:,}" if value > _MOST_SHOWN else f"{value:.1f}"
    return f"The evidence {for_what} is {shown}, and the breaker trips at {THRESHOLD:g}."
