"""What a model's positions have made, in all and in each subgroup. It belongs to the name.

A book holds only sums, so it stays as it is when rows are erased or pruned. Only the holder of the
model's lock may save one.
"""

from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.maths.profit_curve import ProfitCurve, as_number
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import profit_books

WHOLE_MODEL = 0  # in place of a subgroup's scope


class ProfitFigures(msgspec.Struct):
    """A book in short, as the status shows it."""

    positions: int = 0  # that were sent, and have an outcome
    profit: float = 0.0
    peak: float = 0.0
    drawdown: float = 0.0
    max_drawdown: float = 0.0
    gate_positions: int = 0
    gate_profit: float = 0.0
    gate_drawdown: float = 0.0


class ProfitBook(msgspec.Struct):
    """The profit of the positions that were sent, and of those that the gate chose."""

    sent: ProfitCurve = msgspec.field(default_factory=ProfitCurve)
    gate: ProfitCurve = msgspec.field(default_factory=ProfitCurve)
    since_reset: ProfitCurve | None = None  # of what was sent, by the outcomes that came since
    positions: int = 0
    gate_positions: int = 0

    @property
    def watched(self) -> ProfitCurve:
        """The curve whose drawdown is limited."""
        return self.sent if self.since_reset is None else self.since_reset

    @property
    def figures(self) -> ProfitFigures:
        profit, drawdown = self.sent.profit, self.watched.drawdown
        return ProfitFigures(
            positions=self.positions,
            profit=as_number(profit),
            peak=as_number(profit + drawdown),
            drawdown=as_number(drawdown),
            max_drawdown=as_number(max(self.sent.deepest_drawdown, self.watched.deepest_drawdown)),
            gate_positions=self.gate_positions,
            gate_profit=as_number(self.gate.profit),
            gate_drawdown=as_number(self.gate.drawdown),
        )


def read(connection: sa.Connection, model: str, scope: int = WHOLE_MODEL) -> ProfitBook:
    stored = connection.scalar(sa.select(profit_books.c.book).filter_by(model=model, scope=scope))
    return msgspec.json.decode(stored or b"{}", type=ProfitBook)


def save(
    database: Database,
    connection: sa.Connection,
    model: str,
    book: ProfitBook,
    scope: int = WHOLE_MODEL,
) -> None:
    for curve in (book.sent, book.gate, book.watched):
        curve.condense()
    content: dict[str, Any] = {
        "figures": msgspec.json.encode(book.figures),
        "book": msgspec.json.encode(book),
    }
    insert = database.insert(profit_books).values(model=model, scope=scope, **content)
    replaced = {name: insert.excluded[name] for name in content}
    connection.execute(
        insert.on_conflict_do_update(index_elements=["model", "scope"], set_=replaced)
    )


def figures_by_scope(connection: sa.Connection, model: str) -> dict[int, ProfitFigures]:
    """Reads the figures of all a model's books, without their curves."""
    query = sa.select(*profit_books.c["scope", "figures"]).filter_by(model=model)
    rows = connection.execute(query)
    return {scope: msgspec.json.decode(figures, type=ProfitFigures) for scope, figures in rows}


def counted_since(connection: sa.Connection, model: str) -> float | None:
    """Returns when the journal was upgraded, if by then it had outcomes that no book holds."""
    query = sa.select(profit_books.c.since).filter_by(model=model, scope=WHOLE_MODEL)
    since: float | None = connection.scalar(query)
    return since
