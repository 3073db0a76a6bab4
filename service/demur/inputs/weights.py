"""Counts a batch's rows as so many of a bundle's own, on which a server has measured its costs."""

import math
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.core.ragged import row_sizes
from demur.inputs.kind import InputKind

_LINEAR_STRETCH = 16  # times the usual size, past which attention would take most of the time


class RowWeights:
    """Weighs rows by their size. One that is smaller than usual still counts as one."""

    in_memory: Callable[[Batch], int]
    in_time: Callable[[Batch], float]

    def __init__(self, kind: InputKind, sample: Batch) -> None:
        self.usual_size = max(int(row_sizes(sample).mean()), 1)  # in values
        if kind.rows_vary:
            self.in_memory = lambda batch: math.ceil(self._stretches(batch).sum())
            self.in_time = lambda batch: float(self.each_in_time(batch).sum())
        else:  # every request asks, so this runs no Python
            self.in_memory = self.in_time = attrgetter("row_count")

    def each_in_time(self, batch: Batch) -> Floats:
        stretches = self._stretches(batch)
        return stretches * np.maximum(stretches / _LINEAR_STRETCH, 1)

    def _stretches(self, batch: Batch) -> Floats:
        return np.maximum(row_sizes(batch) / self.usual_size, 1.0)
