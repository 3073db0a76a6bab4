"""Format 1. A released migration never changes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(**kinds: object) -> list[sa.Column[object]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]  # type: ignore[arg-type]


def _zeroed(kind: object, names: str) -> list[sa.Column[object]]:
    return [sa.Column(name, kind, nullable=False, server_default="0") for name in names.split()]  # type: ignore[arg-type]


def upgrade() -> None:
    text, blob, time = sa.Text, sa.LargeBinary, sa.Double
    op.create_table(
        "versions",
        sa.Column("key", _KEY, primary_key=True),
        *_required(model=text, version=text, sha256=text, manifest=blob, watch=blob),
        *_zeroed(sa.BigInteger, "rows trades outcomes trades_judged reviews_open"),
        *_zeroed(sa.Double, "widening"),
        sa.Column("tripped_at", time),
        sa.UniqueConstraint("model", "version", "sha256", name="versions_once"),
    )
    op.create_table(
        "answers",
        sa.Column("key", _KEY, primary_key=True),
        *_required(model=text, id=blob, version_key=_KEY, time=time, inputs=blob, reply=blob),
        *_required(outcomes_seen=sa.BigInteger, tripped=sa.Boolean),
        sa.Column("widening", sa.Double),
        sa.UniqueConstraint("id", "model", name="answers_once"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "reviews",
        *_required(answer=_KEY, position=sa.Integer, model=text),
        sa.Column("resolved_at", time),
        sa.Column("verdict", blob),
        sa.PrimaryKeyConstraint("answer", "position"),
    )
    waiting = sa.text("resolved_at IS NULL")
    for name, first in (("reviews_open", []), ("reviews_open_by_model", ["model"])):
        columns = [*first, "answer", "position"]
        op.create_index(name, "reviews", columns, sqlite_where=waiting, postgresql_where=waiting)
    op.create_table(
        "outcomes",
        *_required(answer=_KEY, position=sa.Integer, time=time, value=blob),
        sa.PrimaryKeyConstraint("answer", "position"),
    )
    op.create_table(
        "tallies",
        *_required(version_key=_KEY, seconds=sa.Integer, start=sa.BigInteger),
        *_zeroed(sa.BigInteger, "trade reduce human_review abstain measured"),
        *_zeroed(sa.Double, "disagreement"),
        sa.PrimaryKeyConstraint("version_key", "seconds", "start"),
    )
