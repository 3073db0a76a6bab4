import argparse
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.optim.swa_utils import AveragedModel

from demur.export import export
from export.reference import GAUSSIAN, MODELS, assert_refused, assert_serves, normal, seeded
from support import torch_members as nets

MLP = {"model": f"{MODELS}:Mlp", "input_shape": 4}
ROWS = normal(9, 4)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::FutureWarning")


def saved(members, save, folder, suffix=".pt"):
    paths = [folder / f"seed{index}{suffix}" for index in range(len(members))]
    for member, path in zip(members, paths, strict=True):
        save(member, path)
    return paths


def prefixed(prefix, member):
    return {prefix + key: value for key, value in member.state_dict().items()}


def state_dict(member, path):
    torch.save(member.state_dict(), path)


def lightning(member, path):
    checkpoint = {
        "epoch": 3,
        "state_dict": prefixed("net.", member),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(8, 4)}}}],
        "hyper_parameters": {"args": argparse.Namespace(root=path), "loss": nn.MSELoss()},
    }
    torch.save(checkpoint, path)


def program(member, path, dynamic=True):
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    torch.export.save(torch.export.export(member, (torch.ones(3, 4),), dynamic_shapes=shapes), path)


WEIGHTS = {
    "state dict": state_dict,
    "module": lambda m, path: torch.save(prefixed("module.", m), path),
    "stacked": lambda m, path: torch.save(prefixed("_orig_mod.module.", m), path),
    "mid-key": lambda m, path: torch.save(
        {key.replace("body.", "body._orig_mod."): v for key, v in m.state_dict().items()}, path
    ),
    "lightning": lightning,
    "averaged": lambda m, path: state_dict(AveragedModel(m), path),
    "averaged, unwrapped": lambda m, path: torch.save(
        m.state_dict() | {"n_averaged": torch.tensor(9)}, path
    ),
    "averaged, among records": lambda m, path: torch.save(
        {
            "ema": AveragedModel(nn.DataParallel(m)).state_dict(),
            "scaler": {"scale": 65536.0, "growth_factor": 2.0},
            "best": np.float64(0.3),
            "numpy_state": np.random.RandomState(0).get_state(),
            "config": {"max_len": 9, "normalize": True},
        },
        path,
    ),
    "old format": lambda m, path: torch.save(
        m.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda m, path: safetensors.torch.save_file(m.state_dict(), path),
}


@pytest.mark.parametrize("form", WEIGHTS)
def test_weights_load_as_people_save_them(form, tmp_path, out, caplog):
    members = seeded(nets.Mlp)
    export(saved(members, WEIGHTS[form], tmp_path), out, head=GAUSSIAN, **MLP)
    assert not caplog.messages
    assert_serves(out, members, ROWS)


@pytest.mark.parametrize(
    "save",
    [
        lambda m, path: torch.jit.script(m).save(path),
        lambda m, path: torch.jit.trace(m, torch.ones(3, 4)).save(path),
    ],
    ids=["scripted", "traced"],
)
def test_torchscript_needs_no_class(save, tmp_path, out):
    members = seeded(nets.BatchNormMlp)
    export(saved(members, save, tmp_path), out, head=GAUSSIAN, input_shape=4)
    assert_serves(out, members, ROWS)


def test_a_dynamic_program_needs_neither_class_nor_shape(tmp_path, out):
    members = seeded(nets.Mlp)
    export(saved(members, program, tmp_path, ".pt2"), out, head=GAUSSIAN)
    assert_serves(out, members, ROWS)


def test_a_static_program_is_refused(tmp_path, out):
    paths = saved(seeded(nets.Mlp), lambda m, p: program(m, p, dynamic=False), tmp_path, ".pt2")
    assert_refused("seed0.pt2 .* fixed batch.*dynamic_shapes", paths, out)


def test_a_program_saved_in_train_mode_is_refused(tmp_path, out):
    paths = saved(seeded(nets.Mlp), lambda m, p: program(m.train(), p), tmp_path, ".pt2")
    assert_refused(r"model\.eval\(\)", paths, out)


def test_each_member_may_have_its_own_class_and_arguments(tmp_path, out):
    members = [seeded(lambda: nets.Mlp(hidden=3))[0], seeded(nets.BatchNormMlp)[1]]
    export(
        saved(members, state_dict, tmp_path),
        out,
        head=GAUSSIAN,
        input_shape=4,
        model=[f"{MODELS}:Mlp", f"{MODELS}:BatchNormMlp"],
        model_args=[{"hidden": 3}, {}],
    )
    assert_serves(out, members, ROWS)


def test_a_pickled_module_loads_only_when_allowed(tmp_path, out):
    members = seeded(nets.Mlp)
    paths = saved(members, torch.save, tmp_path)
    assert_refused("`allow_pickle=True`", paths, out, **MLP)
    export(paths, out, head=GAUSSIAN, input_shape=4, allow_pickle=True)
    assert_serves(out, members, ROWS)


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.path))


def test_code_in_a_checkpoint_does_not_run(tmp_path, out):
    members = seeded(nets.Mlp)
    mark = tmp_path / "ran"
    paths = saved(
        members, lambda m, p: torch.save({"w": m.state_dict(), "x": WritesAFile(mark)}, p), tmp_path
    )
    export(paths, out, head=GAUSSIAN, **MLP)
    assert not mark.exists()
    assert_serves(out, members, ROWS)
    torch.load(paths[0], weights_only=False)
    assert mark.exists()


