"""Removes rows with all that is kept about them. The totals and the breaker's state stay."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from demur.journal import answers, versions
from demur.journal.storage import sql_tables as tables
from demur.parts import in_parts

# Remarks come last, so that one made meanwhile for a verdict goes too.
_OF_A_ROW = (
    tables.reviews,
    tables.case_terms,
    tables.outcomes,
    tables.amendments,
    tables.contexts,
    tables.remarks,
)


def remove_answers(connection: sa.Connection, keys: Collection[int]) -> None:
    """None of them may have an open case."""
    for column in (*(it.c.answer for it in _OF_A_ROW), tables.answers.c.key):
        connection.execute(sa.delete(column.table).where(column.in_(keys)))


def remove_rows(connection: sa.Connection, version_key: int, key: int, rows: set[int]) -> None:
    """The others keep their places. An answer goes with its last row."""
    versions.lock(connection, version_key)
    query = sa.select(*tables.answers.c["inputs", "reply"]).filter_by(key=key)
    if (answer := connection.execute(query).first()) is None:
        return
    if waiting := len(rows & open_rows(connection, key)):
        versions.lock(connection, version_key, reviews_open=-waiting)
    left = [
        answers.REMOVED if row in rows else it
        for row, it in enumerate(answers.undecoded_rows(answer.reply))
    ]
    if all(it == answers.REMOVED for it in left):
        remove_answers(connection, [key])
        return
    for table in _OF_A_ROW:
        for some in in_parts(rows):
            connection.execute(
                table.delete().where(table.c.answer == key, table.c.position.in_(some))
            )
    inputs = msgspec.json.decode(answer.inputs, type=list[msgspec.Raw])
    reply = msgspec.json.decode(answer.reply, type=dict[str, msgspec.Raw])
    kept = {
        "inputs": msgspec.json.encode([[] if row in rows else it for row, it in enumerate(inputs)]),
        "reply": msgspec.json.encode({**reply, "predictions": left}),
    }
    connection.execute(tables.answers.update().filter_by(key=key).values(kept))


def open_rows(connection: sa.Connection, key: int) -> set[int]:
    query = sa.select(*tables.reviews.c["position", "resolved_at"]).filter_by(answer=key)
    return {row for row, resolved_at in connection.execute(query) if resolved_at is None}
