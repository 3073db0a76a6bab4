"""A model's profit, drawdown and limits, as the status and the overview show them."""

from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from demur.core.maths.profit_curve import as_number
from demur.files.times import as_seconds
from demur.journal import limits, models, profit_books, states, versions
from demur.journal.feedback import evidence
from demur.journal.profit_books import WHOLE_MODEL, ProfitFigures
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.journal.versions import Version


class MoneyStatus:
    """The figures of a model's name, as they are shown beside one of its versions."""

    def __init__(self, connection: sa.Connection, version: Version) -> None:
        self._version = version
        self._limits = limits.described(connection, version)
        self._is_shown = version.gives_positions or self._limits is not None
        self._by_scope: dict[int, ProfitFigures] = {}
        self._since = None
        self._awaited = 0
        if self._is_shown:
            self._by_scope = profit_books.figures_by_scope(connection, version.model)
            self._since = profit_books.counted_since(connection, version.model)
            self._awaited = models.rows_without_outcome(connection, version.model)

    def of_model(self) -> dict[str, Any]:
        money = self._figures(WHOLE_MODEL)
        return {
            "money": money and money | {"since": timestamp(self._since), "awaited": self._awaited},
            "limits": self._limits,
        }

    def of_subgroup(self, number: int) -> dict[str, Any]:
        return {"money": self._figures(evidence.scope_of(self._version, number))}

    def _figures(self, scope: int) -> dict[str, Any] | None:
        if not self._is_shown:
            return None
        return msgspec.structs.asdict(self._by_scope.get(scope, ProfitFigures()))


def report(database: Database, model: str) -> dict[str, Any]:
    """Describes a model's limits, beside the figures that they are about."""
    with database.transaction() as connection:
        models.names(connection, model)  # which refuses an unknown one
        live = versions.version_at(connection, states.live_key(connection, model))
        return {"model": model, "version": live.version} | MoneyStatus(connection, live).of_model()


def curve(connection: sa.Connection, model: str) -> list[dict[str, Any]]:
    """Lists the profit after each time. An old point may stand for several `times`."""
    book = profit_books.read(connection, model)
    return [
        {
            "time": _shown_time(sent.step.key[0]),
            "times": sent.step.times,
            "profit": as_number(sent.profit),
            "gate_profit": as_number(gate.profit),
        }
        for sent, gate in zip(book.sent.levels(), book.gate.levels(), strict=True)
    ]


def _shown_time(moment: float) -> str | float | None:
    """Writes a time in ISO 8601, unless rows are timed by a plain number."""
    seconds = as_seconds(np.array([moment]))
    return moment if seconds is None else timestamp(float(seconds[0]))
