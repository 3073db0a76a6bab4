"""Lists and searches cases. Each query walks one index in order, until its page is full."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from demur.core.confinement import UNCONFINED, Confinement
from demur.core.context import Context
from demur.journal import contexts, models, stored_answers, versions
from demur.journal.contexts import Place
from demur.journal.reviews import cursors, search_text
from demur.journal.reviews.cases import Case, Verdicts
from demur.journal.reviews.search_text import Reading
from demur.journal.storage import lookups, sql_tables, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import case_terms, reviews
from demur.journal.stored_answers import Portion, StoredAnswer
from demur.journal.stored_forms import StoredReply

Status: TypeAlias = Literal["open", "resolved", "all"]
_PlaceQuery: TypeAlias = sa.Select[int, int]

_RESOLVED = {"open": [False], "resolved": [True], "all": [False, True]}
_COUNTED = 1000  # cases, to tell which term names the fewest
_CHECKED_AT_ONCE = 250  # cases, for whether their words stand together
_MOST_CHECKED = 1000  # by one query for one page
# Not `term = wanted.term`, for the reason that `lookups.walking` gives.
_IN_USE = (
    "SELECT term FROM wanted WHERE (SELECT own.term FROM case_terms own WHERE own.term "
    "BETWEEN wanted.term AND wanted.term ORDER BY own.term LIMIT 1) IS NOT NULL"
)
_PAGE_BYTES = 2**20  # of predictions, which may each hold hundreds of classes


@dataclass(frozen=True)
class CaseSearch:
    """Says which cases to list, in which order, and from where."""

    model: str | None
    limit: int
    after: Place | None = None
    status: Status = "open"
    text: str = ""  # as a person typed it
    where: Context = field(default_factory=dict)
    newest_first: bool = False
    cursor: str | None = None  # the last page's `next`, which then gives `after`
    confinement: Confinement = UNCONFINED


class _Found(NamedTuple):
    """The cases that one query gives for a page."""

    places: list[Place]
    broke_off_at: Place | None = None  # if there were too many to check, the last that was


def page(database: Database, search: CaseSearch) -> dict[str, Any]:
    """Returns a page of cases, the number that are open, and the cursor of the next page."""
    confinement = search.confinement
    with database.transaction() as connection:
        if search.cursor is not None:
            search = replace(search, after=cursors.read(connection, search.cursor, confinement))
        found = [
            of_query
            for model in confinement.own_models(models.names(connection, search.model))
            for resolved in _RESOLVED[search.status]
            for of_query in _places(connection, search, model, resolved)
        ]
        places, broke_off_at = _merged(found, search.newest_first)
        shown = places[: search.limit]
        loaded = _Page(connection, shown)
        if loaded.is_full:
            last = loaded.cases[-1]
            shown = shown[: shown.index((last.answer, last.position)) + 1]
        end = shown[-1] if len(shown) < len(places) else broke_off_at
        return {
            "reviews": [case.described() for case in loaded.cases],
            "open": count_open(connection, search.model, confinement),
            "next": cursors.write(connection, end, confinement) if end else None,
        }


def _merged(found: list[_Found], newest_first: bool) -> _Found:
    """Puts the queries' cases in order, as far as every query has got."""
    places = {place for of_query in found for place in of_query.places}
    breaks = {of_query.broke_off_at for of_query in found if of_query.broke_off_at}
    merged = []
    for place in sorted(places | breaks, reverse=newest_first):
        if place in places:
            merged.append(place)
        if place in breaks:
            return _Found(merged, broke_off_at=place)
    return _Found(merged)


def count_open(connection: sa.Connection, model: str | None, confinement: Confinement) -> int:
    """Counts the open cases of one model or all. A site's are counted in its part of the index."""
    if not confinement.is_confined:
        return models.open_cases(connection, model)
    names = confinement.own_models(models.names(connection, model))
    if not confinement.where:
        return sum(models.open_cases(connection, name) for name in names)
    return sum(
        connection.scalar(sa.select(sa.func.count()).select_from(query.subquery())) or 0
        for name in names
        for query in _queries(connection, name, False, _site_terms(name, confinement))
    )


def latest_resolved(
    connection: sa.Connection, model: str, site: Confinement, most: int
) -> sa.Subquery:
    """Asks for the places of a model's latest resolved cases, or those of one of its sites."""

    def latest(query: _PlaceQuery) -> sa.Subquery:
        order = (column.desc() for column in query.selected_columns)
        return query.order_by(*order).limit(most).subquery()

    queries = _queries(connection, model, True, _site_terms(model, site))
    return latest(sa.union_all(*(latest(query).select() for query in queries)).subquery().select())


