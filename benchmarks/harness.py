"""Starts servers on loopback, loads them with wrk, and times calls."""

import contextlib
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true", "OPENBLAS_NUM_THREADS": "1"}
DEMUR = [sys.executable, "-m", "demur"]
JSON = {"content-type": "application/json"}
TEXT_LENGTH = "inference-header-content-length"

_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Inference-Header-Content-Length"] = os.getenv("TEXT")
wrk.body = io.open(os.getenv("BODY")):read("*a")
function done(summary, latency)
  local e = summary.errors
  print("RESULT", summary.requests, summary.duration, e.status,
    e.connect + e.read + e.write + e.timeout, latency:percentile(50), latency:percentile(99))
end
"""


@dataclass(frozen=True)
class Load:
    per_second: float  # answers with status 200
    refused: int
    broken: int
    median_ms: float
    p99_ms: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def started(
    command: Sequence[object], env: Mapping[str, object] | None = None, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    variables = os.environ | QUIET | {name: str(value) for name, value in (env or {}).items()}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        list(map(str, command)), env=variables, cwd=cwd, start_new_session=True, **quiet
    )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def await_answer(url: str, body: bytes | None = None, text: int | None = None) -> httpx.Response:
    headers = JSON | {"connection": "close"} | ({TEXT_LENGTH: str(text)} if text else {})
    deadline = time.monotonic() + 120
    with httpx.Client(trust_env=False, headers=headers) as client:
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                response = client.request("POST" if body else "GET", url, content=body)
                if response.status_code == 200:
                    return response
            time.sleep(0.02)
    raise SystemExit(f"{url} never answered 200.")


@contextlib.contextmanager
def demur_server(*arguments: object) -> Iterator[tuple[str, int]]:
    """Its URL and process id, once it is ready."""
    port = free_port()
    with started([*DEMUR, *arguments, "--port", port]) as process:
        await_answer(f"http://127.0.0.1:{port}/health/ready")
        yield f"http://127.0.0.1:{port}", process.pid


def wrk(url: str, body: bytes, connections: int, seconds: int, text: int | None = None) -> Load:
    """With `text`, so many bytes of the body are JSON, and binary tensors follow."""
    with tempfile.TemporaryDirectory() as directory:
        script, payload = Path(directory, "post.lua"), Path(directory, "body.json")
        script.write_text(_SCRIPT)
        payload.write_bytes(body)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        env = os.environ | {"BODY": str(payload)} | ({"TEXT": str(text)} if text else {})
        printed = subprocess.check_output([*command, "-s", script, url], env=env, text=True)
    requests, micros, refused, broken, median, p99 = map(float, printed.split("RESULT")[1].split())
    rate = (requests - refused) / micros * 1e6
    return Load(rate, int(refused), int(broken), median / 1000, p99 / 1000)


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """VmHWM is the peak."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def interleaved(
    work: Mapping[str, Callable[[], object]], seconds: float = 3, turn: float = 0.01
) -> dict[str, float]:
    """The median seconds of each call. They take turns, so that drift affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, call in work.items():
            call()
            end = time.perf_counter() + turn
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(map(table_line, lines))


def table_line(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"
