"""Erases the rows that have some context, such as one patient's, and puts that on record."""

import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa

from demur.core.context import Context, Value
from demur.core.names import loose
from demur.errors import LimitError, NotFoundError, listed, quoted
from demur.journal import audit, context_search, contexts, drafts, models, recent_rows, versions
from demur.journal.audit import Action, Event
from demur.journal.contexts import Place
from demur.journal.feedback import drifts, evidence
from demur.journal.removal import rows
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, events, remarks
from demur.parts import in_parts
from demur.people import Person

_MOST_ROWS = 500_000


@dataclass
class Erased:
    """What an erasure removed, and what still tells of the person."""

    rows: Counter[str] = field(default_factory=Counter)  # by model
    halts: int = 0  # events that named the context, and no longer do
    telling_ids: list[str] = field(default_factory=list)  # that stay, and hold an erased value
    telling_halts: list[Context] = field(default_factory=list)  # on what only erased rows had


def erase(
    database: Database, model: str | None, where: Context, person: Person, why: str, dry_run: bool
) -> Erased:
    """Erases the rows whose context has `where`, in one model or in all.

    `Database.compact` then clears what deletion leaves in the files.
    """
    if not dry_run:
        drafts.erase(database, model)
    with database.transaction() as connection:
        names = models.names(connection, model)
        by_model = {name: _find(connection, name, where) for name in names}
        if not any(by_model.values()):
            _require_keys(connection, names, where)
    done = Erased(rows=Counter({name: len(places) for name, places in by_model.items() if places}))
    if dry_run:
        return done
    any_value = _as_whole_words(where.values())
    facts = {"why": any_value.sub("[erased]", why), "keys": list(where)}
    for name, places in by_model.items():
        with database.transaction() as connection:
            halted = _halted(connection, name)
            gone = _terms_kept_elsewhere(connection, name, places, [where, *halted.values()])
            gone |= _terms_of(name, where)
            mentions = {key for key, context in halted.items() if contexts.holds(context, where)}
            done.halts += len(mentions)
            if places or mentions:
                connection.execute(remarks.delete().where(remarks.c.event.in_(mentions)))
                # First, so that no row goes unrecorded. A second run finishes an interrupted one.
                event = Event(person, Action.ERASE, name, facts | {"rows": len(places)})
                audit.append(database, connection, [event])
        answer_keys = {key for key, _ in places}
        recent_rows.forget_answers(database, name, answer_keys)
        rows.take(database, _steps(database, places))
        done.telling_ids += filter(any_value.search, _ids_left(database, answer_keys))
        _anonymise_groups(database, name, gone)
        drifts.forget_sites(database, name, where)
        other_halts = [context for key, context in halted.items() if key not in mentions]
        done.telling_halts += _telling_halts(database, name, other_halts, gone)
    return done


def _as_whole_words(values: Iterable[Value]) -> re.Pattern[str]:
    """Matches any of the values, in any case, where no letter or digit touches it."""
    words = "|".join(re.escape(str(value).strip()) for value in values)
    return re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.IGNORECASE)


def _terms_of(model: str, context: Context) -> set[int]:
    return {terms.of_pair(model, key, value) for key, value in context.items()}


def _telling_halts(
    database: Database, model: str, halted: list[Context], erased: set[int]
) -> list[Context]:
    """Returns those contexts of halts that name a value which only the erased rows had."""
    telling = []
    with database.transaction() as connection:
        for context in halted:
            named = erased & _terms_of(model, context)
            if not all(contexts.is_used(connection, term) for term in named):
                telling.append(context)
    return telling


def _find(connection: sa.Connection, model: str, where: Context) -> list[Place]:
    (places,) = context_search.find(
        connection, model, [context_search.ContextSearch(where)], _MOST_ROWS + 1
    )
    if len(places) > _MOST_ROWS:
        raise LimitError("Too many rows have this context. Add a key that names fewer.")
    return sorted(places)


