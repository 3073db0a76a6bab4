"""Deletes old rows, a few at a time, so that a running server is never held up for long."""

from dataclasses import dataclass

import sqlalchemy as sa

from demur.journal import answers, audit, drafts, recent_rows
from demur.journal.audit import Action, Event
from demur.journal.removal import rows
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews, tallies
from demur.journal.times import timestamp
from demur.people import Person

_AT_ONCE = 500


@dataclass
class Pruned:
    answers: int = 0  # that went whole
    kept: int = 0  # answers with a case that a person has yet to see
    rows: int = 0  # that went from those


def prune(database: Database, before: float, person: Person, why: str, dry_run: bool) -> Pruned:
    table, done, last = sql_tables.answers, Pruned(), 0
    is_open = sa.exists().where(reviews.c.answer == table.c.key, reviews.c.resolved_at.is_(None))
    query = sa.select(table.c.key, is_open).where(table.c.time < before).order_by(table.c.key)
    try:
        while True:
            with database.transaction() as connection:
                old = connection.execute(query.where(table.c.key > last).limit(_AT_ONCE)).all()
                keys = [key for key, waiting in old if not waiting]
                if keys and not dry_run:
                    rows.remove_answers(connection, keys)
            if not old:
                break
            done.answers, last = done.answers + len(keys), old[-1].key
            for key in (key for key, waiting in old if waiting):
                done.kept += 1
                done.rows += _trim(database, key, dry_run)
    finally:  # what went before an interruption is on record too
        if (done.answers or done.rows) and not dry_run:
            facts = {"before": timestamp(before), "answers": done.answers, "rows": done.rows}
            audit.record(database, Event(person, Action.PRUNE, None, facts | {"why": why}))
    if not dry_run:
        with database.transaction() as connection:
            connection.execute(tallies.delete().where(tallies.c.start + tallies.c.seconds < before))
        drafts.finish(drafts.sweep(database))
        recent_rows.forget_before(database, before)
        database.checkpoint()
    return done


def _trim(database: Database, key: int, dry_run: bool) -> int:
    """Leaves an answer only its open cases, and says how many rows went."""
    query = sa.select(*sql_tables.answers.c["version_key", "reply"]).filter_by(key=key)
    with database.transaction() as connection:
        if (answer := connection.execute(query).first()) is None:
            return 0
        stored = enumerate(answers.undecoded_rows(answer.reply))
        going = {row for row, it in stored if it != answers.REMOVED} - rows.open_rows(
            connection, key
        )
        if going and not dry_run:
            rows.remove_rows(connection, answer.version_key, key, going)
    return len(going)
