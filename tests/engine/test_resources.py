"""Counts of threads and objects, which unlike times and sizes are the same on every machine."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import demur
from support import onnx_members as members

_UNDER_A_QUOTA = """
import os, sys
import numpy as np
from demur.engine import cores

os.sched_getaffinity = lambda _: range(64)
cores._groups = lambda *_: [cores.Path(sys.argv[1])]
from demur.transports.python.model import load

before = len(os.listdir("/proc/self/task"))
for fanout in ("threads", "fused"):
    load(sys.argv[1] + "/m", provider="cpu", fanout=fanout).predict(np.zeros((20000, 4)))
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    ten = members.mlps(4, 8, 2, members=10)
    members.bundle(ten, directory / "m", "mean,logvar", data=members.normal_rows(99, 4))
    return directory


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")
def test_ten_members_stay_within_a_two_core_quota(root):
    (root / "cpu.max").write_text("200000 100000")
    assert 1 <= int(subprocess.check_output([sys.executable, "-c", _UNDER_A_QUOTA, root])) <= 2


def test_nothing_is_kept_for_each_request_or_batch_size(root):
    model = demur.load(root / "m", provider="cpu")
    rows = members.normal_rows(64, 4)
    sizes = np.random.default_rng(0).integers(1, 65, 4000)
    tracemalloc.start()
    try:
        for size in sizes:
            model.predict(rows[:size])
        blocks = sum(line.count for line in tracemalloc.take_snapshot().statistics("filename"))
    finally:
        tracemalloc.stop()
    assert blocks < 2000
    assert not model._ensemble.engine.sessions[0].runtime.get_session_options().enable_mem_pattern
