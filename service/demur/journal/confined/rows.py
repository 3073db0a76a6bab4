"""Finds a site's own rows. Any other row is answered for as one that doesn't exist."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.core.context import Context, key_of
from demur.core.names import other_spelling
from demur.errors import RequestError, quoted
from demur.journal import context_search, contexts
from demur.journal.context_search import ContextSearch
from demur.journal.storage.lookups import Place
from demur.journal.storage.sql_tables import answers

_ROWS = 2**31  # that an answer can't reach, and a column can't hold


def find(
    connection: sa.Connection,
    model: str,
    searches: Sequence[ContextSearch],
    site: Confinement,
    most: int,
) -> list[list[Place]]:
    """Does as `context_search.find`, among the site's rows."""
    if not site.where:
        return context_search.find(connection, model, searches, most)
    narrowed = [
        (index, ContextSearch(where, search.answer))
        for index, search in enumerate(searches)
        for where in site.searches(search.where)
    ]
    results = context_search.find(connection, model, [search for _, search in narrowed], most)
    found: list[list[Place]] = [[] for _ in searches]
    for (index, _), places in zip(narrowed, results, strict=True):
        found[index] += places
    return [sorted(places)[:most] for places in found]


def any_has(connection: sa.Connection, model: str, where: Context, site: Confinement) -> bool:
    """Says whether one of the site's stored rows has these values, as true or as 1."""
    respelled = {name: other_spelling(key_of(value)) or value for name, value in where.items()}
    searches = [ContextSearch(where), ContextSearch(respelled)]
    return any(find(connection, model, searches, site, most=1))


def of_answer(
    connection: sa.Connection, model: str, id: str, row: int | None, site: Confinement
) -> tuple[int, list[int]]:
    """Returns an answer's key, with the site's rows of it or the one `row`. It raises for none."""
    key = connection.scalar(sa.select(answers.c.key).filter_by(id=id.encode(), model=model))
    if key is None:
        raise site.no_row(model, id, row)
    own: list[int] = []
    if row is None:
        (places,) = find(connection, model, [ContextSearch({}, key)], site, most=_ROWS)
        own = [position for _, position in places]
    elif 0 <= row < _ROWS:
        context = contexts.at(connection, [(key, row)])[key, row]
        own = [row] if site.admits(context) else []
    if not own:
        raise site.no_row(model, id, row)
    return key, own


def one_of_answer(
    connection: sa.Connection, model: str, id: str, row: int | None, site: Confinement
) -> int:
    """Checks the `row` that a caller names, which may be left out if only one is the site's."""
    _, (first, *others) = of_answer(connection, model, id, row, site)
    if others:
        raise which_row(id)
    return first


def which_row(id: str) -> RequestError:
    """Returns the error for an answer with several of the site's rows. It counts no others."""
    return RequestError(
        f"The answer {quoted(id)} has several rows. Say which `row`, counting from 0."
    )


def with_terms(rows: sa.Table, index: sa.Table, wanted: Iterable[int]) -> list[Any]:
    """Returns the conditions that an `index` has each of these terms for a row of `rows`."""
    lookups = (
        sa.select(index.alias().c.term).filter_by(
            answer=rows.c.answer, position=rows.c.position, term=term
        )
        for term in wanted
    )
    # As values and not by EXISTS, which PostgreSQL may turn into a join of every row.
    return [lookup.scalar_subquery().is_not(None) for lookup in lookups]
