"""Notes each row that a retry got otherwise than it is stored, because of a later stop.

The first reply may have been lost, and then this is the only answer that its caller saw.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from demur.core.replies import Prediction
from demur.journal import answers
from demur.journal.storage import lookups
from demur.journal.storage.database import Database
from demur.journal.storage.lookups import Place
from demur.journal.storage.sql_tables import held_retries


class HeldRetry(NamedTuple):
    """The retries of one row that were held back for the same reasons."""

    first_time: float
    last_time: float
    retries: int
    prediction: Prediction  # as the last of them was answered


def add(
    database: Database,
    connection: sa.Connection,
    answer: int,
    sent: Mapping[int, Prediction],
    now: float,
) -> None:
    """Notes what a retry of this answer got, by row. A caller who goes on retrying adds no more."""
    if not sent:
        return
    insert = database.insert(held_retries)
    again = {
        "last_time": insert.excluded.last_time,
        "retries": held_retries.c.retries + 1,
        "prediction": insert.excluded.prediction,
    }
    records = [
        {
            "answer": answer,
            "position": row,
            "codes": " ".join(reason.code for reason in prediction.reasons),
            "first_time": now,
            "last_time": now,
            "retries": 1,
            "prediction": msgspec.json.encode(prediction),
        }
        for row, prediction in sent.items()
    ]
    connection.execute(
        insert.on_conflict_do_update(index_elements=held_retries.primary_key, set_=again), records
    )


def at(connection: sa.Connection, places: Iterable[Place]) -> dict[Place, list[HeldRetry]]:
    """Reads the held retries of these rows, oldest first. Most rows get an empty list."""
    by_place = defaultdict(list)
    records = lookups.at_places(connection, held_retries, HeldRetry._fields, places)
    for answer, row, first_time, last_time, retries, prediction in sorted(records):
        by_place[answer, row].append(
            HeldRetry(first_time, last_time, retries, answers.decode_prediction(prediction))
        )
    return by_place
