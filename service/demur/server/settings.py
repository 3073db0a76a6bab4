"""How a server runs."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, SecretStr

from demur.engine.choices import EngineOptions
from demur.errors import DemurError


class Tls(BaseModel):
    certificate: Path
    key: Path
    client_ca: Path | None = None


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    repository: Path
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int | None = None  # None leaves it to the models and the cores
    engine: EngineOptions = EngineOptions()
    api_key: SecretStr | None = None
    max_body_bytes: int = 32 * 2**20
    max_rows: int = 10_000
    max_queue_ms: int = 2000
    grpc_port: int | None = None
    tls: Tls | None = None
    json_logs: bool = True
    access_log: bool = False
    journal: SecretStr | None = None
    journal_identity: tuple[int, int] | None = None  # of the SQLite files that were opened first
    adaptive: bool = False

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def api_key_from_environment() -> SecretStr | None:
    key = os.environ.get("DEMUR_API_KEY")
    if key is not None and not key.strip():
        raise DemurError("DEMUR_API_KEY is empty. Give it a value, or unset it to serve openly.")
    return SecretStr(key.strip()) if key else None
