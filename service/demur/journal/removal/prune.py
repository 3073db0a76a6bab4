"""Deletes old rows, a few at a time, so that a running server is never held up for long."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from demur.journal import audit, drafts, models, recent_rows
from demur.journal.audit import Action, Event
from demur.journal.feedback import daily_sums
from demur.journal.removal import rows
from demur.journal.removal.rows import SizedAnswer
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.inserts import TALLY_SECONDS
from demur.journal.storage.sql_tables import reviews, tallies
from demur.journal.stored_forms import StoredReply
from demur.journal.times import timestamp
from demur.parts import by_weight, in_parts
from demur.people import Person

_AT_ONCE = 500  # answers that are read


@dataclass
class Pruned:
    """What pruning deleted, or would delete."""

    answers: int = 0  # that went whole
    kept: int = 0  # answers with a case that a person has yet to see
    rows: int = 0  # that went from those


def prune(database: Database, before: float, person: Person, why: str, dry_run: bool) -> Pruned:
    """Deletes the rows that were answered `before` a time, apart from those with an open case."""
    pruner = _Pruner(database, dry_run)
    done = pruner.done
    with database.transaction() as connection:
        names = models.names(connection)
    try:
        for model in names:
            for old in _older(database, model, before):
                pruner.remove(old)
    finally:  # what went before an interruption is on record too
        if (done.answers or done.rows) and not dry_run:
            facts = {"before": timestamp(before), "answers": done.answers, "rows": done.rows}
            audit.record(
                database, Event(person, Action.PRUNE, model=None, facts=facts | {"why": why})
            )
    if not dry_run:
        _remove_tallies(database, before)
        daily_sums.forget_before(database, before)
        drafts.finish(drafts.sweep(database))
        recent_rows.forget_before(database, before)
        database.shrink()
        database.checkpoint()
    return done


def _older(database: Database, model: str, before: float) -> Iterator[list[SizedAnswer]]:
    """Yields a model's old answers, oldest first, a page at a time."""
    table = sql_tables.answers
    order = table.c["time", "key"]
    query = sa.select(table.c.time, *rows.SIZED_COLUMNS).where(
        table.c.model == model, sql_tables.BY_TIME, table.c.time < before
    )
    query = query.order_by(*order).limit(_AT_ONCE)
    page = query
    while True:
        with database.transaction() as connection:
            stored = connection.execute(page).all()
        if not stored:
            return
        yield [SizedAnswer.from_row(row) for row in stored]
        page = query.where(sa.tuple_(*order) > (stored[-1].time, stored[-1].key))


class _Pruner:
    def __init__(self, database: Database, dry_run: bool) -> None:
        self._database = database
        self._dry_run = dry_run
        self.done = Pruned()

    def remove(self, old: list[SizedAnswer]) -> None:
        """Removes a page of old answers: light ones together, and the others row by row."""
        cases = sa.select(reviews.c.answer, sa.func.count() - sa.func.count(reviews.c.resolved_at))
        cases = cases.where(reviews.c.answer.in_([answer.key for answer in old]))
        with self._database.transaction() as connection:
            counted = connection.execute(cases.group_by(reviews.c.answer))
            waiting = {key for key, still_open in counted if still_open}
            going = [answer for answer in old if answer.key not in waiting]
            weights = rows.weights(connection, going)
        light = [answer for answer in going if weights[answer.key] <= rows.MOST_AT_ONCE]
        for part in by_weight(light, lambda answer: weights[answer.key], rows.MOST_AT_ONCE):
            if not self._dry_run:
                rows.take(self._database, [rows.step_for_answers(part)])
            self.done.answers += len(part)
        for answer in old:
            if answer.key in waiting:
                self.done.kept += 1
                self.done.rows += self._trim(answer)
            elif weights[answer.key] > rows.MOST_AT_ONCE:
                self._trim(answer)
                self.done.answers += 1

    def _trim(self, answer: SizedAnswer) -> int:
        """Leaves an answer only its open cases, and says how many rows went."""
        query = sa.select(sql_tables.answers.c.reply).filter_by(key=answer.key)
        with self._database.transaction() as connection:
            reply = connection.scalar(query)
            if reply is None:
                return 0
            spared = rows.open_rows(connection, answer.key)
            records = rows.records_by_row(connection, answer.key)
        present = StoredReply(reply).remaining()
        # An interrupted run may have left records of rows that are gone from the answer.
        going = (present | records.keys()) - spared
        if going and not self._dry_run:
            rows.take(self._database, rows.steps_for_rows(answer, going, records, spare_open=True))
        return len(present - spared)


def _remove_tallies(database: Database, before: float) -> None:
    with database.transaction() as connection:
        keys = connection.scalars(sa.select(sql_tables.versions.c.key)).all()
    for key in keys:
        for seconds in TALLY_SECONDS:
            of_series = tallies.c.version_key == key, tallies.c.seconds == seconds
            old = sa.select(tallies.c.start).where(
                *of_series, tallies.c.start < math.ceil(before) - seconds
            )
            with database.transaction() as connection:
                starts = connection.scalars(old.order_by(tallies.c.start)).all()
            for part in in_parts(starts, rows.MOST_AT_ONCE):
                with database.slice() as connection:
                    connection.execute(
                        tallies.delete().where(*of_series, tallies.c.start <= part[-1])
                    )
