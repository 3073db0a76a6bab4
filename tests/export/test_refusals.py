import pytest
import torch
from torch.nn import functional

from demur import DemurError
from demur.export import export, train
from export.reference import GAUSSIAN, assert_refused, ending, seeded
from support import torch_members as nets
from support.commands import run

FORWARDS = {
    "len(x)": (r"x\.shape\[0\]", lambda m, v, x: (m.view(len(x), -1), v)),
    "len(x) for large batches": ("number of rows", lambda m, v, x: (m * (len(x) < 5000), v)),
    "branch": (r"torch\.where", lambda m, v, x: (m if x.max() < 50 else -m, v)),
    "item": ("Python|other rows", lambda m, v, x: (m * x.max().item(), v)),
    "batch statistics": ("other rows", lambda m, v, x: (m - m.mean(), v)),
    "active dropout": ("self.training", lambda m, v, x: (functional.dropout(m, 0.02), v)),
    "rows last": ("rows must come first", lambda m, v, x: (m.T, v.T)),
    "NaN": ("NaN", lambda m, v, x: (m * torch.nan, v)),
    "no result": ("NoneType", lambda m, v, x: None),
}


@pytest.mark.parametrize("fault", FORWARDS)
def test_a_forward_that_no_graph_can_follow_is_refused_quietly(fault, out, capfd):
    words, end = FORWARDS[fault]
    assert_refused(rf"member 0 \(Ending\).*({words})", ending(end), out, input_shape=4)
    assert capfd.readouterr() == ("", "")


def test_a_graph_that_answers_otherwise_than_torch_is_refused(out):
    members = [member.double() for member in ending(lambda m, v, x: (m + 1e6 - 1e6, v))]
    assert_refused("but as ONNX", members, out, input_shape=4)


def test_members_with_different_targets_are_refused(out):
    assert_refused("same targets", [nets.Mlp(), nets.Mlp(targets=2)], out, input_shape=4)


def test_two_equal_members_among_others_are_refused(out):
    first, second = seeded(nets.Mlp)
    assert_refused(
        "member 0 .* and member 2 .* same member", [first, second, first], out, input_shape=4
    )


@pytest.mark.parametrize(
    ("words", "members"),
    [
        ("at least two", [nets.Mlp()]),
        ("at least two", nets.Mlp()),
        ("at least two", nets.classifier()),
        ("is no file", ["absent.pt", "absent.pt"]),
        ("torch.nn.Module", [nets.Mlp().state_dict()] * 2),
    ],
)
def test_what_is_no_list_of_members_is_refused(words, members, out):
    assert_refused(words, members, out, input_shape=4)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ('`input_shape="30,8"`', {"input_shape": None}),
        ("`input_shape=`", {"input_shape": 5}),
        ("`input_shape=`", {"input_shape": "-1,4"}),
        ("`input_shape=`", {"input_shape": 4.5}),
        ("4 values a row, but there are 2", {"features": "a,b"}),
        ("twice", {"features": "a,b,c,a"}),
        ("empty", {"features": "a,b,c,"}),
        ("`target=` names 2", {"target": "a,b"}),
        ("`classes=` needs", {"classes": "no,yes"}),
        ("is for the head mean", {"noise_variance": 1}),
        ("`noise_variance=`", {"head": "mean", "outputs": [0], "noise_variance": -1}),
        ("`noise_variance=`", {"head": "mean", "outputs": [0], "noise_variance": "low"}),
        ("`outputs=` asks", {"outputs": "0,2"}),
        ("novelty", {"gate": {"novelty": {"abstain": 3}}}),
        ("absent.toml", {"gate": "absent.toml"}),
    ],
)
def test_a_wrong_option_is_named(words, options, out):
    assert_refused(words, seeded(nets.Mlp), out, **{"input_shape": 4} | options)


def test_out_must_be_a_model_not_a_version_or_a_repository(out):
    members = seeded(nets.Mlp)
    version = export(members, out, head=GAUSSIAN, input_shape=4)
    before = sorted(out.parent.rglob("*"))
    for wrong in (version, out.parent):
        with pytest.raises(DemurError, match="NAME"):
            export(members, wrong, head=GAUSSIAN, input_shape=4)
    assert sorted(out.parent.rglob("*")) == before


def test_python_names_the_keyword_and_the_command_names_the_flag(out):
    with pytest.raises(DemurError, match=r"^`count=` is 1\."):
        export(["net.pt"], out, head=GAUSSIAN, method="tta", count=1)
    with pytest.raises(DemurError, match=r"^--members is 1\."):
        run("export", "net.pt", "--out", out, "--head", GAUSSIAN, "--method", "tta", "--members", 1)

    with pytest.raises(DemurError, match=r"^`members=` is 1\."):
        train("rows.csv", out, target="y", members=1)
    with pytest.raises(DemurError, match=r"^--members is 1\."):
        run("train", "rows.csv", "--out", out, "--target", "y", "--members", 1)
