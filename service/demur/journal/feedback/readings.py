"""What the breaker's tests showed when they were last weighed.

They are stored apart from the evidence, so that a status reads a few bytes and works out no bet.
"""

from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.journal.feedback import evidence
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import breaker_readings
from demur.journal.stretches import About, Stretch

Showing: TypeAlias = Literal["kept", "broken", "too-early"]


class Nearness(msgspec.Struct, frozen=True):
    """How near one test is to a trip. Its fields are those that the API shows."""

    about: About
    of_class: str | None
    evidence: float
    threshold: float
    nearness: float  # from 0 to 1. Evidence grows by factors, so this is on a logarithmic scale.
    text: str


class ClaimRecovery(Stretch, frozen=True, kw_only=True):
    """What would-be trades have shown about one claim since a stop."""

    shows: Showing
    text: str


class RecoveryReading(msgspec.Struct):
    since: float  # the time of the stop
    claims: list[ClaimRecovery]


class BreakerReading(msgspec.Struct):
    """The reading of a whole model, or of one subgroup."""

    nearest: Nearness | None = None
    recoveries: dict[int, RecoveryReading] = {}  # by version's key


def read(
    connection: sa.Connection, model: str, scopes: Iterable[int] | None = None
) -> dict[int, BreakerReading]:
    """Reads a model's readings by scope, for these few scopes or for all."""
    query = sa.select(*breaker_readings.c["scope", "state"]).filter_by(model=model)
    if scopes is not None:
        query = query.where(breaker_readings.c.scope.in_(list(scopes)))
    rows = connection.execute(query)
    return {scope: msgspec.json.decode(state, type=BreakerReading) for scope, state in rows}


def save(
    database: Database, connection: sa.Connection, model: str, by_scope: dict[int, BreakerReading]
) -> None:
    rows = [
        {"model": model, "scope": scope, "state": msgspec.json.encode(reading)}
        for scope, reading in by_scope.items()
    ]
    evidence.upsert_states(database, connection, breaker_readings, rows)
