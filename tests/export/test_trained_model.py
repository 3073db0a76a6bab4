"""The bundle must be the network that was trained, and not only the one that export rebuilt."""

import pytest
import torch
from torch import nn

from demur.export import export
from export.reference import (
    GAUSSIAN,
    MODELS,
    answers,
    assert_refused,
    assert_serves,
    ending,
    normal,
    seeded,
)
from support import torch_members as nets

MLP = {"model": f"{MODELS}:Mlp", "input_shape": 4}
ROWS = normal(9, 4)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::FutureWarning")


def saved(members, folder, content=nn.Module.state_dict):
    paths = [folder / f"seed{index}.pt" for index in range(len(members))]
    for member, path in zip(members, paths, strict=True):
        torch.save(content(member), path)
    return paths


PROJECTING = """
import numpy, torch
from support.torch_members import Mlp
{at_import}

class Net(Mlp):
    def __init__(self):
        super().__init__()
        self.turn = {drawn}

    def forward(self, x):
        return super().forward(x @ self.turn)
"""


@pytest.mark.parametrize(
    ("at_import", "drawn"),
    [
        ("", "torch.randn(4, 4)"),
        ("", "torch.tensor(numpy.random.default_rng().normal(size=(4, 4))).float()"),
        ("TURN = torch.tensor(numpy.random.default_rng().normal(size=(4, 4))).float()", "TURN"),
        ("torch.manual_seed(0)", "torch.randn(4, 4)"),
    ],
    ids=["torch", "numpy", "at import", "seeded at import"],
)
def test_a_random_part_that_is_not_saved_is_refused(at_import, drawn, tmp_path, out):
    (tmp_path / "net.py").write_text(PROJECTING.format(at_import=at_import, drawn=drawn))
    options = MLP | {"model": f"{tmp_path}/net.py:Net"}
    assert_refused("Two builds", saved(seeded(nets.Mlp), tmp_path), out, **options)


def average(member):
    return [0.9 * parameter.detach() for parameter in member.parameters()]


UNNAMED = {
    "list": lambda member: {"ema": average(member)},
    "shadow": lambda member: {"ema": {"decay": 0.99, "shadow_params": average(member)}},
    "optimizer": lambda member: {
        "optimizer": {
            "state": {index: {"ax": weight} for index, weight in enumerate(average(member))}
        }
    },
    "vector": lambda member: {"swa": nn.utils.parameters_to_vector(average(member))},
}


@pytest.mark.parametrize("form", UNNAMED)
def test_an_average_without_names_is_refused(form, tmp_path, out):
    paths = saved(
        seeded(nets.Mlp),
        tmp_path,
        lambda member: {"model": member.state_dict(), **UNNAMED[form](member)},
    )
    assert_refused("more than one set", paths, out, **MLP)


def test_an_optimizers_own_averages_are_no_second_set(tmp_path, out):
    def with_adam(member):
        optimizer = torch.optim.Adam(member.parameters())
        sum(member(torch.ones(2, 4))).sum().backward()
        optimizer.step()
        return {"model": member.state_dict(), "optimizer": optimizer.state_dict()}

    members = seeded(nets.Mlp)
    export(saved(members, tmp_path, with_adam), out, head=GAUSSIAN, **MLP)
    assert_serves(out, members, ROWS)


def test_lightnings_average_is_served(tmp_path, out):
    def checkpoint(member):
        return {
            "state_dict": member.state_dict(),
            "current_model_state": nets.Mlp().state_dict(),
            "averaging_state": {"n_averaged": torch.tensor(5)},
        }

    members = seeded(nets.Mlp)
    export(saved(members, tmp_path, checkpoint), out, head=GAUSSIAN, **MLP)
    assert_serves(out, members, ROWS)


REPARAMETRISED = """
from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm
from support.torch_members import Mlp

def build(way):
    member = Mlp()
    layer = member.body[0]
    eval(way)
    return member
"""
WEIGHT_NORMS = "weight_norm(layer)", "parametrizations.weight_norm(layer)"
SPECTRAL_NORMS = "spectral_norm(layer)", "parametrizations.spectral_norm(layer)"
ORTHOGONAL, PRUNED = (
    "parametrizations.orthogonal(layer)",
    "prune.l1_unstructured(layer, 'weight', 9)",
)


