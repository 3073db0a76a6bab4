"""One loaded version, with its queues, its metrics and its place in the journal."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from demur.pipeline.ensemble import Ensemble
from demur.server.batcher import Batcher, Observer
from demur.server.budget import Budget
from demur.server.costs import RowCosts
from demur.server.lanes import Lane
from demur.server.monitoring.metrics import RequestMetrics, RowMetrics
from demur.server.settings import Settings
from demur.server.shared_state import SharedState

if TYPE_CHECKING:
    from demur.server.recorder import VersionRecorder

T = TypeVar("T")


class Served:
    """Everything that a request to this version needs, on this worker."""

    def __init__(
        self,
        ensemble: Ensemble,
        costs: RowCosts,
        settings: Settings,
        shared: SharedState,
        budget: Budget,
    ) -> None:
        self.ensemble = ensemble
        self.costs = costs
        self.budget = budget
        self.queue_s = settings.queue_s
        self.journal: VersionRecorder | None = None
        # To find stale rows by. A journal remembers the recent ones itself.
        needs_recent_rows = bool(ensemble.manifest.repeats) and not settings.journal
        self.recent_rows = shared.recent_rows if needs_recent_rows else None

        self.requests = RequestMetrics(
            shared.counters, settings.access_log, ensemble.name, ensemble.version
        )
        self._may_be_stopped = bool(settings.journal) or needs_recent_rows
        self.metrics = RowMetrics(
            shared.counters, ensemble, counts_decisions=not self._may_be_stopped
        )
        self.set_silent(False)

        self.batcher = Batcher(ensemble, costs, self.queue_s, for_journal=bool(settings.journal))
        # Options are read apart from rows, so that a deadline is known while others are decoded.
        self.options_lane = Lane("options")
        self.rows_lane = Lane("rows")
        self.lanes = (self.options_lane, self.rows_lane, *self.batcher.lanes)
        self.set_shadow(None)

    def set_silent(self, silent: bool) -> None:
        """Starts or stops keeping this version's answers from its callers."""
        self.silent = silent
        self.metrics.counts_decisions = not (silent or self._may_be_stopped)

    def set_shadow(self, version: str | None, observer: Observer | None = None) -> None:
        """Names the version in this one's shadow, if any. An `observer` is shown its batches."""
        self.shadow = version
        self.batcher.observers = [self.metrics.observe]
        if observer:
            self.batcher.observers.append(observer)

    async def parse_aside(self, parse: Callable[[], T]) -> T:
        """Parses a large body off the event loop."""
        return await asyncio.wrap_future(self.options_lane.submit(parse, queue_s=self.queue_s))
