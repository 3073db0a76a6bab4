"""One worker's models, journal, limits and access control, which all its transports share."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.core.confinement import UNCONFINED, Confinement
from demur.engine.engine import Opener
from demur.engine.placement import open_engine
from demur.errors import DeviceLostError, JournalError, KeysError, NotReadyError
from demur.pipeline.describe import describe
from demur.server import site_description
from demur.server.access import Access
from demur.server.data_plane import DataPlane
from demur.server.health import HealthMonitor
from demur.server.held_bodies import HeldBodies
from demur.server.monitoring.metrics import RequestMetrics
from demur.server.registry import Registry
from demur.server.rollouts import Rollouts
from demur.server.settings import Settings
from demur.server.shared_state import SharedState

if TYPE_CHECKING:
    from demur.server.recorder import Recorder


class Service:
    """Everything that a transport needs in order to answer a request.

    `directories` are the bundles to serve. `shared` is the state that the worker has in common with
    its server's other workers, if there are any.
    """

    def __init__(
        self,
        settings: Settings,
        directories: list[Path],
        shared: SharedState | None = None,
        opener: Opener = open_engine,
    ) -> None:
        self._is_replacement = shared is not None and not shared.roster.is_starting()
        shared = shared or SharedState()
        self.settings = settings
        self.counters = shared.counters
        self._roster = shared.roster
        self.recorder: Recorder | None = None
        if settings.journal:
            from demur.server import recorder  # SQLAlchemy is slow to import

            self.recorder = recorder.Recorder(settings)
        self.registry = Registry(directories, settings, shared, self.recorder, opener)
        self.rollouts = Rollouts(settings.repository, self.registry, shared)
        self.unrouted = RequestMetrics(self.counters, settings.access_log)
        self.plane = DataPlane(self.registry, self.unrouted)
        self.bodies = HeldBodies(settings.max_body_bytes)
        self.health = HealthMonitor(self.registry)
        self.access = Access(settings)

    async def start(self) -> None:
        """Loads the models and starts the background tasks. Raises if they can't be served."""
        self.rollouts.post()
        while True:
            try:
                await self.registry.load()
                break
            except JournalError:
                # A worker that replaces another answers 503 until the journal is back.
                if not self._is_replacement:
                    raise
                await asyncio.sleep(1)
        await self.rollouts.catch_up()
        self.rollouts.post()
        self._watching = asyncio.create_task(self.health.watch())
        self._following = asyncio.create_task(self.rollouts.follow())
        self._noting = asyncio.create_task(self.registry.keep_journal_notes())

    async def require_ready(self, name: str | None = None, version: str | None = None) -> None:
        """Raises unless any worker would answer now, for the named model or else for all."""
        if name is None:
            self.registry.require_ready()
        else:
            await self.registry.find(name, version)
        if self._roster.is_starting():
            raise NotReadyError("Other workers are still loading. Retry shortly.")
        try:
            self.health.require()
            self.access.require_keys()
            if self.recorder:
                await self.recorder.probe()
        except (DeviceLostError, KeysError) as error:
            raise NotReadyError(str(error)) from None
        except JournalError:  # it may name hosts, and probes need no key
            raise NotReadyError("The journal is unavailable, and the log has the cause.") from None

    async def describe(
        self, name: str, version: str | None = None, confinement: Confinement = UNCONFINED
    ) -> dict[str, Any]:
        """Returns a model's description, with its versions and the state of its rollout."""
        served = await self.registry.find(name, version)
        adaptive = served.journal and served.journal.version.adaptive
        described = describe(served.ensemble) | {
            "interval_method": "adaptive" if adaptive else served.ensemble.head.interval_method,
            "versions": self.registry.versions(name),
            "shadow": served.shadow,
            "silent": served.silent,
            "promotion_error": self.rollouts.failures.get(name),
        }
        if confinement.where:
            return site_description.for_site(described, served.ensemble, confinement)
        return described

    def for_anyone(self, error: NotReadyError) -> NotReadyError:
        """Words a failed health check so that it names no model, if some key may not know one."""
        if not self.access.has_confined_keys():
            return error
        return type(error)("The server can't answer now, and its log has the cause.")
