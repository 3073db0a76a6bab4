"""Takes in what rows turned out to be: for the first time, in further parts, or as corrections."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Protocol, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.errors import ConflictError, DemurError, JournalError, quoted
from demur.heads.task import Truth, shown
from demur.journal import audit, versions
from demur.journal.audit import Action, Event
from demur.journal.contexts import Place
from demur.journal.feedback import learning, matching
from demur.journal.feedback.breaker import Breaker, TradeCounts
from demur.journal.feedback.changes import Change
from demur.journal.feedback.matching import Match, Outcome, Turn
from demur.journal.feedback.slices import Slice, in_slices
from demur.journal.storage import driver, lookups, sql_tables
from demur.journal.storage.database import Database
from demur.people import Person

_Stored: TypeAlias = dict[Place, Truth]

_HOW_TO_AMEND = 'To correct it, add "amend": true and a "why", or for a file --amend and --why.'
_UPSERT = (
    "INSERT INTO outcomes (answer, position, time, value) VALUES {} "
    "ON CONFLICT (answer, position) DO UPDATE SET value = excluded.value"
)


class Seen(Protocol):
    """What each row will be known as, once the outcomes that were checked so far are written."""

    def get(self, place: Place, /) -> Truth | None: ...

    def __setitem__(self, place: Place, truth: Truth, /) -> None: ...


def record(
    database: Database, model: str, given: Sequence[Outcome], person: Person, earlier: int = 0
) -> dict[str, int]:
    """Checks them all, and then writes them in slices. What a retry repeats counts once.

    An error's `row` is the place of the outcome at fault. It tells of any that were recorded before
    it, with the `earlier` ones of the same file.
    """
    writer = _Writer(database, model, person)
    with writer.noting_what_is_done(earlier):
        with database.transaction() as connection:
            matches = matching.match(connection, model, given)
            changes = _changes(matches, _stored(connection, matches), seen={})
        for part in in_slices(changes):
            writer.write(part)
    if writer.done["trips"]:
        # So that the stop is in any copy of the file, even one taken after a crash.
        with contextlib.suppress(JournalError):
            database.checkpoint()
    recorded, amended = writer.done["recorded"], writer.done["amended"]
    counts = {"recorded": recorded, "repeated": len(given) - recorded - amended}
    return counts | ({"amended": amended} if any(own.amend for own in given) else {})


def check(database: Database, model: str, given: Sequence[Outcome], seen: Seen) -> list[Turn]:
    """Raises what `record` would, and writes nothing. `seen` gathers what earlier calls checked."""
    with database.transaction() as connection:
        matches = matching.match(connection, model, given)
        _changes(matches, _stored(connection, matches), seen)
    return [match.turn for match in matches]


class _Writer:
    """Of one request. A slice's outcomes and all that they teach are committed together."""

    def __init__(self, database: Database, model: str, person: Person) -> None:
        self._database, self._model, self._person = database, model, person
        self._trades = TradeCounts()
        self.done = Counter[str]()

    def write(self, part: Slice) -> None:
        with self._database.transaction() as connection:
            Breaker(connection, self._model, self._trades).count_ahead(part.changes)
        written: list[Change] = []
        with self._database.slice() as connection:
            versions.lock_model(connection, self._model)
            breaker = Breaker(connection, self._model, self._trades)
            for key, planned in groupby(part.changes, lambda change: change.match.version.key):
                widening = versions.lock(connection, key).widening
                if changes := _as_things_stand(connection, list(planned)):
                    _store(connection, changes)
                    learning.learn(connection, breaker, changes, widening)
                    written += changes
            trips = breaker.conclude(self._database, part.unfinished)
            amendments = [_amendment(change, self._person) for change in written if change.amends]
            audit.append(self._database, connection, amendments + trips)
        amended = len(amendments)
        self.done.update(recorded=len(written) - amended, amended=amended, trips=len(trips))

    @contextlib.contextmanager
    def noting_what_is_done(self, earlier: int) -> Iterator[None]:
        """For a failure, or a row that someone else changed, between two slices."""
        try:
            yield
        except DemurError as error:
            if not (done := earlier + self.done["recorded"] + self.done["amended"]):
                raise
            note = f"By then {done:,} outcomes were recorded. It is safe to send them again."
            raise type(error)(f"{error} {note}", row=error.row) from error


def _stored(connection: sa.Connection, matches: Sequence[Match]) -> _Stored:
    places = [match.place for match in matches]
    rows = lookups.at_places(connection, sql_tables.outcomes, ["value"], places)
    return {(answer, position): msgspec.json.decode(value) for answer, position, value in rows}


def _as_things_stand(connection: sa.Connection, planned: list[Change]) -> list[Change]:
    """They were worked out without the lock, and another request may have come first."""
    matches = [change.match for change in planned]
    matching.require_present(connection, matches)
    stored = _stored(connection, matches)
    assumed = {change.match.place: change.before for change in reversed(planned)}
    if all(stored.get(place) == before for place, before in assumed.items()):
        return planned
    return _changes(matches, stored, seen={})


def _changes(matches: Sequence[Match], stored: _Stored, seen: Seen) -> list[Change]:
    """Without repeats, and each in its turn, so that no sorted list can sway the test."""
    changes = []
    for match in sorted(matches, key=lambda own: own.turn):
        just_given = seen.get(match.place)
        before = stored.get(match.place) if just_given is None else just_given
        change = Change.of(match, before)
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


def _amendment(change: Change, person: Person) -> Event:
    it = change.match
    facts, remark = (
        {"version": it.version.version, "row": it.position},
        {"id": it.id} | change.record,
    )
    return Event(person, Action.AMEND_OUTCOME, it.version.model, facts, remark, it.place)


def _store(connection: sa.Connection, changes: list[Change]) -> None:
    now, encode = time.time(), msgspec.json.encode
    latest = {change.match.place: change.after for change in changes}
    rows = [(*place, now, encode(truth)) for place, truth in latest.items()]
    # In one statement, since after each the driver must wait its turn for the interpreter.
    driver.run(connection, _UPSERT.format(", ".join(["(?, ?, ?, ?)"] * len(rows))), [*chain(*rows)])
    amended = [
        {"answer": own.match.answer, "position": own.match.position, "change": encode(own.record)}
        for own in changes
        if own.amends
    ]
    if amended:
        connection.execute(sql_tables.amendments.insert().values(time=now), amended)
