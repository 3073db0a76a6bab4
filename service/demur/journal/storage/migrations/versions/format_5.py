"""Format 5: what the retraining cycle keeps. Once released it never changes."""

import sqlalchemy as sa

revision = "5"
down_revision = "4"

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    """Each addition has a function of its own below."""
