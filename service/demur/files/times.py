"""What a column of times means: which numbers are dates, and which day each stamp names."""

import re
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.spellings import compact_date

DAY = 86_400

# Seconds since 1970, from 1973 to 2920. Times that never get so large are plain numbers.
_FEWEST_SECONDS, _MOST_SECONDS = 1e8, 3e10
_UNITS_IN_A_SECOND = (1, 1e3, 1e6, 1e9)
_ZONE = re.compile(r":\d\d[\d.,]* ?(?:[ap]m ?)?(?:utc|gmt)?([+-])(\d\d):?(\d\d)?$", re.IGNORECASE)


class Stamps(NamedTuple):
    times: Floats  # equal for rows that count together, and in the order of events
    local: Floats  # as each stamp's own clock shows it
    daily: bool  # whether stamps with zones were taken for the days that they name


def read_stamps(moments: Floats, texts: Array) -> Stamps:
    """Daily bars carry each exchange's own midnight or close, and are still bars of one day."""
    known = {text: _zone_seconds(text or "") for text in set(texts)}
    zones = np.fromiter(map(known.__getitem__, texts), float, len(texts))
    if not zones.any():
        return Stamps(moments, moments, daily=False)
    local = moments + zones
    days = local // DAY * DAY
    stamps, zone_days = (len(np.unique([zones, times], axis=1).T) for times in (local, days))
    daily = stamps == zone_days
    return Stamps(days if daily else moments, local, daily)


def as_seconds(times: Floats) -> Floats | None:
    """Since 1970, from that, from a finer unit, or from numbers such as 20240131. Else None."""
    dates = list(map(compact_date, times.tolist()))
    if None not in dates:
        return np.array(dates)
    for units in _UNITS_IN_A_SECOND:
        if _FEWEST_SECONDS < np.fmax.reduce(abs(times)) / units < _MOST_SECONDS:
            return times / units
    return None


def _zone_seconds(text: str) -> int:
    if not (zone := _ZONE.search(text.strip())):
        return 0
    sign, hours, minutes = zone.groups()
    return int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))
