"""Reports a model's latest challenge: afresh for a command, or as last worked out for a page."""

import logging
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.bundle import repository
from demur.engine.choices import EngineOptions
from demur.errors import BundleError, DataError, NotFoundError, quoted
from demur.flags import with_flags
from demur.journal import models, versions
from demur.journal.shadows import challenges, comparison
from demur.journal.shadows.answering import ShadowAnswerer
from demur.journal.shadows.challenges import Challenge
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.pipeline.ensemble import Ensemble

log = logging.getLogger("demur")

_NOT_YET = {"better": "unclear", "why": "The versions haven't been compared yet."}


def afresh(database: Database, path: Path, engine: EngineOptions) -> dict[str, Any]:
    """Lets the shadow catch up, and compares the versions.

    `path` is a model, for its latest challenge, or the version whose latest one is meant.
    """
    named = repository.highest(path)
    model, number = repository.identity(named)
    with database.transaction() as connection:
        challenge = _find(connection, model, shadow=number if named == path else None)
        shadow = versions.version_at(connection, challenge.shadow_key)
    if challenge.rows_behind:
        try:
            ensemble = Ensemble(named if named == path else path / shadow.version, engine)
            ShadowAnswerer(database, challenge.key, ensemble).catch_up()
        except BundleError as error:
            log.warning("The shadow can't catch up, so only its earlier rows count. %s", error)
    with database.transaction() as connection:
        challenge = challenges.at(connection, challenge.key)
    compared = msgspec.json.encode(comparison.compare(database, challenge))
    challenges.save_comparison(database, challenge.key, compared)
    with database.transaction() as connection:
        return _described(connection, challenge._replace(comparison=compared))


def worked_out(database: Database, challenge: Challenge) -> bytes:
    """Compares the versions for `challenges.save_comparison`, or says why they can't be."""
    try:
        return msgspec.json.encode(comparison.compare(database, challenge))
    except DataError as error:
        return msgspec.json.encode(_NOT_YET | {"why": with_flags(str(error))})


def stored(database: Database, model: str) -> dict[str, Any]:
    """Describes a model's latest challenge, with the comparison that was last worked out."""
    with database.transaction() as connection:
        return _described(connection, _find(connection, model, shadow=None))


def running(connection: sa.Connection, live_key: int) -> dict[str, Any] | None:
    """Describes the challenge that a version faces now, if there is one."""
    table = sql_tables.challenges
    challenge = challenges.latest(connection, table.c.live_key == live_key)
    if challenge is None or challenge.ended_at is not None:
        return None
    return _described(connection, challenge)


def _find(connection: sa.Connection, model: str, shadow: str | None) -> Challenge:
    table = sql_tables.challenges
    models.names(connection, model)  # which refuses an unknown one
    conditions = [table.c.model == model]
    if shadow is not None:
        numbered = sa.select(sql_tables.versions.c.key).filter_by(model=model, version=shadow)
        conditions.append(table.c.shadow_key.in_(numbered))
    challenge = challenges.latest(connection, *conditions)
    if challenge is None:
        which = "no version" if shadow is None else f"no version {shadow}"
        raise NotFoundError(
            f"In this journal, {which} of {quoted(model)} has run as a shadow. Start one with "
            "`demur promote PATH --shadow`, while a server with this journal is running."
        )
    return challenge


def _described(connection: sa.Connection, challenge: Challenge) -> dict[str, Any]:
    compared = msgspec.json.decode(challenge.comparison) if challenge.comparison else _NOT_YET
    return {
        "model": challenge.model,
        "live_version": versions.version_at(connection, challenge.live_key).version,
        "shadow_version": versions.version_at(connection, challenge.shadow_key).version,
        "began_at": timestamp(challenge.began_at),
        "ended_at": timestamp(challenge.ended_at),
        "rows": challenge.rows,
        "rows_behind": challenge.rows_behind,
        **compared,
    }
