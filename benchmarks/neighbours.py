"""What the worst legal requests do to halts, other models and memory, and how a hang ends.

Run: python -m benchmarks.neighbours
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmarks import harness, journals, worst_requests
from benchmarks.worst_requests import Kind
from tests.support import grpc_calls

_LONE_ROW = json.dumps({"instances": [worst_requests.ROWS["trade"]]}).encode()
_VALUES = np.array([worst_requests.ROWS["trade"]], "<f4")
_LONE_MESSAGE = grpc_calls.message("neighbour", "FP32", _VALUES.shape, _VALUES.tobytes())
_WHY = json.dumps({"why": "a drill"}).encode()
_GRPC_STATUSES = {"OK": 200, "RESOURCE_EXHAUSTED": 413, "UNAVAILABLE": 503}
_RETRY_AFTER_S = 1
_HALTS = 3
# For four models, since one may take only part of a worker's memory.
_MIXED = (
    "Rows, each with 16 long keys",
    "1,000 features as JSON",
    "A noisy PNG by gRPC, by its side",
    "A page of the largest cases",
)


@dataclass(frozen=True)
class Server:
    port: int
    grpc_port: int
    pid: int
    journal: str

    def post(self, model: str, route: str, body: bytes, **headers: str) -> int:
        with contextlib.closing(self.sent(model, route, body, headers)) as connection:
            reply = connection.getresponse()
            reply.read()
            return reply.status

    def require(self, model: str, route: str, body: bytes) -> None:
        status = self.post(model, route, body)
        assert status == 200, f"{route} got {status}"

    def sent(
        self, model: str, route: str, body: bytes, headers: dict[str, str]
    ) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.suppress(ConnectionError):  # a refusal may come before the body's end
            method = "POST" if body else "GET"
            connection.request(method, f"/v1/models/{model}/{route}", body, headers)
        return connection

    def send(self, kind: Kind, body: bytes) -> int | str:
        if kind.route != "grpc":
            return self.post(kind.model, kind.route, body, **kind.headers)
        with grpc_calls.channel(self.grpc_port) as channel:
            status = grpc_calls.infer(channel, body)
        return _GRPC_STATUSES.get(status, status)

    def halt_by_command(self, model: str) -> float:
        """The seconds until it says that the model is halted."""
        command = [*harness.DEMUR, "halt", model, "--why", "a drill", "--journal", self.journal]
        unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=unbuffered) as halting:
            assert b"is halted" in halting.stdout.readline()
            seconds = time.monotonic() - start
        assert halting.returncode == 0
        return seconds

    def workers(self) -> list[int]:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        spawned = [pid for pid in children if "spawn_main" in _command_line(pid)]
        return list(map(int, spawned)) or [self.pid]


def _command_line(pid: str) -> str:
    return Path(f"/proc/{pid}/cmdline").read_text()


@contextlib.contextmanager
def _served(models: Path, journal: str, workers: int) -> Iterator[Server]:
    grpc_port = harness.free_port()
    options = ("--journal", journal, "--workers", workers, "--grpc-port", grpc_port)
    with harness.demur_server("serve", models, *options) as (url, pid):
        yield Server(int(url.rpartition(":")[2]), grpc_port, pid, journal)


def _largest_legal(server: Server, kind: Kind) -> tuple[int, bytes]:
    for stored in kind.stored():
        server.require(kind.model, "predict", stored)
    size = kind.most
    while True:
        body = kind.body(size)
        status = server.send(kind, body)
        if status != 413:
            break
        size = min(size - 1, int(size * 0.9))
    assert status == 200, f"{kind.name}: alone, it got {status}"
    return size, body


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    work(*arguments)
    return time.monotonic() - start


def _flood(server: Server, kind: Kind, body: bytes, callers: int, parent: Connection) -> None:
    """Until the parent says so. It then gets the statuses."""
    stop = threading.Event()
    statuses = list[int | str]()
    unread = contextlib.ExitStack()

    def keep_sending() -> None:
        while not stop.is_set():
            if not kind.reads_replies:
                connection = server.sent(kind.model, kind.route, body, kind.headers)
                unread.callback(connection.close)
                status: int | str = unread.enter_context(connection.getresponse()).status
            else:
                status = server.send(kind, body)
            statuses.append(status)
            if status != 200:
                stop.wait(_RETRY_AFTER_S)

    with unread, ThreadPoolExecutor(callers) as pool:
        sending = [pool.submit(keep_sending) for _ in range(callers)]
        try:
            parent.send("begun")
            parent.recv()
        finally:
            stop.set()
        for each in sending:
            each.result()
    parent.send(statuses)


@contextlib.contextmanager
def flooded(server: Server, kind: Kind, body: bytes, callers: int) -> Iterator[Counter[str]]:
    """From another process, whose threads can't hold up those that measure.

    The statuses are counted when the last request has ended, at the end of the block.
    """
    spawn = multiprocessing.get_context("spawn")
    statuses = Counter[str]()
    ours, theirs = spawn.Pipe()
    portable = replace(kind, body=bytes, stored=tuple)
    process = spawn.Process(target=_flood, args=(server, portable, body, callers, theirs))
    process.start()
    theirs.close()
    ours.recv()
    try:
        yield statuses
    finally:
        ours.send("stop")
        statuses.update(map(str, ours.recv()))
        process.join()


@contextlib.contextmanager
def lone_rows(server: Server) -> Iterator[list[float]]:
    """The waits of another model's rows, by HTTP and gRPC in turn, for as long as the block."""
    stop = threading.Event()
    waits = list[float]()

    def by_grpc() -> None:
        status = grpc_calls.infer(channel, _LONE_MESSAGE)
        assert status == "OK", f"gRPC got {status}"

    def keep_asking() -> None:
        while not stop.wait(0.02):
            waits.append(_seconds(server.require, "neighbour", "predict", _LONE_ROW))
            waits.append(_seconds(by_grpc))

    with grpc_calls.channel(server.grpc_port) as channel, ThreadPoolExecutor(1) as pool:
        by_grpc()
        asking = pool.submit(keep_asking)
        try:
            yield waits
        finally:
            stop.set()
        asking.result()