@pytest.mark.parametrize(
    ("trained", "built"),
    [
        *((way, "None") for way in (WEIGHT_NORMS[0], SPECTRAL_NORMS[1], ORTHOGONAL, PRUNED)),
        WEIGHT_NORMS[::-1],
        SPECTRAL_NORMS[::-1],
        (SPECTRAL_NORMS[0], SPECTRAL_NORMS[0]),
        (ORTHOGONAL, ORTHOGONAL),
    ],
)
def test_computed_weights_are_served_in_either_spelling(trained, built, tmp_path, out):
    (tmp_path / "net.py").write_text(REPARAMETRISED)
    code = {}
    exec(REPARAMETRISED, code)
    members = seeded(lambda: code["build"](trained))
    plain = seeded(nets.Mlp)
    with torch.no_grad():
        for member, plain_member in zip(members, plain, strict=True):
            member.train()(torch.ones(2, 4))  # a step of the spectral norm's iteration
            member.eval()(torch.ones(2, 4))
            plain_member.load_state_dict(member.state_dict(), strict=False)
            plain_member.body[0].weight.copy_(member.body[0].weight)
    options = {"model": f"{tmp_path}/net.py:build", "model_args": {"way": built}}
    export(saved(members, tmp_path), out, head=GAUSSIAN, **MLP | options)
    assert_serves(out, plain, ROWS)


def checks_and_reshapes(mean, variance, x):
    assert x.shape[0] > 0 and x.size(1) == 4
    packed = mean.repeat(3, 1)
    if packed.shape[0] % 3:
        raise ValueError("not packed")
    return packed.view(3, packed.shape[0] // 3, -1).mean(0), variance


def test_a_member_may_check_a_size_and_reshape_by_its_rows(out):
    members = ending(checks_and_reshapes)
    export(members, out, head=GAUSSIAN, input_shape=4)
    assert_serves(out, members, ROWS)


class Flooring(nets.Mlp):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.head(self.body(x // 0.5))


def test_torchscript_divides_downwards(tmp_path, out):
    members = seeded(Flooring)
    paths = [tmp_path / "a.pt", tmp_path / "b.pt"]
    for member, path in zip(members, paths, strict=True):
        torch.jit.script(member).save(path)
    export(paths, out, head=GAUSSIAN, data=abs(ROWS))
    assert_serves(out, members, ROWS)


def with_statistics(member):
    return {"model": member.state_dict(), "x_mean": torch.zeros(4), "x_std": torch.ones(4)}


def test_statistics_beside_the_weights_need_a_scaler_or_a_good_fit(tmp_path, out):
    members = seeded(nets.Mlp)
    rows = normal(300, 4)
    paths = saved(members, tmp_path, with_statistics)
    fitting = answers(members, rows)[:, 0].mean(0)
    options = {"model": MLP["model"], "target": "y"}
    assert_refused("'x_mean', 'x_std'.*`feature_scaler=`", paths, out, **MLP)
    assert_refused("'x_mean'", paths, out, **options, data={"x": 40 + 9 * rows, "y": fitting})
    export(paths, out, head=GAUSSIAN, **options, data={"x": rows, "y": fitting})
    export(paths, out, head=GAUSSIAN, **MLP, feature_scaler={"mean": [0] * 4, "scale": [1] * 4})
    assert_serves(out, members, ROWS)


@pytest.mark.parametrize(
    ("names", "right", "wrong"),
    [
        ({"config": {"columns": [*"abcd"]}}, {"features": "a,b,c,d"}, {"features": "a,c,b,d"}),
        ({"class_to_idx": {"y": 1, "x": 0, "z": 2}}, {"classes": "x,y,z"}, {"classes": "y,x,z"}),
    ],
)
def test_the_order_that_a_checkpoint_records_counts(names, right, wrong, tmp_path, out):
    paths = saved(
        seeded(nets.classifier), tmp_path, lambda member: {"net": member.state_dict(), **names}
    )
    options = {"model": f"{MODELS}:classifier", "head": "logits", "input_shape": 4}
    assert_refused("in another order", paths, out, **options, **wrong)
    assert export(paths, out, **options, **right).exists()
