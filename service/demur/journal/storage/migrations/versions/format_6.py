"""Format 6: an answer of many rows may be stored as columns. Once released it never changes."""

revision = "6"
down_revision = "5"


def upgrade() -> None:
    """No table changes. The new number keeps out earlier releases, which read only JSON."""
