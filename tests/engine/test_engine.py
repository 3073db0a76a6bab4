import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import demur
from demur.engine.choices import ON_CPU, Fanout, Provider
from demur.engine.cores import available_cores
from demur.engine.providers import open_session
from demur.engine.runtime import ort
from demur.engine.session import best_time
from demur.errors import InferenceError, ProviderError
from demur.pipeline.ensemble import Ensemble
from support import onnx_members as members

MIXED = [*members.mlps(8, 16, 2, members=3), *members.mlps(8, 4, 4, 2, members=2, seed=1)]


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return members.bundle(MIXED, tmp_path_factory.mktemp("models") / "m", "mean,logvar")


@pytest.mark.parametrize("fanout", ["fused", "threads"])
@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 3000])
def test_both_fanouts_match_a_float64_reference(version, fanout, count):
    rows = members.normal_rows(count, 8)
    model = demur.load(version, provider="cpu", fanout=fanout)
    got = [
        (answer.mean, answer.aleatoric_variance, answer.epistemic_variance)
        for answer in model.predict(rows).predictions
    ]
    assert model.metadata()["fanout"] == fanout
    expected = members.gaussian_reference(MIXED, rows)
    np.testing.assert_allclose(np.transpose(got), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("seconds", "fanout"), [(50e-6, Fanout.FUSED), (1e-3, Fanout.THREADS)])
def test_auto_fuses_quick_members_and_gives_slow_ones_threads(
    version, monkeypatch, seconds, fanout
):
    # The timing is given, since a member that is slow on one machine is quick on the next.
    monkeypatch.setattr("demur.engine.cpu.best_time", lambda _: seconds)
    assert Ensemble(version, ON_CPU).engine.fanout is fanout


def test_a_timing_is_the_least_of_several(monkeypatch):
    clock = [0.0]
    costs = itertools.chain([0.004, 0.001], itertools.repeat(0.003))

    def work():
        clock[0] += next(costs)

    monkeypatch.setattr("demur.engine.session.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert best_time(work) == pytest.approx(0.001)


def test_a_provider_failing_in_mid_run_is_an_error_and_no_move_to_the_cpu(version, monkeypatch):
    ensemble = Ensemble(version, ON_CPU)
    session = ensemble.engine.sessions[0].runtime

    inner = session._sess

    class Failing:
        def __getattr__(self, name):
            return getattr(inner, name)

        def run(self, *arguments):
            raise ort.capi.onnxruntime_pybind11_state.EPFail("the device fell off the bus")

    # With its fallback on, onnxruntime would build a new inner session here and answer.
    monkeypatch.setattr(session, "_sess", Failing())
    with pytest.raises(InferenceError, match="fell off the bus"):
        ensemble.predict(ensemble.input.from_flat(np.zeros((1, 8))))


def test_a_session_that_lands_on_the_cpu_is_refused(monkeypatch):
    """Past our own look for a driver, onnxruntime answers a request for CUDA with the CPU."""
    graph = members.constant(1.0).SerializeToString()
    on_cpu = open_session(graph, Provider.CPU)
    monkeypatch.setattr("demur.engine.providers._open", lambda *_: on_cpu)
    with pytest.raises(ProviderError, match="libraries didn't load"):
        open_session(graph, Provider.CUDA)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_follow_the_cgroup_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path, tmp_path / "membership") == cores
