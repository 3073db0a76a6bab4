"""Lists and searches cases. Each query walks one index in order, until its page is full."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from demur.journal import answers, contexts, models, versions
from demur.journal.contexts import Place
from demur.journal.reviews.cases import Case, Verdicts
from demur.journal.storage import sql_tables, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import case_terms, reviews
from demur.pipeline.context import Context

Status: TypeAlias = Literal["open", "resolved", "all"]

_RESOLVED = {"open": [False], "resolved": [True], "all": [False, True]}
_COUNTED = 1000  # cases, to tell which term names the fewest


@dataclass(frozen=True)
class Search:
    model: str | None
    limit: int
    after: Place | None = None
    status: Status = "open"
    text: str = ""  # an id or a value of context, or a word of one
    where: Context = field(default_factory=dict)
    newest_first: bool = False


def page(database: Database, search: Search) -> dict[str, Any]:
    with database.transaction() as connection:
        places = [
            it
            for model in models.names(connection, search.model)
            for resolved in _RESOLVED[search.status]
            for it in _places(connection, search, model, resolved)
        ]
        places = sorted(set(places), reverse=search.newest_first)
        found = {
            (it.answer.key, it.position): it.described()
            for it in _cases(connection, places[: search.limit])
        }
        waiting = models.open_cases(connection, search.model)
    return {
        "reviews": [found[it] for it in places if it in found],
        "open": waiting,
        "next": "{}-{}".format(*places[search.limit - 1]) if len(places) > search.limit else None,
    }


def _places(connection: sa.Connection, search: Search, model: str, resolved: bool) -> list[Place]:
    wanted = [terms.of_pair(model, *it) for it in search.where.items()]
    wanted += [terms.of_text(model, search.text)] if search.text.strip() else []
    table = case_terms if wanted else reviews
    place = table.c.answer, table.c.position
    query = sa.select(*place)
    if wanted:
        if len(wanted) > 1:
            wanted.sort(key=partial(_count, connection, resolved))
        query = query.filter_by(term=wanted[0], resolved=resolved)
        query = query.where(sql_tables.not_drafted(case_terms.c.answer))
        for it in wanted[1:]:
            # As a value and not by EXISTS, which PostgreSQL may turn into a join of every row.
            other = case_terms.alias()
            own = sa.select(other.c.term).filter_by(answer=place[0], position=place[1], term=it)
            query = query.where(own.scalar_subquery().is_not(None))
    else:
        time = reviews.c.resolved_at
        query = query.filter_by(model=model).where(
            time.is_not(None) if resolved else time.is_(None)
        )
    if search.after:
        both = sa.tuple_(*place)
        query = query.where(both < search.after if search.newest_first else both > search.after)
    query = query.order_by(*(it.desc() if search.newest_first else it for it in place))
    return [(answer, row) for answer, row in connection.execute(query.limit(search.limit + 1))]


def _count(connection: sa.Connection, resolved: bool, term: int) -> int:
    some = sa.select(case_terms.c.term).filter_by(term=term, resolved=resolved).limit(_COUNTED)
    return connection.scalar(sa.select(sa.func.count()).select_from(some.subquery())) or 0


def _cases(connection: sa.Connection, places: list[Place]) -> Iterator[Case]:
    rows = {key: [it for _, it in own] for key, own in groupby(places, lambda it: it[0])}
    said, version_at = (
        contexts.at(connection, places),
        cache(partial(versions.version_at, connection)),
    )
    query = sa.select(*reviews.c["answer", "position", "verdict"]).where(
        reviews.c.answer.in_(rows), reviews.c.position.in_({it for _, it in places})
    )
    stored = {
        (answer, position): verdict for answer, position, verdict in connection.execute(query)
    }
    table = sql_tables.answers
    wanted = sa.select(*table.c["key", "id", "version_key", "time", "reply"])
    wanted = wanted.where(table.c.key.in_(rows)).execution_options(yield_per=32)
    with connection.execute(wanted) as found:
        for answer in found:
            undecoded, version = (
                answers.undecoded_rows(answer.reply),
                version_at(answer.version_key),
            )
            for row in rows[answer.key]:
                if undecoded[row] != answers.REMOVED:  # just now
                    prediction, place = answers.decode_prediction(undecoded[row]), (answer.key, row)
                    verdicts = Verdicts.read(stored.get(place))
                    yield Case(version, answer, row, prediction, verdicts, said[place])
