"""Finds rows by their context, at a cost that doesn't depend on how many others there are.

A symbol is in every day's answer, and a date in every symbol's row. So a search is first narrowed
to the answers in which all its terms can be. There it reads the rows of its rarest term, and looks
each up under the others. Every step is a search of the index `contexts_found`.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from demur.core.context import Context
from demur.journal import contexts
from demur.journal.storage import lookups
from demur.journal.storage.lookups import Place

# Terms are counted up to each of these in turn, until one of a search's falls short.
_COUNTED = (4, 32, 256, 2048, 16_384)
# Not `term = wanted.term`, for the reason that `lookups.walking` gives.
_END = (
    "(SELECT answer FROM contexts WHERE term BETWEEN wanted.term AND wanted.term "
    "ORDER BY term {0}, answer {0} LIMIT 1)"
)
_SPANS = f"SELECT term, {_END.format('ASC')}, {_END.format('DESC')} FROM wanted"
_IN_SPAN = "FROM contexts own WHERE own.term = wanted.term AND own.answer BETWEEN low AND high"
_NOT_DRAFTED = "own.answer NOT IN (SELECT drafts.answer FROM drafts)"
# As a value and not by EXISTS, which PostgreSQL may turn into a join of every row.
_ALSO = (
    " AND (SELECT 1 FROM contexts other WHERE other.term = wanted.{} "
    "AND other.answer = own.answer AND other.position = own.position LIMIT 1) IS NOT NULL"
)


class ContextSearch(NamedTuple):
    """Asks for the rows whose context has all the values of `where`."""

    where: Context
    answer: int | None = None  # the key of the only answer that is meant


class _Narrowed(NamedTuple):
    """A search, with the range of answers in which all its terms can be."""

    terms: tuple[int, ...]
    low: int  # the keys of the first and last answers that can have them all
    high: int


def find(
    connection: sa.Connection, model: str, searches: Sequence[ContextSearch], most: int
) -> list[list[Place]]:
    """Returns the places of the rows that each search finds, up to the `most` for each."""
    wanted = [
        tuple(contexts.term_of(model, *pair) for pair in search.where.items())
        for search in searches
    ]
    distinct = [(term,) for term in {term for terms in wanted for term in terms}]
    spans = {
        term: (low, high)
        for term, low, high in lookups.for_each(connection, _SPANS, ["term"], distinct)
        if low is not None and high is not None
    }
    narrowed = [
        _narrowed(search, terms, spans) for search, terms in zip(searches, wanted, strict=True)
    ]
    rarest = _rarest_terms(connection, {search for search in narrowed if search})
    places = _places(connection, rarest, most)
    return [places[search] if search else [] for search in narrowed]


def _narrowed(
    search: ContextSearch, terms: tuple[int, ...], spans: dict[int, tuple[int, int]]
) -> _Narrowed | None:
    """Narrows a search by where its terms occur, or returns None if no answer has them all."""
    if any(term not in spans for term in terms):
        return None
    ranges = [spans[term] for term in terms]
    if search.answer is not None:
        ranges.append((search.answer, search.answer))
    low = max(first for first, _ in ranges)
    high = min(last for _, last in ranges)
    return _Narrowed(terms, low, high) if low <= high else None


def _rarest_terms(
    connection: sa.Connection, searches: Collection[_Narrowed]
) -> dict[_Narrowed, int]:
    """Picks each search's rarest term, counting no further than it takes to tell."""
    rarest = {search: search.terms[0] for search in searches}
    undecided = [search for search in searches if len(search.terms) > 1]
    for limit in _COUNTED:
        count = f"SELECT count(*) FROM (SELECT 1 {_IN_SPAN} LIMIT {limit}) counted"
        query = f"SELECT term, low, high, ({count}) FROM wanted"
        asked = {(term, search.low, search.high) for search in undecided for term in search.terms}
        rows = lookups.for_each(connection, query, ("term", "low", "high"), asked)
        counts = {(term, low, high): count for term, low, high, count in rows}
        common = []
        for search in undecided:
            by_rarity = ((counts[term, search.low, search.high], term) for term in search.terms)
            fewest, rarest[search] = min(by_rarity)
            if fewest == limit:
                common.append(search)
        undecided = common
    return rarest


def _places(
    connection: sa.Connection, rarest: dict[_Narrowed, int], most: int
) -> dict[_Narrowed, list[Place]]:
    """Reads the rows of each search's rarest term, and keeps those that have its other terms."""
    searches = list(rarest)
    by_search = {}
    by_count = defaultdict(list)  # of the other terms, each of which is a column
    for number, search in enumerate(searches):
        others = set(search.terms) - {rarest[search]}
        by_count[len(others)].append((number, rarest[search], search.low, search.high, *others))
    # SQLite can't join a limited query for each search, so the rows come as one text.
    joined = "group_concat" if lookups.is_sqlite(connection) else "string_agg"
    for count, asked in by_count.items():
        columns = [f"other_{number}" for number in range(count)]
        rows = f"SELECT answer, position {_IN_SPAN} AND {_NOT_DRAFTED}"
        rows += f"{''.join(map(_ALSO.format, columns))} LIMIT {most:d}"
        places = f"SELECT {joined}(answer || ' ' || position, ' ') FROM ({rows}) found"
        query = f"SELECT number, ({places}) FROM wanted"
        names = ("number", "term", "low", "high", *columns)
        for number, text in lookups.for_each(connection, query, names, asked):
            figures = list(map(int, (text or "").split()))
            by_search[searches[number]] = list(zip(figures[::2], figures[1::2], strict=True))
    return by_search
