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
    """Without `where`, it is of the whole model."""
    event = _event(Action.HALT, model, where, person, why)
    with database.transaction() as connection:
        models.names(connection, model)
        (key,) = audit.append(database, connection, [event])
        insert = database.insert(halts).values(model=model, terms=_terms(model, where), event=key)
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
    own = {"model": model, "terms": _terms(model, where)}
    with database.transaction() as connection:
        models.names(connection, model)
        audit.take_turn(database, connection)  # first, as in `halt`
        key = connection.scalar(sa.select(halts.c.event).filter_by(**own))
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
        connection.execute(halts.delete().filter_by(**own))
        if in_force["redacted"]:  # what was erased doesn't come back
            event = replace(event, facts=event.facts | {"redacted": True}, remark={})
        audit.append(database, connection, [event])
    return True


def described(connection: sa.Connection, model: str) -> list[dict[str, Any]]:
    """Those in force, oldest first. One that has matched no row so far has a `warning`."""
    query = audit.WITH_REMARKS.join(halts, halts.c.event == events.c.key)
    rows = connection.execute(query.where(halts.c.model == model).order_by(events.c.key)).all()
    found = []
    for event in map(audit.described, rows):
        shown = {name: event.get(name) for name in _SHOWN}
        found.append(shown | {"warning": _unmatched(connection, model, shown["where"] or {})})
    return found


def report(database: Database, model: str, halted: Context) -> dict[str, Any]:
    """The halts in force, with advice if the `halted` context looks misspelt."""
    with database.transaction() as connection:
        if warning := _unmatched(connection, model, halted):
            sent = contexts.recent(connection, model)
            warning += (
                " The halt holds for any such row to come, but check the spelling. "
                + contexts.keys_in_words(sent)
            )
        return {"model": model, "halts": described(connection, model), "warning": warning}


def _unmatched(connection: sa.Connection, model: str, where: Context) -> str | None:
    for name, value in where.items():
        spellings = [value, other_spelling(key_of(value)) or value]
        if not any(contexts.was_sent(connection, model, name, sent) for sent in spellings):
            return f"Nothing is affected so far: no row has had {quoted(value)} for {quoted(name)}."
    return None


def standing(connection: sa.Connection, model: str) -> Standing:
    return standing_from(driver.run(connection, *asking(model)))


def asking(model: str) -> driver.Statement:
    return "SELECT terms FROM halts WHERE model = ?", [model]


def standing_from(found: list[tuple[str]]) -> Standing:
    return _standing(tuple(found))


def rows_under(halted: Standing, version: "Version", own: Contexts, rows: int) -> set[int]:
    """A row that lacks a key which its model expects may be one of those meant, and is halted."""
    if () in halted:
        return set(range(rows))
    manifest, found = version.manifest, set()
    expected = {loose(name) for name in manifest.context_columns if name not in manifest.amounts}
    named = {name for names in halted for name in names}

    @cache
    def narrowed(names: tuple[str, ...], places: tuple[int, ...]) -> frozenset[HaltTerms]:
        """To the keys that a row has, so that one look tells whether any halt holds for it."""
        if len(places) == len(names):
            return halted[names]
        return frozenset(tuple(values[place] for place in places) for values in halted[names])

    for row, context in enumerate(own or [{}] * rows):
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
                    found.add(row)
                    break
    return found


@lru_cache(4096, typed=True)
def _spellings(model: str, name: str, value: Value) -> tuple[int, ...]:
    """Their terms. A halt on true also holds a row that was sent with 1, and the reverse."""
    other = other_spelling(key_of(value))
    return tuple(terms.of_pair(model, name, way) for way in ([value, other] if other else [value]))


def _event(action: Action, model: str, where: Context, person: Person, why: str) -> Event:
    said = {"why": checked_why(why), "where": where}
    # A context may name a patient, so it must be erasable.
    facts, remark = ({}, said) if where else (said, {})
    return Event(person, action, model, facts | {"keys": list(where)}, remark)


def _terms(model: str, where: Context) -> str:
    """Hashes, so that a halt holds on after its context is erased."""
    pairs = sorted((loose(name), terms.of_pair(model, name, it)) for name, it in where.items())
    return msgspec.json.encode(dict(pairs)).decode()


@lru_cache(64)
def _standing(stored: tuple[tuple[str], ...]) -> Standing:
    found = defaultdict(set)
    for it in (msgspec.json.decode(text) for (text,) in stored):
        found[tuple(it)].add(tuple(it.values()))
    return {names: frozenset(values) for names, values in found.items()}
