"""Format 5: what the retraining cycle keeps. Once released it never changes."""

import time

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    """Each addition has a function of its own below."""
    _add_limits_and_profits()
    _add_breaker_readings_and_daily_sums()
    _add_signals_and_held_retries()
    _add_input_bets()
    _add_shadows()
    _index_the_audit_trail()


def _add_limits_and_profits() -> None:
    op.create_table(
        "limits",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("position", sa.Double),
        sa.Column("drawdown", sa.Double),
        sa.Column("event", _KEY, nullable=False),
        sa.Column("stopped_at", sa.Double),
        sa.Column("why_stopped", sa.Text),
    )
    books = op.create_table(
        "profit_books",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("since", sa.Double),
        sa.Column("figures", sa.LargeBinary, nullable=False),
        sa.Column("book", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "profit_notes",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("scope", sa.BigInteger, nullable=False),
        sa.Column("delivery", sa.BigInteger, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("note", sa.LargeBinary, nullable=False),
    )
    op.create_index("profit_notes_by_book", "profit_notes", ["model", "scope"])
    # Earlier outcomes may have been pruned, so no sum of them would be whole.
    judged = op.get_bind().scalars(
        sa.text("SELECT DISTINCT model FROM versions WHERE outcomes > 0")
    )
    empty = {"scope": 0, "since": time.time(), "figures": b"{}", "book": b"{}"}
    op.bulk_insert(books, [empty | {"model": model} for model in judged])


def _add_shadows() -> None:
    op.create_table(
        "challenges",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("live_key", _KEY, nullable=False),
        sa.Column("shadow_key", _KEY, nullable=False),
        sa.Column("began_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("after_answer", _KEY, nullable=False),
        sa.Column("last_answer", _KEY),
        sa.Column("done_to", _KEY, nullable=False),
        sa.Column("rows_before", sa.BigInteger, nullable=False),
        sa.Column("rows_after", sa.BigInteger),
        sa.Column("rows_done", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("comparison", sa.LargeBinary),
        sa.Column("keeper", sa.Text, nullable=False, server_default=""),
        sa.Column("kept_at", sa.Double, nullable=False, server_default="0"),
    )
    op.create_table(
        "shadow_answers",
        sa.Column("answer", _KEY, primary_key=True, autoincrement=False),
        sa.Column("challenge", _KEY, primary_key=True, autoincrement=False),
        sa.Column("predictions", sa.LargeBinary, nullable=False),
    )


def _add_signals_and_held_retries() -> None:
    op.add_column("answers", sa.Column("signals", sa.LargeBinary))
    op.create_table(
        "held_retries",
        sa.Column("answer", _KEY, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("codes", sa.Text, primary_key=True),
        sa.Column("first_time", sa.Double, nullable=False),
        sa.Column("last_time", sa.Double, nullable=False),
        sa.Column("retries", sa.BigInteger, nullable=False),
        sa.Column("prediction", sa.LargeBinary, nullable=False),
    )


def _add_breaker_readings_and_daily_sums() -> None:
    op.create_table(
        "breaker_readings",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "daily_sums",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )


def _index_the_audit_trail() -> None:
    op.create_index("events_by_person", "events", ["who", "action", "key"])
    op.create_index("events_by_time", "events", ["time", "key"])
    op.create_table(
        "event_terms",
        sa.Column("term", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("event", _KEY, primary_key=True, autoincrement=False),
        sa.Column("answer", _KEY, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO event_terms (term, action, event, answer, position) "
        "SELECT DISTINCT term, action, event, remarks.answer, remarks.position FROM remarks "
        "JOIN events ON events.key = remarks.event JOIN contexts "
        "ON contexts.answer = remarks.answer AND contexts.position = remarks.position"
    )
    op.create_index("event_terms_by_row", "event_terms", ["answer", "position"])


def _add_input_bets() -> None:
    op.create_table(
        "input_bets",
        sa.Column("version_key", _KEY, primary_key=True, autoincrement=False),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
