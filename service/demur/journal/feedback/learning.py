"""Lets outcomes move a version's live figures, its model's breaker and its intervals' width."""

import sqlalchemy as sa

from demur.core.maths.adaptive import adapted
from demur.journal import states
from demur.journal.feedback.breaker import Breaker
from demur.journal.feedback.changes import Change, Judgement
from demur.journal.feedback.watch import Rate
from demur.journal.states import State
from demur.journal.storage import sql_tables


def learn(
    connection: sa.Connection, breaker: Breaker, changes: list[Change], widening: float
) -> None:
    """They are all of one version, which is locked."""
    version = changes[0].match.version
    numbers = [change.match.subgroup for change in changes]
    own, coverage = states.read(connection, version.key, numbers), version.task.coverage
    scopes = breaker.watched(version, set(numbers))
    outcomes = own[0].outcomes + sum(it.before is None for it in changes)
    for change, number in zip(changes, numbers, strict=True):
        match, before, after = change.match, change.judged_before, change.judged_after
        for state in {0: own[0], number: own[number]}.values():
            _count(state, before, after)
            # Rows that could never be acted on would only flatter these rates.
            if (positive := version.manifest.positive) is not None and version.may_act(number):
                _count_by_class(state, positive, before, after, match.reached_someone)
        if number in scopes:
            breaker.observe(scopes[number], own[number], change)
        if match.adaptive and coverage and not change.amends and change.miss is not None:
            widening = adapted(widening, change.miss, coverage, outcomes - match.outcomes_seen)

    states.save(connection, own.values())
    if any(it.match.adaptive for it in changes):
        connection.execute(
            sql_tables.versions.update().filter_by(key=version.key).values(widening=widening)
        )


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
    state: State, positive: str, before: Judgement | None, after: Judgement, reached_someone: bool
) -> None:
    def rate_and_value(judged: Judgement) -> tuple[Rate, bool]:
        no_error = not (judged.wrong and judged.acted_on)
        if judged.truth == positive:
            return state.watch.sensitivity, no_error and reached_someone
        return state.watch.specificity, no_error

    if before:
        rate, value = rate_and_value(before)
        rate.forget(value)
    rate, value = rate_and_value(after)
    rate.observe(value)
