"""Counters that numpy can update a batch at a time.

prometheus_client takes a lock for every observation, which would cost more than a row's answer,
and across processes it can never drop a series. So it only writes the text here.
"""

import mmap
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats
from demur.errors import BundleError
from demur.server.monitoring.ledger import MEMORY_BYTES, Ledger, cells_at
from demur.server.monitoring.series import Block, Series


class Counters:
    """One worker's. Its cells are in `memory`, where the ledger reads them even if it is killed."""

    def __init__(self, ledger: Ledger, memory: mmap.mmap) -> None:
        self._ledger, self._memory, self._worker = ledger, memory, os.getpid()
        self._end = 0  # of the memory that has ever been used
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets, by size in bytes
        self._dropped: deque[tuple[int, int]] = deque()  # offsets with their sizes

    @classmethod
    def alone(cls) -> "Counters":
        """With a ledger of its own."""
        ledger, memory = Ledger(), mmap.mmap(-1, MEMORY_BYTES)
        ledger.join(os.getpid(), memory)
        return cls(ledger, memory)

    def block(self, series: Sequence[Series]) -> Floats:
        """The cells of these series, in order. Only the event loop's thread may write to them.

        They are given back once nothing refers to them, so a last request is still counted.
        """
        self.close_dropped()
        layout = tuple(series)
        size = sum(one.cells for one in layout) * np.float64().nbytes
        offset = self._free[size].pop() if self._free[size] else self._take_fresh(size)
        cells = cells_at(self._memory, offset, layout)
        cells.fill(0)
        self._ledger.open(self._worker, offset, layout)
        # It may run on any thread, so it only leaves word.
        weakref.finalize(cells, self._dropped.append, (offset, size))
        return cells

    def close_dropped(self) -> None:
        while self._dropped:
            offset, size = self._dropped.popleft()
            self._ledger.close(self._worker, offset)
            self._free[size].append(offset)

    def blocks(self) -> list[Block]:
        """Of all the ledger's workers."""
        self.close_dropped()
        return self._ledger.blocks()

    def _take_fresh(self, size: int) -> int:
        if self._end + size > len(self._memory):
            raise BundleError("There is no room for its metrics. Serve fewer models on a server.")
        offset, self._end = self._end, self._end + size
        return offset


def one_by_one(block: Floats) -> "memoryview[float]":
    """For one cell at a time, a memoryview is several times faster than an array."""
    return memoryview(block)  # type: ignore[arg-type]
