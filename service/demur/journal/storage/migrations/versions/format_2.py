"""Format 2: context, subgroups and amendments. A released migration never changes."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def upgrade() -> None:
    blob = sa.LargeBinary
    counts = ("rows", "trades", "outcomes", "trades_judged")
    op.create_table(
        "subgroups",
        *_required(version_key=_KEY, number=sa.Integer, watch=blob),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in counts),
        sa.Column("tripped_at", sa.Double),
        sa.PrimaryKeyConstraint("version_key", "number"),
    )
    bets = op.create_table(
        "bets",
        *_required(version_key=_KEY, number=sa.Integer, state=blob),
        sa.PrimaryKeyConstraint("version_key", "number"),
    )
    op.create_table(
        "contexts",
        *_required(answer=_KEY, position=sa.Integer, name=sa.Text, value=blob, term=sa.BigInteger),
        sa.Column("traded_in", sa.Integer),
        sa.PrimaryKeyConstraint("answer", "position", "name"),
    )
    op.create_index("ix_contexts_term", "contexts", ["term"])
    op.create_table(
        "amendments",
        sa.Column("key", _KEY, primary_key=True),
        *_required(answer=_KEY, position=sa.Integer, time=sa.Double, change=blob),
    )
    op.create_index("ix_amendments_answer", "amendments", ["answer"])

    # The breaker's evidence moves out of each version's watch.
    connection = op.get_bind()
    for key, watch in connection.execute(sa.text("SELECT key, watch FROM versions")).all():
        earlier = json.loads(bytes(watch)).get("bets")
        if earlier:
            state = json.dumps({claim: [bet] for claim, bet in earlier.items()}).encode()
            connection.execute(bets.insert().values(version_key=key, number=0, state=state))
