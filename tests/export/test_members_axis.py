import copy

import numpy as np
import pytest
import tabm
import torch
import torchensemble
from torch import nn
from torch.func import functional_call, stack_module_state
from torchensemble.utils import io

import demur
from demur.bundle import store
from demur.export import export
from support import onnx_members
from support.commands import run

ROWS = onnx_members.normal_rows(60, 4).astype(np.float32)
X = torch.tensor(ROWS)
NOISE = {"head": "mean", "noise_variance": 1, "data": ROWS}
CODE = """from torch import nn
def net():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))"""


def means_of(version):
    predictions = demur.load(version).predict(ROWS, detail=True).predictions
    return np.array(
        [[member["mean"] for member in prediction.members] for prediction in predictions]
    ).swapaxes(0, 1)


def assert_serves(version, expected):
    assert means_of(version) == pytest.approx(expected.detach().numpy(), abs=1e-5)


def networks():
    namespace = {}
    exec(CODE, namespace)
    members = [namespace["net"]() for _ in range(3)]
    for member in members:
        member(X * torch.rand(4))  # so that BatchNorm has statistics of its own
    return [member.eval() for member in members]


class Together(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.parts = nn.ModuleList(networks())
        self.join = join

    def forward(self, x):
        return self.join([member(x) for member in self.parts])

    def expected(self):
        return torch.stack([member(X)[:, 0] for member in self.parts])


@pytest.mark.parametrize(
    ("join", "options"),
    [
        (torch.stack, {"members_axis": 0}),
        (lambda outputs: torch.stack(outputs, 1), {"members_axis": 1}),
        (lambda outputs: torch.stack(outputs, 2), {"members_axis": -1}),
        (lambda outputs: torch.cat(outputs, 1), {"members_axis": 1}),
        (torch.cat, {"members_axis": 0, "count": 3}),  # as packed and batch ensembles do
    ],
)
def test_three_members_are_told_from_the_examples_three_rows(out, join, options):
    module = Together(join)
    assert_serves(export(module, out, **NOISE, **options), module.expected())


@pytest.mark.parametrize(
    ("join", "options", "why"),
    [
        (torch.stack, {}, "`members_axis=`"),
        (torch.stack, {"members_axis": 2}, "members on axis 2"),
        (torch.stack, {"members_axis": 5}, "members on axis 5"),
        (torch.stack, {"members_axis": 1}, "other rows"),
        (torch.cat, {"members_axis": 0}, "`count=`"),
        (
            lambda outputs: torch.cat(outputs, 1).view(-1, 1),
            {"members_axis": 0, "count": 3},
            "other rows",
        ),
    ],
)
def test_a_wrong_axis_is_refused(out, join, options, why):
    with pytest.raises(demur.DemurError, match=why):
        export(Together(join), out, **NOISE, **options)


def test_tabm_keeps_and_runs_its_shared_weights_once(out):
    torch.manual_seed(0)
    module = tabm.TabM.make(n_num_features=4, d_out=2, k=6, d_block=96).eval()
    version = export(module, out, head="mean,logvar", data=ROWS, members_axis=1)
    assert_serves(version, module(X)[..., 0].T)
    bundle = store.read(version)
    weights = sum(4 * weight.numel() for weight in module.parameters())
    assert bundle.manifest.likeness
    assert (
        sum(len(content) for name, content in bundle.files.items() if "onnx" in name) < 2 * weights
    )


def test_tabm_takes_categories_beside_scaled_numbers(out):
    module = tabm.TabM.make(n_num_features=4, cat_cardinalities=[3], d_out=1, k=2, d_block=16)
    codes = np.arange(60)[:, None] % 3
    options = {"data": {"x_num": 2 * ROWS, "x_cat": codes}, "members_axis": 1}
    scaler = {"mean": [0] * 4, "scale": [2] * 4}
    model = demur.load(export(module, out, feature_scaler=scaler, **NOISE | options))
    expected = module.eval()(X, torch.tensor(codes)).mean(1)[:, 0].tolist()
    served = model.predict(options["data"]).predictions
    assert [prediction.mean for prediction in served] == pytest.approx(expected, abs=1e-5)


def test_an_onnx_file_may_hold_all_members(tmp_path, out):
    weights = np.random.default_rng(5).normal(size=(5, 4, 1))
    graph = onnx_members.graph([("MatMul", ["x", "w"], "y")], {"w": weights}, (4,))
    (file,) = onnx_members.save([graph], tmp_path)
    assert_serves(
        export([file], out, members_axis=0, **NOISE), torch.tensor(ROWS @ weights)[..., 0]
    )
    with pytest.raises(demur.DemurError):
        export([file], out, members_axis=1, **NOISE)


@pytest.mark.parametrize("form", ["pair", "merged", "list"])
def test_a_checkpoint_may_hold_all_members(tmp_path, out, form):
    originals = networks()
    weights, buffers = stack_module_state(originals)
    forms = {"pair": (weights, buffers), "merged": weights | buffers}
    torch.save(
        forms.get(form, [network.state_dict() for network in originals]), tmp_path / "all.pt"
    )
    (tmp_path / "net.py").write_text(CODE)
    run(
        *("export", tmp_path / "all.pt", "--model", f"{tmp_path}/net.py:net", "--out", out),
        *("--members-axis", 0, "--head", "mean", "--noise-variance", 1, "--input-shape", 4),
    )
    assert_serves(out, torch.stack([network(X)[:, 0] for network in originals]))


def test_stacked_weights_under_vmap(out):
    originals = [nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)) for _ in range(4)]
    weights = stack_module_state(originals)[0]
    base = copy.deepcopy(originals[0])

    class Mapped(nn.Module):
        def forward(self, x):
            return torch.vmap(lambda parameters: functional_call(base, parameters, x))(weights)

    version = export(Mapped(), out, members_axis=0, **NOISE)
    assert_serves(version, torch.stack([network(X)[:, 0] for network in originals]))


def test_torchensemble_gives_its_estimators_and_not_their_average(tmp_path, out):
    voting = torchensemble.VotingRegressor(networks()[0], 3, cuda=False)
    voting.set_optimizer("Adam", lr=0.1)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, X[:, :1]), 20, True)
    voting.fit(loader, epochs=1, save_model=False)
    expected = torch.stack([estimator.eval()(X)[:, 0] for estimator in voting.estimators_])
    assert_serves(export(voting, out, **NOISE), expected)
    io.save(voting, str(tmp_path), voting.logger)
    (tmp_path / "net.py").write_text(CODE)
    options = {"model": f"{tmp_path}/net.py:net", "members_axis": 0}
    assert_serves(export(tmp_path.glob("*.pth"), out, **options, **NOISE), expected)
    for kind in (torchensemble.GradientBoostingRegressor, torchensemble.FusionRegressor):
        summed = kind(networks()[0], 3, cuda=False)
        summed.estimators_.extend(networks())
        summed.set_criterion(nn.MSELoss())
        summed.n_outputs = 1
        io.save(summed, str(tmp_path), summed.logger)
        for given, keywords in ((summed, {}), (tmp_path.glob(f"{kind.__name__}*"), options)):
            with pytest.raises(demur.DemurError, match="parts of one sum"):
                export(given, out, **keywords, **NOISE)
