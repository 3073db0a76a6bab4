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
    patience_s: float  # the seconds left until this work counts as hung


class Lane:
    """Runs work in order on one thread, and notices when it hangs.

    Each further thread would take turns at the interpreter from the event loop. The thread starts
    with the first work, and ends with the lane.
    """

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, f"demur-{name}")
        self._running: _Running | None = None

    def submit(
        self, work: Callable[[], T], *, queue_s: float = math.inf, patience_s: float = _PATIENCE_S
    ) -> Future[T]:
        """Queues work, and returns its future.

        The work is refused with BusyError if it waits for longer than `queue_s`, and counts as hung
        once it has run for `patience_s`.
        """
        return self._thread.submit(self._run, work, time.monotonic() + queue_s, patience_s)

    def tick(self, seconds: float) -> None:
        """Charges these seconds to the running work.

        Time is counted in ticks, so that a pause of the whole process isn't taken for a hang.
        """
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
