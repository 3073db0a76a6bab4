"""The kill switch. A halt belongs to a model's name, so it outlives restarts and promotions."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core.context import Context, Contexts, Value, key_of
from demur.core.names import loose, other_spelling
from demur.errors import ConflictError, quoted
from demur.journal import audit, contexts, models
from demur.journal.audit import Action, Event
from demur.journal.storage import driver, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import events, halts
from demur.people import Person, checked_why

if TYPE_CHECKING:
    from demur.journal.versions import Version

HaltTerms: TypeAlias = tuple[int, ...]  # of one halt's values
Standing: TypeAlias = Mapping[tuple[str, ...], frozenset[HaltTerms]]  # by the keys that they name

_SHOWN = ("time", "who", "via", "why", "keys", "where", "redacted")


def halt(database: Database, model: str, where: Context, person: Person, why: str) -> None:
    """Halts the rows whose context has `where`, or the whole model if that is empty."""
    event = _event(Action.HALT, model, where, person, why)
    with database.transaction() as connection:
        models.names(connection, model)
        (key,) = audit.append(database, connection, [event])
        insert = database.insert(halts).values(
            model=model, terms=_encode_terms(model, where), event=key
        )
        connection.execute(
            insert.on_conflict_do_update(index_elements=["model", "terms"], set_={"event": key})
        )


def resume(
    database: Database,
    model: str,
    where: Context,
    person: Person,
    why: str,
    halted_at: str | None = None,
) -> bool:
    """Ends the halt with just this `where`, and says whether there was one.

    `halted_at` is the time of the halt that the person saw. No other halt ends in its place.
    """
    event = _event(Action.RESUME, model, where, person, why)
    identity = {"model": model, "terms": _encode_terms(model, where)}
    with database.transaction() as connection:
        models.names(connection, model)
        audit.take_turn(database, connection)  # first, as in `halt`
        key = connection.scalar(sa.select(halts.c.event).filter_by(**identity))
        if key is None:
            return False
        query = audit.WITH_REMARKS.where(events.c.key == key)
        in_force = audit.described(connection.execute(query).one())
        if halted_at not in (None, in_force["time"]):
            raise ConflictError(
                "Nothing was resumed: the halt in force isn't the one that you saw. "
                f"{quoted(in_force['who'])} halted these rows at {in_force['time']}. "
                "Read why before you resume."
            )
        connection.execute(halts.delete().filter_by(**identity))
        if in_force["redacted"]:  # what was erased doesn't come back
            event = replace(event, facts=event.facts | {"redacted": True}, remark={})
        audit.append(database, connection, [event])
    return True


def described(connection: sa.Connection, model: str) -> list[dict[str, Any]]:
    """Lists a model's halts, oldest first. One that has matched no row so far has a `warning`."""
    query = audit.WITH_REMARKS.join(halts, halts.c.event == events.c.key)
    rows = connection.execute(query.where(halts.c.model == model).order_by(events.c.key)).all()
    in_force = []
    for event in map(audit.described, rows):
        shown = {name: event.get(name) for name in _SHOWN}
        in_force.append(shown | {"warning": _unmatched(connection, model, shown["where"] or {})})
    return in_force


def report(database: Database, model: str, halted: Context) -> dict[str, Any]:
    """Lists a model's halts, with advice if the context that was just `halted` looks misspelt."""
    with database.transaction() as connection:
        warning = _unmatched(connection, model, halted)
        if warning:
            sent = contexts.recent(connection, model)
            warning += (
                " The halt holds for any such row to come, but check the spelling. "
                + contexts.keys_in_words(sent)
            )
        return {"model": model, "halts": described(connection, model), "warning": warning}


def _unmatched(connection: sa.Connection, model: str, where: Context) -> str | None:
    """Returns a warning if no stored row has one of the values of `where`."""
    for name, value in where.items():
        spellings = [value, other_spelling(key_of(value)) or value]
        if not any(contexts.was_sent(connection, model, name, sent) for sent in spellings):
            return f"Nothing is affected so far: no row has had {quoted(value)} for {quoted(name)}."
    return None


def standing(connection: sa.Connection, model: str) -> Standing:
    """Reads a model's halts, in the form that `rows_under` takes."""
    return standing_from(driver.run(connection, *asking(model)))


def asking(model: str) -> driver.Statement:
    """Returns the query for a model's halts, to be run along with others."""
    return "SELECT terms FROM halts WHERE model = ?", [model]


def standing_from(rows: list[tuple[str]]) -> Standing:
    """Turns the result of `asking` into the form that `rows_under` takes."""
    return _standing(tuple(rows))


def rows_under(halted: Standing, version: "Version", row_contexts: Contexts, rows: int) -> set[int]:
    """Returns the rows that some halt holds for.

    A row that lacks a key which its model expects may be one of those meant, and is halted.
    """
    if () in halted:
        return set(range(rows))
    manifest = version.manifest
    halted_rows = set()
    expected = {loose(name) for name in manifest.context_columns if name not in manifest.amounts}
    named = {name for names in halted for name in names}

    @cache
    def narrowed(names: tuple[str, ...], places: tuple[int, ...]) -> frozenset[HaltTerms]:
        """Cuts the halts down to the keys that a row has, so one look tells if any holds."""
        if len(places) == len(names):
            return halted[names]
        return frozenset(tuple(values[place] for place in places) for values in halted[names])

    for row, context in enumerate(row_contexts or [{}] * rows):
        sent = {
            loose(name): _spellings(version.model, name, value)
            for name, value in context.items()
            if loose(name) in named
        }
        for names in halted:
            if all(name in sent or name in expected for name in names):
                places = tuple(place for place, name in enumerate(names) if name in sent)
                ways = itertools.product(*(sent[names[place]] for place in places))
                if not narrowed(names, places).isdisjoint(ways):
                    halted_rows.add(row)
                    break
    return halted_rows


def covers(version: "Version", where: Context, context: Context) -> bool:
    """Says whether a halt with this `where` would hold for a row."""
    halted = standing_from([(_encode_terms(version.model, where),)])
    return bool(rows_under(halted, version, [context], 1))


@lru_cache(4096, typed=True)
def _spellings(model: str, name: str, value: Value) -> tuple[int, ...]:
    """Returns a value's terms. A halt on true also holds a row sent with 1, and the reverse."""
    other = other_spelling(key_of(value))
    return tuple(terms.of_pair(model, name, way) for way in ([value, other] if other else [value]))


def _event(action: Action, model: str, where: Context, person: Person, why: str) -> Event:
    details = {"why": checked_why(why), "where": where}
    keys = {"keys": list(where)}
    if where:  # which may name a patient, and so must be erasable
        return Event(person, action, model, facts=keys, remark=details)
    return Event(person, action, model, facts=details | keys)


def _encode_terms(model: str, where: Context) -> str:
    """Encodes `where` as hashes, so that a halt holds on after its context is erased."""
    pairs = sorted(
        (loose(name), terms.of_pair(model, name, value)) for name, value in where.items()
    )
    return msgspec.json.encode(dict(pairs)).decode()


@lru_cache(64)
def _standing(stored: tuple[tuple[str], ...]) -> Standing:
    by_keys = defaultdict(set)
    for by_name in (msgspec.json.decode(text) for (text,) in stored):
        by_keys[tuple(by_name)].add(tuple(by_name.values()))
    return {names: frozenset(values) for names, values in by_keys.items()}
