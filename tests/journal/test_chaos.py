"""Faults in a seeded order, thrown at a real server under load."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from support.commands import run
from support.outcomes import SURE, trip
from support.server import Server, raw_request, read_reply, until

SEED = int(os.environ.get("CHAOS_SEED", "0"))
# A model, its rows, and the status that they get from a server that is well.
REQUESTS = [
    ("sorter", [SURE], 200),
    ("sorter", [SURE] * 40, 200),
    ("sorter/versions/2", [SURE], 200),
    ("gauge", [SURE], 200),
    ("mixed", [[1.0, "north"]], 200),
    ("mixed", [[1.0, "\ud83d"]], 422),
    ("sorter", [[1e39, 0, 0]], 422),
    ("sorter", [SURE, [0]], 422),
]


@dataclass
class Exchange:
    id: str
    model: str
    expected: int
    status: int
    reply: dict


class Load:
    def __init__(self, server):
        self.server = server
        self.exchanges = []
        self.done = threading.Event()
        self.killed = self.killing = 0

    def call(self, seed):
        """On raw sockets, where a second reply would be read as the next request's."""
        chance = random.Random(seed)
        ids = (f"{seed}-{number}" for number in itertools.count())
        while not self.done.is_set():
            killed = self.killed
            with self.server.connect() as connection, connection.makefile("rb") as file:
                with contextlib.suppress(ConnectionError):
                    for id in itertools.islice(ids, chance.randint(1, 10)):
                        self._exchange(connection, file, id, chance)
                    connection.shutdown(socket.SHUT_WR)
                    assert file.read() == b""
                    continue
                assert self.killing > killed, "a connection broke, and no worker was killed"

    def _exchange(self, connection, file, id, chance):
        model, rows, expected = chance.choice(REQUESTS)
        body = {"instances": rows, "id": id} | chance.choice([{}, {}, {"timeout_ms": 200}])
        connection.sendall(raw_request(model, json.dumps(body).encode()))
        status, content = read_reply(file)
        self.exchanges.append(Exchange(id, model, expected, status, json.loads(content)))

    def count(self, status, since):
        return sum(exchange.status == status for exchange in self.exchanges[since:])

    def wait_for(self, status):
        seen = len(self.exchanges)
        until(lambda: self.count(status, seen) >= 20)

    def kill_a_worker(self, chance):
        workers = self.server.workers()
        self.killing += 1
        victim = chance.choice(workers)
        os.kill(victim, signal.SIGKILL)
        until(lambda: len(set(self.server.workers()) - {victim}) == len(workers))
        self.killed += 1


def test_each_request_gets_one_reply_and_a_stopped_model_never_trades(
    models, new_journal, request, tmp_path
):
    root = shutil.copytree(models, tmp_path / "models")
    url = new_journal()
    chance = random.Random(SEED)

    def lose_the_database():
        if url.startswith("postgres"):
            with request.getfixturevalue("postgres").frozen(url):
                # Where all that waited had deadlines, new connections answer before any 503.
                seen = len(load.exchanges)
                until(lambda: load.count(503, seen) or load.count(200, seen) >= 20)
            return
        file = Path(url.removeprefix("sqlite:///"))
        os.link(file, tmp_path / "kept")
        file.unlink()
        load.kill_a_worker(chance)
        load.wait_for(503)
        os.link(tmp_path / "kept", file)

    def delete_a_member():
        member = root / "sorter/2/member_0.onnx"
        content = member.read_bytes()
        member.unlink()
        load.wait_for(200)
        member.write_bytes(content)

    def save_the_manifest_again():
        manifest = root / "sorter/2/manifest.json"
        (tmp_path / "saved").write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
        (tmp_path / "saved").replace(manifest)
        load.kill_a_worker(chance)

    faults = [lose_the_database, delete_a_member, save_the_manifest_again]
    with Server("serve", root, "--journal", url, workers=2) as server, ThreadPoolExecutor() as pool:
        trip(server)
        load = Load(server)
        callers = [pool.submit(load.call, 10 * SEED + caller) for caller in range(6)]
        try:
            for fault in chance.sample(faults, len(faults)):
                load.wait_for(200)
                fault()
            until(lambda: server.log.count("Starting another") == load.killed)
            load.wait_for(200)
        finally:
            load.done.set()
            for caller in callers:
                caller.result()
    assert "Traceback" not in server.log
    answered = [exchange for exchange in load.exchanges if exchange.status == 200]
    assert all(exchange.status in (exchange.expected, 503, 504) for exchange in load.exchanges)
    assert all(exchange.reply["id"] == exchange.id for exchange in answered)
    decided = {
        (exchange.model, row["decision"])
        for exchange in answered
        for row in exchange.reply["predictions"]
    }
    assert ("gauge", "trade") in decided
    assert {decision for model, decision in decided if "sorter" in model} == {"abstain"}
    run("journal", "export", "sorter", "--out", tmp_path / "all.parquet", "--journal", url)
    stored = set(pd.read_parquet(tmp_path / "all.parquet").id)
    assert {exchange.id for exchange in answered if "sorter" in exchange.model} <= stored
