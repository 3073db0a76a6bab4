"""Stores each row's context, and reads it back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core.context import Context, Contexts, Value, key_in, key_of
from demur.errors import listed
from demur.journal.storage import lookups, terms
from demur.journal.storage.sql_tables import BY_TIME, answers, contexts
from demur.parts import in_parts

Place: TypeAlias = lookups.Place

_RECENT_ANSWERS = 1000
_RECENT_CELLS = 10_000


class Trades(NamedTuple):
    """How many rows with some term the gate traded, in one version and subgroup."""

    version_key: int
    subgroup: int
    rows: int


@lru_cache(4096, typed=True)
def _stored(model: str, name: str, value: Value) -> tuple[str, bytes, int]:
    """Returns the columns `name`, `value` and `term` for one value of context."""
    return name, msgspec.json.encode(value), terms.of_pair(model, name, value)


def term_of(model: str, name: str, value: Value) -> int:
    return _stored(model, name, value)[2]


def was_sent(connection: sa.Connection, model: str, name: str, value: Value) -> bool:
    """Says whether any stored row of the model has this value for this key."""
    return is_used(connection, term_of(model, name, value))


def is_used(connection: sa.Connection, term: int) -> bool:
    """Says whether any stored row has this term."""
    query = sa.select(contexts.c.term).where(lookups.walking(connection, contexts.c.term, term))
    return connection.scalar(query.order_by(contexts.c.term).limit(1)) is not None


def as_rows(
    model: str, answer: int, by_row: Contexts, traded_in: Iterable[int | None]
) -> Iterator[tuple[Any, ...]]:
    """Yields an answer's context as the rows that `inserts.CONTEXTS` takes."""
    for position, (context, number) in enumerate(zip(by_row, traded_in, strict=True)):
        for name, value in context.items():
            yield answer, position, *_stored(model, name, value), number


def of_answers(connection: sa.Connection, keys: Iterable[int]) -> dict[Place, dict[str, Value]]:
    """Reads the context of every row of these answers. A row without any gets an empty one."""
    query = sa.select(*contexts.c["answer", "position", "name", "value"])
    statements = (query.where(contexts.c.answer.in_(part)) for part in in_parts(keys))
    return _by_place(cell for statement in statements for cell in connection.execute(statement))


def at(connection: sa.Connection, places: Iterable[Place]) -> dict[Place, dict[str, Value]]:
    """Reads the context of these rows. A row without any gets an empty one."""
    return _by_place(lookups.at_places(connection, contexts, ("name", "value"), places))


def _by_place(cells: Iterable[Any]) -> dict[Place, dict[str, Value]]:
    by_place: dict[Place, dict[str, Value]] = defaultdict(dict)
    for answer, position, name, value in sorted(cells):
        by_place[answer, position][name] = msgspec.json.decode(value)
    return by_place


def holds(context: Context, where: Context) -> bool:
    """Says whether a context has all the values of `where`, however they are spelled."""
    return all(key_in(context, name) == key_of(value) for name, value in where.items())


def trades_with(
    connection: sa.Connection, wanted: Collection[int], since: float
) -> dict[int, list[Trades]]:
    """Counts, for each term, the rows with it that were traded since that time."""
    by_term: dict[int, list[Trades]] = {term: [] for term in wanted}
    for part in in_parts(wanted):
        grouped = contexts.c["term", "answer", "traded_in"]
        by_answer = (
            sa.select(*grouped, sa.func.count().label("trades"))
            .where(contexts.c.term.in_(part), contexts.c.traded_in.is_not(None))
            .group_by(*grouped)
            .subquery()
        )
        # As a value and not by a join, for which PostgreSQL may read every answer.
        version_key_of = sa.select(answers.c.version_key).where(
            answers.c.key == by_answer.c.answer, answers.c.time >= since
        )
        by_version = by_answer.c.term, version_key_of.label("version_key"), by_answer.c.traded_in
        query = sa.select(*by_version, sa.func.sum(by_answer.c.trades)).group_by(*by_version)
        for term, version_key, subgroup, rows in connection.execute(query):
            if version_key is not None:
                by_term[term].append(Trades(version_key, subgroup, int(rows)))
    return by_term


def names(connection: sa.Connection, version_keys: Collection[int]) -> list[str]:
    """Lists every key that these versions were ever sent. It reads all the journal's context."""
    query = sa.select(contexts.c.name).join(answers, answers.c.key == contexts.c.answer)
    return sorted(
        connection.scalars(query.where(answers.c.version_key.in_(version_keys)).distinct())
    )


def recent(connection: sa.Connection, model: str) -> dict[str, Value]:
    """Returns the keys that callers have been sending, each with its latest value."""
    of_model = sa.select(answers.c.key).where(answers.c.model == model, BY_TIME)
    latest = connection.scalars(
        of_model.order_by(answers.c.time.desc()).limit(_RECENT_ANSWERS)
    ).all()
    query = (
        sa.select(*contexts.c["name", "value"])
        .where(contexts.c.answer.in_(latest))
        .order_by(contexts.c.answer.desc())
    )
    rows = connection.execute(query.limit(_RECENT_CELLS)).all()
    return {name: msgspec.json.decode(value) for name, value in reversed(rows)}


def keys_in_words(sent: Context) -> str:
    """Returns a sentence that lists the keys, for an error."""
    return f"Recent rows have the keys {listed([*sent])}." if sent else "No row has any context."
