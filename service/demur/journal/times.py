"""Writes the journal's times, and reads those that people give."""

from datetime import UTC, date, datetime
from typing import NamedTuple

from demur.errors import RequestError, quoted

_DAY = 86_400
_MILLISECOND = 0.001  # to which `timestamp` cuts a time


class Period(NamedTuple):
    """The times from `since` on, and short of `before`. Either end may be open."""

    since: float | None = None
    before: float | None = None

    def holds(self, time: float) -> bool:
        is_late_enough = self.since is None or self.since <= time
        return is_late_enough and (self.before is None or time < self.before)


ALL_TIME = Period()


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


def period_from(since: str | None, until: str | None) -> Period:
    """Reads two dates or times, and includes both: `until` a date is to the end of that day."""
    start = None if since is None else read_moment(since, "The period's start")
    end = None if until is None else read_moment(until, "The period's end") + _length_of(until)
    if start is not None and end is not None and start >= end:
        raise RequestError(f"The period ends on {quoted(until)}, before it starts.")
    return Period(since=start, before=end)


def _length_of(moment: str) -> float:
    try:
        date.fromisoformat(moment.strip())
    except ValueError:
        return _MILLISECOND
    return _DAY
