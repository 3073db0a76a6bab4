"""Lists and searches cases. Each query walks one index in order, until its page is full."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from demur.core.context import Context
from demur.errors import RequestError, quoted
from demur.journal import answers, contexts, models, stored_answers, versions
from demur.journal.contexts import Place
from demur.journal.reviews.cases import Case, Verdicts
from demur.journal.storage import lookups, sql_tables, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import case_terms, reviews
from demur.journal.stored_answers import Portion, StoredAnswer

Status: TypeAlias = Literal["open", "resolved", "all"]

_RESOLVED = {"open": [False], "resolved": [True], "all": [False, True]}
_CURSOR = re.compile(r"(?P<answer>[0-9]{1,15})-(?P<row>[0-9]{1,9})")
_COUNTED = 1000  # cases, to tell which term names the fewest
_PAGE_BYTES = 2**20  # of predictions, which may each hold hundreds of classes


@dataclass(frozen=True)
class CaseSearch:
    """Says which cases to list, in which order, and from where."""

    model: str | None
    limit: int
    after: Place | None = None
    status: Status = "open"
    text: str = ""  # an id or a value of context, or a word of one
    where: Context = field(default_factory=dict)
    newest_first: bool = False


def page(database: Database, search: CaseSearch) -> dict[str, Any]:
    """Returns a page of cases, the number that are open, and the cursor of the next page."""
    with database.transaction() as connection:
        places = [
            place
            for model in models.names(connection, search.model)
            for resolved in _RESOLVED[search.status]
            for place in _places(connection, search, model, resolved)
        ]
        places = sorted(set(places), reverse=search.newest_first)
        shown = places[: search.limit]
        loaded = _Page(connection, shown)
        waiting = models.open_cases(connection, search.model)
    if loaded.is_full:
        last = loaded.cases[-1]
        shown = shown[: shown.index((last.answer, last.position)) + 1]
    return {
        "reviews": [case.described() for case in loaded.cases],
        "open": waiting,
        "next": _cursor(shown[-1]) if len(shown) < len(places) else None,
    }


def _cursor(place: Place) -> str:
    answer, row = place
    return f"{answer}-{row}"


def place_after(cursor: str) -> Place:
    """Reads the cursor that a page gave as its `next`."""
    parts = _CURSOR.fullmatch(cursor)
    if parts is None:
        raise RequestError(
            f"The parameter 'after' is {quoted(cursor)}. Give the last page's `next`, "
            "such as 17-0, or leave it out for the first page."
        )
    return int(parts["answer"]), int(parts["row"])


def _places(
    connection: sa.Connection, search: CaseSearch, model: str, resolved: bool
) -> list[Place]:
    """Finds one model's open or resolved cases, and one more than a page, to tell if it is last."""
    wanted = [terms.of_pair(model, key, value) for key, value in search.where.items()]
    if search.text.strip():
        wanted.append(terms.of_text(model, search.text))
    table = case_terms if wanted else reviews
    place = table.c.answer, table.c.position
    query = sa.select(*place)
    if wanted:
        if len(wanted) > 1:
            wanted.sort(key=partial(_count, connection, resolved))
        rarest, *other_terms = wanted
        query = query.filter_by(term=rarest, resolved=resolved)
        query = query.where(sql_tables.not_drafted(case_terms.c.answer))
        for term in other_terms:
            # As a value and not by EXISTS, which PostgreSQL may turn into a join of every row.
            lookup = sa.select(case_terms.alias().c.term).filter_by(
                answer=table.c.answer, position=table.c.position, term=term
            )
            query = query.where(lookup.scalar_subquery().is_not(None))
    elif resolved:
        query = query.filter_by(model=model).where(reviews.c.resolved_at.is_not(None))
    else:
        query = query.filter_by(model=model).where(reviews.c.resolved_at.is_(None))
    if search.after:
        both = sa.tuple_(*place)
        query = query.where(both < search.after if search.newest_first else both > search.after)
    query = query.order_by(*(column.desc() if search.newest_first else column for column in place))
    return [(answer, row) for answer, row in connection.execute(query.limit(search.limit + 1))]


def _count(connection: sa.Connection, resolved: bool, term: int) -> int:
    """Counts the cases that have a term, up to a limit."""
    first = sa.select(case_terms.c.term).filter_by(term=term, resolved=resolved).limit(_COUNTED)
    return connection.scalar(sa.select(sa.func.count()).select_from(first.subquery())) or 0


class _Page:
    """Reads the cases at some places, in their order, until their predictions fill the page."""

    def __init__(self, connection: sa.Connection, places: list[Place]) -> None:
        self._connection = connection
        self._rows = defaultdict[int, list[int]](list)
        for answer, row in places:
            self._rows[answer].append(row)
        self._contexts = contexts.at(connection, places)
        rows = lookups.at_places(connection, reviews, ["verdict"], places)
        self._verdicts = {(answer, row): verdict for answer, row, verdict in rows}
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
        with stored_answers.reading(self._connection, portion) as by_key:
            for key in portion.keys:
                if key in by_key:
                    self._add_answer(by_key[key])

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
