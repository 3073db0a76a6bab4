"""A real server on WebGPU, whose device is made to fail from within each worker's own process."""

import httpx

from support import onnx_members as members
from support.server import DEMUR, Server, until
from support.webgpu import SOFTWARE, software

_FAULTS = """
import os, pathlib, time
from demur.transports.processes import worker
from demur.engine import batch_sizes, gpu, session

gpu._PATIENCE_S = 5
worker._LAST_S = 2
batch_sizes._MOST_ROWS = 1
run = session.Session.run
flag = pathlib.Path(__file__).with_name(str(os.getpid()))

def failing(self, tensors):
    if flag.exists():
        if flag.read_text() == "hangs":
            time.sleep(600)
        raise session.failure(self.provider, RuntimeError("it fell off the bus"))
    return run(self, tensors)

session.Session.run = failing
"""


@software
def test_a_worker_that_loses_its_device_is_unready_and_is_replaced(tmp_path):
    model = tmp_path / "m"
    row = [[1, 2, 3, 4]]
    members.bundle(members.mlps(4, 2, members=2), model, "mean,logvar")
    (tmp_path / "sitecustomize.py").write_text(_FAULTS)
    options = ["--provider", "webgpu", "--fanout", "fused"]
    env = {"PYTHONPATH": str(tmp_path)}
    with Server("serve", model, *options, env=SOFTWARE | env, command=DEMUR) as server:

        def ready():
            try:
                return server.http.get("/health/ready").status_code == 200
            except httpx.TransportError:
                return False

        def assert_replaced(pid):
            until(lambda: pid not in server.workers() and ready())
            assert server.predict("m", row).json()["predictions"] == before

        before = server.predict("m", row).json()["predictions"]
        first = server.workers()[0]
        (tmp_path / str(first)).write_text("fails")
        refused = server.predict("m", row)
        assert (refused.status_code, refused.json()["code"]) == (503, "device-lost")
        assert not ready()
        assert_replaced(first)

        # With no request to show it.
        second = server.workers()[0]
        (tmp_path / str(second)).write_text("hangs")
        assert_replaced(second)
    assert "fell off the bus" in server.log and "no answer within 5 seconds" in server.log
