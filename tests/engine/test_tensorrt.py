"""What Demur asks of TensorRT. The CPU stands in, so this says nothing of TensorRT itself."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from demur.bundle import store
from demur.engine import nvidia, tensorrt
from demur.engine.choices import EngineOptions, Provider
from demur.engine.gpu import GpuEngine
from demur.engine.providers import RUNTIME_NAMES, open_session
from demur.engine.runtime import ort
from demur.errors import ProviderError
from support import onnx_members as members

NAME = RUNTIME_NAMES[Provider.TENSORRT]
LIBRARY = Path(ort.__file__).with_name("capi") / "libonnxruntime_providers_tensorrt.so"
SPLIT = "Following input(s) has no associated shape profiles provided: "

pytestmark = pytest.mark.skipif(
    not LIBRARY.exists(), reason="needs onnxruntime's TensorRT provider"
)


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "m"
    members.bundle(members.mlps(4, 8, 2), model, "mean,logvar")
    return store.read(model / "1").graphs


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """It notes the options of each attempt to open a graph, and the rows of each batch."""
    machine = SimpleNamespace(gpu="A", version=101601, refusal=None, asked=[], batches=[])

    class StandIn(ort.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            self.on_gpu = len(providers) > 1
            if not self.on_gpu:  # where the members are stacked
                super().__init__(graph, options, providers)
                return
            (_, tensorrt_options), (_, machine.cuda) = providers
            machine.asked.append(tensorrt_options)
            if machine.refusal and "trt_profile_max_shapes" in tensorrt_options:
                raise RuntimeError(f"EP_FAIL\n{machine.refusal}")
            super().__init__(graph, options, [RUNTIME_NAMES[Provider.CPU]])

        def get_providers(self):
            return [NAME] if self.on_gpu else super().get_providers()

        def get_provider_graph_assignment_info(self):
            return [SimpleNamespace(ep_name=NAME, get_nodes=lambda: ["engine"])]

        def run(self, outputs, inputs):
            if self.on_gpu:
                machine.batches.append(len(inputs["input_0"]))
            return super().run(outputs, inputs)

    library = SimpleNamespace(getInferLibVersion=lambda: machine.version)
    monkeypatch.setattr(ort, "InferenceSession", StandIn)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(nvidia, "driver", lambda: None)
    monkeypatch.setattr(nvidia, "gpu_name", lambda _: machine.gpu)
    monkeypatch.setattr(tensorrt, "_load", lambda _: library)
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    return machine


def opened(graph, largest=((256, 4),), **options):
    asked = EngineOptions(Provider.TENSORRT, **options)
    return open_session(graph, asked.provider, options=asked, device=1, largest=largest)


def test_options_keep_full_precision_and_cover_every_padded_size(machine, graphs):
    opened(graphs[0], [(256, 30, 8), (256,)])
    (asked,) = machine.asked
    cuda = machine.cuda
    assert (cuda["use_tf32"], cuda["enable_cuda_graph"], cuda["device_id"]) == (0, 0, 1)
    assert (asked["device_id"], os.environ["NVIDIA_TF32_OVERRIDE"]) == (1, "0")
    assert asked["trt_profile_min_shapes"] == "input_0:1x30x8,input_1:1"
    assert asked["trt_profile_max_shapes"] == "input_0:256x30x8,input_1:256"


def test_the_installed_provider_knows_our_options_and_says_what_we_listen_for(machine, graphs):
    opened(graphs[0])
    library = LIBRARY.read_bytes()
    words = [*machine.asked[0], SPLIT, "libnvinfer.so.10", "libcudart.so.13"]
    assert [word for word in words if word.encode() not in library] == []


def test_a_split_graph_gets_its_whole_range_from_the_first_two_sizes(machine, graphs):
    machine.refusal = f"{SPLIT}inner"
    sample = [members.normal_rows(3, 4).astype(np.float32)]
    engine = GpuEngine(graphs, sample, EngineOptions(Provider.TENSORRT))
    assert not any("profile" in option for option in machine.asked[-1])
    warmed = list(dict.fromkeys(machine.batches))
    assert set(warmed[:2]) == {1, 4096}
    for count in (2, 65, 5000):
        engine.run([np.resize(sample[0], (count, 4))])
    assert set(machine.batches) == set(warmed)


def test_any_other_failure_stops_the_load(machine, graphs):
    machine.refusal = "out of memory"
    with pytest.raises(ProviderError, match="can't load this model"):
        opened(graphs[0])


def test_an_engine_is_used_again_only_for_the_same_weights_and_the_same_build(machine, graphs):
    def folder(*arguments, **options):
        opened(*arguments, **options)
        assert machine.asked[-1]["trt_engine_cache_enable"]
        return Path(machine.asked[-1]["trt_engine_cache_path"])

    first = graphs[0]
    assert folder(first) == folder(first)
    assert folder(first).is_dir() and folder(first).is_relative_to(os.environ["XDG_CACHE_HOME"])
    folders = [*map(folder, graphs), folder(first, tf32=True), folder(first, [(64, 4)])]
    for change in ({"gpu": "B"}, {"version": 101700}, {"refusal": SPLIT}):
        vars(machine).update(change)
        folders.append(folder(first))
    assert len(set(folders)) == len(folders)


def test_with_nowhere_to_keep_engines_it_loads_and_says_so(machine, graphs, caplog):
    Path(os.environ["XDG_CACHE_HOME"]).touch()
    opened(graphs[0])
    assert "trt_engine_cache_path" not in machine.asked[0]
    assert "Set XDG_CACHE_HOME" in caplog.text


def test_a_missing_library_comes_with_the_command_that_the_docs_give():
    with pytest.raises(ProviderError, match=r"libabsent\.so\.10 didn't load") as refusal:
        tensorrt._load("absent")
    command = str(refusal.value).split("`")[1]
    assert command in (Path(__file__).parents[2] / "docs/guides/deploying.md").read_text()
