"""Deletes old answers, a few at a time, so that a running server is never held up for long."""

import sqlalchemy as sa

from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import (
    amendments,
    answers,
    contexts,
    outcomes,
    reviews,
    tallies,
)

_AT_ONCE = 500
_OF_AN_ANSWER = (outcomes, amendments, reviews, contexts)


def prune(database: Database, before: float, dry_run: bool = False) -> tuple[int, int]:
    """How many answers went, and how many stayed because a person has yet to see them."""
    deleted = kept = last = 0
    is_open = sa.exists().where(reviews.c.answer == answers.c.key, reviews.c.resolved_at.is_(None))
    while True:
        with database.transaction() as connection:
            old = connection.execute(
                sa.select(answers.c.key, is_open)
                .where(answers.c.key > last, answers.c.time < before)
                .order_by(answers.c.key)
                .limit(_AT_ONCE)
            ).all()
            keys = [key for key, waiting in old if not waiting]
            if keys and not dry_run:
                for column in (*(it.c.answer for it in _OF_AN_ANSWER), answers.c.key):
                    connection.execute(sa.delete(column.table).where(column.in_(keys)))
        if not old:
            break
        deleted, kept, last = deleted + len(keys), kept + len(old) - len(keys), old[-1].key
    if not dry_run:
        with database.transaction() as connection:
            connection.execute(tallies.delete().where(tallies.c.start + tallies.c.seconds < before))
        database.checkpoint()
    return deleted, kept
