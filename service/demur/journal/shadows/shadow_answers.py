"""Stores a shadow's answers beside the live ones, reads them back, and removes them with those."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from demur.journal.answers import REMOVED
from demur.journal.storage import driver
from demur.journal.storage.sql_tables import challenges, shadow_answers
from demur.journal.versions import Version, version_at
from demur.parts import in_parts

_INSERT = "INSERT INTO shadow_answers (answer, challenge, predictions) VALUES "

undecoded = msgspec.json.Decoder(list[msgspec.Raw]).decode


class ShadowAnswer(NamedTuple):
    version: Version
    predictions: list[msgspec.Raw]


def add(connection: sa.Connection, challenge: int, by_answer: Mapping[int, bytes]) -> None:
    """Stores each answer's predictions: a list in JSON, with null for a row that has none."""
    for part in in_parts(by_answer.items()):
        values = chain.from_iterable((key, challenge, stored) for key, stored in part)
        driver.run(connection, _INSERT + ", ".join(["(?, ?, ?)"] * len(part)), list(values))


def of_answers(
    connection: sa.Connection, challenge: int, keys: Collection[int]
) -> dict[int, bytes]:
    """Reads the stored predictions of a few hundred answers at most, by their keys."""
    query = sa.select(*shadow_answers.c["answer", "predictions"]).filter_by(challenge=challenge)
    rows = connection.execute(query.where(shadow_answers.c.answer.in_(keys)))
    return {row.answer: row.predictions for row in rows}


def of_answer(connection: sa.Connection, answer: int) -> ShadowAnswer | None:
    """Reads what a shadow made of one answer's rows, if any has answered them."""
    query = sa.select(challenges.c.shadow_key, shadow_answers.c.predictions).where(
        shadow_answers.c.answer == answer, shadow_answers.c.challenge == challenges.c.key
    )
    stored = connection.execute(query).first()
    if stored is None:
        return None
    return ShadowAnswer(version_at(connection, stored.shadow_key), undecoded(stored.predictions))


def blank(connection: sa.Connection, answer: int, rows: Collection[int]) -> None:
    """Takes some rows' predictions out. The others keep their places."""
    for stored in connection.execute(sa.select(shadow_answers).filter_by(answer=answer)).all():
        predictions = [
            REMOVED if row in rows else prediction
            for row, prediction in enumerate(undecoded(stored.predictions))
        ]
        blanking = shadow_answers.update().filter_by(answer=answer, challenge=stored.challenge)
        connection.execute(blanking.values(predictions=msgspec.json.encode(predictions)))
