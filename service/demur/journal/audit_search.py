"""Lists and searches the audit trail. A search walks indexes in order, until its page is full."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from demur.core.confinement import UNCONFINED, Confinement
from demur.core.names import folded
from demur.errors import RequestError
from demur.journal import audit, models
from demur.journal.audit import ROW_ACTIONS, Action
from demur.journal.confined.events import MOMENTS_A_SECOND, SITE_ACTIONS, Viewer
from demur.journal.confined.rows import with_terms
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.lookups import walking
from demur.journal.storage.sql_tables import contexts, event_terms, events, remarks
from demur.journal.times import ALL_TIME, Period
from demur.parts import in_parts

_RECENT = 10
_COUNTED = 100  # events, to tell which of a site's terms has the fewest
_FIRST_MOMENT = 10**14  # in 1973, and beyond any key
_NO_KEY_BEYOND = 2**62
# Keys follow commits, and times the clocks of several machines. Those may be so far apart.
_CLOCKS_APART_SECONDS = 600
# It steps through the index from one name to the next, where DISTINCT would read every event.
_PEOPLE = sa.text(
    "WITH RECURSIVE people (who) AS (SELECT min(who) FROM events UNION ALL "
    "SELECT (SELECT min(who) FROM events WHERE events.who > people.who) FROM people "
    "WHERE who IS NOT NULL) SELECT who FROM people WHERE who IS NOT NULL"
)


@dataclass(frozen=True)
class EventSearch:
    """Says which events to list, in which order, and from where."""

    model: str | None  # whose events include those that are about all models
    limit: int
    actions: Collection[Action] = ()
    who: str | None = None  # a whole name, in any case
    period: Period = ALL_TIME
    after: int | None = None  # an event's `number`
    newest_first: bool = False
    confinement: Confinement = UNCONFINED


def page(database: Database, search: EventSearch) -> dict[str, Any]:
    """Returns a page of events, and the cursor of the next page."""
    with database.transaction() as connection:
        if search.model is not None:
            models.names(connection, search.model)
        found = _Walk(connection, search).first(search.limit + 1)
    shown = found[: search.limit]
    return {"events": shown, "next": shown[-1]["number"] if len(found) > len(shown) else None}


def recent(
    connection: sa.Connection, model: str, confinement: Confinement = UNCONFINED
) -> list[dict[str, Any]]:
    """Returns the events that last stopped, started or switched a model, newest first."""
    search = EventSearch(
        model, _RECENT, audit.SERVICE_ACTIONS, newest_first=True, confinement=confinement
    )
    return _Walk(connection, search).first(_RECENT)


@dataclass(frozen=True)
class _Range:
    """A part of an index whose events are in the order of their keys."""

    key: sa.Column[int]
    conditions: Sequence[Any] = ()
    leading: Sequence[sa.Column[Any]] = ()  # the columns that `walking` needs in the order


class _Walk:
    """One search. It merges the first few of each range, so it never passes years of verdicts."""

    def __init__(self, connection: sa.Connection, search: EventSearch) -> None:
        self._connection = connection
        self._search = search
        self._confinement = search.confinement
        self._viewer = Viewer(connection, search.confinement)

    def first(self, count: int) -> list[dict[str, Any]]:
        """Returns the first events that fit, as the searcher may see them."""
        low, high = self._keys_between()
        ranges = list(self._ranges())
        found: list[dict[str, Any]] = []
        while ranges and len(found) < count:
            rows = self._next_rows(ranges, low, high, count)
            in_period = (row for row in rows if self._search.period.holds(row.time))
            found += filter(None, map(self._viewer.in_the_trail, in_period))
            if len(rows) < count:
                break
            if self._search.newest_first:
                high = rows[-1].key
            else:
                low = rows[-1].key
        return found[:count]

    def _next_rows(
        self, ranges: Sequence[_Range], low: int, high: int, count: int
    ) -> Sequence[sa.Row[Any]]:
        walks = [
            sa.select(part.key.label("key"))
            .where(*part.conditions, part.key > low, part.key < high)
            .order_by(*self._in_order(*part.leading, part.key))
            .limit(count)
            .subquery()
            .select()
            for part in ranges
        ]
        # One statement sees one moment, so no event that commits meanwhile is skipped for a later
        # one. It is nested, since SQLite joins no more than 500 queries at once.
        unions = [sa.union_all(*some).subquery().select() for some in in_parts(walks, 400)]
        keys = set(self._connection.scalars(sa.union_all(*unions)))
        first_keys = sorted(keys, reverse=self._search.newest_first)[:count]
        remark = sa.select(remarks.c.content).where(remarks.c.event == events.c.key)
        query = sa.select(events, remark.label("content")).where(events.c.key.in_(first_keys))
        return self._connection.execute(query.order_by(*self._in_order(events.c.key))).all()

    def _in_order(self, *columns: Any) -> list[Any]:
        return [column.desc() if self._search.newest_first else column for column in columns]

    # Where to look

    def _ranges(self) -> Iterator[_Range]:
        search = self._search
        whose = self._models()
        if whose is None and search.who is None and not search.actions:
            yield _Range(events.c.key)
            return
        actions = set(search.actions or Action)
        if self._confinement.where:
            actions &= SITE_ACTIONS
        people = None if search.who is None else self._spellings_of(search.who)
        for action in actions:
            if people is None:
                yield from self._of_action(action, whose)
            for person in people or ():
                yield from self._of_person(person, action, whose)

    def _models(self) -> list[str | None] | None:
        """Lists the values of the column `model` that are wanted, or returns None for any."""
        model = self._search.model
        if self._confinement.is_confined:  # an event about all models counts the rows of all
            return [*self._confinement.own_models(models.names(self._connection, model))]
        return None if model is None else [model, None]

    def _spellings_of(self, who: str) -> list[str]:
        return [name for name in self._connection.scalars(_PEOPLE) if folded(name) == folded(who)]

    def _of_action(self, action: Action, whose: list[str | None] | None) -> Iterator[_Range]:
        walk = self._walking
        if whose is None:
            yield _Range(events.c.key, [walk(events.c.action, action.value)], [events.c.action])
        elif self._confinement.where and action in ROW_ACTIONS:
            for conditions in self._about_the_site(action, whose):
                yield _Range(event_terms.c.event, conditions, [event_terms.c.action])
        else:
            for model in whose:
                of_model = walk(events.c.model, model) if model else events.c.model.is_(None)
                conditions = [events.c.action == action.value, of_model]
                yield _Range(events.c.key, conditions, [events.c.model])

    def _of_person(
        self, person: str, action: Action, whose: list[str | None] | None
    ) -> Iterator[_Range]:
        own = [self._walking(events.c.who, person), events.c.action == action.value]
        if whose is None:
            yield _Range(events.c.key, own, [events.c.who])
        elif self._confinement.where and action in ROW_ACTIONS:
            for conditions in self._about_the_site(action, whose):
                lookup = sa.select(event_terms.c.event).where(
                    *conditions, event_terms.c.event == events.c.key
                )
                is_the_sites = lookup.scalar_subquery().is_not(None)
                yield _Range(events.c.key, [*own, is_the_sites], [events.c.who])
        else:
            # Within a function, so that no database takes the model's index for the person's.
            of_models = sa.func.coalesce(events.c.model, "").in_([name or "" for name in whose])
            yield _Range(events.c.key, [*own, of_models], [events.c.who])

    def _about_the_site(self, action: Action, whose: list[str | None]) -> Iterator[list[Any]]:
        """Yields conditions on `event_terms`, which together find the events of the site's rows."""
        for model in filter(None, whose):
            for where in self._confinement.searches({}):
                wanted = [terms.of_pair(model, *pair) for pair in where.items()]
                if len(wanted) > 1:
                    wanted.sort(key=partial(self._count, action))
                rarest, *others = wanted
                yield [*self._with_term(rarest, action), *with_terms(event_terms, contexts, others)]

    def _with_term(self, term: int, action: Action) -> list[Any]:
        return [event_terms.c.term == term, self._walking(event_terms.c.action, action.value)]

    def _count(self, action: Action, term: int) -> int:
        first = sa.select(event_terms.c.event).where(*self._with_term(term, action))
        first = first.order_by(event_terms.c.action, event_terms.c.event).limit(_COUNTED)
        return len(self._connection.scalars(first).all())

    def _walking(self, column: sa.Column[Any], value: str) -> Any:
        return walking(self._connection, column, value)

    # From where, and up to where

    def _keys_between(self) -> tuple[int, int]:
        """Returns two keys between which all the wanted events lie."""
        search, period = self._search, self._search.period
        low, high = 0, _NO_KEY_BEYOND
        # Each end is found from outside the period, and from inside it in case a clock once leapt.
        if period.since is not None:
            outside = self._last_key_before(period.since - _CLOCKS_APART_SECONDS)
            low = min(outside, self._first_key_from(period.since) - 1)
        if period.before is not None:
            outside = self._first_key_from(period.before + _CLOCKS_APART_SECONDS)
            high = max(outside, self._last_key_before(period.before) + 1)
        if search.after is not None and search.newest_first:
            high = min(high, self._key_of(search.after))
        elif search.after is not None:
            low = max(low, self._key_of(search.after))
        return low, high

    def _first_key_from(self, time: float) -> int:
        later = sa.select(events.c.key).where(events.c.time >= time).order_by(events.c.time)
        return self._connection.scalar(later.limit(1)) or _NO_KEY_BEYOND

    def _last_key_before(self, time: float) -> int:
        earlier = sa.select(events.c.key).where(events.c.time < time).order_by(events.c.time.desc())
        return self._connection.scalar(earlier.limit(1)) or 0

    def _key_of(self, number: int) -> int:
        """Reads a cursor. Any key may give a moment, so a program keeps its place on a new key."""
        if number < _FIRST_MOMENT:
            if number and self._confinement.is_confined:
                raise RequestError(
                    "A confined key has numbers of its own for `after`. Pass a `next` that one was "
                    "given, or leave it out to begin at the start."
                )
            return number
        start, end = (number - 1) / MOMENTS_A_SECOND, (number + 1) / MOMENTS_A_SECOND
        at_that_moment = sa.select(events.c.key).where(events.c.time.between(start, end))
        keys = self._connection.scalars(at_that_moment).all()
        if self._search.newest_first:
            return max(keys) if keys else self._first_key_from(end)
        return min(keys) if keys else self._last_key_before(start)
