"""Records what rows turned out to be: for the first time, in further parts, or as corrections.

Each outcome also moves its version's live figures, its intervals' width, and its model's breaker
and profit.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Protocol, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core.confinement import UNCONFINED, Confinement
from demur.core.maths.adaptive import adapted
from demur.errors import ConflictError, DemurError, JournalError, quoted
from demur.heads.fields import Truth, shown
from demur.journal import audit, states, versions
from demur.journal.audit import Action, Event
from demur.journal.contexts import Place
from demur.journal.feedback import daily_sums, matching
from demur.journal.feedback.breaker import Breaker
from demur.journal.feedback.changes import Judgement, OutcomeChange, Slice, in_slices
from demur.journal.feedback.deliveries import Delivery, delivering
from demur.journal.feedback.matching import Match, Outcome, Turn
from demur.journal.feedback.pieces import TradeCounts
from demur.journal.states import FadingRate, VersionState
from demur.journal.storage import driver, lookups, sql_tables
from demur.journal.storage.database import Database
from demur.people import Person
from demur.rules.rule import ClassRate

_Stored: TypeAlias = dict[Place, Truth]

_HOW_TO_AMEND = (
    'To correct it, add "amend": true and a "why", or for a file run '
    "`demur journal outcomes --amend --why TEXT`."
)
_UPSERT = (
    "INSERT INTO outcomes (answer, position, time, value) VALUES {} "
    "ON CONFLICT (answer, position) DO UPDATE SET value = excluded.value"
)


class CheckedTruths(Protocol):
    """What each row will be known as, once the outcomes that were checked so far are written."""

    def get(self, place: Place, /) -> Truth | None: ...

    def __setitem__(self, place: Place, truth: Truth, /) -> None: ...


def record(
    database: Database,
    model: str,
    given: Sequence[Outcome],
    person: Person,
    site: Confinement = UNCONFINED,
) -> dict[str, int]:
    """Records the outcomes of one request, which may be about the rows of one `site` alone."""
    with delivering(database, model) as delivery:
        return record_part(delivery, given, person, site=site)


def record_part(
    delivery: Delivery,
    given: Sequence[Outcome],
    person: Person,
    earlier: int = 0,
    site: Confinement = UNCONFINED,
) -> dict[str, int]:
    """Checks all the outcomes, and then writes them in slices. What a retry repeats counts once.

    An error's `row` is the index of the outcome at fault. Its message tells how many were recorded
    before it, counting the `earlier` ones of the same file.
    """
    database = delivery.database
    writer = _Writer(delivery, person)
    with writer.noting_what_is_done(earlier):
        with database.transaction() as connection:
            matches = matching.match(connection, delivery.model, given, site)
            changes = _changes(matches, _stored(connection, matches), seen={})
        delivery.expect(matches, changes)
        for part in in_slices(changes):
            writer.write(part)
    if writer.done["trips"]:
        # So that the stop is in any copy of the file, even one taken after a crash.
        with contextlib.suppress(JournalError):
            database.checkpoint()
    recorded, amended = writer.done["recorded"], writer.done["amended"]
    counts = {"recorded": recorded, "repeated": len(given) - recorded - amended}
    if any(outcome.amend for outcome in given):
        counts["amended"] = amended
    return counts


def check(
    database: Database, model: str, given: Sequence[Outcome], seen: CheckedTruths
) -> list[Turn]:
    """Raises what `record` would, writes nothing, and returns the turn of each outcome.

    `seen` gathers what was checked, from one call to the next.
    """
    with database.transaction() as connection:
        matches = matching.match(connection, model, given)
        _changes(matches, _stored(connection, matches), seen)
    return [match.turn for match in matches]


class _Writer:
    """Writes one request's slices. Their outcomes and all that they teach commit together."""

    def __init__(self, delivery: Delivery, person: Person) -> None:
        self._delivery = delivery
        self._database = delivery.database
        self._model = delivery.model
        self._person = person
        self._trades = TradeCounts()
        self.done = Counter[str]()

    def write(self, part: Slice) -> None:
        with self._database.transaction() as connection:
            Breaker(connection, self._model, self._trades).count_ahead(part.changes)
        written: list[OutcomeChange] = []
        with self._database.slice() as connection:
            versions.lock_model(connection, self._model)
            breaker = Breaker(connection, self._model, self._trades)
            for key, planned in groupby(part.changes, lambda change: change.match.version.key):
                widening = versions.lock(connection, key).widening
                changes = _as_things_stand(connection, list(planned))
                if changes:
                    _store(connection, changes, self._delivery.time)
                    _learn(connection, breaker, changes, widening)
                    written += changes
            self._delivery.note(connection, written)
            daily_sums.add(self._database, connection, self._model, written)
            trips = breaker.conclude(self._database, part.unfinished)
            amendments = [
                _amendment_event(change, self._person) for change in written if change.amends
            ]
            audit.append(self._database, connection, amendments + trips)
        amended = len(amendments)
        self.done.update(recorded=len(written) - amended, amended=amended, trips=len(trips))

    @contextlib.contextmanager
    def noting_what_is_done(self, earlier: int) -> Iterator[None]:
        """Adds to an error between two slices how many outcomes were recorded before it."""
        try:
            yield
        except DemurError as error:
            done = earlier + self.done["recorded"] + self.done["amended"]
            if not done:
                raise
            note = f"By then {done:,} outcomes were recorded. It is safe to send them again."
            raise type(error)(f"{error} {note}", row=error.row) from error