def test_code_in_an_old_format_checkpoint_does_not_run(tmp_path, out):
    mark = tmp_path / "ran"
    path = tmp_path / "old.pt"
    torch.save(WritesAFile(mark), path, _use_new_zipfile_serialization=False)
    assert_refused("`allow_pickle=True`", [path, path], out, **MLP)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stats", np.ones(4)),
        ("prepare", StandardScaler().fit(ROWS)),
        ("x_mean", [1.0, 2.0, 3.0, 4.0]),
        ("y_std", 2.5),
    ],
)
def test_a_scaler_of_any_type_is_refused(name, value, tmp_path, out):
    def with_scaler(member, path):
        torch.save(member.state_dict() | {name: value}, path)

    assert_refused(f"also hold '{name}", saved(seeded(nets.Mlp), with_scaler, tmp_path), out, **MLP)


def test_a_scaler_beside_a_pickled_module_is_refused(tmp_path, out):
    paths = saved(
        seeded(nets.Mlp), lambda m, p: torch.save({"net": m, "stats": np.ones(4)}, p), tmp_path
    )
    assert_refused("also hold 'stats', which", paths, out, input_shape=4, allow_pickle=True)


def test_averages_without_names_are_not_matched_by_position(tmp_path, out):
    def save(member, path):
        torch.save({"decay": 0.99, "shadow_params": list(member.state_dict().values())}, path)

    assert_refused("copy_to", saved(seeded(nets.Mlp), save, tmp_path), out, **MLP)


def test_batch_norm_needs_no_counter(tmp_path, out):
    def without_counter(member, path):
        weights = member.state_dict()
        del weights["body.1.num_batches_tracked"]
        torch.save(weights, path)

    members = seeded(nets.BatchNormMlp)
    options = MLP | {"model": f"{MODELS}:BatchNormMlp"}
    export(saved(members, without_counter, tmp_path), out, head=GAUSSIAN, **options)
    assert_serves(out, members, ROWS)


def test_an_averaged_model_in_memory_keeps_its_inputs(out):
    members = seeded(nets.Embedded)
    sector = np.arange(9)
    export(map(AveragedModel, members), out, head=GAUSSIAN, input_shape=["x=4", "sector=scalar"])
    rows = [{"x": x, "sector": code} for x, code in zip(ROWS, sector, strict=True)]
    assert_serves(out, members, ROWS, sector, rows=rows)


MIGRATING = """
from support.torch_members import Mlp

class Net(Mlp):
    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state["body.0.weight"] = -state.pop("old.weight")
        super()._load_from_state_dict(state, prefix, metadata, *rest)
"""


@pytest.mark.parametrize("version", [1, 2])
def test_a_class_converts_its_older_weights_and_no_others(version, tmp_path, out):
    def save(member, path):
        weights = member.state_dict()
        weights._metadata[""]["version"] = version
        if version == 1:
            weights["old.weight"] = -weights.pop("body.0.weight")
        torch.save({"model": weights}, path)

    (tmp_path / "net.py").write_text(MIGRATING)
    members = seeded(nets.Mlp)
    options = MLP | {"model": f"{tmp_path}/net.py:Net"}
    export(saved(members, save, tmp_path), out, head=GAUSSIAN, **options)
    assert_serves(out, members, ROWS)


@pytest.mark.parametrize("second", [lambda m: m, AveragedModel], ids=["plain", "averaged"])
def test_two_sets_of_weights_are_not_chosen_between(second, tmp_path, out):
    paths = saved(
        seeded(nets.Mlp),
        lambda m, path: torch.save({"model": m.state_dict(), "ema": second(m).state_dict()}, path),
        tmp_path,
    )
    assert_refused("more than one set", paths, out, **MLP)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("lacks 'body.1.weight'", {"model": f"{MODELS}:BatchNormMlp"}),
        (r"shape \(8, 4\), not \(3, 4\)", {"model_args": {"hidden": 3}}),
        ("`model_args=`", {"model_args": {"depth": 3}}),
        ("`model_args=`", {"model_args": '{"hidden": 8}'}),
        ('`model="FILE.py:CLASS"`', {"model": None}),
        ("FILE.py:CLASS", {"model": nets.Mlp}),
        ("no class or function 'Mpl'.*Mlp", {"model": f"{MODELS}:Mpl"}),
        ("no such file", {"model": "absent.py:Mlp"}),
    ],
)
def test_a_class_that_does_not_fit_is_refused(words, options, tmp_path, out):
    assert_refused(words, saved(seeded(nets.Mlp), state_dict, tmp_path), out, **MLP | options)


def test_weights_that_the_class_has_no_place_for_are_refused(tmp_path, out):
    paths = saved(seeded(nets.BatchNormMlp), state_dict, tmp_path)
    assert_refused("no place for 'body.1.weight'", paths, out, **MLP)


@pytest.mark.parametrize("form", ["state dict", "safetensors", "old format"])
@pytest.mark.parametrize("kept", [0, 300])
def test_a_cut_file_is_named(form, kept, tmp_path, out):
    paths = saved(seeded(nets.Mlp), WEIGHTS[form], tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:kept])
    assert_refused("seed1.pt can't be read", paths, out, **MLP)


def test_the_same_checkpoint_five_times_has_no_spread(tmp_path, out):
    assert_refused("no spread", saved(seeded(nets.Mlp, 1), state_dict, tmp_path) * 5, out, **MLP)
