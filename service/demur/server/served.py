"""One loaded version, with its queue, its metrics and its place in the journal."""

from typing import TYPE_CHECKING

from demur.pipeline.ensemble import Ensemble
from demur.server.batcher import Batcher
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.requests import Requests
from demur.server.monitoring.rows import RowMetrics
from demur.server.settings import Settings
from demur.server.shadow import Shadow

if TYPE_CHECKING:
    from demur.server.recorder import VersionRecorder


class Served:
    def __init__(self, ensemble: Ensemble, settings: Settings, counters: Counters) -> None:
        self.ensemble = ensemble
        self.requests = Requests(counters, settings.access_log, ensemble.name, ensemble.version)
        self.metrics = RowMetrics(counters, ensemble, settings.journal is None)
        self.batcher = Batcher(ensemble, settings.max_queue_ms / 1000)
        self.journal: VersionRecorder | None = None
        self.set_shadow(None)

    def set_shadow(self, shadow: Shadow | None) -> None:
        self.shadow = shadow
        self.batcher.observers = [self.metrics.observe, *([shadow.offer] if shadow else [])]
