"""Stores each row's context, and finds rows by it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.errors import LimitError, listed
from demur.journal.storage import terms
from demur.journal.storage.sql_tables import answers, contexts, not_drafted
from demur.parts import in_parts
from demur.pipeline.context import Context, Contexts, Value

Place: TypeAlias = tuple[int, int]  # an answer's key, and a row

_COUNTED = 20_000  # rows, to tell which key names the fewest
_MOST_FETCHED = 500_000
_FEW_ROWS = 200  # that are fetched one by one, and not with the rows between them
_RECENT_CELLS = 10_000


@lru_cache(4096, typed=True)
def _stored(model: str, name: str, value: Value) -> tuple[str, bytes, int]:
    return name, msgspec.json.encode(value), terms.of_pair(model, name, value)


def term_of(model: str, name: str, value: Value) -> int:
    return _stored(model, name, value)[2]


def was_sent(connection: sa.Connection, model: str, name: str, value: Value) -> bool:
    return is_used(connection, term_of(model, name, value))


def is_used(connection: sa.Connection, term: int) -> bool:
    return connection.scalar(sa.select(contexts.c.term).filter_by(term=term).limit(1)) is not None


def as_rows(
    model: str, answer: int, own: Contexts, traded_in: Iterable[int | None]
) -> Iterator[tuple[Any, ...]]:
    """For `inserts.add_contexts`."""
    for position, (context, number) in enumerate(zip(own, traded_in, strict=True)):
        for name, value in context.items():
            yield answer, position, *_stored(model, name, value), number


def of_answers(
    connection: sa.Connection, keys: Iterable[int], *narrower: Any
) -> dict[Place, dict[str, Value]]:
    """A row that has none gets an empty one."""
    found: dict[Place, dict[str, Value]] = defaultdict(dict)
    query = sa.select(*contexts.c["answer", "position", "name", "value"]).where(*narrower)
    for some in in_parts(keys):
        rows = connection.execute(query.where(contexts.c.answer.in_(some)))
        for answer, position, name, value in sorted(rows):
            found[answer, position][name] = msgspec.json.decode(value)
    return found


def at(connection: sa.Connection, places: Collection[Place]) -> dict[Place, dict[str, Value]]:
    rows, column = {row for _, row in places}, contexts.c.position
    near = column.in_(rows) if len(rows) <= _FEW_ROWS else column.between(min(rows), max(rows))
    return of_answers(connection, {answer for answer, _ in places}, near)


def find(connection: sa.Connection, model: str, wheres: Sequence[Context]) -> list[set[Place]]:
    """For each, the rows whose context holds all of it."""
    wanted = [{name: term_of(model, name, it) for name, it in own.items()} for own in wheres]
    # Rows are fetched by one key, such as a date, and then narrowed by the others.
    rarest: dict[frozenset[str], str] = {}
    for keys in wanted:
        if frozenset(keys) not in rarest:
            rarest[frozenset(keys)] = min(keys, key=lambda it: _count(connection, keys[it]))
    first, places, fetched = contexts.alias(), defaultdict(set), 0
    same_row = (first.c.answer == contexts.c.answer) & (first.c.position == contexts.c.position)
    query = sa.select(*contexts.c["term", "answer", "position"]).join(first, same_row)
    query = query.where(not_drafted(first.c.answer))
    for some in in_parts({keys[rarest[frozenset(keys)]] for keys in wanted}):
        rows = connection.execute(query.where(first.c.term.in_(some)).limit(_MOST_FETCHED)).all()
        if (fetched := fetched + len(rows)) >= _MOST_FETCHED:
            raise LimitError("Too many rows have this context. Add a key that names fewer.")
        for own, answer, position in rows:
            places[own].add((answer, position))
    return [
        set.intersection(*sorted((places[it] for it in own.values()), key=len)) for own in wanted
    ]


def _count(connection: sa.Connection, wanted: int) -> int:
    some = sa.select(contexts.c.term).filter_by(term=wanted).limit(_COUNTED).subquery()
    return connection.scalar(sa.select(sa.func.count()).select_from(some)) or 0


def trades_with(
    connection: sa.Connection, wanted: Iterable[int], since: float
) -> Iterator[tuple[int, int, int, int]]:
    """A term, a version's key, a subgroup's number, and how many such rows the gate traded."""
    grouped = contexts.c.term, answers.c.version_key, contexts.c.traded_in
    query = (
        sa.select(*grouped, sa.func.count())
        .join(answers, answers.c.key == contexts.c.answer)
        .where(contexts.c.traded_in.is_not(None), answers.c.time >= since)
        .group_by(*grouped)
    )
    for some in in_parts(wanted):
        rows = connection.execute(query.where(contexts.c.term.in_(some))).all()
        yield from ((term, key, number, trades) for term, key, number, trades in rows)


def names(connection: sa.Connection, version_keys: Collection[int]) -> list[str]:
    query = _of_versions(sa.select(contexts.c.name), version_keys).distinct()
    return sorted(connection.scalars(query))


def recent(connection: sa.Connection, version_keys: Collection[int]) -> dict[str, Value]:
    """The keys that callers have been sending, each with its latest value."""
    query = _of_versions(sa.select(*contexts.c["name", "value"]), version_keys)
    rows = connection.execute(query.order_by(contexts.c.answer.desc()).limit(_RECENT_CELLS)).all()
    return {name: msgspec.json.decode(value) for name, value in reversed(rows)}


def keys_in_words(sent: Context) -> str:
    return f"Recent rows have the keys {listed([*sent])}." if sent else "No row has any context."


def _of_versions(query: sa.Select[Any], keys: Collection[int]) -> sa.Select[Any]:
    joined = query.join(answers, answers.c.key == contexts.c.answer)
    return joined.where(answers.c.version_key.in_(keys))