def _stored(connection: sa.Connection, matches: Sequence[Match]) -> _Stored:
    """Reads the outcomes that these rows already have."""
    places = [match.place for match in matches]
    rows = lookups.at_places(connection, sql_tables.outcomes, ["value"], places)
    return {(answer, position): msgspec.json.decode(value) for answer, position, value in rows}


def _as_things_stand(
    connection: sa.Connection, planned: list[OutcomeChange]
) -> list[OutcomeChange]:
    """Plans the changes again if another request came first, since they were planned unlocked."""
    matches = [change.match for change in planned]
    matching.require_present(connection, matches)
    stored = _stored(connection, matches)
    assumed = {change.match.place: change.before for change in reversed(planned)}
    if all(stored.get(place) == before for place, before in assumed.items()):
        return planned
    return _changes(matches, stored, seen={})


def _changes(matches: Sequence[Match], stored: _Stored, seen: CheckedTruths) -> list[OutcomeChange]:
    """Works out the changes, without repeats, and in turn, so that no sorted list sways a test."""
    changes = []
    for match in sorted(matches, key=lambda match: match.turn):
        just_given = seen.get(match.place)
        before = stored.get(match.place) if just_given is None else just_given
        change = OutcomeChange.of(match, before)
        # Two amendments of one row would have no order.
        if change.amends and (not match.outcome.amend or just_given is not None):
            value = quoted(shown(before))
            problem = f"already has the outcome {value}. {_HOW_TO_AMEND}"
            if just_given is not None:
                problem = f"is named twice, and the other outcome is {value}. Send one of them."
            raise matching.about(match.index, ConflictError(f"{match.name} {problem}"))
        if change.after != before:
            seen[match.place] = change.after
            changes.append(change)
    return changes


def _amendment_event(change: OutcomeChange, person: Person) -> Event:
    match = change.match
    return Event(
        person=person,
        action=Action.AMEND_OUTCOME,
        model=match.version.model,
        facts={"version": match.version.version, "row": match.position},
        remark={"id": match.id} | change.record,
        place=match.place,
    )


def _store(connection: sa.Connection, changes: list[OutcomeChange], now: float) -> None:
    encode = msgspec.json.encode
    latest = {change.match.place: change.after for change in changes}
    rows = [(*place, now, encode(truth)) for place, truth in latest.items()]
    # In one statement, since after each the driver must wait its turn for the interpreter.
    driver.run(connection, _UPSERT.format(", ".join(["(?, ?, ?, ?)"] * len(rows))), [*chain(*rows)])
    amended = [
        {
            "answer": change.match.answer,
            "position": change.match.position,
            "change": encode(change.record),
        }
        for change in changes
        if change.amends
    ]
    if amended:
        connection.execute(sql_tables.amendments.insert().values(time=now), amended)


def _learn(
    connection: sa.Connection, breaker: Breaker, changes: list[OutcomeChange], widening: float
) -> None:
    """Updates the live figures, the breaker and the widening of one version, which is locked."""
    version = changes[0].match.version
    numbers = [change.match.subgroup for change in changes]
    by_subgroup = states.read(connection, version.key, numbers)
    coverage = version.head.coverage
    class_rates = {rate.of_class: rate for rate in version.rule.class_rates}
    scopes = breaker.watched(version, set(numbers))
    outcomes = by_subgroup[0].outcomes + sum(change.before is None for change in changes)
    for change, number in zip(changes, numbers, strict=True):
        match = change.match
        before, after = change.judged_before, change.judged_after
        for counted_in in {0, number}:  # the whole version, and the row's subgroup
            state = by_subgroup[counted_in]
            _count(state, before, after)
            # Rows that could never be acted on would only flatter these rates.
            if class_rates and version.may_act(number):
                _count_by_class(state, class_rates, before, after, match.reached_someone)
        if number in scopes:
            breaker.observe(scopes[number], by_subgroup[number], change)
        if match.adaptive and coverage and not change.amends and change.miss is not None:
            widening = adapted(widening, change.miss, coverage, outcomes - match.outcomes_seen)

    states.save(connection, by_subgroup.values())
    if any(change.match.adaptive for change in changes):
        connection.execute(
            sql_tables.versions.update().filter_by(key=version.key).values(widening=widening)
        )


def _count(state: VersionState, before: Judgement | None, after: Judgement) -> None:
    """Counts an outcome in the live error and coverage, in place of any that it amends."""
    if before is None:
        state.outcomes += 1
        state.trades_judged += after.traded
    if after.traded:
        state.watch.error.observe(after.wrong, before.wrong if before else None)
    if after.miss is not None:
        earlier = None if before is None or before.miss is None else 1 - before.miss
        state.watch.coverage.observe(1 - after.miss, earlier)


def _count_by_class(
    state: VersionState,
    class_rates: Mapping[str, ClassRate],
    before: Judgement | None,
    after: Judgement,
    reached_someone: bool,
) -> None:
    """Counts an outcome in the live rate of its class, such as the sensitivity."""

    def rate_and_value(judged: Judgement) -> tuple[FadingRate, bool]:
        rate = class_rates[str(judged.truth)]
        is_right = not (judged.wrong and judged.acted_on)
        if rate.must_reach_someone and not reached_someone:
            is_right = False
        return getattr(state.watch, rate.name), is_right

    if before:
        rate, value = rate_and_value(before)
        rate.forget(value)
    rate, value = rate_and_value(after)
    rate.observe(value)
