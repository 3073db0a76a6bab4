"""A server at ten times its capacity, or for ten minutes.

Run: python -m benchmarks.strain overload, or python -m benchmarks.strain soak
"""

import argparse
import asyncio
import json
import resource
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from benchmarks import harness
from tests.support import onnx_members as members

_MODELS = Path(__file__).parents[1] / "models"
_OVERLOAD = 10
_SECONDS = 30


async def _offer(url: str, body: bytes, rate: float, pid: int) -> None:
    """Requests go out on schedule, answered or not, and are timed from when they were due."""
    head = (
        "POST /v1/models/wide/predict HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    waits: dict[int, list[float]] = defaultdict(list)

    async def call(due: float) -> None:
        port = int(url.rpartition(":")[2])
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        writer.write(head.encode() + body)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(reply.split(b"content-length:")[1].split()[0]))
        waits[int(reply.split()[1])].append(1000 * (time.monotonic() - due))
        idle.append((reader, writer))

    start = time.monotonic()
    memory = {}
    async with asyncio.TaskGroup() as calls:
        for index in range(int(rate * _SECONDS)):
            due = start + index / rate
            await asyncio.sleep(due - time.monotonic())
            calls.create_task(call(due))
            second = int(due - start)
            if second not in memory:
                memory[second] = harness.memory_mb(pid)
    lines = [
        [status, f"{len(ms) / _SECONDS:,.0f}", *np.percentile(ms, [50, 99]).round(1)]
        for status, ms in sorted(waits.items())
    ]
    print(
        harness.table(
            ["Status", "Replies a second", "Median latency, ms", "99th percentile, ms"], lines
        )
    )
    print(
        "Memory, MB:",
        ", ".join(f"{memory[second]:.0f} at {second} s" for second in (0, 10, 20, 29)),
    )


def overload(folder: Path) -> None:
    """The members are wide, so that this machine can offer ten times what it serves."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    members.bundle(members.mlps(16, 1024, 1024, 2), folder / "wide", "mean,logvar")
    body = json.dumps({"instances": members.normal_rows(64, 16).round(3).tolist()}).encode()
    with harness.demur_server("serve", folder, "--workers", 1) as (url, pid):
        capacity = harness.wrk(f"{url}/v1/models/wide/predict", body, 16, 10).per_second
        print(
            f"It serves {capacity:,.0f} requests a second, and is offered {_OVERLOAD} times that."
        )
        asyncio.run(_offer(url, body, _OVERLOAD * capacity, pid))


def soak(folder: Path) -> None:
    """Each minute has lone rows, batches with detail, bad requests, a scrape and a promotion."""
    model = shutil.copytree(_MODELS / "market", folder / "market")
    rows = [case["row"] for case in json.loads((model / "requests.json").read_text())]
    mix = (
        ({"instances": rows[:1]}, 35),
        ({"instances": rows * 16, "detail": True}, 5),
        ({"instances": rows * 4, "timeout_ms": 1000}, 10),
        ({"instances": [["bad"]]}, 10),
    )
    serve = ("serve", model, "--workers", 1, "--journal", f"sqlite:///{folder}/journal.db")
    lines = []
    requests = 0.0
    with harness.demur_server(*serve) as (url, pid):
        for minute in range(1, 11):
            promote = [*harness.DEMUR, "promote", model / str(1 + minute % 2)]
            subprocess.run(promote, check=True, stdout=subprocess.DEVNULL)
            for body, seconds in mix:
                load = harness.wrk(
                    f"{url}/v1/models/market/predict", json.dumps(body).encode(), 32, seconds
                )
                requests += load.per_second * seconds + load.refused
            harness.await_answer(f"{url}/metrics")
            lines.append([minute, f"{requests:,.0f}", f"{harness.memory_mb(pid):.0f}"])
    print(harness.table(["Minute", "Requests", "Memory, MB"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["overload", "soak"])
    with tempfile.TemporaryDirectory() as folder:
        {"overload": overload, "soak": soak}[parser.parse_args().kind](Path(folder))


if __name__ == "__main__":
    main()
