"""Starts a server."""

import contextlib
import importlib.util
import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import replace

from demur.bundle import repository
from demur.engine.cores import available_cores
from demur.errors import DemurError, JournalError
from demur.server import key_file
from demur.server.monitoring.logs import configure_logs
from demur.server.settings import Settings
from demur.server.shared_state import Roster, SharedState
from demur.transports.processes.headcount import HANDS_OVER, default_workers, on_cpu
from demur.transports.processes.supervisor import Supervisor
from demur.transports.processes.worker import Loaded, Worker

_BACKLOG = 2048

log = logging.getLogger(__name__)


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Until SIGINT or SIGTERM. `on_ready` gets the server's URL."""
    configure_logs(settings.json_logs)
    _check(settings)
    directories = repository.models(settings.repository)
    provider, workers = settings.engine.provider, settings.workers
    if not workers:
        provider, workers = default_workers(directories, provider)
    engine = replace(
        settings.engine, provider=provider, threads=max(1, available_cores() // workers)
    )
    listener = _listen(settings.host, settings.port, "--port")
    url = f"{'https' if settings.tls else 'http'}://{settings.address(listener.getsockname()[1])}"
    grpc_port = settings.grpc_port
    if grpc_port is not None:
        # gRPC would share a port with another server in silence.
        with _listen(settings.host, grpc_port, "--grpc-port") as probe:
            grpc_port = probe.getsockname()[1]
    settings = replace(settings, workers=workers, engine=engine, grpc_port=grpc_port)

    roster = Roster(starting=True)

    def announce(loaded: Loaded) -> None:
        roster.note_started()
        for note in loaded.notes:
            log.info("%s", note)
        for problem in loaded.problems:
            log.error("%s", problem)
        if grpc_port:
            log.info("gRPC listens on %s.", settings.address(grpc_port))
        state = "Not ready, but serving the other models" if loaded.problems else "Ready"
        log.info("%s at %s with %d worker(s).", state, url, workers)
        if on_ready:
            on_ready(url)

    with listener, _journal_held(settings) as settings:
        # A worker that loses its GPU ends, and only a supervisor can replace it.
        if workers == 1 and (on_cpu(provider) or not HANDS_OVER):
            Worker(settings, directories, SharedState(roster), announce).work([listener])
        else:
            Supervisor(settings, directories, roster, announce).work(listener)


def _check(settings: Settings) -> None:
    """What would otherwise fail in each worker, with a traceback."""
    if settings.grpc_port is not None and not importlib.util.find_spec("grpc"):
        raise DemurError("--grpc-port needs Demur's extra `grpc`. Run `pip install grpcio`.")
    if settings.keys:
        key_file.read(settings.keys)
    if tls := settings.tls:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.client_ca)
            context.load_cert_chain(tls.certificate, tls.key, password="")
        except OSError as error:
            raise DemurError(
                f"The TLS files can't be used: {error.strerror}. Give PEM files, and a key with "
                "no passphrase that matches the certificate."
            ) from error


@contextlib.contextmanager
def _journal_held(settings: Settings) -> Iterator[Settings]:
    """SQLite's files stay open for as long as any worker may live, and are left as one file."""
    if not settings.journal:
        yield settings
        return
    from demur.journal.storage.database import Database

    with contextlib.closing(Database.open(settings.journal, True)) as database:
        if not database.sqlite:
            database.close()
        try:
            yield replace(settings, journal_identity=database.identity)
        finally:
            with contextlib.suppress(JournalError):
                database.checkpoint()


def _listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = str(error.strerror).split(" (")[0]
        raise DemurError(
            f"Can't listen on {host} port {port}: {reason}. Choose another {flag} or --host."
        ) from error
