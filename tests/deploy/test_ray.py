import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import onnx_members as members
from support.server import environment

# A process namespace too, so that none of Ray's processes outlives the test.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]


def test_two_nodes_give_the_same_answers_and_never_drop_a_member(tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.call([*ISOLATED, "true"]):
        pytest.skip("needs unshare and ip, for a network with nothing but loopback")
    data = members.normal_rows(300, 3)
    members.bundle(members.mlps(3, 8, 2), tmp_path / "models/price", "mean,logvar", data=data)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    here = Path(__file__).parent
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as short:
        switches = {
            "HOME": str(tmp_path),
            "DEMUR_KEYS": str(tmp_path / "keys.json"),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # at its usual 15, the other tests starve its workers
            # Nothing reads Ray's own figures, and each of its processes would keep sending them.
            "RAY_enable_metrics_collection": "0",
            "RAY_task_events_report_interval_ms": "0",
            "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "600000",
            # Ray would poll ten times a second, and start workers that get no task.
            "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
            "RAY_raylet_report_resources_period_milliseconds": "500",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": os.pathsep.join([str(here.parent), os.environ.get("PYTHONPATH", "")]),
        }
        scenario = [sys.executable, here / "ray_scenario.py", tmp_path / "models"]
        done = subprocess.run(
            [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *scenario],
            env=environment(switches),
            capture_output=True,
            text=True,
            timeout=420,
        )
    assert "Both scenarios passed." in done.stdout, done.stderr[-6000:]
