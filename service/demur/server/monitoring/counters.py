"""Counters that numpy can update a batch at a time, summed over a server's workers.

prometheus_client takes a lock for every observation, which would cost more than a row's answer, and
across processes it can never drop a series. So it only writes the text here. Each worker counts in
blocks of its own memory, and one ledger reads them all.
"""

import mmap
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.errors import BundleError
from demur.server.monitoring.series import Block, Layout, Series

# For each worker. That is room for 10,000 usual versions, and only what is used takes memory.
MEMORY_BYTES = 2**26


class _Subject(NamedTuple):
    """The version that a block counts. Its series all stay, or all go, so that none falls."""

    model: str
    version: str
    candidate: str | None  # a shadow's version

    @classmethod
    def of(cls, layout: Layout) -> "_Subject":
        labels = dict(layout[0].labels)
        return cls(
            model=labels["model"], version=labels["version"], candidate=labels.get("candidate")
        )

    def is_same_role(self, other: "_Subject") -> bool:
        """Returns whether both are versions of one model, or both its shadows."""
        return self.model == other.model and (self.candidate is None) == (other.candidate is None)


class _Address(NamedTuple):
    """Where a block's cells are."""

    worker: int
    offset: int


def _cells_at(memory: mmap.mmap, offset: int, layout: Layout) -> Floats:
    return np.frombuffer(memory, np.float64, sum(series.cells for series in layout), offset)


class Ledger:
    """Sums the counts of a server's workers, living and dead, and forgets versions that have gone.

    Threads may share it. A worker is named by its process id.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._memories: dict[int, mmap.mmap] = {}
        self._open: dict[_Subject, dict[_Address, Block]] = defaultdict(dict)
        self._subjects: dict[_Address, _Subject] = {}
        self._closed: dict[_Subject, dict[Layout, Floats]] = defaultdict(dict)

    def join(self, worker: int, memory: mmap.mmap) -> None:
        """Adds a worker, with the memory that it counts in."""
        with self._lock:
            self._memories[worker] = memory

    def leave(self, worker: int) -> None:
        """Removes a worker. Its counts stay, for the worker that replaces it to add to."""
        with self._lock:
            for address in list(self._subjects):
                if address.worker == worker:
                    self._keep_totals(address)
            del self._memories[worker]

    def open(self, worker: int, offset: int, layout: Layout) -> None:
        """Starts to read a block of a worker's memory."""
        with self._lock:
            address = _Address(worker, offset)
            subject = self._subjects[address] = _Subject.of(layout)
            cells = _cells_at(self._memories[worker], offset, layout)
            self._open[subject][address] = layout, cells

    def close(self, worker: int, offset: int) -> None:
        """Stops reading a block, and keeps its totals.

        Of a model's unloaded versions only the latest stays, for its last counts to be seen.
        """
        with self._lock:
            latest = self._keep_totals(_Address(worker, offset))
            for subject in list(self._closed):
                if subject != latest and latest.is_same_role(subject) and subject not in self._open:
                    del self._closed[subject]

    def blocks(self) -> list[Block]:
        """Returns one block of totals for each layout."""
        with self._lock:
            blocks: list[Block] = []
            for by_address in self._open.values():
                blocks += by_address.values()
            for by_layout in self._closed.values():
                blocks += by_layout.items()
            totals: dict[Layout, Floats] = {}
            for layout, cells in blocks:
                totals[layout] = totals.get(layout, 0) + cells
        return list(totals.items())

    def _keep_totals(self, address: _Address) -> _Subject:
        """Moves an open block's counts into the closed totals, and returns their subject."""
        subject = self._subjects.pop(address)
        layout, cells = self._open[subject].pop(address)
        if not self._open[subject]:
            del self._open[subject]
        totals = self._closed[subject]
        totals[layout] = totals.get(layout, 0) + cells
        return subject


class Counters:
    """Hands out one worker's cells. The ledger reads its `memory` even if it is killed."""

    def __init__(self, ledger: Ledger, memory: mmap.mmap) -> None:
        self._ledger = ledger
        self._memory = memory
        self._worker = os.getpid()
        self._end = 0  # of the memory that has ever been used
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets, by size in bytes
        self._dropped: deque[tuple[int, int]] = deque()  # offsets with their sizes

    @classmethod
    def alone(cls) -> "Counters":
        """Returns the counters of a lone worker, which keeps its own ledger."""
        ledger = Ledger()
        memory = mmap.mmap(-1, MEMORY_BYTES)
        ledger.join(os.getpid(), memory)
        return cls(ledger, memory)

    def block(self, series: Sequence[Series]) -> Floats:
        """Returns zeroed cells for these series, in order.

        Only the event loop's thread may write to them. They are given back once nothing refers to
        them, so a last request is still counted.
        """
        self.close_dropped()
        layout = tuple(series)
        size = sum(one.cells for one in layout) * np.float64().nbytes
        offset = self._free[size].pop() if self._free[size] else self._take_fresh(size)
        cells = _cells_at(self._memory, offset, layout)
        cells.fill(0)
        self._ledger.open(self._worker, offset, layout)
        # A finalizer may run on any thread, so it only leaves word for `close_dropped`.
        weakref.finalize(cells, self._dropped.append, (offset, size))
        return cells

    def close_dropped(self) -> None:
        """Frees the blocks that nothing refers to any more."""
        while self._dropped:
            offset, size = self._dropped.popleft()
            self._ledger.close(self._worker, offset)
            self._free[size].append(offset)

    def blocks(self) -> list[Block]:
        """Returns the totals of all the server's workers."""
        self.close_dropped()
        return self._ledger.blocks()

    def _take_fresh(self, size: int) -> int:
        if self._end + size > len(self._memory):
            raise BundleError("There is no room for its metrics. Serve fewer models on a server.")
        offset = self._end
        self._end += size
        return offset


def one_by_one(block: Floats) -> "memoryview[float]":
    """Returns a view of a block that updates one cell several times faster than an array does."""
    return memoryview(block)  # type: ignore[arg-type]
