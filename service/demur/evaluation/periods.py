"""Cuts rows into periods by their times."""

from datetime import UTC, datetime

import numpy as np

from demur.arrays import Floats, Ints
from demur.errors import DataError, listed, quoted
from demur.files.times import DAY, as_seconds

_DAYS_IN = {"year": 365, "quarter": 91, "month": 30, "week": 7, "day": 1}  # longest first
_NAME_FORMATS = {"year": "%Y", "month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}
_FEWEST_PERIODS = 2.9  # that the rows span, by default. Three whole ones measure a little under 3.
_MOST_PERIODS = 1000
_EQUAL_PARTS = 10  # of times that are plain numbers


def rows_by_period(times: Floats, period: str | None) -> dict[str, Ints]:
    """Finds each period's rows, in order of time.

    By default the periods are the longest of which a few fit. Times that are plain numbers, and
    no dates, are cut into equal parts.
    """
    if period is not None and period not in _DAYS_IN:
        raise DataError(f"`period=` is {quoted(period)}. Give one of {listed([*_DAYS_IN])}.")
    distinct, time_of_row = np.unique(times, return_inverse=True)
    seconds = as_seconds(distinct)
    if seconds is not None:
        period = period or _longest_period(seconds)
        names = [_period_name(moment, period) for moment in seconds.tolist()]
    elif period:
        raise DataError("`period=` needs dates, and `time_column=` holds plain numbers.")
    else:
        names = _equal_part_names(distinct)

    in_order = dict.fromkeys(names)
    if len(in_order) > _MOST_PERIODS:
        raise DataError(f"These rows span over {_MOST_PERIODS:,} periods. Give a longer `period=`.")
    name_of_row = np.array(names)[time_of_row]
    return {name: np.flatnonzero(name_of_row == name) for name in in_order}


def _longest_period(seconds: Floats) -> str:
    days = (seconds[-1] - seconds[0]) / DAY
    for period, length in _DAYS_IN.items():
        if days >= _FEWEST_PERIODS * length:
            return period
    return "day"


def _period_name(seconds: float, period: str) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    if period == "quarter":
        return f"{moment.year}-Q{(moment.month + 2) // 3}"
    return moment.strftime(_NAME_FORMATS[period])


def _equal_part_names(distinct: Floats) -> list[str]:
    """Names the part that each time falls in, such as "0 to 9"."""
    names = []
    for part in np.array_split(distinct, min(_EQUAL_PARTS, len(distinct))):
        name = " to ".join(f"{end:.15g}" for end in np.unique(part[[0, -1]]))
        names += [name] * len(part)
    return names
