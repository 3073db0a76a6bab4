import gc
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests run side by side, and torch's threads spin while they wait for a busy core.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import HealthCheck, settings

from demur.engine.cores import available_cores

# Once torch is imported, a full collection takes half a second. This makes them rare.
gc.set_threshold(20_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("support")

# The files that take about ten seconds or more, longest first.
LONG = [
    "deploy/test_ray.py",
    "docs/test_examples.py",
    "http/test_strain.py",
    "journal/test_life.py",
    "journal/page/test_keyboard.py",
    "journal/page/test_cases.py",
    "journal/page/test_control.py",
    "release/test_release.py",
    "engine/test_stacking.py",
    "engine/test_gpu.py",
    "engine/test_device_loss.py",
    "journal/test_postgres.py",
    "training/test_methods.py",
    "compression/test_routing.py",
    "compression/test_ways.py",
    "text/test_export.py",
    "text/test_serving.py",
    "export/test_sequences.py",
    "sequences/test_serving.py",
    "beside/test_export.py",
    "beside/test_serving.py",
    "pictures/test_hugging_face.py",
    "pictures/test_dicom_served.py",
    "journal/test_groups.py",
    "journal/test_outcomes.py",
    "journal/test_stops.py",
    "journal/page/test_stops_shown.py",
    "journal/test_stale.py",
    "deploy/test_dashboards.py",
    "journal/test_chaos.py",
    "journal/test_answers.py",
    "export/test_architectures.py",
    "cli/test_demo.py",
    "journal/test_removal.py",
    "journal/test_halts.py",
    "journal/test_audit.py",
    "journal/test_context.py",
    "http/test_workers.py",
    "http/test_rollouts.py",
    "calibration/test_promise.py",
    "calibration/test_operating_point.py",
    "evaluation/test_report.py",
    "export/test_one_network.py",
    "pictures/test_serving.py",
    "training/test_tables.py",
    "cli/test_tour.py",
    "journal/confined/test_every_route.py",
    "http/test_docs.py",
    "journal/page/test_in_sight.py",
    "journal/test_compare.py",
]


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Postgres, programs

    if not programs():
        pytest.skip("needs PostgreSQL's server")
    with Postgres(durable=False) as server:
        yield server


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left with one while the others have finished."""
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONG)}
    items.sort(key=lambda item: places.get(item.path, len(LONG)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since about a quarter of the time goes on waiting for servers."""
    return available_cores() + 1


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Only tests marked gpu may skip.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and item.config.getoption("--no-skips")
        and not item.get_closest_marker("gpu")
    ):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.skipped and collector.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report
