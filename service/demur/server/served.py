"""One loaded version, with its queue, its metrics and its place in the journal."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from demur.pipeline.ensemble import Ensemble
from demur.server.batcher import Batcher, Seen
from demur.server.monitoring.counters import Ledger
from demur.server.monitoring.requests import Requests
from demur.server.monitoring.rows import RowMetrics
from demur.server.settings import Settings
from demur.server.shadow import Shadow

if TYPE_CHECKING:
    from demur.server.recorder import Track


@dataclass
class Observers:
    """Apart from Served, so that no cycle keeps a replaced version's members in memory."""

    rows: RowMetrics
    shadow: Shadow | None = None

    def observe(self, seen: Seen, waited: float) -> None:
        self.rows.observe(seen, waited)
        if self.shadow:
            self.shadow.offer(seen)


class Served:
    def __init__(self, ensemble: Ensemble, settings: Settings, ledger: Ledger) -> None:
        self.ensemble = ensemble
        self.requests = Requests(ledger, settings.access_log, ensemble.name, ensemble.version)
        self.observers = Observers(RowMetrics(ledger, ensemble, settings.journal is None))
        self.batcher = Batcher(ensemble, self.observers.observe, settings.max_queue_ms / 1000)
        self.track: Track | None = None
