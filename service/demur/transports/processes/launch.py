"""Starts a server: checks its settings, opens its port, and runs one worker or a supervisor."""

import contextlib
import importlib.util
import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from demur.bundle import repository
from demur.engine.choices import ON_CPU, Provider
from demur.engine.cores import available_cores
from demur.engine.providers import gpus_present
from demur.errors import DemurError, JournalError
from demur.pipeline.ensemble import Ensemble
from demur.server import key_file
from demur.server.monitoring.logs import configure_logs
from demur.server.settings import Settings
from demur.server.shared_state import Roster, SharedState
from demur.transports.processes.supervisor import Supervisor
from demur.transports.processes.worker import LoadReport, Worker

_BACKLOG = 2048
_CAN_SUPERVISE = hasattr(socket, "send_fds")  # a supervisor passes connections to its workers
_MOST_WORKERS = 16
_SMALL_MODELS_BYTES = 32 * 2**20
_PYTHON_ROW_S = 5e-6  # to read, judge and write a row of a JSON batch

log = logging.getLogger(__name__)


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serves until SIGINT or SIGTERM. `on_ready` is given the server's URL once it has loaded."""
    configure_logs(settings.json_logs)
    _check_settings(settings)
    directories = repository.models(settings.repository)
    provider = settings.engine.provider
    workers = settings.workers
    if not workers:
        provider, workers = default_workers(directories, provider)
    engine = replace(
        settings.engine, provider=provider, threads=max(1, available_cores() // workers)
    )
    listener = _listen(settings.host, settings.port, "--port")
    scheme = "https" if settings.tls else "http"
    url = f"{scheme}://{settings.address(listener.getsockname()[1])}"
    grpc_port = settings.grpc_port
    if grpc_port is not None:
        # gRPC would share a port with another server in silence.
        with _listen(settings.host, grpc_port, "--grpc-port") as probe:
            grpc_port = probe.getsockname()[1]
    settings = replace(settings, workers=workers, engine=engine, grpc_port=grpc_port)

    roster = Roster(starting=True)

    def announce(report: LoadReport) -> None:
        roster.note_started()
        for note in report.notes:
            log.info("%s", note)
        for problem in report.problems:
            log.error("%s", problem)
        if grpc_port:
            log.info("gRPC listens on %s.", settings.address(grpc_port))
        state = "Not ready, but serving the other models" if report.problems else "Ready"
        log.info("%s at %s with %d worker(s).", state, url, workers)
        if on_ready:
            on_ready(url)

    with listener, _journal_held(settings) as settings:
        # A worker that loses its GPU ends, and only a supervisor can replace it.
        if workers == 1 and (_runs_on_cpu(provider) or not _CAN_SUPERVISE):
            Worker(settings, directories, SharedState(roster), announce).work([listener])
        else:
            Supervisor(settings, directories, roster, announce).work(listener)


def _runs_on_cpu(provider: Provider) -> bool:
    return provider is Provider.CPU or (provider is Provider.AUTO and not gpus_present())


def default_workers(directories: list[Path], provider: Provider) -> tuple[Provider, int]:
    """Chooses the provider and the number of workers, for a server that isn't told.

    Small models spend their time in Python, which only processes can spread over cores. Large ones
    fill the cores from threads, and each further worker would hold another copy, as it would on a
    GPU.
    """
    size = sum(file.stat().st_size for path in directories for file in path.glob("*.onnx"))
    workers = min(available_cores(), _MOST_WORKERS)
    if size > _SMALL_MODELS_BYTES or not _CAN_SUPERVISE:
        return provider, 1
    if _runs_on_cpu(provider):
        return provider, workers
    if provider is Provider.AUTO and _outrun_any_gpu(directories, workers):
        log.info(
            "--provider auto chose the CPU. These members are so quick that %d workers answer "
            "more rows than one could with a GPU. Give --workers 1 to let it use the GPU.",
            workers,
        )
        return Provider.CPU, workers
    return provider, 1


def _outrun_any_gpu(directories: list[Path], workers: int) -> bool:
    """Returns whether so many CPU workers beat one worker even if its members took no time."""
    try:
        row_times = (Ensemble(path, ON_CPU).engine.row_seconds for path in directories)
        return all((row_s + _PYTHON_ROW_S) / workers < _PYTHON_ROW_S for row_s in row_times)
    except DemurError:  # the worker will say why
        return False


def _check_settings(settings: Settings) -> None:
    """Refuses settings that would otherwise fail in each worker, with a traceback."""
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
    """Keeps SQLite's files open for as long as any worker may live, and leaves them as one file."""
    if not settings.journal:
        yield settings
        return
    from demur.journal import folder_notes
    from demur.journal.storage.database import Database

    with contextlib.closing(Database.open(settings.journal, create=True)) as database:
        if not database.sqlite:
            database.close()
        try:
            yield replace(settings, journal_identity=database.identity)
        finally:
            with contextlib.suppress(JournalError):
                folder_notes.update_all(database)  # for what came since the workers last looked
                database.checkpoint()


def _listen(host: str, port: int, flag: str) -> socket.socket:
    """Opens a listening socket. `flag` is the option that a refusal tells the user to change."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = str(error.strerror).split(" (")[0]
        raise DemurError(
            f"Can't listen on {host} port {port}: {reason}. Choose another {flag} or --host."
        ) from error
