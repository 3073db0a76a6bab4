"""Reads a number or a time in every style of writing that fits it, and never chooses among them.

A style is a decimal mark, or an order of day, month and year. The caller settles on one from the
other cells of the column, or refuses the cell as ambiguous.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import lru_cache

Readings = dict[str, float]  # a cell's value, by each style in which the cell is valid

MARKS = (".", ",")
_ORDERS = ("day-first", "month-first", "year-first")
DATES = (*_ORDERS, "clock")  # the last is a time of day with no date

# Typographic minus signs, spaces, apostrophes and points.
_PLAIN_GLYPHS = str.maketrans("\u2212\u2013\u00a0\u2009\u202f\u2019\uff0e", "--   '.")
_NUMBER_WORDS = {"true": 1.0, "false": 0.0, "inf": float("inf"), "-inf": float("-inf")}
_NUMBER = r"""
    [+-]? (?=[{mark}]?\d)
    (?: \d*
      | [1-9]\d{{0,2}} ([ '{group}]) \d{{3}} (?:\1\d{{3}})*   # in threes, under one separator
      | [1-9]\d? (?:[{group}]\d\d)+ [{group}]\d{{3}}          # as in India: 12,34,567
    )
    (?:[{mark}]\d*)? (?:e[+-]?\d+)?
"""
_NUMBER_BY_MARK = {
    ".": re.compile(_NUMBER.format(mark=".", group=","), re.VERBOSE),
    ",": re.compile(_NUMBER.format(mark=",", group="."), re.VERBOSE),
}
_TO_PYTHON_FLOAT = {".": str.maketrans("", "", " ',"), ",": str.maketrans(",", ".", " '.")}

_CLOCK = re.compile(
    r"""
    (?:^|[t ]) (?P<hour>\d\d?) (?P<rest>:\d\d (?::\d\d (?:[.,]\d+)?)?)
    [ ]? (?P<half>[ap]m)? [ ]? (?:z|utc|gmt)? (?P<offset>[+-][\d:]{2,5})? $
    """,
    re.VERBOSE,
)
_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
# Each format for strptime, with the orders that it fits. A lenient parser such as dateutil won't
# do: it swaps day and month where the order that was asked for fails, and fills in a missing year.
_DATE_FORMATS = {
    **dict.fromkeys(("%Y %m %d", "%Y %m", "%Y %b %d", "%b %Y"), _ORDERS),
    **dict.fromkeys(("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"), _ORDERS),
    **dict.fromkeys(("%d %m %Y", "%d %m %y"), ("day-first",)),
    **dict.fromkeys(("%m %d %Y", "%m %d %y"), ("month-first",)),
    "%y %m %d": ("year-first",),
}


def read_number(cell: str) -> Readings:
    """Reads a number under each decimal mark that fits it.

    >>> read_number("1,234")
    {'.': 1234.0, ',': 1.234}
    >>> read_number("1,5"), read_number("12%")
    ({',': 1.5}, {})
    """
    text = _plain(cell)
    if text in _NUMBER_WORDS:
        return dict.fromkeys(MARKS, _NUMBER_WORDS[text])
    return {
        mark: float(text.translate(_TO_PYTHON_FLOAT[mark]))
        for mark in MARKS
        if _NUMBER_BY_MARK[mark].fullmatch(text)
    }


def read_time(cell: str) -> Readings:
    """Reads a plain number as it is, and a date or a time as seconds since 1970.

    A time with no zone counts as UTC.

    >>> read_time("02/01/1970")
    {'day-first': 86400.0, 'month-first': 2678400.0}
    """
    if readings := read_number(cell):
        return readings
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell.strip())
        return dict.fromkeys(_ORDERS, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())

    text = _plain(cell)
    clock = _CLOCK.search(text)
    if clock is None:
        return dict(_read_date(text))
    try:
        seconds = _seconds_after_midnight(clock)
    except ValueError:
        return {}
    date = text[: clock.start()]
    if not date:
        return {"clock": seconds}
    return {order: midnight + seconds for order, midnight in _read_date(date).items()}


def compact_date(number: float) -> float | None:
    """Returns seconds since 1970 for a date such as 20240131, which reads as a plain number."""
    if 19e6 < number < 22e6 and number == int(number):
        with suppress(ValueError):
            return datetime.strptime(f"{number:.0f}", "%Y%m%d").replace(tzinfo=UTC).timestamp()
    return None


def is_date(cell: str) -> bool:
    """Tells whether a cell names a day, as a plain number or a time of day doesn't."""
    return not read_time(cell).keys().isdisjoint(_ORDERS)


def _plain(cell: str) -> str:
    return cell.translate(_PLAIN_GLYPHS).strip().lower()


def _seconds_after_midnight(clock: re.Match[str]) -> float:
    """Counts from midnight UTC, so an offset can take the result beyond the day."""
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    time_of_day = time.fromisoformat(f"{hour:02}{clock['rest']}{clock['offset'] or 'Z'}")
    return datetime.combine(datetime(1970, 1, 1), time_of_day).timestamp()


@lru_cache(maxsize=4096)
def _read_date(text: str) -> Readings:
    parts = re.split(r"[ ,./-]+", _WEEKDAY_OR_ORDINAL.sub("", text).strip(" ,."))
    # With spaces between its parts and its month cut to three letters, few formats are left.
    spaced = " ".join(part[:3] if part.isalpha() else part for part in parts)
    readings: Readings = {}
    for date_format, orders in _DATE_FORMATS.items():
        with suppress(ValueError):
            midnight = datetime.strptime(spaced, date_format).replace(tzinfo=UTC)
            readings |= dict.fromkeys(orders, midnight.timestamp())
    return readings
