"""`demur serve` and `demur demo`, which take the same options."""

import inspect
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.cli.options import CudaGraphs, Devices, FanoutOption, ProviderOption, Tf32, device_list
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.errors import DemurError
from demur.server.settings import Settings, Tls


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


def _option(name: str, text: str, **limits: Any) -> Any:
    return Option(envvar=f"DEMUR_{name}", help=text, **limits)


def _settings(
    repository: Path,
    host: Annotated[
        str, _option("HOST", "The address to listen on. Beyond loopback, it needs a key.")
    ] = Settings.host,
    port: Annotated[int, _option("PORT", "0 takes a free one.", min=0, max=65535)] = Settings.port,
    workers: Annotated[
        int | None,
        _option("WORKERS", "Default: one a core for small models on the CPU, else 1.", min=1),
    ] = None,
    provider: ProviderOption = Provider.AUTO,
    fanout: FanoutOption = Fanout.AUTO,
    devices: Devices = "0",
    cuda_graphs: CudaGraphs = False,
    tf32: Tf32 = False,
    max_rows: Annotated[
        int, _option("MAX_ROWS", "Rows in one request.", min=1)
    ] = Settings.max_rows,
    max_body_mb: Annotated[
        int, _option("MAX_BODY_MB", "MiB in one request.", min=1)
    ] = Settings.max_body_bytes >> 20,
    request_memory_mb: Annotated[
        int, _option("REQUEST_MEMORY_MB", "MiB that a worker spends on answering.", min=1)
    ] = Settings.request_memory_bytes >> 20,
    max_queue_ms: Annotated[
        int, _option("MAX_QUEUE_MS", "Work that may wait for a model, before 503.", min=1)
    ] = Settings.max_queue_ms,
    journal: Annotated[
        str | None,
        _option(
            "JOURNAL", "Store every answer: sqlite:///FILE, postgresql://... or off.", metavar="URL"
        ),
    ] = None,
    adaptive: Annotated[
        bool, Option("--adaptive", envvar="DEMUR_ADAPTIVE", help="Adapt intervals to outcomes.")
    ] = False,
    keys: Annotated[
        Path | None, _option("KEYS", "Demand a key from `demur keys add`.", metavar="FILE")
    ] = None,
    no_keys: Annotated[
        bool, Option("--no-keys", envvar="DEMUR_NO_KEYS", help="Need no key beyond loopback.")
    ] = False,
    grpc_port: Annotated[
        int | None, _option("GRPC_PORT", "Also serve /v2 by gRPC.", min=0, max=65535)
    ] = None,
    tls_cert: Annotated[Path | None, _option("TLS_CERT", "A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _option("TLS_KEY", "Its PEM key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _option("TLS_CLIENT_CA", "Demand client certificates from it.")
    ] = None,
    log_format: Annotated[
        LogFormat, _option("LOG_FORMAT", "auto is text on a terminal, else JSON.")
    ] = LogFormat.AUTO,
    access_log: Annotated[
        bool, Option("--access-log", envvar="DEMUR_ACCESS_LOG", help="Log answered requests too.")
    ] = False,
    api_key: Annotated[str | None, Option(hidden=True)] = None,
) -> Settings:
    if api_key is not None:
        raise DemurError("Set DEMUR_API_KEY instead: other users can read a command line.")
    if any([tls_cert, tls_key, tls_client_ca]) and not (tls_cert and tls_key):
        raise DemurError("TLS needs both --tls-cert and --tls-key.")
    if journal is not None and not journal.strip():
        raise DemurError("--journal is empty. Give a URL, or `off`.")
    as_text = log_format is LogFormat.TEXT or (log_format is LogFormat.AUTO and sys.stderr.isatty())
    return Settings(
        repository=repository,
        host=host,
        port=port,
        workers=workers,
        engine=EngineOptions(provider, fanout, None, device_list(devices), cuda_graphs, tf32),
        max_rows=max_rows,
        max_body_bytes=max_body_mb * 2**20,
        request_memory_bytes=request_memory_mb * 2**20,
        max_queue_ms=max_queue_ms,
        journal=None if journal == "off" else journal,
        adaptive=adaptive,
        keys=keys,
        no_keys=no_keys,
        grpc_port=grpc_port,
        tls=Tls(tls_cert, tls_key, tls_client_ca) if tls_cert and tls_key else None,
        json_logs=not as_text,
        access_log=access_log,
    )


def _with_server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the options of `_settings` in place of the command's **options."""
    *own, _ = inspect.signature(command).parameters.values()
    _, *shared = inspect.signature(_settings).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {it.name: it.annotation for it in (*own, *shared)}
    return command


@_with_server_options
def serve(
    models: Annotated[Path, Argument(envvar="DEMUR_MODELS", help="Holds NAME/VERSION/.")] = Path(
        "models"
    ),
    **options: Any,
) -> None:
    """Serve every model in a repository. --keys or DEMUR_API_KEY demands a Bearer token."""
    from demur.transports.processes import launch

    launch.serve(_settings(models, **options))


@_with_server_options
def demo(**options: Any) -> None:
    """Serve the two bundled models, with a journal that lasts as long, and print requests."""
    from demur.cli import demo_requests
    from demur.transports.processes import launch

    options["workers"] = options["workers"] or 1
    with tempfile.TemporaryDirectory(prefix="demur-demo-") as directory:
        is_temporary = not options["journal"]
        if is_temporary:
            options["journal"] = f"sqlite:///{directory}/journal.db"
        settings = _settings(demo_requests.repository(), **options)
        settings = replace(settings, journal_is_temporary=is_temporary)
        launch.serve(settings, lambda url: demo_requests.show(url, settings.has_keys))
