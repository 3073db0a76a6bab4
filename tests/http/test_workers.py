import asyncio
import os
import re
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest

from demur.engine.choices import Provider
from demur.server import batcher, health
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http.app import create_app
from demur.transports.processes import launch
from demur.transports.processes.launch import default_workers
from support.data_plane import answer
from support.server import DEMUR, Server, raw_request, read_reply, until

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc")

PROBES = ("live", "ready")


def sockets_of(pid):
    return sum("socket" in str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir())


def test_connections_are_spread_evenly(repository):
    with Server("serve", repository / "price", workers=2) as server, ExitStack() as stack:
        before = {pid: sockets_of(pid) for pid in server.workers()}
        for _ in range(6):
            connection = stack.enter_context(server.connect())
            connection.sendall(raw_request("price", b'{"instances": [[0, 0, 0]]}'))
            assert read_reply(connection.makefile("rb"))[0] == 200
        assert [sockets_of(pid) - count for pid, count in before.items()] == [3, 3]


def test_every_scrape_says_100_after_a_worker_is_replaced(repository):
    with Server("serve", repository / "price", workers=2, command=DEMUR) as server:
        server.http.headers["connection"] = "close"
        for count in range(100):
            if count == 50:
                killed = server.workers()[0]
                os.kill(killed, 9)
                until(lambda: re.search("Starting another", server.log))
            assert server.predict("price", [[0, 0, 0]]).status_code == 200
        until(lambda: len(set(server.workers()) - {killed}) == 2)
        for _ in range(6):
            assert server.metric("demur_decisions_total", model="price") == 100
            assert server.metric("demur_requests_total", status="200") == 100


def test_small_models_get_a_worker_for_each_allowed_core(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "available_cores", lambda: 3)
    assert default_workers([tmp_path], Provider.CPU) == (Provider.CPU, 3)
    assert default_workers([tmp_path], Provider.CUDA) == (Provider.CUDA, 1)
    with (tmp_path / "member_0.onnx").open("wb") as file:
        file.truncate(2**26)
    assert default_workers([tmp_path], Provider.CPU) == (Provider.CPU, 1)


@pytest.mark.parametrize(
    ("row_seconds", "expected"), [(1e-6, (Provider.CPU, 3)), (1e-3, (Provider.AUTO, 1))]
)
def test_auto_leaves_a_gpu_alone_where_one_worker_could_not_keep_up(
    repository, monkeypatch, row_seconds, expected
):
    monkeypatch.setattr(launch, "available_cores", lambda: 3)
    monkeypatch.setattr(launch, "gpus_present", lambda: [Provider.CUDA])
    monkeypatch.setattr("demur.engine.cpu.best_time", lambda _: 256 * row_seconds)
    assert default_workers([repository / "price/2"], Provider.AUTO) == expected


def test_a_frozen_worker_gets_no_connections_and_is_replaced_with_its_counts(repository):
    with Server("serve", repository / "price", workers=2) as server:
        server.http.headers["connection"] = "close"
        for _ in range(4):
            assert server.predict("price", [[0, 0, 0]]).status_code == 200
        frozen = server.workers()[0]
        os.kill(frozen, signal.SIGSTOP)
        until(lambda: ") T " in Path(f"/proc/{frozen}/stat").read_text())
        for _ in range(4):
            assert server.predict("price", [[0, 0, 0]]).status_code == 200
        until(lambda: "A worker hung" in server.log)
        until(lambda: len(set(server.workers()) - {frozen}) == 2 and frozen not in server.workers())
        assert server.metric("demur_decisions_total") == 8


def test_hung_members_fail_their_requests_and_the_probes_until_they_return(repository, monkeypatch):
    monkeypatch.setattr(batcher, "HUNG_S", 0)
    monkeypatch.setattr(batcher, "_ON_LOOP_S", 0)
    monkeypatch.setattr(health, "_EVERY_S", 0.01)
    freed = threading.Event()

    async def main():
        service = Service(Settings(repository=repository), [repository / "price/1"])
        await service.start()
        served = service.registry.current["price"]
        run = served.ensemble.engine.run
        served.ensemble.engine.run = lambda tensors: freed.wait() and run(tensors)
        transport = httpx.ASGITransport(create_app(service))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:

            async def probes():
                return [(await http.get(f"/health/{name}")).status_code for name in PROBES]

            try:
                assert (await answer(served, np.zeros((2, 3)))).status == 503
                assert await probes() == [503, 503]
                assert "hung" in str(await service.health.failures.get())
            finally:
                freed.set()
            await asyncio.to_thread(until, lambda: not served.batcher.hung)
            assert await probes() == [200, 200]

    asyncio.run(main())
