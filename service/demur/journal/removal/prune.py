"""Deletes old rows, a few at a time, so that a running server is never held up for long."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from demur.journal import answers, audit, drafts, models, recent_rows
from demur.journal.audit import Action, Event
from demur.journal.removal import rows
from demur.journal.removal.rows import SizedAnswer
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.inserts import TALLY_SECONDS
from demur.journal.storage.sql_tables import reviews, tallies
from demur.journal.times import timestamp
from demur.parts import by_weight, in_parts
from demur.people import Person

_AT_ONCE = 500  # answers that are read


@dataclass
class Pruned:
    answers: int = 0  # that went whole
    kept: int = 0  # answers with a case that a person has yet to see
    rows: int = 0  # that went from those


def prune(database: Database, before: float, person: Person, why: str, dry_run: bool) -> Pruned:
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
            audit.record(database, Event(person, Action.PRUNE, None, facts | {"why": why}))
    if not dry_run:
        _remove_tallies(database, before)
        drafts.finish(drafts.sweep(database))
        recent_rows.forget_before(database, before)
        database.shrink()
        database.checkpoint()
    return done


def _older(database: Database, model: str, before: float) -> Iterator[list[SizedAnswer]]:
    table = sql_tables.answers
    order = table.c["time", "key"]
    query = sa.select(table.c.time, *rows.SIZED_COLUMNS).where(
        table.c.model == model, sql_tables.BY_TIME, table.c.time < before
    )
    page = query = query.order_by(*order).limit(_AT_ONCE)
    while True:
        with database.transaction() as connection:
            found = connection.execute(page).all()
        if not found:
            return
        yield [SizedAnswer(*columns) for _, *columns in found]
        page = query.where(sa.tuple_(*order) > (found[-1].time, found[-1].key))


class _Pruner:
    def __init__(self, database: Database, dry_run: bool) -> None:
        self._database, self._dry_run = database, dry_run
        self.done = Pruned()

    def remove(self, old: list[SizedAnswer]) -> None:
        cases = sa.select(reviews.c.answer, sa.func.count() - sa.func.count(reviews.c.resolved_at))
        cases = cases.where(reviews.c.answer.in_([answer.key for answer in old]))
        with self._database.transaction() as connection:
            counted = connection.execute(cases.group_by(reviews.c.answer))
            waiting = {key for key, still_open in counted if still_open}
            going = [answer for answer in old if answer.key not in waiting]
            weights = rows.weights(connection, going)
        light = [answer for answer in going if weights[answer.key] <= rows.MOST_AT_ONCE]
        for some in by_weight(light, lambda answer: weights[answer.key], rows.MOST_AT_ONCE):
            if not self._dry_run:
                rows.take(self._database, [rows.step_for_answers(some)])
            self.done.answers += len(some)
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
            if (reply := connection.scalar(query)) is None:
                return 0
            spared = rows.open_rows(connection, answer.key)
            records = rows.records_by_row(connection, answer.key)
        said = enumerate(answers.undecoded_rows(reply))
        present = {row for row, prediction in said if prediction != answers.REMOVED}
        # An interrupted run may have left records of rows that are gone from the answer.
        if (going := (present | records.keys()) - spared) and not self._dry_run:
            rows.take(self._database, rows.steps_for_rows(answer, going, records, spare_open=True))
        return len(present - spared)


def _remove_tallies(database: Database, before: float) -> None:
    with database.transaction() as connection:
        keys = connection.scalars(sa.select(sql_tables.versions.c.key)).all()
    for key in keys:
        for seconds in TALLY_SECONDS:
            own = tallies.c.version_key == key, tallies.c.seconds == seconds
            old = sa.select(tallies.c.start).where(
                *own, tallies.c.start < math.ceil(before) - seconds
            )
            with database.transaction() as connection:
                starts = connection.scalars(old.order_by(tallies.c.start)).all()
            for some in in_parts(starts, rows.MOST_AT_ONCE):
                with database.slice() as connection:
                    connection.execute(tallies.delete().where(*own, tallies.c.start <= some[-1]))
