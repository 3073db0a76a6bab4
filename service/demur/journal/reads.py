"""Puts on record that someone is shown the details of a row, such as a patient's inputs."""

from collections.abc import Sequence

import sqlalchemy as sa

from demur.journal import answers, audit, stored_answers, versions
from demur.journal.audit import Action, Event
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_forms import StoredReply
from demur.people import Person


def record(database: Database, person: Person, model: str, id: str, rows: Sequence[int]) -> None:
    """Records one reading of these rows of an answer. Send nothing of them unless it returns.

    The id goes with the row when that is erased or pruned. After a reading of several rows, it
    goes with the last of the answer's rows.
    """
    row = rows[0] if len(rows) == 1 else None
    while True:  # until no row was removed meanwhile, which would leave its id behind
        with database.transaction() as connection:
            key, version_key, size = _stored_with(connection, model, id, rows)
            version = versions.version_at(connection, version_key)
        event = Event(
            person=person,
            action=Action.READ_CASE,
            model=model,
            facts={"version": version.version, "row": row},
            remark={"id": id},
            place=(key, row),
            rows=rows,
        )
        with database.transaction() as connection:
            versions.lock(connection, version_key)
            if stored_answers.reply_bytes(connection, [key])[key] == size:
                audit.append(database, connection, [event])
                return


def _stored_with(
    connection: sa.Connection, model: str, id: str, rows: Sequence[int]
) -> tuple[int, int, int]:
    """Returns an answer's key, its version's key and its reply's size, if it has all these rows."""
    query = sa.select(sql_tables.answers.c.key).filter_by(id=id.encode(), model=model)
    for portion in stored_answers.portions(connection, connection.scalars(query).all()):
        with stored_answers.reading(connection, portion) as by_key:
            for answer in by_key.values():
                reply = StoredReply(answer.reply)
                for row in rows:
                    answer.position(row, reply)
                return answer.key, answer.version_key, len(answer.reply)
    raise answers.unknown(model, id)
