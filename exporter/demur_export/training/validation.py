"""Picks the rows that the scouts hold out.

Members train on every row, so nothing is left to tell them when to stop, or how sure to be. Scouts
are further networks, trained in step with them on all but some rows, and then thrown away.
"""

import math

import numpy as np

from demur.arrays import Ints
from demur.errors import DataError
from demur.files.labelled import Labelled

_FOLDS = 5
_ENOUGH_ROWS = 1200
_MOST_ROWS = 4000  # for one scout


def held_out(data: Labelled, random: np.random.Generator) -> list[Ints]:
    """Returns the rows that each scout holds out. With times, all get the latest ones."""
    size = min(len(data) // _FOLDS, _MOST_ROWS)
    if data.times is None:
        scouts = int(np.clip(math.ceil(_ENOUGH_ROWS / size), 2, _FOLDS))
        return np.split(random.permutation(len(data))[: scouts * size], scouts)
    latest = np.flatnonzero(data.times > np.sort(data.times)[-size - 1])
    if len(latest) < size / 4:
        raise DataError(
            "Too many rows share the latest time to hold some out. Check `time_column=`."
        )
    return [latest, latest]
