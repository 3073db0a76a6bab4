"""Cuts rows into periods by their times."""

from datetime import UTC, datetime

import numpy as np

from demur.arrays import Floats, Ints
from demur.errors import DataError, listed, quoted
from demur.files.times import DAY, as_seconds

# Each with its length in days, longest first.
_PERIODS = {"year": 365, "quarter": 91, "month": 30, "week": 7, "day": 1}
_FORMS = {"year": "%Y", "month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}
_FEWEST, _MOST, _EQUAL_PARTS = 3, 1000, 10


def periods_of(times: Floats, period: str | None) -> dict[str, Ints]:
    """Each one's rows, in order of time. By default they are the longest of which a few fit."""
    if period not in (None, *_PERIODS):
        raise DataError(f"--period is {quoted(period)}. Give one of {listed([*_PERIODS])}.")
    distinct, places = np.unique(times, return_inverse=True)
    if (seconds := as_seconds(distinct)) is not None:
        distinct = seconds
        days = (distinct[-1] - distinct[0]) / DAY
        fitting = (name for name, length in _PERIODS.items() if days >= (_FEWEST - 0.1) * length)
        period = period or next(fitting, "day")
        names = [_name(datetime.fromtimestamp(it, UTC), period) for it in distinct.tolist()]
    elif period:
        raise DataError("--period needs dates, and --time-column holds plain numbers.")
    else:
        parts = np.array_split(distinct, min(_EQUAL_PARTS, len(distinct)))
        names = [" to ".join(f"{end:.15g}" for end in np.unique(it[[0, -1]])) for it in parts]
        names = np.repeat(names, list(map(len, parts))).tolist()
    if len(order := dict.fromkeys(names)) > _MOST:
        raise DataError(f"These rows span over {_MOST:,} periods. Give a longer --period.")
    of_rows = np.array(names)[places]
    return {name: np.flatnonzero(of_rows == name) for name in order}


def years_of(distinct: Floats) -> list[float]:
    """Times in order, as years and their fractions. Empty unless they are several dates."""
    seconds = as_seconds(distinct)
    return [] if seconds is None or len(seconds) < 2 else (1970 + seconds / 365.25 / DAY).tolist()


def _name(moment: datetime, period: str) -> str:
    if period == "quarter":
        return f"{moment.year}-Q{(moment.month + 2) // 3}"
    return moment.strftime(_FORMS[period])
