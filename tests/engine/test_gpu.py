"""The GPU path: on WebGPU's software adapter anywhere, and on real GPUs where there are any."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from demur.bundle import store
from demur.engine.choices import ON_CPU
from demur.engine.devices import FixedBuffers
from demur.engine.fusion import fuse
from demur.engine.providers import gpus_present
from demur.engine.runtime import ort
from demur.engine.session import Session
from demur.engine.stacking import stack
from demur.errors import BundleError
from demur.pipeline.ensemble import Ensemble
from support import onnx_members as members
from support.server import Server, environment, refusal
from support.server import demur as command
from support.webgpu import SOFTWARE, software

ENSEMBLES = {
    "alike": members.mlps(4, 8, 2),
    "mixed": [*members.mlps(4, 8, 2, members=2), *members.mlps(4, 3, 3, 2, members=1)],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, ensemble in ENSEMBLES.items():
        members.bundle(ensemble, root / name, "mean,logvar", data=members.normal_rows(99, 4))
    return root


@software
@pytest.mark.parametrize(
    ("options", "fanout", "nodes"),
    [
        (["--fanout", "fused"], "fused", {"alike": 5, "mixed": 12}),
        # Each model costs seconds of compiling, and `mixed` has alike members too.
        (["--fanout", "threads"], "threads", {"mixed": 11}),
        (["--fanout", "fused", "--devices", "0,0"], "fused", {"mixed": 11}),
    ],
)
def test_webgpu_matches_a_float64_reference_and_says_where_it_runs(
    models, tmp_path, options, fanout, nodes
):
    for name in nodes:
        shutil.copytree(models / name, tmp_path / name)
    with Server("serve", tmp_path, "--provider", "webgpu", *options, env=SOFTWARE) as server:
        for name, expected_nodes in nodes.items():
            ensemble = ENSEMBLES[name]
            described = server.http.get(f"/v1/models/{name}").json()
            assert (described["provider"], described["fanout"]) == ("webgpu", fanout)
            assert described["nodes"] == {"webgpu": expected_nodes}
            assert server.metric("demur_nodes", model=name, provider="webgpu") == expected_nodes
            for seed, count in enumerate([1, 3, 1, 64, 65, 4100]):
                rows = members.normal_rows(count, 4, seed)
                answers = server.predict(name, rows.tolist()).json()["predictions"]
                fields = ("mean", "aleatoric_variance", "epistemic_variance")
                got = [[answer[field] for field in fields] for answer in answers]
                expected = members.gaussian_reference(ensemble, rows)
                np.testing.assert_allclose(np.transpose(got), expected, rtol=1e-4, atol=1e-5)


@software
def test_a_device_that_is_not_there_is_refused(models):
    line = refusal(
        "bench", models / "alike", "--provider", "webgpu", "--devices", "9", env=SOFTWARE
    )
    assert "--devices names 9" in line


def test_options_for_another_provider_are_refused(models):
    assert "--cuda-graphs needs --provider cuda" in refusal("serve", models, "--cuda-graphs")


def assert_alike_members_give(output, rows):
    np.testing.assert_allclose(output, [member(rows) for member in ENSEMBLES["alike"]], atol=1e-5)


@pytest.mark.parametrize("form", ["apart", "side by side", "stacked"])
def test_fixed_buffers_never_give_the_last_batch_again(models, form):
    graphs = store.read(models / "alike/1").graphs
    if form == "apart":
        sessions = [Session(graph, 1, ON_CPU) for graph in graphs]
    elif form == "stacked":
        sessions = [Session(stack(graphs, [np.eye(4, dtype=np.float32)]), 5, ON_CPU)]
    else:
        sessions = [Session(fuse(graphs), 5, ON_CPU)]
    buffers = FixedBuffers(sessions, "cpu", 0, cuda_graphs=form != "apart")
    batches = [members.normal_rows(count, 4, seed) for seed, count in enumerate([4, 4, 1, 4])]
    outputs = [buffers.run([rows.astype(np.float32)]) for rows in batches]
    for rows, output in zip(batches, outputs, strict=True):
        assert_alike_members_give(output, rows)


@pytest.mark.parametrize("count", [1, 3, 32, 33])
def test_each_member_writes_to_an_address_that_tensorrt_accepts(models, count, monkeypatch):
    bind_output = ort.IOBinding.bind_output
    addresses = []

    def note_address(*arguments):
        addresses.append(arguments[-1])
        bind_output(*arguments)

    monkeypatch.setattr(ort.IOBinding, "bind_output", note_address)
    sessions = [Session(graph, 1, ON_CPU) for graph in store.read(models / "alike/1").graphs]
    rows = members.normal_rows(count, 4)
    output = FixedBuffers(sessions, "cpu", 0, cuda_graphs=False).run([rows.astype(np.float32)])
    assert [address % 256 for address in addresses] == [0] * 5
    assert_alike_members_give(output, rows)


def test_the_check_at_load_catches_an_engine_that_repeats_itself(models, monkeypatch):
    run = Session.run
    first_outputs = {}

    def repeat_first_output(session, tensors):
        return first_outputs.setdefault((session, len(tensors[0])), run(session, tensors))

    monkeypatch.setattr(Session, "run", repeat_first_output)
    with pytest.raises(BundleError, match="stored rows"):
        Ensemble(models / "alike/1", ON_CPU)


def test_bench_measures_each_fanout_and_names_what_it_could_not(models):
    done = command(
        "bench", models / "alike", "--json", "--seconds", 0.01, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    report = json.loads(done.stdout)
    on_cpu = [result for result in report["results"] if result["provider"] == "cpu"]
    assert [result["fanout"] for result in on_cpu] == ["fused", "threads"]
    assert all(0 < result["median_ms"] <= result["p99_ms"] for result in on_cpu)
    assert any("provider cuda" in line for line in report["unavailable"])


@pytest.mark.gpu
@pytest.mark.parametrize("options", ["cuda", "cuda --cuda-graphs", "webgpu"])
def test_a_real_gpu_passes_the_gpu_checks(options):
    if options.split()[0] not in gpus_present():
        pytest.skip("needs a GPU")
    check = [sys.executable, "-m", "benchmarks.gpu", "--provider", *options.split()]
    check += ["--only", "dense", "lstm", "transformer", "--promotions", "1"]
    subprocess.run(check, cwd=Path(__file__).parents[2], env=environment(), check=True)
