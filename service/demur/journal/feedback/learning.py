"""Lets outcomes move a version's live figures, its breakers and the width of its intervals."""

import logging
import time

import sqlalchemy as sa

from demur.journal import states
from demur.journal.audit import Action, Event
from demur.journal.feedback.breaker import Breaker
from demur.journal.feedback.changes import Change, Judgement
from demur.journal.states import State
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.people import BREAKER
from demur.pipeline.maths.adaptive import adapted

log = logging.getLogger("demur")


def learn(
    database: Database, connection: sa.Connection, changes: list[Change], widening: float
) -> list[Event]:
    """The trips that they cause. They are all of one version, which is locked."""
    version = changes[0].match.version
    numbers = version.subgroups.of([it.match.context for it in changes], len(changes)).tolist()
    own, coverage = states.read(connection, version.key, numbers), version.task.coverage
    breakers = {
        it: Breaker(connection, version, own[it]) for it in set(numbers) if version.promises(it)
    }
    outcomes = own[0].outcomes + sum(it.before is None for it in changes)
    for change, number in zip(changes, numbers, strict=True):
        match, after = change.match, change.judged(change.after)
        before = None if change.before is None else change.judged(change.before)
        for state in {0: own[0], number: own[number]}.values():
            _count(state, before, after)
            # Rows that could never be acted on would only flatter these rates.
            if (positive := version.manifest.positive) is not None and version.may_act(number):
                _count_by_class(state, positive, before, after)
        if number in breakers:
            breakers[number].observe(change, before, after)
        if match.adaptive and coverage and not change.amends:
            miss = change.judged(match.truth).miss if before else after.miss
            if miss is not None:
                widening = adapted(widening, miss, coverage, outcomes - match.outcomes_seen)

    trips = []
    for breaker in breakers.values():
        state, why = breaker.state, breaker.conclude(database)
        if why and (state.watch.inherited or not state.tripped_at):
            state.watch.why_tripped, state.watch.inherited = why, False
        if why and not state.tripped_at:
            log.error("The breaker of %s/%s tripped. %s", version.model, version.version, why)
            state.tripped_at = time.time()
            trips.append(
                Event(BREAKER, Action.TRIP, version.model, version.facts(state.number, why))
            )
    states.save(connection, own.values())
    if any(it.match.adaptive for it in changes):
        connection.execute(
            sql_tables.versions.update().filter_by(key=version.key).values(widening=widening)
        )
    return trips


def _count(state: State, before: Judgement | None, after: Judgement) -> None:
    if before is None:
        state.outcomes += 1
        state.trades_judged += after.traded
    if after.traded:
        state.watch.error.observe(after.wrong, before.wrong if before else None)
    if after.miss is not None:
        earlier = None if before is None or before.miss is None else 1 - before.miss
        state.watch.coverage.observe(1 - after.miss, earlier)


def _count_by_class(
    state: State, positive: str, before: Judgement | None, after: Judgement
) -> None:
    rates = {True: state.watch.sensitivity, False: state.watch.specificity}
    if before:
        rates[before.truth == positive].forget(not (before.wrong and before.acted_on))
    rates[after.truth == positive].observe(not (after.wrong and after.acted_on))
