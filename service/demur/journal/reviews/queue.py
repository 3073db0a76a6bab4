"""Lists and searches cases. Each query walks one index in order, until its page is full."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from demur.core.context import Context
from demur.journal import answers, contexts, models, stored_answers, versions
from demur.journal.contexts import Place
from demur.journal.reviews.cases import Case, Verdicts
from demur.journal.storage import lookups, sql_tables, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import case_terms, reviews
from demur.journal.stored_answers import Portion, StoredAnswer

Status: TypeAlias = Literal["open", "resolved", "all"]

_RESOLVED = {"open": [False], "resolved": [True], "all": [False, True]}
_COUNTED = 1000  # cases, to tell which term names the fewest
_PAGE_BYTES = 2**20  # of predictions, which may each hold hundreds of classes


@dataclass(frozen=True)
class CaseSearch:
    model: str | None
    limit: int
    after: Place | None = None
    status: Status = "open"
    text: str = ""  # an id or a value of context, or a word of one
    where: Context = field(default_factory=dict)
    newest_first: bool = False


def page(database: Database, search: CaseSearch) -> dict[str, Any]:
    with database.transaction() as connection:
        places = [
            it
            for model in models.names(connection, search.model)
            for resolved in _RESOLVED[search.status]
            for it in _places(connection, search, model, resolved)
        ]
        places = sorted(set(places), reverse=search.newest_first)
        shown = places[: search.limit]
        found = _Page(connection, shown)
        waiting = models.open_cases(connection, search.model)
    if found.is_full:
        last = found.cases[-1]
        shown = shown[: shown.index((last.answer, last.position)) + 1]
    return {
        "reviews": [case.described() for case in found.cases],
        "open": waiting,
        "next": "{}-{}".format(*shown[-1]) if len(shown) < len(places) else None,
    }


def _places(
    connection: sa.Connection, search: CaseSearch, model: str, resolved: bool
) -> list[Place]:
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


class _Page:
    """The cases at some places, in their order, until their predictions fill it."""

    def __init__(self, connection: sa.Connection, places: list[Place]) -> None:
        self._connection = connection
        self._rows = defaultdict[int, list[int]](list)
        for answer, row in places:
            self._rows[answer].append(row)
        self._contexts = contexts.at(connection, places)
        found = lookups.at_places(connection, reviews, ["verdict"], places)
        self._verdicts = {(answer, row): verdict for answer, row, verdict in found}
        self._version_at = cache(partial(versions.version_at, connection))
        self._room = _PAGE_BYTES
        self.cases: list[Case] = []
        for portion in stored_answers.portions(connection, self._rows):
            if not self.is_full:
                self._add_portion(portion)

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def _add_portion(self, portion: Portion) -> None:
        with stored_answers.reading(self._connection, portion) as found:
            for key in portion.keys:
                if key in found:
                    self._add_answer(found[key])

    def _add_answer(self, answer: StoredAnswer) -> None:
        undecoded = answers.undecoded_rows(answer.reply)
        version = self._version_at(answer.version_key)
        for row in self._rows[answer.key]:
            if self.is_full or undecoded[row] == answers.REMOVED:  # just now
                continue
            verdicts = Verdicts.read(self._verdicts.get((answer.key, row)))
            context = self._contexts[answer.key, row]
            self.cases.append(Case.of(version, answer, row, undecoded, verdicts, context))
            self._room -= len(undecoded[row])
