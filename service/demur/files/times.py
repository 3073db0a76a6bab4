"""Works out what a column of times means: which numbers are dates, and each stamp's day."""

import re
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.spellings import compact_date

DAY = 86_400

# Seconds since 1970, from 1973 to 2920. Times that never get so large are plain numbers.
_FEWEST_SECONDS = 1e8
_MOST_SECONDS = 3e10
_UNITS_IN_A_SECOND = (1, 1e3, 1e6, 1e9)
_ZONE = re.compile(r":\d\d[\d.,]* ?(?:[ap]m ?)?(?:utc|gmt)?([+-])(\d\d):?(\d\d)?$", re.IGNORECASE)


class Stamps(NamedTuple):
    """A column of timestamps, in seconds since 1970."""

    times: Floats  # equal for rows that count together, and in the order of events
    local: Floats  # as each stamp's own clock shows it
    daily: bool  # whether stamps with zones were taken for the days that they name


def read_stamps(moments: Floats, texts: Array) -> Stamps:
    """Reads the time zones in `texts`, and takes the stamps for days if no zone has two a day.

    Daily bars carry each exchange's own midnight or close, and are still bars of one day.
    """
    offset_by_text = {text: _utc_offset_s(text or "") for text in set(texts)}
    offsets = np.fromiter((offset_by_text[text] for text in texts), float, len(texts))
    if not offsets.any():
        return Stamps(times=moments, local=moments, daily=False)
    local = moments + offsets
    days = local // DAY * DAY
    daily = _distinct_pairs(offsets, local) == _distinct_pairs(offsets, days)
    return Stamps(times=days if daily else moments, local=local, daily=daily)


def as_seconds(times: Floats) -> Floats | None:
    """Converts times to seconds since 1970, or returns None if they are plain numbers.

    They may count seconds or a finer unit since then, or be dates such as 20240131.
    """
    dates = list(map(compact_date, times.tolist()))
    if None not in dates:
        return np.array(dates)
    for units in _UNITS_IN_A_SECOND:
        if _FEWEST_SECONDS < np.fmax.reduce(abs(times)) / units < _MOST_SECONDS:
            return times / units
    return None


def _distinct_pairs(first: Floats, second: Floats) -> int:
    return int(np.unique([first, second], axis=1).shape[1])


def _utc_offset_s(text: str) -> int:
    zone = _ZONE.search(text.strip())
    if zone is None:
        return 0
    sign, hours, minutes = zone.groups()
    seconds = 3600 * int(hours) + 60 * int(minutes or 0)
    return -seconds if sign == "-" else seconds
