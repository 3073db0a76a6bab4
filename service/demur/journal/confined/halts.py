"""The halts that a site is shown: those that hold for any of its rows."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.core.context import Context
from demur.errors import quoted
from demur.journal import halts
from demur.journal.confined import events, rows
from demur.journal.storage.database import Database

_FIELDS = ("time", "who", "via", "why", "keys", "where", "redacted")


def report(database: Database, model: str, halted: Context, site: Confinement) -> dict[str, Any]:
    """Does as `halts.report`, as if the journal had only the site's rows."""
    if not site.where:
        return halts.report(database, model, halted)
    with database.transaction() as connection:
        warning = _unmatched(connection, model, halted, site)
        if warning:
            warning += " The halt holds for any such row to come, but check the spelling."
        in_force = shown(connection, model, halts.described(connection, model), site)
        return {"model": model, "halts": in_force, "warning": warning}


def shown(
    connection: sa.Connection, model: str, in_force: Iterable[dict[str, Any]], site: Confinement
) -> list[dict[str, Any]]:
    """Sifts a model's halts. Each says whether it is the site's `own`, which it may end."""
    return [
        {name: halt[name] for name in _FIELDS}
        | {
            "warning": _unmatched(connection, model, halt["where"], site),
            "own": site.admits(halt["where"]),
        }
        for halt in in_force
        if events.concerns(site, halt)
        or (halt["where"] and rows.any_has(connection, model, halt["where"], site))
    ]


def _unmatched(
    connection: sa.Connection, model: str, where: Context, site: Confinement
) -> str | None:
    if not where or rows.any_has(connection, model, where, site):
        return None
    return f"Nothing is affected so far: none of this key's rows has had {quoted(where, 200)}."
