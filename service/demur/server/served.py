"""One loaded version, with its queues, its metrics and its place in the journal."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from demur.pipeline.ensemble import Ensemble
from demur.server.batcher import Batcher
from demur.server.budget import Budget
from demur.server.costs import RowCosts
from demur.server.lanes import Lane
from demur.server.monitoring.requests import Requests
from demur.server.monitoring.rows import RowMetrics
from demur.server.settings import Settings
from demur.server.shadow import Shadow
from demur.server.shared_state import SharedState

if TYPE_CHECKING:
    from demur.server.recorder import VersionRecorder

T = TypeVar("T")


class Served:
    def __init__(
        self,
        ensemble: Ensemble,
        costs: RowCosts,
        settings: Settings,
        shared: SharedState,
        budget: Budget,
    ) -> None:
        self.ensemble, self.costs, self.budget = ensemble, costs, budget
        self.queue_s = settings.queue_s
        # Of recent rows, where they are watched and there is no journal.
        watched = ensemble.manifest.repeats and not settings.journal
        self.memory = shared.recent_rows if watched else None
        counters = shared.counters
        self.requests = Requests(counters, settings.access_log, ensemble.name, ensemble.version)
        self.metrics = RowMetrics(counters, ensemble, not (settings.journal or watched))
        self.batcher = Batcher(ensemble, costs, self.queue_s)
        # Options are read apart from rows, so that a deadline is known while others are decoded.
        self.options_lane, self.rows_lane = Lane("options"), Lane("rows")
        self.lanes = self.options_lane, self.rows_lane, self.batcher.lane
        self.journal: VersionRecorder | None = None
        self.set_shadow(None)

    def set_shadow(self, shadow: Shadow | None) -> None:
        self.shadow = shadow
        self.batcher.observers = [self.metrics.observe, *([shadow.offer] if shadow else [])]

    async def parse_aside(self, parse: Callable[[], T]) -> T:
        """For an edge with a large body."""
        return await asyncio.wrap_future(self.options_lane.submit(parse, queue_s=self.queue_s))
