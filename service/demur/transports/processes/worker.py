"""One worker: an event loop that loads the models and answers connections."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from demur.engine.choices import Provider
from demur.engine.providers import gpus_present
from demur.errors import DemurError, HungError, as_demur_error
from demur.pipeline.ensemble import Ensemble
from demur.server.registry import Registry
from demur.server.service import Service
from demur.server.settings import Settings, Tls
from demur.server.shared_state import SharedState
from demur.transports.http.app import create_app
from demur.transports.http.protocol import PredictProtocol

DRAIN_S = 25  # within the 30 s that Kubernetes allows by default
_EXIT_WITHIN_S = 5  # for a worker that has hung, or whose device is lost
_IDLE_S = 75  # longer than the idle timeout of common load balancers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadReport:
    """What to tell the operator, once a worker has tried all its models."""

    notes: list[str]
    problems: list[str]


class Worker(uvicorn.Server):
    """Serves HTTP, and gRPC if it is asked to.

    It listens before it loads, so that health checks can tell warming up from dead.
    """

    is_replaceable = False  # whether a supervisor would start another if this one ended

    def __init__(
        self,
        settings: Settings,
        directories: list[Path],
        shared: SharedState,
        on_loaded: Callable[[LoadReport], None],
    ) -> None:
        self.service = Service(settings, directories, shared)
        config = uvicorn.Config(
            create_app(self.service),
            http=functools.partial(PredictProtocol, self.service),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_S,
            timeout_graceful_shutdown=DRAIN_S,
            **_tls_options(settings.tls),
        )
        super().__init__(config)
        self._on_loaded = on_loaded
        self._failure: DemurError | None = None
        self._grpc: Any = None

    def work(self, listeners: list[socket.socket]) -> None:
        """Serves until a signal comes. Raises if the models can't be served."""
        # A thread that is busy with one request holds the loop up for this long at each turn.
        sys.setswitchinterval(0.001)
        self.run(listeners)
        self.service.rollouts.withdraw()
        if recorder := self.service.recorder:
            recorder.database.close()
        if self._failure:
            raise self._failure

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._loading = asyncio.create_task(self._load())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        draining = [self._grpc.stop(DRAIN_S)] if self._grpc else []
        await asyncio.gather(super().shutdown(sockets), *draining)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Handles the stop signals, without raising them again after draining as uvicorn would.

        That would end the process with a failure status.
        """
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield

    async def _load(self) -> None:
        """Loads the models, reports on them, and then watches for a reason to stop."""
        try:
            await self.service.start()
            if self.service.settings.grpc_port:
                from demur.transports.grpc import server

                self._grpc = await server.start(self.service)
        except Exception as error:
            self._failure = as_demur_error(error)
            self.should_exit = True
            return
        # Full collections would otherwise walk every imported module in mid-request.
        gc.freeze()
        gc.set_threshold(20_000)  # a reply's lists are gone before a collection need look at them
        self._on_loaded(_load_report(self.service.registry, self.service.settings))
        await self._stop_when_unhealthy()

    async def _stop_when_unhealthy(self) -> None:
        """Waits for a lost device or a hang. A worker that can't be replaced sits out a hang."""
        failure = await self.service.health.failures.get()
        while isinstance(failure, HungError) and not self.is_replaceable:
            log.error("%s /health/live gives 503 until that work ends.", failure)
            failure = await self.service.health.failures.get()
        self._failure = failure
        self.should_exit = True
        # A thread that has hung would keep the process alive for ever.
        ending = threading.Timer(_EXIT_WITHIN_S, _end_now, [self._failure])
        ending.daemon = True
        ending.start()


def _end_now(failure: DemurError) -> None:
    log.error("%s", failure)
    os._exit(1)


def _tls_options(tls: Tls | None) -> dict[str, Any]:
    if tls is None:
        return {}
    options: dict[str, Any] = {"ssl_certfile": tls.certificate, "ssl_keyfile": tls.key}
    if tls.client_ca:
        options |= {"ssl_ca_certs": str(tls.client_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
    return options


def _loaded_note(ensemble: Ensemble) -> str:
    """Says that a version has loaded, and how its engine chose to run it."""
    engine = ensemble.engine
    chosen = engine.chosen
    sentences = [
        f"Loaded {ensemble.name} version {ensemble.version}: {engine.members} members, "
        f"provider {engine.provider}, fan-out {engine.fanout}."
    ]
    if chosen.stacked:
        sentences.append("The members are stacked.")
    if chosen.batch_sizes:
        sizes = ", ".join(map(str, chosen.batch_sizes))
        sentences.append(f"The GPU runs batches of {sizes} rows.")
    if chosen.rows_on_cpu:
        sentences.append(
            f"Batches of up to {chosen.rows_on_cpu} run on the CPU, which was faster for them."
        )
    return " ".join(sentences)


def _load_report(registry: Registry, settings: Settings) -> LoadReport:
    notes = []
    if settings.engine.provider is Provider.AUTO and not gpus_present():
        notes.append("--provider auto found no GPU, and chose the CPU.")
    for name, served in registry.current.items():
        ensemble = served.ensemble
        notes += [f"--provider auto passed over a GPU. {why}" for why in ensemble.passed_over]
        if gpu := ensemble.outran:
            notes.append(f"--provider auto chose the CPU for {name}, since {gpu} was slower.")
        notes.append(_loaded_note(ensemble))
    problems = [str(registry.why_not_ready(name)) for name in registry.failures]
    return LoadReport(notes=list(dict.fromkeys(notes)), problems=problems)