class Strain(NamedTuple):
    """The waits are the longest, in seconds."""

    lone_row: float
    halt_by_route: float
    halt_by_command: float
    statuses: Counter[str]


def beside(server: Server, loads: Sequence[tuple[Kind, bytes]], callers: int) -> Strain:
    """With so many callers for each kind."""
    model = loads[0][0].model
    by_route = []
    by_command = []
    with lone_rows(server) as waits, contextlib.ExitStack() as floods:
        counts = [floods.enter_context(flooded(server, *load, callers)) for load in loads]
        for _ in range(_HALTS):
            time.sleep(1)
            by_route.append(_seconds(server.require, model, "halt", _WHY))
            server.require(model, "resume", _WHY)
            time.sleep(1)
            by_command.append(server.halt_by_command(model))
            server.require(model, "resume", _WHY)
    return Strain(max(waits), max(by_route), max(by_command), sum(counts, Counter[str]()))


def figures(server: Server, kinds: Sequence[Kind], callers: int) -> list[str]:
    """Those of one caller for each kind, and then those of all the callers."""
    sizes, bodies = zip(*(_largest_legal(server, kind) for kind in kinds), strict=True)
    loads = list(zip(kinds, bodies, strict=True))
    one, many = beside(server, loads, 1), beside(server, loads, callers // len(kinds))
    peak = max(harness.memory_mb(pid, "VmHWM") for pid in server.workers())
    return [
        f"{sizes[0]:,}" if len(kinds) == 1 else "",
        f"{one.lone_row:.2f}, {many.lone_row:.2f}",
        f"{one.halt_by_route:.2f}, {many.halt_by_route:.2f}",
        f"{one.halt_by_command:.2f}, {many.halt_by_command:.2f}",
        *(_in_words(strain.statuses) for strain in (one, many)),
        f"{peak:.0f}",
    ]


def _in_words(statuses: Counter[str]) -> str:
    return ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))


def hang(models: Path, journal: str) -> str:
    with _served(models, journal, workers=2) as server:
        frozen = server.workers()[0]
        os.kill(frozen, signal.SIGSTOP)
        start = time.monotonic()
        waits = []
        while frozen in server.workers():
            sent = time.monotonic()
            server.require("neighbour", "predict", _LONE_ROW)
            waits.append(time.monotonic() - sent)
        return (
            f"A frozen worker was killed after {time.monotonic() - start:.1f} s. Meanwhile all "
            f"{len(waits):,} new connections were answered, the slowest in {max(waits):.2f} s."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Part of the name of a kind.")
    journals.add_option(parser)
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--workers", type=int, default=1)
    asked = parser.parse_args()
    kinds = worst_requests.kinds()
    trials = {kind.name: [kind] for kind in kinds}
    trials["Four kinds at once"] = [kind for kind in kinds if kind.name in _MIXED]
    trials = {name: trial for name, trial in trials.items() if asked.only in name}
    header = ["Request", "Size", "Lone row, s", "Halt by route, s", "Halt by command, s"]
    header += ["Replies to one", "Replies to all", "Peak, MiB"]
    with tempfile.TemporaryDirectory() as folder:
        models = Path(folder, "models")
        worst_requests.make_models(models)
        for database in asked.database:
            print(f"\n{journals.NAMES[database]}\n\n{harness.table(header, [])}")
            for name, trial in trials.items():
                with (
                    journals.of_kind(database) as new_journal,
                    _served(models, new_journal(), asked.workers) as server,
                ):
                    line = [name, *figures(server, trial, asked.callers)]
                print(harness.table_line(line), flush=True)
            if not asked.only:
                with journals.of_kind(database) as new_journal:
                    print(f"\n{hang(models, new_journal())}")


if __name__ == "__main__":
    main()
