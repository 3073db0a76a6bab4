"""All that one cell could mean: its value under each style of writing in which it is valid."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import lru_cache

Readings = dict[str, float]

MARKS = (".", ",")
_ORDERS = ("day-first", "month-first", "year-first")
DATES = (*_ORDERS, "clock")

_GLYPHS = str.maketrans("\u2212\u2013\u00a0\u2009\u202f\u2019\uff0e", "--   '.")
_WORDS = {"true": 1.0, "false": 0.0, "inf": float("inf"), "-inf": float("-inf")}
# Thousands come in threes under one separator, or in India as 12,34,567.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}([ '{group}])\d{{3}}(?:\1\d{{3}})*"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_SEPARATORS = {".": str.maketrans("", "", " ',"), ",": str.maketrans(",", ".", " '.")}

_CLOCK = re.compile(
    r"(?:^|[t ])(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(?:z|utc|gmt)?([+-][\d:]{2,5})?$"
)
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_FORMATS = {
    **dict.fromkeys(("%Y %m %d", "%Y %m", "%Y %b %d", "%b %Y"), _ORDERS),
    **dict.fromkeys(("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"), _ORDERS),
    **dict.fromkeys(("%d %m %Y", "%d %m %y"), ("day-first",)),
    **dict.fromkeys(("%m %d %Y", "%m %d %y"), ("month-first",)),
    "%y %m %d": ("year-first",),
}


def read_number(cell: str) -> Readings:
    text = cell.translate(_GLYPHS).strip().lower()
    if text in _WORDS:
        return dict.fromkeys(MARKS, _WORDS[text])
    return {
        mark: float(text.translate(_SEPARATORS[mark]))
        for mark in MARKS
        if _NUMBERS[mark].fullmatch(text)
    }


def read_time(cell: str) -> Readings:
    """A plain number, or seconds since 1970. A time with no zone counts as UTC."""
    if readings := read_number(cell):
        return readings
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell.strip())
        return dict.fromkeys(_ORDERS, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    text = cell.translate(_GLYPHS).strip().lower()
    seconds = 0.0
    if clock := _CLOCK.search(text):
        hour, rest, half, zone = clock.groups()
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        try:
            of_day = time.fromisoformat(f"{hours:02}{rest}{zone or 'Z'}")
        except ValueError:
            return {}
        seconds = datetime.combine(datetime(1970, 1, 1), of_day).timestamp()
        if not (text := text[: clock.start()]):
            return {"clock": seconds}
    return {order: midnight + seconds for order, midnight in _read_date(text).items()}


def compact_date(number: float) -> float | None:
    """Seconds since 1970, for a date such as 20240131, which `read_time` takes for a number."""
    if 19e6 < number < 22e6 and number == int(number):
        with suppress(ValueError):
            return datetime.strptime(f"{number:.0f}", "%Y%m%d").replace(tzinfo=UTC).timestamp()
    return None


def is_date(cell: str) -> bool:
    return not read_time(cell).keys().isdisjoint(_ORDERS)


@lru_cache(maxsize=4096)
def _read_date(text: str) -> Readings:
    parts = re.split(r"[ ,./-]+", _FILLER.sub("", text).strip(" ,."))
    words = " ".join(part[:3] if part.isalpha() else part for part in parts)
    readings: Readings = {}
    for pattern, orders in _FORMATS.items():
        with suppress(ValueError):
            midnight = datetime.strptime(words, pattern).replace(tzinfo=UTC)
            readings |= dict.fromkeys(orders, midnight.timestamp())
    return readings
