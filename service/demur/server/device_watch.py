"""Tries a worker's GPUs in the background, so that a loss shows even while no request comes."""

import asyncio

from demur.engine.choices import Provider
from demur.engine.engine import Engine
from demur.errors import DeviceLostError
from demur.server.registry import Registry

_EVERY_S = 1


class DeviceWatch:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def require(self) -> None:
        for engine in self._engines():
            engine.require_device()

    async def until_lost(self) -> DeviceLostError:
        checks: list[asyncio.Future[None]] = []
        while True:
            # A check isn't awaited, since it hangs if its device does.
            if all(it.done() for it in checks):
                checks = [
                    asyncio.ensure_future(asyncio.to_thread(it.check)) for it in self._engines()
                ]
            await asyncio.sleep(_EVERY_S)
            try:
                self.require()
            except DeviceLostError as error:
                return error

    def _engines(self) -> list[Engine]:
        engines = [served.ensemble.engine for served in self._registry.loaded()]
        return [it for it in engines if it.provider is not Provider.CPU]
