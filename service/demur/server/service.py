"""All that one worker's edges share."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.engine.engine import Opener, open_engine
from demur.errors import DeviceLostError, JournalError, KeysError, NotReadyError
from demur.pipeline.describe import describe
from demur.server import notices
from demur.server.access import Access
from demur.server.data_plane import DataPlane
from demur.server.device_watch import DeviceWatch
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.requests import Requests
from demur.server.registry import Registry
from demur.server.rollouts import Rollouts
from demur.server.settings import Settings

if TYPE_CHECKING:
    from demur.server.recorder import Recorder


class Service:
    def __init__(
        self,
        settings: Settings,
        directories: list[Path],
        shared: Path | None,
        opener: Opener = open_engine,
    ) -> None:
        """`shared` is a directory for the metrics and notices of a server's workers."""
        self.settings, self._shared = settings, shared
        self.counters = Counters(shared)
        self.recorder: Recorder | None = None
        if settings.journal:
            from demur.server import recorder  # SQLAlchemy is slow to import

            self.recorder = recorder.Recorder(settings)
        if shared:
            directories = notices.as_siblings_serve(shared, directories)
        self.registry = Registry(
            directories, settings, self.counters, self.recorder, opener, shared
        )
        self.rollouts = Rollouts(settings.repository, self.registry, self.counters, shared)
        self.unrouted = Requests(self.counters, settings.access_log)
        self.plane = DataPlane(self.registry, self.unrouted)
        self.devices = DeviceWatch(self.registry)
        self.access = Access(settings)

    async def start(self) -> None:
        """Raises if the models can't be served."""
        self.rollouts.post()
        while True:
            try:
                await self.registry.load()
                break
            except JournalError:
                # A worker that replaces another answers 503 until the journal is back.
                if not self._shared or self._starting():
                    raise
                await asyncio.sleep(1)
        await self.rollouts.catch_up()
        self.rollouts.post()
        self.device_lost = asyncio.create_task(self.devices.until_lost())
        self._following = asyncio.create_task(self.rollouts.follow())

    async def require_ready(self, name: str | None = None, version: str | None = None) -> None:
        """Whether any worker would answer now, for one model or for all."""
        if name is None:
            self.registry.require_ready()
        else:
            await self.registry.find(name, version)
        if self._starting():
            raise NotReadyError("Other workers are still loading. Retry shortly.")
        try:
            self.devices.require()
            self.access.require_keys()
            if self.recorder:
                await self.recorder.probe()
        except (DeviceLostError, KeysError) as error:
            raise NotReadyError(str(error)) from None
        except JournalError:  # it may name hosts, and probes need no key
            raise NotReadyError("The journal is unavailable, and the log has the cause.") from None

    def _starting(self) -> bool:
        return self._shared is not None and notices.starting(self._shared).exists()

    async def describe(self, name: str, version: str | None = None) -> dict[str, Any]:
        served = await self.registry.find(name, version)
        shadow = served.shadow
        adaptive = served.journal and served.journal.version.adaptive
        return describe(served.ensemble) | {
            "interval_method": "adaptive" if adaptive else served.ensemble.task.interval_method,
            "versions": self.registry.versions(name),
            "shadow": shadow and shadow.candidate.version,
            "promotion_error": self.rollouts.failures.get(name),
        }
