import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from demur.edges.processes import headcount
from demur.edges.processes.headcount import default_workers
from demur.engine.choices import Provider
from support.server import Server, raw_request, read_reply, until

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc")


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
    with Server("serve", repository / "price", workers=2) as server:
        server.http.headers["connection"] = "close"
        for count in range(100):
            if count == 50:
                os.kill(killed := server.workers()[0], 9)
                until(lambda: re.search("Starting another", server.log))
            assert server.predict("price", [[0, 0, 0]]).status_code == 200
        until(lambda: len(set(server.workers()) - {killed}) == 2)
        for _ in range(6):
            assert server.metric("demur_decisions_total", model="price") == 100
            assert server.metric("demur_requests_total", status="200") == 100


def test_small_models_get_a_worker_for_each_allowed_core(tmp_path, monkeypatch):
    monkeypatch.setattr(headcount, "available_cores", lambda: 3)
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
    monkeypatch.setattr(headcount, "available_cores", lambda: 3)
    monkeypatch.setattr(headcount, "gpus_present", lambda: [Provider.CUDA])
    monkeypatch.setattr("demur.engine.cpu.best_time", lambda _: 256 * row_seconds)
    assert default_workers([repository / "price/2"], Provider.AUTO) == expected
