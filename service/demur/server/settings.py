"""How a server runs. The command line, its variables and Ray all take their defaults from here."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path

from demur.engine.choices import EngineOptions
from demur.errors import DemurError, LimitError, quoted


def is_loopback(host: str) -> bool:
    """Returns whether only this machine can reach a host.

    No name is looked up, since whoever owns a name decides where it leads.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def _api_key_from_environment() -> str | None:
    key = os.environ.get("DEMUR_API_KEY")
    if key is None:
        return None
    if not key.strip():
        raise DemurError("DEMUR_API_KEY is empty. Give it a value, or unset it.")
    return key.strip()


@dataclass(frozen=True)
class Tls:
    """The PEM files for TLS. With `client_ca`, every caller must show a certificate from it."""

    certificate: Path
    key: Path
    client_ca: Path | None = None


@dataclass(frozen=True)
class Settings:
    """A server's settings. Those that would be unsafe together are refused."""

    repository: Path
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int | None = None  # None leaves it to the models and the cores
    engine: EngineOptions = field(default_factory=EngineOptions)
    api_key: str | None = field(default_factory=_api_key_from_environment, repr=False)
    keys: Path | None = None
    no_keys: bool = False  # lets it listen beyond loopback with neither kind of key
    max_body_bytes: int = 32 * 2**20
    request_memory_bytes: int = 512 * 2**20
    max_rows: int = 10_000
    max_queue_ms: int = 2000
    grpc_port: int | None = None
    tls: Tls | None = None
    json_logs: bool = True
    access_log: bool = False
    journal: str | None = field(default=None, repr=False)  # it may hold a password
    journal_identity: tuple[int, int] | None = None  # of the SQLite files that were opened first
    journal_is_temporary: bool = False  # the demo's, which ends with the server
    journal_is_off: bool = False  # by choice, and not for lack of a setting
    adaptive: bool = False
    banner: Path | None = None  # whose text the page shows, as it stands at each moment

    def __post_init__(self) -> None:
        if self.keys is None and os.environ.get("DEMUR_KEYS") == "":
            raise DemurError("DEMUR_KEYS is empty. Give it a file, or unset it.")
        if not (self.loopback_only or self.has_keys or self.no_keys):
            raise DemurError(
                f"The host {quoted(self.host)} isn't loopback, so without a key anyone who can "
                "reach it could read cases and end stops. Set DEMUR_API_KEY, or give --keys "
                "(DEMUR_KEYS) a file from `demur keys add`. If something else keeps strangers "
                "out, give --no-keys (DEMUR_NO_KEYS=1)."
            )
        if self.adaptive and not self.journal:
            raise DemurError(
                "`adaptive` learns from outcomes, so it needs --journal or DEMUR_JOURNAL."
            )

    @property
    def queue_s(self) -> float:
        return self.max_queue_ms / 1000

    @property
    def uses_journal_notes(self) -> bool:
        """Whether it refuses a model whose halts, stops or limits are in another journal.

        The port 0 is a new one at each start, so that server takes no other's place.
        """
        return bool(self.port) and not (self.journal_is_off or self.journal_is_temporary)

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.keys)

    @property
    def loopback_only(self) -> bool:
        return is_loopback(self.host)

    def address(self, port: int) -> str:
        """Returns the host with this port, as a URL spells them."""
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def too_many_rows(max_rows: int) -> LimitError:
    """Returns the refusal of a request that holds more rows than `Settings.max_rows`."""
    return LimitError(
        f"A request may hold at most {max_rows:,} rows. Send them in parts, or raise --max-rows."
    )
