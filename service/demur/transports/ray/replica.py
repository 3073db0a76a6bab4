"""One replica: the same app that a worker runs."""

import asyncio
import contextlib
import functools
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.exceptions import RayError
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.arrays import Floats
from demur.engine.engine import Opener
from demur.engine.placement import open_engine
from demur.errors import NotReadyError
from demur.journal.storage.database import Database
from demur.server.monitoring.logs import configure_logs
from demur.server.monitoring.series import Block, Layout
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http.app import create_app
from demur.transports.ray.members import RemoteEngine

_REPORT_SECONDS = 2
_TALLY_SECONDS = 5
_FORGOTTEN_AFTER_SECONDS = 300


class Replica:
    """A deployment that serves the HTTP app. Ray awaits `__init__` before it sends a request."""

    async def __init__(  # type: ignore[misc]
        self, settings: Settings, directories: list[Path], tally: Any, member_hosts: list[Any]
    ) -> None:
        """`tally` is Ray's handle to `ReplicaCounts`, and each member host is a handle too."""
        configure_logs(settings.json_logs)
        if not settings.has_keys:
            # With no key, only loopback may be served. It is Ray's proxy that listens, and its
            # address may not be known until after the application is built.
            settings = replace(settings, host=await asyncio.to_thread(_proxy_host))
        if settings.journal:
            Database.open(settings.journal, create=True).close()  # creates or migrates it
        opener: Opener = open_engine
        if member_hosts:
            opener = functools.partial(RemoteEngine, member_hosts)
        self._service = Service(settings, directories, opener=opener)
        self._tally = tally
        self._name = uuid.uuid4().hex
        await self._service.start()
        self._service.registry.require_ready()
        self._app = create_app(self._service, self._exchange_counts)
        self._reporting = asyncio.create_task(self._keep_reporting())

    async def __call__(self, request: Request) -> Response:
        return _AppResponse(self._app)

    async def check_health(self) -> None:
        """Raises if a device is lost or a thread has hung, so that Ray replaces the replica."""
        self._service.health.require()

    async def _exchange_counts(self, fetch: bool = True) -> list[Block]:
        """Reports this replica's counts to the tally, and returns all replicas' if `fetch`."""
        reported = self._service.counters.blocks()
        try:
            async with asyncio.timeout(_TALLY_SECONDS):
                blocks: list[Block] = await self._tally.exchange.remote(self._name, reported, fetch)
        except (TimeoutError, RayError, RayServeException) as error:
            # To return only this replica's would look like a reset of every counter.
            raise NotReadyError("The replicas' counts can't be gathered. Retry.") from error
        return blocks

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            with contextlib.suppress(NotReadyError):
                await self._exchange_counts(fetch=False)


def _proxy_host() -> str:
    """Returns the address that Ray's proxy listens on, for which Ray has no public call.

    An empty host stands for every address.
    """
    client = _get_global_client()
    assert client
    return str(client.http_config.host or "")


class _AppResponse(Response):
    """Hands a request to an ASGI app. Ray calls a response by ASGI, before any body is read."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        root = scope.get("root_path", "")
        await self._app({**scope, "path": scope["path"].removeprefix(root)}, receive, send)


class ReplicaCounts:
    """Keeps every replica's counts, so that a scrape is whole whichever replica answers it."""

    def __init__(self) -> None:
        # A replica's last counts outlive it, so that no counter falls.
        self._counts: dict[Layout, dict[str, Floats]] = {}
        self._reported_at: dict[Layout, float] = {}

    async def exchange(self, replica: str, reported: list[Block], fetch: bool) -> list[Block]:
        """Stores one replica's counts, and returns every replica's if `fetch`."""
        now = time.monotonic()
        for layout, cells in reported:
            self._counts.setdefault(layout, {})[replica] = cells
            self._reported_at[layout] = now
        for layout, reported_at in list(self._reported_at.items()):
            if now - reported_at > _FORGOTTEN_AFTER_SECONDS:  # no replica has that version now
                del self._counts[layout], self._reported_at[layout]
        if not fetch:
            return []
        return [
            (layout, cells)
            for layout, by_replica in self._counts.items()
            for cells in by_replica.values()
        ]