def _terms_kept_elsewhere(
    connection: sa.Connection, model: str, places: list[Place], named: list[Context]
) -> set[int]:
    """Returns those of the rows' terms that halts or the breaker's evidence may also hold.

    They are the terms of the keys that are `named`, and of those by which the breaker groups rows.
    """
    if not places:
        return set()
    keys = {loose(key) for context in named for key in context}
    for version in versions.versions_of(connection, model).values():
        keys.update(map(loose, version.manifest.context_columns))
    kept: set[int] = set()
    for part in in_parts(places):
        for context in contexts.at(connection, part).values():
            relevant = {key: value for key, value in context.items() if loose(key) in keys}
            kept |= _terms_of(model, relevant)
    return kept


def _steps(database: Database, places: list[Place]) -> Iterator[rows.RemovalStep]:
    by_answer = defaultdict(set)
    for key, row in places:
        by_answer[key].add(row)
    for key, going in by_answer.items():
        with database.transaction() as connection:
            answer = connection.execute(
                sa.select(*rows.SIZED_COLUMNS).where(answers.c.key == key)
            ).first()
            records = rows.records_by_row(connection, key, going)
        if answer:
            yield from rows.steps_for_rows(
                rows.SizedAnswer.from_row(answer), going, records, spare_open=False
            )


def _ids_left(database: Database, keys: set[int]) -> Iterator[str]:
    """Yields the ids of those answers that stay, for the sake of their other rows."""
    for part in in_parts(sorted(keys)):
        with database.transaction() as connection:
            ids = connection.scalars(sa.select(answers.c.id).where(answers.c.key.in_(part))).all()
        yield from map(bytes.decode, ids)


def _halted(connection: sa.Connection, model: str) -> dict[int, Context]:
    """Returns the context of each halt and resumption, by its event's key."""
    query = audit.WITH_REMARKS.where(
        events.c.action.in_([Action.HALT.value, Action.RESUME.value]), events.c.model == model
    )
    return {row.key: audit.described(row).get("where", {}) for row in connection.execute(query)}


def _require_keys(connection: sa.Connection, searched: list[str], where: Context) -> None:
    """Refuses a misspelt key, which must not pass for a patient of whom nothing was kept."""
    lately = {loose(key) for model in searched for key in contexts.recent(connection, model)}
    if lately.issuperset(map(loose, where)):
        return
    known = [key for model in searched for key in models.version_keys(connection, model)]
    names = contexts.names(connection, known)
    earlier = audit.WITH_REMARKS.where(events.c.action.in_([Action.ERASE.value, Action.HALT.value]))
    named = [key for row in connection.execute(earlier) for key in audit.described(row)["keys"]]
    if unknown := [key for key in where if loose(key) not in map(loose, names + named)]:
        raise NotFoundError(
            f"No row has the key {quoted(unknown[0])} in its context, so nothing was erased. "
            f"The keys are {listed(names) or 'none'}."
        )


def _anonymise_groups(database: Database, model: str, erased: set[int]) -> None:
    """Gives a random name to each group in the breaker's evidence whose rows are all erased.

    `erased` has the terms of the rows that went. Other rows may still have some of them.
    """
    by_name = {evidence.group_name(term): term for term in erased}
    with database.transaction() as connection:
        scopes = evidence.scopes(connection, model)
    for scope in scopes:
        with database.transaction() as connection:
            bets = evidence.read(connection, model, [scope])[scope].each()
            named = {name for bet in bets for name in bet.pieces if name in by_name}
            gone = {name for name in named if not contexts.is_used(connection, by_name[name])}
        if not gone:
            continue
        with database.slice() as connection:
            versions.lock_model(connection, model)
            by_scope = evidence.read(connection, model, [scope])
            for bet in by_scope[scope].each():
                bet.rename({name: uuid.uuid4().hex for name in gone})
            evidence.save(database, connection, model, by_scope)
