"""Threads for work that would hold up the event loop. No two models share one."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from demur.errors import BusyError

T = TypeVar("T")

_PATIENCE_S = 60  # for reading or writing one request, which takes a few seconds at most


@dataclass(slots=True)
class _Running:
    patience_s: float  # that is left


class Lane:
    """One thread, since each further one would take turns at the interpreter from the loop.

    The thread starts with the first work, and ends with the lane.
    """

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, f"demur-{name}")
        self._running: _Running | None = None

    def submit(
        self, work: Callable[[], T], *, queue_s: float = math.inf, patience_s: float = _PATIENCE_S
    ) -> Future[T]:
        """It is refused if its turn comes after `queue_s`, and has hung after `patience_s`."""
        return self._thread.submit(self._run, work, time.monotonic() + queue_s, patience_s)

    def tick(self, seconds: float) -> None:
        """Time is counted in ticks, so that a pause of the whole process isn't taken for a hang."""
        if running := self._running:
            running.patience_s -= seconds

    @property
    def hung(self) -> bool:
        running = self._running
        return running is not None and running.patience_s < 0

    def _run(self, work: Callable[[], T], start_by: float, patience_s: float) -> T:
        if time.monotonic() > start_by:
            raise BusyError("The model has more requests waiting than it can read soon. Retry.")
        self._running = _Running(patience_s)
        try:
            return work()
        finally:
            self._running = None
