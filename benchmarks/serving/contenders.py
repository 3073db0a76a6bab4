"""The servers in the comparison, each in every configuration worth trying."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.harness import DEMUR, free_port

from demur.engine.cores import available_cores

OURS = "Demur"
LIMIT = "Ceiling: an ASGI handler that does nothing"

_PEERS = Path(__file__).parent / "peers"
_PACKAGES = {
    "fastapi": ["fastapi", "uvicorn[standard]", "msgspec"],
    "evidently": ["evidently", "pandas<3"],  # it fails to import on later ones
    "mosec": ["mosec", "msgspec"],
    "mlserver": ["mlserver", "uvloop<0.22"],  # its workers fail on later ones
}


@dataclass(frozen=True)
class Contender:
    name: str
    settings: str
    url: str
    command: list[object]
    env: dict[str, object] = field(default_factory=dict)
    tensors: bool = False  # speaks the Open Inference Protocol
    takes_json: bool = True
    binary_url: str | None = None


def environment(root: Path, name: str) -> Path:
    """The bin directory of a peer's own virtual environment, built on first use."""
    if not (root / name / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", root / name], check=True)
        install = [root / name / "bin/pip", "install", "--quiet", "onnxruntime", *_PACKAGES[name]]
        subprocess.run(install, check=True)
        (root / name / "installed").touch()
    return root.absolute() / name / "bin"


def demur_server(models: Path) -> Contender:
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1/models/bench/predict"
    binary = f"http://127.0.0.1:{port}/v2/models/bench/infer"
    command = [*DEMUR, "serve", models, "--port", port]
    return Contender(OURS, "defaults", url, command, binary_url=binary)


def contenders(models: Path, graph: Path, environments: Path) -> Iterator[Contender]:
    yield demur_server(models)
    shared: dict[str, object] = {"GRAPH": graph, "PYTHONPATH": _PEERS}
    for workers in sorted({1, available_cores()}):
        yield from _fastapi(environment(environments, "fastapi"), workers, shared)
        for batch in (1, 32, 64):
            yield _mosec(environment(environments, "mosec"), workers, batch, shared)
        raw = _mosec(environment(environments, "mosec"), workers, 1, shared | {"RAW": 1})
        yield replace(raw, takes_json=False, binary_url=raw.url)
        for batch in (1, 64):
            yield _mlserver(environment(environments, "mlserver"), workers, batch, shared, graph)


def _fastapi(programs: Path, workers: int, env: dict[str, object]) -> Iterator[Contender]:
    for name, app, path in (
        ("FastAPI + msgspec", "app", "msgspec"),
        ("FastAPI + pydantic", "app", "pydantic"),
        (LIMIT, "nothing", ""),
    ):
        port = free_port()
        command = [
            programs / "uvicorn",
            f"with_fastapi:{app}",
            "--port",
            port,
            "--workers",
            workers,
        ]
        command += ["--no-access-log", "--no-proxy-headers", "--lifespan", "off"]
        root = f"http://127.0.0.1:{port}"
        binary = None if path == "pydantic" else f"{root}/raw"
        yield Contender(name, f"{workers}w", f"{root}/{path}", command, env, binary_url=binary)


def _mosec(programs: Path, workers: int, batch: int, env: dict[str, object]) -> Contender:
    port = free_port()
    command = [programs / "python", _PEERS / "with_mosec.py", "--address", "127.0.0.1"]
    command += ["--port", port, "--log-level", "error"]
    url = f"http://127.0.0.1:{port}/inference"
    env = env | {"WORKERS": workers, "BATCH": batch}
    return Contender("mosec", f"{workers}w, batch {batch}", url, command, env)


def _mlserver(
    programs: Path, workers: int, batch: int, env: dict[str, object], graph: Path
) -> Contender:
    port = free_port()
    folder = graph.parent / f"mlserver-{port}"
    folder.mkdir()
    server = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "debug": False}
    server |= {"metrics_endpoint": None, "parallel_workers": 0 if workers == 1 else workers}
    model: dict[str, object] = {"name": "bench", "implementation": "with_mlserver.Predict"}
    if batch > 1:
        model |= {"max_batch_size": batch, "max_batch_time": 0.001}
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(model))
    url = f"http://127.0.0.1:{port}/v2/models/bench/infer"
    command = [programs / "mlserver", "start", folder]
    return Contender("MLServer", f"{workers}w, batch {batch}", url, command, env, tensors=True)
