"""What the worst legal requests do to halts, other models and memory, and how a hang ends.

Run: python -m benchmarks.neighbours
"""

import argparse
import contextlib
import http.client
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness, journals, worst_requests
from benchmarks.worst_requests import Kind
from tests.support import grpc_calls

_LONE_ROW = json.dumps({"instances": [worst_requests.ROWS["trade"]]}).encode()
_WHY = json.dumps({"why": "a drill"}).encode()
_GRPC_STATUSES = {"OK": 200, "RESOURCE_EXHAUSTED": 413, "UNAVAILABLE": 503}
_RETRY_AFTER_S, _HALTS = 1, 3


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
        unbuffered, start = os.environ | {"PYTHONUNBUFFERED": "1"}, time.monotonic()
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
    size = kind.most
    while (status := server.send(kind, body := kind.body(size))) == 413:
        size = min(size - 1, int(size * 0.9))
    assert status == 200, f"{kind.name}: alone, it got {status}"
    return size, body


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    work(*arguments)
    return time.monotonic() - start


def beside(server: Server, kind: Kind, callers: int) -> list[object]:
    for stored in kind.stored():
        assert server.post(kind.model, "predict", stored) == 200
    size, body = _largest_legal(server, kind)
    stop, statuses, unread = threading.Event(), list[int | str](), contextlib.ExitStack()

    def flood() -> None:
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

    def answered(model: str, route: str, sent: bytes) -> None:
        assert (status := server.post(model, route, sent)) == 200, f"{route} got {status}"

    def longest_wait() -> float:
        waits = []
        while not stop.wait(0.02):
            waits.append(_seconds(answered, "neighbour", "predict", _LONE_ROW))
        return max(waits)

    by_route, by_command = [], []
    with unread, ThreadPoolExecutor(callers + 1) as pool:
        lone_rows = pool.submit(longest_wait)
        floods = [pool.submit(flood) for _ in range(callers)]
        try:
            for _ in range(_HALTS):
                time.sleep(1)
                by_route.append(_seconds(answered, kind.model, "halt", _WHY))
                answered(kind.model, "resume", _WHY)
                time.sleep(1)
                by_command.append(server.halt_by_command(kind.model))
                answered(kind.model, "resume", _WHY)
        finally:
            stop.set()
        for each in floods:
            each.result()
    peak = max(harness.memory_mb(pid, "VmHWM") for pid in server.workers())
    counted = sorted(Counter(map(str, statuses)).items())
    return [
        kind.name,
        f"{size:,}",
        ", ".join(f"{count} x {status}" for status, count in counted),
        *(f"{seconds:.2f}" for seconds in (lone_rows.result(), max(by_route), max(by_command))),
        f"{peak:.0f}",
    ]


def hang(models: Path, journal: str) -> str:
    with _served(models, journal, workers=2) as server:
        frozen = server.workers()[0]
        os.kill(frozen, signal.SIGSTOP)
        start, waits = time.monotonic(), []
        while frozen in server.workers():
            sent = time.monotonic()
            assert server.post("neighbour", "predict", _LONE_ROW) == 200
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
    kinds = [kind for kind in worst_requests.kinds() if asked.only in kind.name]
    header = ["Request", "Size", "Replies", "Lone row, s", "Halt by route, s"]
    header += ["Halt by command, s", "Peak, MB"]
    with tempfile.TemporaryDirectory() as folder:
        models = Path(folder, "models")
        worst_requests.make_models(models)
        for database in asked.database:
            print(f"\n{journals.NAMES[database]}\n\n{harness.table(header, [])}")
            for kind in kinds:
                with (
                    journals.of_kind(database) as new_journal,
                    _served(models, new_journal(), asked.workers) as server,
                ):
                    print(harness.table_line(beside(server, kind, asked.callers)), flush=True)
            if not asked.only:
                with journals.of_kind(database) as new_journal:
                    print(f"\n{hang(models, new_journal())}")


if __name__ == "__main__":
    main()
