"""Challenges: the stretches of time in which one version ran in the shadow of another.

A challenge is about every row that the live version answered meanwhile. The shadow works through
them in order, so it may fall behind, but no row is left out because the server was busy.
"""

import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, challenges
from demur.journal.versions import Version

# One worker of all the replicas keeps a shadow running. Another takes over once it falls silent.
KEPT_SECONDS = 15


class Challenge(NamedTuple):
    """A row of the table `challenges`, with the number of rows that it is about so far."""

    key: int
    model: str
    live_key: int
    shadow_key: int
    began_at: float
    ended_at: float | None
    after_answer: int  # its answers have higher keys than this
    last_answer: int | None  # None while it runs
    done_to: int  # the key of the last answer that the shadow has worked through
    turn: int  # changes with `done_to`, and whenever a row of the live version is removed
    rows: int
    rows_done: int
    comparison: bytes | None  # the latest, as JSON

    @property
    def rows_behind(self) -> int:
        return max(self.rows - self.rows_done, 0)

    def answers_after(self, key: int) -> list[sa.ColumnElement[bool]]:
        """Returns the conditions for those of its answers that come after this one."""
        conditions = [answers.c.key > key, answers.c.version_key == self.live_key]
        if self.last_answer is not None:
            conditions.append(answers.c.key <= self.last_answer)
        return conditions


def _rows_answered() -> sa.ScalarSelect[int]:
    table = sql_tables.versions
    return sa.select(table.c.rows).where(table.c.key == challenges.c.live_key).scalar_subquery()


def _selecting() -> sa.Select[Any]:
    rows = sa.func.coalesce(challenges.c.rows_after, _rows_answered()) - challenges.c.rows_before
    return sa.select(
        *(rows if name == "rows" else challenges.c[name] for name in Challenge._fields)
    )


def at(connection: sa.Connection, key: int) -> Challenge:
    return Challenge._make(connection.execute(_selecting().where(challenges.c.key == key)).one())


def latest(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Challenge | None:
    """Returns the challenge that began last, of those that meet the conditions."""
    query = _selecting().where(*conditions).order_by(challenges.c.key.desc()).limit(1)
    row = connection.execute(query).first()
    return None if row is None else Challenge._make(row)


def follow_rollout(
    connection: sa.Connection, live: Version, shadow: Version | None, is_new: bool
) -> int | None:
    """Begins and ends a model's challenges, and returns the key of the one that runs, if any.

    Every worker reports a rollout at each start, and only the first report `is_new`. To ask for
    the running shadow again doesn't start its test afresh. Call it with the model locked.
    """
    running = None
    if shadow:
        of_pair = challenges.c.live_key == live.key, challenges.c.shadow_key == shadow.key
        earlier = latest(connection, *of_pair)
        if earlier and earlier.ended_at is None:
            running = earlier.key
        elif is_new or earlier is None:  # a journal of an earlier format knew the rollout already
            running = _begin(connection, live, shadow)
    if is_new:
        ending = challenges.update().filter_by(model=live.model, ended_at=None)
        end = {"ended_at": time.time(), "last_answer": _last_key(), "rows_after": _rows_answered()}
        connection.execute(ending.where(challenges.c.key != (running or 0)).values(end))
    return running


def _last_key() -> sa.ScalarSelect[int]:
    return sa.select(sa.func.coalesce(sa.func.max(answers.c.key), 0)).scalar_subquery()


def _begin(connection: sa.Connection, live: Version, shadow: Version) -> int:
    table = sql_tables.versions
    beginning = challenges.insert().values(
        model=live.model,
        live_key=live.key,
        shadow_key=shadow.key,
        began_at=time.time(),
        after_answer=_last_key(),
        done_to=_last_key(),
        rows_before=sa.select(table.c.rows).filter_by(key=live.key).scalar_subquery(),
    )
    key: int = connection.execute(beginning.returning(challenges.c.key)).scalar_one()
    return key


def advance(connection: sa.Connection, seen: Challenge, done_to: int, rows_done: int) -> bool:
    """Notes how far the shadow has come, unless the challenge's turn has changed since `seen`.

    Then someone else did the same work, or a row that was read has been erased since.
    """
    advancing = challenges.update().filter_by(key=seen.key, turn=seen.turn)
    progress = {"done_to": done_to, "rows_done": rows_done, "turn": seen.turn + 1}
    return bool(connection.execute(advancing.values(progress)).rowcount)


def note_removal(connection: sa.Connection, version_key: int) -> None:
    """Voids what any shadow has read of this version and not yet stored. Call it first."""
    of_version = challenges.update().filter_by(live_key=version_key)
    connection.execute(of_version.values(turn=challenges.c.turn + 1))


def save_comparison(database: Database, key: int, comparison: bytes) -> None:
    with database.slice() as connection:
        connection.execute(challenges.update().filter_by(key=key).values(comparison=comparison))


def keep(database: Database, key: int, keeper: str) -> bool:
    """Takes or renews the job of running a shadow, and says whether this `keeper` has it."""
    now = time.time()
    is_free = (challenges.c.keeper == keeper) | (challenges.c.kept_at < now - KEPT_SECONDS)
    with database.transaction() as connection:
        # Most workers only look, and so hold up no answer.
        if connection.scalar(sa.select(is_free).where(challenges.c.key == key)):
            taking = challenges.update().filter_by(key=key).where(is_free)
            return bool(connection.execute(taking.values(keeper=keeper, kept_at=now)).rowcount)
    return False
