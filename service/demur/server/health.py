"""Looks in the background for a lost GPU or a hung thread, which no request need show."""

import asyncio

from demur.engine.choices import Provider
from demur.engine.engine import Engine
from demur.errors import DeviceLostError, HungError, quoted
from demur.server.registry import Registry

_EVERY_S = 0.5


class HealthMonitor:
    """Watches one worker's devices and threads, for its probes and its supervisor."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # `watch` puts each failure here once, when it begins.
        self.failures: asyncio.Queue[DeviceLostError | HungError] = asyncio.Queue()
        self._failing: type | None = None

    def require(self) -> None:
        """Raises if a GPU has been lost or a thread has hung."""
        for engine in self._gpu_engines():
            engine.require_device()
        self.require_not_hung()

    def require_not_hung(self) -> None:
        for served in self._registry.loaded():
            if any(lane.hung for lane in served.lanes):
                raise _hung_error(served.ensemble.name)

    async def watch(self) -> None:
        """Checks the GPUs and the threads until it is cancelled."""
        checks: list[asyncio.Future[None]] = []
        while True:
            # A check isn't awaited, since it hangs if its device does.
            if all(check.done() for check in checks):
                checks = self._check_gpus()
            await asyncio.sleep(_EVERY_S)
            self._tick()

    def _check_gpus(self) -> list[asyncio.Future[None]]:
        loop = asyncio.get_running_loop()
        return [loop.run_in_executor(None, engine.check) for engine in self._gpu_engines()]

    def _tick(self) -> None:
        """Ages the work on every thread, fails a hung batch, and reports any new failure."""
        for served in self._registry.loaded():
            for lane in served.lanes:
                lane.tick(_EVERY_S)
            if served.batcher.hung:
                served.batcher.give_up(_hung_error(served.ensemble.name))
        try:
            self.require()
        except (DeviceLostError, HungError) as error:
            if type(error) is not self._failing:
                self.failures.put_nowait(error)
            self._failing = type(error)
        else:
            self._failing = None

    def _gpu_engines(self) -> list[Engine]:
        ensembles = [served.ensemble for served in self._registry.loaded()]
        engines = [engine for one in ensembles for engine in (one.engine, one.student) if engine]
        return [engine for engine in engines if engine.provider is not Provider.CPU]


def _hung_error(model: str) -> HungError:
    return HungError(f"Work for the model {quoted(model)} has hung in this worker.")