def _site_terms(model: str, site: Confinement) -> list[list[int]]:
    return [
        [terms.of_pair(model, name, value) for value in spellings]
        for name, spellings in site.spellings().items()
    ]


def _places(
    connection: sa.Connection, search: CaseSearch, model: str, resolved: bool
) -> Iterator[_Found]:
    """Finds one model's open or resolved cases, and more than a page, to tell if it is last."""
    where = [[terms.of_pair(model, key, value)] for key, value in search.where.items()]
    where += _site_terms(model, search.confinement)
    for reading in search_text.readings(search.text):
        wanted = where + [_in_use(connection, sought.terms_of(model)) for sought in reading.sought]
        if all(wanted):
            for query in _queries(connection, model, resolved, wanted):
                yield _fitting(connection, query, search, reading)


def _in_use(connection: sa.Connection, spellings: list[int]) -> list[int]:
    """Returns those of a value's terms that any case has, which is seldom more than one."""
    if len(spellings) == 1:
        return spellings
    rows = lookups.for_each(connection, _IN_USE, ["term"], [(term,) for term in spellings])
    return [term for (term,) in rows]


def _queries(
    connection: sa.Connection, model: str, resolved: bool, wanted: list[list[int]]
) -> list[_PlaceQuery]:
    """Asks for the cases that have one term of each list in `wanted`."""
    if not wanted:
        resolved_at = reviews.c.resolved_at
        state = resolved_at.is_not(None) if resolved else resolved_at.is_(None)
        return [sa.select(reviews.c.answer, reviews.c.position).filter_by(model=model).where(state)]
    if len(wanted) > 1:
        wanted = sorted(wanted, key=partial(_count, connection, resolved))
    rarest, *others = wanted
    query = sa.select(case_terms.c.answer, case_terms.c.position).filter_by(resolved=resolved)
    query = query.where(sql_tables.not_drafted(case_terms.c.answer))
    for spellings in others:
        # As a value and not by EXISTS, which PostgreSQL may turn into a join of every row.
        other = case_terms.alias()
        lookup = sa.select(other.c.term).filter_by(
            answer=case_terms.c.answer, position=case_terms.c.position
        )
        lookup = lookup.where(other.c.term.in_(spellings)).limit(1)
        query = query.where(lookup.scalar_subquery().is_not(None))
    return [query.where(case_terms.c.term == term) for term in rarest]


def _fitting(
    connection: sa.Connection, query: _PlaceQuery, search: CaseSearch, reading: Reading
) -> _Found:
    """Runs a query from the search's cursor on, and keeps the cases that fit the reading."""
    columns = query.selected_columns
    if reading.row is not None:
        query = query.where(columns.position == reading.row)
    query = query.order_by(
        *(column.desc() if search.newest_first else column for column in columns)
    )

    def following(after: Place | None, most: int) -> list[Place]:
        rest = query
        if after:
            both = sa.tuple_(*columns)
            rest = query.where(both < after if search.newest_first else both > after)
        return [(answer, row) for answer, row in connection.execute(rest.limit(most))]

    if not reading.parts:
        return _Found(following(search.after, search.limit + 1))
    fitting: list[Place] = []
    after = search.after
    for _ in range(_MOST_CHECKED // _CHECKED_AT_ONCE):
        places = following(after, _CHECKED_AT_ONCE)
        ids, by_place = _ids(connection, places), contexts.at(connection, places)
        fitting += [
            place for place in places if reading.fits(ids.get(place[0], ""), by_place[place])
        ]
        if len(fitting) > search.limit or len(places) < _CHECKED_AT_ONCE:
            return _Found(fitting)
        after = places[-1]
    return _Found(fitting, broke_off_at=after)


def _ids(connection: sa.Connection, places: list[Place]) -> dict[int, str]:
    """Returns the id of each of these places' answers."""
    table = sql_tables.answers
    keys = {answer for answer, _ in places}
    rows = connection.execute(sa.select(table.c.key, table.c.id).where(table.c.key.in_(keys)))
    return {key: id.decode() for key, id in rows}


def _count(connection: sa.Connection, resolved: bool, spellings: list[int]) -> int:
    """Counts the cases that have one of these terms, up to a limit."""
    first = sa.select(case_terms.c.term).filter_by(resolved=resolved)
    first = first.where(case_terms.c.term.in_(spellings)).limit(_COUNTED)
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
        reply = StoredReply(answer.reply)
        version = self._version_at(answer.version_key)
        for row in self._rows[answer.key]:
            if self.is_full or row in reply.removed:  # just now
                continue
            verdicts = Verdicts.read(self._verdicts.get((answer.key, row)))
            context = self._contexts[answer.key, row]
            self.cases.append(Case.of(version, answer, row, reply, verdicts, context))
            self._room -= len(reply.json(row))
