"""The journal's memory of recent rows, which all workers, replicas and restarts share."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager

import sqlalchemy as sa

from demur.journal import models
from demur.journal.storage import driver, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, recent_rows
from demur.journal.versions import Version
from demur.parts import in_parts
from demur.pipeline.stale import Sighting, find_stale

SLICE_SIGHTINGS = 1000  # each is read, written and, in time, forgotten


def stale_rows(
    database: Database,
    connection: sa.Connection,
    version: Version,
    requests: Sequence[Sequence[Sighting]],
    now: float | None,
) -> Sequence[Collection[int]]:
    """Remembers each request's rows, and returns those of each that are stale.

    `now` is the time under which their answers are stored, or None if they aren't.
    """
    repeats = version.manifest.repeats
    if not (repeats and any(requests)):
        return [() for _ in requests]
    _take_turn(database, connection, version.model)
    run = functools.partial(driver.run, connection)
    return find_stale(run, version.model, repeats, requests, now)


def stale_rows_by_slice(
    database: Database,
    a_slice: Callable[[], AbstractContextManager[sa.Connection]],
    version: Version,
    sightings: Sequence[Sighting],
    now: float | None,
) -> Iterator[set[int]]:
    """Does the work of `stale_rows` for one large request, and yields each slice's stale rows."""
    repeats = version.manifest.repeats
    if not repeats:
        return
    for number, part in enumerate(in_parts(sorted(sightings), SLICE_SIGHTINGS)):
        # The request's earlier slices must not push out the rows that its later ones repeat.
        wider = repeats.model_copy(update={"among": repeats.among + number * SLICE_SIGHTINGS})
        with a_slice() as connection:
            _take_turn(database, connection, version.model)
            run = functools.partial(driver.run, connection)
            (stale,) = find_stale(run, version.model, wider, [part], now)
        yield stale


def disown(database: Database, connection: sa.Connection, model: str, time: float) -> None:
    """Unlinks rows from the answer of that time, which won't be stored. They stay seen."""
    _take_turn(database, connection, model)
    of_answer = recent_rows.update().filter_by(model=model, seen_at=time)
    connection.execute(of_answer.values(seen_at=None))


def forget_unstored(database: Database, model: str) -> None:
    """Forgets the hashes of rows that belong to no stored answer."""
    _forget(database, model, recent_rows.c.seen_at.is_(None))


def forget_answers(database: Database, model: str, keys: Collection[int]) -> None:
    """Forgets these answers' hashes, since one would confirm a row to someone who knows it.

    The hashes of rows that were committed with these go too, and those of no stored answer.
    """
    for part in in_parts(keys):
        times = sa.select(answers.c.time).where(answers.c.key.in_(part))
        _forget(database, model, recent_rows.c.seen_at.in_(times) | recent_rows.c.seen_at.is_(None))


def forget_before(database: Database, time: float) -> None:
    with database.transaction() as connection:
        names = models.names(connection)
    for model in names:
        _forget(database, model, recent_rows.c.seen_at < time)


def _forget(database: Database, model: str, which: sa.ColumnElement[bool]) -> None:
    conditions = recent_rows.c.model == model, which
    with database.transaction() as connection:
        hashes = connection.scalars(sa.select(recent_rows.c.hash).where(*conditions)).all()
    for part in in_parts(sorted(hashes)):
        with database.slice() as connection:
            _take_turn(database, connection, model)
            connection.execute(
                recent_rows.delete().where(*conditions, recent_rows.c.hash.in_(part))
            )


def _take_turn(database: Database, connection: sa.Connection, model: str) -> None:
    """Locks the model's recent rows. A version's lock doesn't keep its other versions out."""
    database.take_turn(connection, terms.term(model, "", "recent rows"))
