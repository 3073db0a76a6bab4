"""Format 3: the audit trail, halts, amended verdicts and search. Once released it never changes."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from demur.journal.storage import terms
from demur.journal.storage.append_only import guard_events

revision = "3"
down_revision = "2"

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_AT_ONCE = 100
_ANSWERS = sa.text(
    "SELECT a.key, a.model, a.id, a.reply, v.version FROM answers a "
    "JOIN versions v ON v.key = a.version_key "
    "WHERE a.key IN (SELECT DISTINCT answer FROM reviews WHERE answer > :last ORDER BY answer "
    f"LIMIT {_AT_ONCE}) ORDER BY a.key"
)
_CASES = sa.text(
    "SELECT r.position, r.resolved_at, r.verdict, c.name, c.value FROM reviews r "
    "LEFT JOIN contexts c ON c.answer = r.answer AND c.position = r.position "
    "WHERE r.answer = :answer ORDER BY r.position"
)
_VERDICT = sa.text("UPDATE reviews SET verdict = :new WHERE answer = :answer AND position = :row")
_STOPS = sa.text(
    "SELECT model, version, tripped_at, watch FROM versions WHERE tripped_at IS NOT NULL UNION ALL "
    "SELECT v.model, v.version, s.tripped_at, s.watch FROM subgroups s "
    "JOIN versions v ON v.key = s.version_key WHERE s.tripped_at IS NOT NULL"
)

_encode = msgspec.json.encode
_Past = tuple[dict[str, Any], dict[str, Any] | None]  # an event, and its remark


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def upgrade() -> None:
    text, blob = sa.Text, sa.LargeBinary
    connection = op.get_bind()
    events = op.create_table(
        "events",
        sa.Column("key", _KEY, primary_key=True),
        *_required(time=sa.Double, who=text, via=text, action=text, facts=blob),
        sa.Column("model", text),
        sa.Column("once", text),
        sa.UniqueConstraint("once", name="events_once"),
    )
    op.create_index("events_by_action", "events", ["action", "key"])
    guard_events(connection)
    remarks = op.create_table(
        "remarks",
        sa.Column("event", _KEY, primary_key=True, autoincrement=False),
        sa.Column("answer", _KEY),
        sa.Column("position", sa.Integer),
        *_required(content=blob),
    )
    op.create_index("ix_remarks_answer", "remarks", ["answer"])
    op.create_table(
        "halts",
        *_required(model=text, terms=text, event=_KEY),
        sa.PrimaryKeyConstraint("model", "terms"),
    )
    case_terms = op.create_table(
        "case_terms",
        *_required(answer=_KEY, position=sa.Integer, term=sa.BigInteger, resolved=sa.Boolean),
        sa.PrimaryKeyConstraint("answer", "position", "term"),
        sqlite_with_rowid=False,
    )
    done = sa.text("resolved_at IS NOT NULL")
    columns = ["model", "answer", "position"]
    op.create_index(
        "reviews_resolved", "reviews", columns, sqlite_where=done, postgresql_where=done
    )
    op.drop_index("reviews_open")

    # The trail begins with what the journal already knew.
    past = list(_stops(connection))
    for answer in _answers_with_cases(connection):
        past += _convert_cases(connection, case_terms, answer)
    op.create_index("case_terms_found", "case_terms", ["term", "resolved", "answer", "position"])
    for event, remark in sorted(past, key=lambda entry: entry[0]["time"]):
        key = connection.scalar(events.insert().returning(events.c.key), event)
        if remark:
            connection.execute(remarks.insert(), remark | {"event": key})


def _stops(connection: sa.Connection) -> Iterator[_Past]:
    for model, version, time, watch in connection.execute(_STOPS).all():
        facts = _encode({"version": version, "why": json.loads(bytes(watch))["why_tripped"]})
        event = {"time": time, "who": "breaker", "via": "system", "action": "trip"}
        yield event | {"model": model, "facts": facts}, None


def _answers_with_cases(connection: sa.Connection) -> Iterator[sa.Row[Any]]:
    last = 0
    while page := connection.execute(_ANSWERS, {"last": last}).all():
        yield from page
        last = page[-1].key


def _convert_cases(connection: sa.Connection, table: sa.Table, answer: sa.Row[Any]) -> list[_Past]:
    """Indexes an answer's cases, gives each verdict a history, and returns their events."""
    id = bytes(answer.id).decode()
    predictions = json.loads(bytes(answer.reply))["predictions"]
    term_rows: list[dict[str, Any]] = []
    past: list[_Past] = []
    rows = connection.execute(_CASES, {"answer": answer.key}).all()
    for (row, time, stored), cells in groupby(rows, lambda cell: tuple(cell[:3])):
        place = {"answer": answer.key, "position": row}
        context = {cell.name: json.loads(bytes(cell.value)) for cell in cells if cell.name}
        for term in terms.of_case(answer.model, id, context):
            term_rows.append(place | {"term": term, "resolved": time is not None})
        if time is None:
            continue
        verdict = json.loads(bytes(stored))
        model_answer = predictions[row].get("label", predictions[row]["mean"])
        history = [verdict | {"via": "unknown", "time": time, "why": ""}]
        new = _encode({"said": model_answer, "history": history})
        connection.execute(_VERDICT, {"new": new, "answer": answer.key, "row": row})
        facts = {
            "version": answer.version,
            "row": row,
            "verdict": verdict.pop("verdict"),
            "revision": 1,
            "halted": False,
            "redacted": True,
        }
        event = {
            "time": time,
            "who": "unknown",
            "via": "unknown",
            "action": "verdict",
            "model": answer.model,
            "facts": _encode(facts),
        }
        remark = verdict | {"id": id, "why": verdict["note"]}
        past.append((event, place | {"content": _encode(remark)}))
    connection.execute(table.insert(), term_rows)
    return past
