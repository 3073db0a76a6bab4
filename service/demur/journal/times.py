"""Formats the journal's times for the API."""

from datetime import UTC, datetime


def timestamp(seconds: float | None) -> str | None:
    """Writes seconds since 1970 in ISO 8601, such as 2024-01-31T09:30:00.000Z."""
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
