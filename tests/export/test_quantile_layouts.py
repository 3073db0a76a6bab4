"""Export finds the quantiles wherever members put them, and refuses what is unclear or wrong."""

import numpy as np
import pytest
import torch
from torch import nn

import demur
from support import onnx_members as members
from support import quantiles
from support.quantiles import LEVELS

BY_TARGET = np.array([[1.0, 2.0, 5.0], [-9.0, -8.0, -4.0]])
SQUARE = np.array([[1.0, 2.0, 5.0], [-9.0, -8.0, -4.0], [-30.0, -20.0, -19.0]])


def giving(values):
    """Two members whose average is these values, in their shape."""
    values = np.array(values, float)
    nodes = [("Gemm", ["x", "w", "b"], "flat"), ("Reshape", ["flat", "shape"], "y")]
    fixed = {"w": np.zeros((1, values.size)), "shape": [-1, *values.shape]}
    return [members.graph(nodes, fixed | {"b": values.ravel() + gap}) for gap in (-0.25, 0.25)]


def served(version, row=(0.0,)):
    return demur.load(version).predict([list(row)]).predictions[0].quantiles


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (BY_TARGET[:1], {}, BY_TARGET[0]),
        (BY_TARGET, {}, BY_TARGET),
        (BY_TARGET.T, {}, BY_TARGET),
        (BY_TARGET[:, None], {}, BY_TARGET),
        (BY_TARGET[:, [1, 2, 0]], {"levels": "0.5,0.95,0.05"}, BY_TARGET),
        (BY_TARGET.ravel(), {"levels_axis": 2}, BY_TARGET),
        (SQUARE.T, {"levels_axis": 1, "levels": np.float32(LEVELS)}, SQUARE),
        (
            BY_TARGET,
            {"target_scaler": {"mean": [100, 0], "scale": [2, 10]}},
            BY_TARGET * [[2], [10]] + [[100], [0]],
        ),
    ],
)
def test_each_layout_gives_each_target_its_quantiles(tmp_path, values, options, expected):
    options = {"levels": LEVELS} | options
    by_level = served(members.bundle(giving(values), tmp_path / "m", "quantiles", **options))
    assert list(by_level) == ["0.05", "0.5", "0.95"]
    assert np.transpose(list(by_level.values())) == pytest.approx(expected)


class OneForEachLevel(nn.Linear):
    def forward(self, x):
        median = super().forward(x)
        return median, median - 1, median + 3


def test_a_network_may_return_one_output_for_each_level(tmp_path):
    torch.manual_seed(0)
    network = OneForEachLevel(1, 2)  # whose two columns are the members
    options = {"levels": (0.5, 0.1, 0.9), "members_axis": 1, "input_shape": 1}
    version = demur.export.export(network, tmp_path / "m", head="quantiles", **options)
    median = network.bias.mean().item()
    assert served(version) == pytest.approx({"0.1": median - 1, "0.5": median, "0.9": median + 3})


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (BY_TARGET, {"levels": None}, "needs `levels=`"),
        (BY_TARGET, {"levels": "5,50,95"}, "shares between 0 and 1"),
        (BY_TARGET, {"levels": "5%,50%,95%"}, "Give shares"),
        (BY_TARGET, {"levels": "0.1,nan,0.9"}, "shares between 0 and 1"),
        (BY_TARGET, {"levels": 0.5}, "from 2 to 200"),
        (BY_TARGET, {"levels": "0.1,0.9,0.9"}, "each level once"),
        (BY_TARGET, {"levels": "0.01,0.025,0.05"}, "one tail"),
        (BY_TARGET, {"levels": "0.01,0.05,0.5"}, "such as 0.9 too"),
        (BY_TARGET, {"levels": "0.5,0.9,0.99"}, "such as 0.1 too"),
        (BY_TARGET, {"levels": "0.1,0.3,0.5,0.9"}, "`levels=` names 4"),
        (BY_TARGET, {"levels_axis": 1}, "doesn't have 3 levels on `levels_axis=`"),
        (BY_TARGET, {"levels_axis": 0}, "`levels_axis=` is 0"),
        (BY_TARGET, {"head": "mean"}, "for the head quantiles"),
        (BY_TARGET, {"noise_variance": 1}, "for the head mean"),
        (BY_TARGET[0], {"target_scaler": {"mean": [0], "scale": [-1]}}, "negative scale"),
        (BY_TARGET.ravel(), {}, "unclear"),
        (SQUARE, {}, "unclear"),
        (SQUARE, {"levels_axis": 1, "data": np.arange(20.0)[:, None]}, "check `levels_axis=`"),
        (
            [2.0, 5.0, 1.0],
            {"levels": "0.95,0.05,0.5", "data": np.arange(20.0)[:, None]},
            "seems to be 0.5,0.95,0.05",
        ),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(tmp_path, values, options, words):
    options = {"head": "quantiles", "levels": LEVELS} | options
    with pytest.raises(demur.DemurError, match=words):
        members.bundle(giving(values), tmp_path / "m", **options)


@pytest.mark.parametrize("trained_at", [(0.4, 0.8, 0.95), (0.05, 0.25, 0.6)])
def test_levels_that_the_outcomes_contradict_are_refused(tmp_path, trained_at):
    graphs = quantiles.forecasters(quantiles.noise_quantiles(trained_at), slope=0.5)
    labelled = {"data": quantiles.rows(2000, seed=0, slope=0.5), "target": "y"}
    with pytest.raises(demur.DemurError, match="far from their levels"):
        members.bundle(graphs, tmp_path / "m", "quantiles", levels=LEVELS, **labelled)
    members.bundle(graphs, tmp_path / "m", "quantiles", levels=trained_at, **labelled)


def test_calibration_refuses_such_levels_if_export_had_no_outcomes(tmp_path):
    graphs = quantiles.forecasters(quantiles.noise_quantiles((0.5, 0.9, 0.99)))
    options = {"levels": LEVELS, "features": "a,b"}
    members.bundle(graphs, tmp_path / "m", "quantiles", **options)
    with pytest.raises(demur.DemurError, match=r"88% at the level 0\.5"):
        demur.calibrate(tmp_path / "m", quantiles.rows(2000, seed=1), target="y")


def test_a_target_that_is_mostly_zero_contradicts_no_level(tmp_path):
    frame = quantiles.rows(1000, seed=0)
    frame["y"] = np.where(frame.index % 7, 0.0, 3.0)
    graphs = [members.linear(np.zeros((2, 3)), [0.001, 0.002, top]) for top in (2.9, 3.1)]
    version = members.bundle(
        graphs, tmp_path / "m", "quantiles", levels=LEVELS, data=frame, target="y"
    )
    assert served(version, (0, 0))["0.95"] == pytest.approx(3)
