"""Writes the journal's times, and reads those that people give."""

from datetime import UTC, datetime

from demur.errors import RequestError, quoted


def timestamp(seconds: float | None) -> str | None:
    """Writes seconds since 1970 in ISO 8601, such as 2024-01-31T09:30:00.000Z."""
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_moment(given: object, option: str) -> float:
    """Reads a date or a time in ISO 8601 as seconds since 1970. One with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(str(given).strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise RequestError(
            f"{option} is {quoted(given)}. Write it as 2024-01-31, or as 2024-01-31T09:30:00Z."
        ) from None
