"""Sums the counts of a server's workers, living and dead, and forgets versions that have gone."""

import mmap
import threading
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.server.monitoring.series import Block, Layout

# For each worker. That is room for 10,000 usual versions, and only what is used takes memory.
MEMORY_BYTES = 2**26


class _Subject(NamedTuple):
    """What a block counts. Its series all stay in the metrics, or all go, so that none falls."""

    model: str
    version: str
    candidate: str | None  # a shadow's version

    @classmethod
    def of(cls, layout: Layout) -> "_Subject":
        labels = dict(layout[0].labels)
        return cls(labels["model"], labels["version"], labels.get("candidate"))

    def follows(self, other: "_Subject") -> bool:
        """Whether both are versions of one model, or both its shadows."""
        return self.model == other.model and (self.candidate is None) == (other.candidate is None)


def cells_at(memory: mmap.mmap, offset: int, layout: Layout) -> Floats:
    return np.frombuffer(memory, np.float64, sum(series.cells for series in layout), offset)


class Ledger:
    """Threads may share it. A worker is named by its process id."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._memories: dict[int, mmap.mmap] = {}
        self._open: dict[_Subject, dict[tuple[int, int], Block]] = defaultdict(dict)
        self._subjects: dict[tuple[int, int], _Subject] = {}  # by worker and offset
        self._closed: dict[_Subject, dict[Layout, Floats]] = defaultdict(dict)

    def join(self, worker: int, memory: mmap.mmap) -> None:
        with self._lock:
            self._memories[worker] = memory

    def leave(self, worker: int) -> None:
        """Its counts stay, for the worker that replaces it to add to."""
        with self._lock:
            for place in [place for place in self._subjects if place[0] == worker]:
                self._keep_totals(place)
            del self._memories[worker]

    def open(self, worker: int, offset: int, layout: Layout) -> None:
        with self._lock:
            subject = self._subjects[worker, offset] = _Subject.of(layout)
            cells = cells_at(self._memories[worker], offset, layout)
            self._open[subject][worker, offset] = layout, cells

    def close(self, worker: int, offset: int) -> None:
        """Of a model's unloaded versions only the latest stays, for its last counts to be seen."""
        with self._lock:
            latest = self._keep_totals((worker, offset))
            for subject in list(self._closed):
                if subject != latest and latest.follows(subject) and subject not in self._open:
                    del self._closed[subject]

    def blocks(self) -> list[Block]:
        """One for each layout."""
        with self._lock:
            found = [block for own in self._open.values() for block in own.values()]
            found += [block for own in self._closed.values() for block in own.items()]
            totals: dict[Layout, Floats] = {}
            for layout, cells in found:
                totals[layout] = totals.get(layout, 0) + cells
        return list(totals.items())

    def _keep_totals(self, place: tuple[int, int]) -> _Subject:
        subject = self._subjects.pop(place)
        layout, cells = self._open[subject].pop(place)
        if not self._open[subject]:
            del self._open[subject]
        totals = self._closed[subject]
        totals[layout] = totals.get(layout, 0) + cells
        return subject
