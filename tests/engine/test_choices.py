"""What is chosen from timings at load. The CPU stands in for the GPU, and the timings are given."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.engine import gpu
from demur.engine.batch_sizes import BatchSizes
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import fuse
from demur.engine.session import Session
from demur.errors import DeviceLostError, InferenceError, ProviderError
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from support import onnx_members as members

MEMBERS = members.mlps(4, 8, 2)
AUTO = EngineOptions()
CUDA = EngineOptions(Provider.CUDA)


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "m"
    return members.bundle(MEMBERS, out, "mean,logvar", data=members.normal_rows(99, 4))


@pytest.fixture
def machine(monkeypatch):
    """`seconds` gives the time of a batch by its place: the CPU, or a fan-out on the GPU."""
    seconds = {"cpu": lambda rows: 1e-5 * rows, "fused": lambda _: 1e-4, "threads": lambda _: 2e-4}
    machine = SimpleNamespace(seconds=seconds, batches=[], spoil=lambda outputs: outputs)

    class Devices:
        stacked = False
        busy_since = None

        def __init__(self, graphs, sample, options):
            if options.fanout not in seconds:
                raise ProviderError("It doesn't fit.")
            self.fanout = options.fanout
            self.sessions = []
            self._session = Session(fuse(graphs), len(graphs), EngineOptions(Provider.CPU))

        def run(self, tensors):
            machine.batches.append((self.fanout, len(tensors[0])))
            return machine.spoil(self._session.run(tensors))

    def best_time(work):
        machine.batches.clear()
        rows = work().shape[1]
        if not machine.batches:
            return seconds["cpu"](rows)
        return sum(seconds[place](size) for place, size in machine.batches)

    monkeypatch.setattr(gpu, "Devices", Devices)
    monkeypatch.setattr(gpu, "best_time", best_time)
    monkeypatch.setattr("demur.engine.placement.best_time", best_time)
    monkeypatch.setattr("demur.pipeline.ensemble.gpus_present", lambda: [Provider.CUDA])
    return machine


def sizes_run(machine, ensemble, count):
    machine.batches.clear()
    rows = members.normal_rows(count, 4)
    np.testing.assert_allclose(
        ensemble.outputs(ensemble.input.from_flat(rows)),
        [member(rows) for member in MEMBERS],
        atol=1e-5,
    )
    return [size for _, size in machine.batches]


@given(st.lists(st.floats(1e-5, 1), min_size=1, max_size=13), st.integers(1, 9000))
def test_a_cover_holds_every_row_and_is_no_slower_than_padding(times, rows):
    sizes = BatchSizes({2**power: seconds for power, seconds in enumerate(times)})
    cover = sizes.cover(rows)
    assert set(cover) <= set(sizes.kept)
    assert sum(cover[:-1]) < rows <= sum(cover)
    for padded in [size for size in sizes.kept if size >= rows][:1]:
        assert sizes.seconds(cover) <= sizes.seconds([padded])


def test_seventeen_costly_rows_cost_seventeen(machine, version):
    machine.seconds["fused"] = machine.seconds["threads"] = lambda rows: 1e-4 + 1e-3 * rows
    ensemble = Ensemble(version, CUDA)
    assert sizes_run(machine, ensemble, 17) == [16, 1]
    assert describe(ensemble)["chosen"]["batch_sizes"] == (1, 2, 4, 8, 16, 32, 64, 128)


def test_rows_that_cost_nothing_are_padded_to_few_sizes(machine, version):
    machine.seconds["fused"] = lambda rows: 1e-4 * max(1, rows / 1024)
    ensemble = Ensemble(version, CUDA)
    assert ensemble.engine.chosen.batch_sizes == (1, 1024, 2048, 4096)
    assert sizes_run(machine, ensemble, 17) == [1024]
    assert sizes_run(machine, ensemble, 4097) == [4096, 1]


def too_large(outputs):
    raise InferenceError("out of memory")


@pytest.mark.parametrize("fault", [too_large, np.zeros_like])
def test_a_size_past_the_devices_limits_is_never_used(machine, version, fault):
    machine.spoil = lambda outputs: fault(outputs) if outputs.shape[1] > 64 else outputs
    assert max(sizes_run(machine, Ensemble(version, CUDA), 300)) == 64


@pytest.mark.parametrize("quicker", [Fanout.FUSED, Fanout.THREADS])
def test_the_quicker_fanout_is_taken_unless_one_is_named(machine, version, quicker):
    machine.seconds[quicker] = lambda _: 1e-6
    assert Ensemble(version, CUDA).engine.fanout is quicker
    for named in (Fanout.FUSED, Fanout.THREADS):
        assert Ensemble(version, EngineOptions(Provider.CUDA, named)).engine.fanout is named
    del machine.seconds[quicker]
    assert Ensemble(version, CUDA).engine.fanout is not quicker


def test_auto_keeps_small_batches_on_the_cpu_and_a_named_provider_does_not(machine, version):
    auto = Ensemble(version, AUTO)
    named = Ensemble(version, CUDA)
    assert (describe(auto)["provider"], auto.engine.chosen.rows_on_cpu) == ("cuda", 8)
    assert [bool(sizes_run(machine, auto, rows)) for rows in (1, 8, 9)] == [False, False, True]
    assert sizes_run(machine, named, 1) == [1]


def test_auto_takes_one_provider_alone_where_it_always_wins(machine, version):
    machine.seconds["cpu"] = lambda _: 1
    assert sizes_run(machine, Ensemble(version, AUTO), 1) == [1]
    machine.seconds["cpu"] = lambda _: 1e-6
    ensemble = Ensemble(version, AUTO)
    assert ensemble.engine.provider is Provider.CPU
    assert (ensemble.outran, ensemble.passed_over) == (Provider.CUDA, [])  # which would alert


def test_rows_that_fail_on_a_sound_device_do_not_lose_it(machine, version):
    ensemble = Ensemble(version, CUDA)
    machine.spoil = lambda outputs: too_large(outputs) if outputs.shape[1] > 1 else outputs
    with pytest.raises(InferenceError):
        ensemble.predict(ensemble.input.from_flat(members.normal_rows(2, 4)))
    assert sizes_run(machine, ensemble, 1) == [1]


@pytest.mark.parametrize("fault", ["zeros", "repeats", "errors"])
def test_a_device_that_fails_its_check_stays_lost(machine, version, fault):
    ensemble = Ensemble(version, CUDA)
    last = ensemble.outputs(ensemble.sample_batch.take([1]))
    machine.spoil = {"zeros": np.zeros_like, "repeats": lambda _: last, "errors": too_large}[fault]
    for _ in range(2):
        ensemble.engine.check()
    machine.spoil = lambda outputs: outputs
    with pytest.raises(DeviceLostError):
        ensemble.predict(ensemble.sample_batch)
