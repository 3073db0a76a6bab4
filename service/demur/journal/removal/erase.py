"""Erases the rows that have some context, such as one patient's, and puts that on record."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import sqlalchemy as sa

from demur.errors import NotFoundError, listed, quoted
from demur.journal import audit, contexts, drafts, models, recent_rows
from demur.journal.audit import Action, Event
from demur.journal.contexts import Place
from demur.journal.feedback import breaker
from demur.journal.removal import rows
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, events, remarks
from demur.parts import in_parts
from demur.people import Person
from demur.pipeline.context import Context, key_in, key_of
from demur.pipeline.names import loose

_AT_ONCE = 20  # answers, since their version is locked meanwhile


@dataclass
class Erased:
    rows: Counter[str] = field(default_factory=Counter)  # by model
    halts: int = 0  # events that named the context, and no longer do
    telling_ids: list[str] = field(default_factory=list)  # that stay, and hold an erased value
    telling_halts: list[Context] = field(default_factory=list)  # on what only erased rows had


def erase(
    database: Database, model: str | None, where: Context, person: Person, why: str, dry_run: bool
) -> Erased:
    """In one model or in all. `Database.compact` then clears what deletion leaves in the files."""
    if not dry_run:
        drafts.erase(database, model)
    with database.transaction() as connection:
        found = {
            name: contexts.find(connection, name, [where])[0]
            for name in models.names(connection, model)
        }
        if not any(found.values()):
            _require_keys(connection, list(found), where)
    done = Erased(Counter({name: len(it) for name, it in found.items() if it}))
    if dry_run:
        return done
    words = "|".join(re.escape(str(it).strip()) for it in where.values())
    value = re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.IGNORECASE)
    facts = {"why": value.sub("[erased]", why), "keys": list(where)}
    for name, places in found.items():
        with database.transaction() as connection:
            said, halted = contexts.at(connection, places), _halted(connection, name)
            mentions = {at for at, it in halted.items() if _holds(it, where)}
            done.halts += len(mentions)
            if places or mentions:
                connection.execute(remarks.delete().where(remarks.c.event.in_(mentions)))
                # First, so that no row goes unrecorded. A second run finishes an interrupted one.
                event = Event(person, Action.ERASE, name, facts | {"rows": len(places)})
                audit.append(database, connection, [event])
        recent_rows.forget_answers(database, name, {key for key, _ in places})
        done.telling_ids += filter(value.search, _remove(database, places))
        own = [where, *(said[it] for it in places)]
        gone = {terms.of_pair(name, *it) for context in own for it in context.items()}
        breaker.unname(database, name, gone)
        with database.transaction() as connection:
            for context in (it for at, it in halted.items() if at not in mentions):
                named = gone & {terms.of_pair(name, *it) for it in context.items()}
                if not all(contexts.is_used(connection, it) for it in named):
                    done.telling_halts.append(context)
    return done


def _remove(database: Database, places: set[Place]) -> list[str]:
    """The ids of the answers that stay, for their other rows."""
    by_answer, ids = defaultdict(set), list[bytes]()
    for key, row in sorted(places):
        by_answer[key].add(row)
    for some in in_parts(by_answer, _AT_ONCE):
        own = answers.c.key.in_(some)
        with database.transaction() as connection:
            keys = connection.execute(sa.select(*answers.c["version_key", "key"]).where(own)).all()
            for version_key, key in sorted(keys):
                rows.remove_rows(connection, version_key, key, by_answer[key])
            ids += connection.scalars(sa.select(answers.c.id).where(own))
    return [it.decode() for it in ids]


def _halted(connection: sa.Connection, model: str) -> dict[int, Context]:
    """By event, the context of each halt and resume."""
    query = audit.WITH_REMARKS.where(
        events.c.action.in_([Action.HALT.value, Action.RESUME.value]), events.c.model == model
    )
    return {it.key: audit.described(it).get("where", {}) for it in connection.execute(query)}


def _holds(context: Context, where: Context) -> bool:
    return all(key_in(context, name) == key_of(it) for name, it in where.items())


def _require_keys(connection: sa.Connection, searched: list[str], where: Context) -> None:
    """A misspelt key must not pass for a patient of whom nothing was kept."""
    known = [key for it in searched for key in models.version_keys(connection, it)]
    names = contexts.names(connection, known)
    earlier = audit.WITH_REMARKS.where(events.c.action.in_([Action.ERASE.value, Action.HALT.value]))
    named = [key for it in connection.execute(earlier) for key in audit.described(it)["keys"]]
    if unknown := [it for it in where if loose(it) not in map(loose, names + named)]:
        raise NotFoundError(
            f"No row has the key {quoted(unknown[0])} in its context, so nothing was erased. "
            f"The keys are {listed(names) or 'none'}."
        )
