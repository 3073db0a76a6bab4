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
    port: Annotated[
        int, _option("PORT", "The port. With 0, the server takes a free one.", min=0, max=65535)
    ] = Settings.port,
    workers: Annotated[
        int | None,
        _option(
            "WORKERS",
            "The number of worker processes. By default there is one for each core, up to "
            "16, but only one on a GPU or if the members total over 32 MiB.",
            min=1,
        ),
    ] = None,
    provider: ProviderOption = Provider.AUTO,
    fanout: FanoutOption = Fanout.AUTO,
    devices: Devices = "0",
    cuda_graphs: CudaGraphs = False,
    tf32: Tf32 = False,
    max_rows: Annotated[
        int, _option("MAX_ROWS", "The most rows, or outcomes, in one request.", min=1)
    ] = Settings.max_rows,
    max_body_mb: Annotated[
        int,
        _option(
            "MAX_BODY_MB",
            "The most MiB in one request, also after gzip or deflate is undone.",
            min=1,
        ),
    ] = Settings.max_body_bytes >> 20,
    request_memory_mb: Annotated[
        int,
        _option(
            "REQUEST_MEMORY_MB",
            "The MiB that a worker may spend on answering. One request may take three "
            "quarters of it.",
            min=1,
        ),
    ] = Settings.request_memory_bytes >> 20,
    max_queue_ms: Annotated[
        int,
        _option(
            "MAX_QUEUE_MS",
            "The milliseconds that a request may wait in any one queue, before it gets 503.",
            min=1,
        ),
    ] = Settings.max_queue_ms,
    journal: Annotated[
        str | None,
        _option(
            "JOURNAL",
            "Store every answer in this journal: sqlite:///FILE, postgresql://... or off.",
            metavar="URL",
        ),
    ] = None,
    adaptive: Annotated[
        bool,
        Option(
            "--adaptive",
            envvar="DEMUR_ADAPTIVE",
            help="Adapt intervals to the outcomes that you report. This needs a journal.",
        ),
    ] = False,
    keys: Annotated[
        Path | None,
        _option(
            "KEYS",
            "Require one of the named keys in this file, which `demur keys add` writes.",
            metavar="FILE",
        ),
    ] = None,
    no_keys: Annotated[
        bool,
        Option(
            "--no-keys",
            envvar="DEMUR_NO_KEYS",
            help="Start without a key beyond loopback, where something else keeps strangers out.",
        ),
    ] = False,
    grpc_port: Annotated[
        int | None,
        _option(
            "GRPC_PORT", "Also serve the /v2 protocol by gRPC, on this port.", min=0, max=65535
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        _option("TLS_CERT", "Turn on TLS for HTTP and gRPC, with this certificate chain in PEM."),
    ] = None,
    tls_key: Annotated[
        Path | None, _option("TLS_KEY", "The private key of --tls-cert, in PEM.")
    ] = None,
    tls_client_ca: Annotated[
        Path | None,
        _option(
            "TLS_CLIENT_CA", "Require client certificates from the authority in this PEM file."
        ),
    ] = None,
    log_format: Annotated[
        LogFormat,
        _option(
            "LOG_FORMAT", "The form of the log. auto is text on a terminal, and JSON elsewhere."
        ),
    ] = LogFormat.AUTO,
    access_log: Annotated[
        bool,
        Option(
            "--access-log",
            envvar="DEMUR_ACCESS_LOG",
            help="Log every request with its id. Otherwise only failed ones are logged, up to "
            "100 a second.",
        ),
    ] = False,
    banner: Annotated[
        Path | None,
        _option(
            "BANNER",
            "Show this file's text at the top of /ui, as to mark a server that isn't live.",
            metavar="FILE",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
    api_key: Annotated[str | None, Option(hidden=True)] = None,
) -> Settings:
    """Builds a server's settings. Its parameters are the options that both commands take."""
    if api_key is not None:
        raise DemurError("Set DEMUR_API_KEY instead: other users can read a command line.")
    tls = None
    if tls_cert and tls_key:
        tls = Tls(certificate=tls_cert, key=tls_key, client_ca=tls_client_ca)
    elif tls_cert or tls_key or tls_client_ca:
        raise DemurError("TLS needs both --tls-cert and --tls-key.")
    if journal is not None and not journal.strip():
        raise DemurError("--journal is empty. Give a URL, or `off`.")
    as_text = log_format is LogFormat.TEXT or (log_format is LogFormat.AUTO and sys.stderr.isatty())
    return Settings(
        repository=repository,
        host=host,
        port=port,
        workers=workers,
        engine=EngineOptions(
            provider=provider,
            fanout=fanout,
            devices=device_list(devices),
            cuda_graphs=cuda_graphs,
            tf32=tf32,
        ),
        max_rows=max_rows,
        max_body_bytes=max_body_mb * 2**20,
        request_memory_bytes=request_memory_mb * 2**20,
        max_queue_ms=max_queue_ms,
        journal=None if journal == "off" else journal,
        journal_is_off=journal == "off",
        adaptive=adaptive,
        keys=keys,
        no_keys=no_keys,
        grpc_port=grpc_port,
        tls=tls,
        json_logs=not as_text,
        access_log=access_log,
        banner=banner,
    )


def _with_server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the options of `_settings` in place of the command's **options."""
    *arguments, _options = inspect.signature(command).parameters.values()
    _repository, *server_options = inspect.signature(_settings).parameters.values()
    parameters = [*arguments, *server_options]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@_with_server_options
def serve(
    models: Annotated[
        Path,
        Argument(envvar="DEMUR_MODELS", help="The folder that holds NAME/VERSION/, or one model."),
    ] = Path("models"),
    **options: Any,
) -> None:
    """Serve every model in a folder, each at its current version.

    With --keys, or with a key in the variable DEMUR_API_KEY, callers need a Bearer token.
    """
    from demur.transports.processes import launch

    launch.serve(_settings(models, **options))


@_with_server_options
def demo(**options: Any) -> None:
    """Serve the two demo models, and print requests to try.

    Unless you name a journal, the demo keeps a temporary one until it stops.
    """
    from demur.cli import demo_requests
    from demur.transports.processes import launch

    options["workers"] = options["workers"] or 1
    with tempfile.TemporaryDirectory(prefix="demur-demo-") as directory:
        is_temporary = not options["journal"]
        if is_temporary:
            options["journal"] = f"sqlite:///{directory}/journal.db"
        options["banner"] = options["banner"] or demo_requests.write_banner(Path(directory))
        settings = _settings(demo_requests.repository(), **options)
        settings = replace(settings, journal_is_temporary=is_temporary)
        launch.serve(settings, lambda url: demo_requests.show(url, settings.has_keys))
