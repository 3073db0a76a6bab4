"""The day that a row is about, as `date.toordinal` numbers it."""

from datetime import date
from functools import lru_cache

from demur.core.context import Value, is_iso_date, value_in
from demur.journal.feedback.matching import Match
from demur.spellings import compact_date, is_date, read_time

_USUAL_KEY = "date"  # of context, for a version that has no time column
_DAY_SECONDS = 24 * 3600
_FIRST_DAY_OF_CLOCK = date(1970, 1, 1).toordinal()


def day_of(match: Match) -> int:
    """Returns the date in a row's context, or if it has none, the day of its answer."""
    answered = day_at(match.answered_at)
    value = value_in(match.context, match.version.manifest.time_column or _USUAL_KEY)
    if value is None:
        return answered
    # A date such as 03/04/2024 has two readings.
    return min(_readings(value), key=lambda day: abs(day - answered), default=answered)


def day_at(seconds: float) -> int:
    """Returns the day of a moment, in UTC."""
    day = _FIRST_DAY_OF_CLOCK + int(seconds // _DAY_SECONDS)
    return min(max(day, 1), date.max.toordinal())


@lru_cache(4096, typed=True)
def _readings(value: Value) -> tuple[int, ...]:
    text = str(value).strip()
    if is_iso_date(text):
        text = text[: len("2024-01-31")]  # its own date, whatever its zone
    moments = read_time(text).values()
    if is_date(text):
        return tuple(map(day_at, moments))
    return tuple(map(day_at, filter(None, map(compact_date, moments))))
