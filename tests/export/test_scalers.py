import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as scaling
from sklearn.decomposition import PCA
from torch import nn

import demur
from demur.export import export
from support import onnx_members as members
from support.commands import run

# The last column is so far from 0 that float32 would round its mean by a tenth of its spread.
ROWS = (
    (members.normal_rows(80, 3) * [1e4, 1e-3, 1] + [5e4, 0, 1e6]).astype(np.float32).astype(float)
)
PRICES = members.normal_rows(80, 2, seed=1) * [300, 0.5] + [2000, -4]
FRAME = pd.DataFrame(ROWS, columns=["volume", "spread", "level"])
NETWORKS = members.mlps(3, 6, 2, members=3)


def json_by_the_docs(scaler, file):
    """By the very lines in members.md."""
    page = (Path(__file__).parents[2] / "docs/guides/members.md").read_text()
    (lines,) = re.findall(r"```python\n(import json.*?)```", page, re.DOTALL)
    exec(lines.replace("scaler.json", str(file)), {"of_rows": scaler, "np": np})
    return file


def served(version, rows=ROWS):
    names = ("mean", "aleatoric_variance", "epistemic_variance")
    predictions = demur.load(version).predict(rows).predictions
    return np.array([[getattr(prediction, name) for prediction in predictions] for name in names])


@pytest.mark.parametrize(
    "scaler",
    [
        scaling.StandardScaler(),
        scaling.StandardScaler(with_mean=False),
        scaling.MinMaxScaler((-1, 1)),
        scaling.RobustScaler(),
        scaling.MaxAbsScaler(),
    ],
    ids=repr,
)
def test_callers_send_raw_values_and_get_the_targets_units(out, scaler):
    of_target = scaling.StandardScaler().fit(PRICES[:, :1])
    options = {"feature_scaler": scaler.fit(FRAME), "target_scaler": of_target, "data": FRAME}
    graphs = [members.linear([[1, 0], [slope, 0], [1e-3, 0]], [0, slope]) for slope in (1, 2)]
    version = members.bundle(graphs, out, "mean,logvar", **options)
    scaled = scaler.transform(FRAME)
    means = np.array(
        [of_target.inverse_transform(scaled @ [[1], [slope], [1e-3]]) for slope in (1, 2)]
    )
    noise = np.full(80, (np.e + np.e**2) / 2 * of_target.var_[0])
    mean, aleatoric, epistemic = served(version)
    assert [mean, aleatoric] == pytest.approx(np.array([means.mean(0)[:, 0], noise]), rel=1e-5)
    assert epistemic**0.5 == pytest.approx(means.std(0)[:, 0], abs=1e-6 * means.max())


@pytest.mark.parametrize(
    ("head", "outputs", "variance"),
    [
        ("mean,variance", [3, 3], 3),
        ("mean,std", [3, 3], 9),
        ("mean,scale,df", [3, 3, 4, 4], 18),
    ],
)
def test_each_head_and_each_target_has_its_own_units(out, head, outputs, variance):
    graphs = [members.constant(value, value, *outputs) for value in (0, 2)]
    scaler = {"mean": [100, -4], "scale": [10, -0.5]}
    version = members.bundle(graphs, out, head, target_scaler=scaler)
    expected = [[110, -4.5], [100 * variance, variance / 4], [100, 0.25]]
    assert served(version, [[0]])[:, 0] == pytest.approx(np.array(expected))


def test_a_file_may_name_only_some_columns(tmp_path, out):
    numbers = {"mean": {"Volume": 5e4, "level": 1e6 + 0.03}, "std": {"level": 2, "Volume": 1e4}}
    (tmp_path / "s.json").write_text(json.dumps(numbers))
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    run(
        *("export", *members.save(NETWORKS, tmp_path), "--head", "mean,logvar", "--out", out),
        *("--data", tmp_path / "t.csv", "--feature-scaler", tmp_path / "s.json"),
    )
    scaled = (ROWS - [5e4, 0, 1e6 + 0.03]) / [1e4, 1, 2]
    expected = np.array(members.gaussian_reference(NETWORKS, scaled))
    assert served(out) == pytest.approx(expected, abs=1e-5)


def test_a_scaler_of_a_sequences_steps_serves_under_dropout(out):
    sequences = ROWS.reshape(20, 4, 3)
    scaler = scaling.StandardScaler().fit(ROWS)
    network = nn.Sequential(nn.Flatten(), nn.Linear(12, 8), nn.Dropout(), nn.Linear(8, 2))
    options = {"head": "mean,logvar", "method": "mc-dropout", "count": 3, "input_shape": (4, 3)}
    inside = export(network, out, feature_scaler=scaler, **options, data=sequences)
    outside = export(network, out, **options)
    scaled = scaler.transform(ROWS).reshape(20, 4, 3)
    assert served(inside, sequences) == pytest.approx(served(outside, scaled), abs=1e-5)


@pytest.mark.parametrize(
    ("scaler", "why"),
    [
        (scaling.PowerTransformer().fit(PRICES[:, [0, 0, 1]]), "does more than shift"),
        (scaling.QuantileTransformer(n_quantiles=9).fit(ROWS), "does more than shift"),
        (scaling.MinMaxScaler(clip=True).fit(ROWS), "does more than shift"),
        (PCA().fit(members.normal_rows(9, 3)), "does more than shift"),
        (scaling.StandardScaler(), "no fitted scaler"),
        (scaling.StandardScaler().fit(PRICES), r"scales 2 column"),
        (scaling.StandardScaler().fit(FRAME.iloc[:, ::-1]), "in the order"),
        ({"mean": [0, 0, 0], "scale": [1, 0, 1]}, "other than 0"),
        ({"mean": [0, 0, 0], "var": [1, 1, 1]}, "'var'"),
        ({"mean": {"price": 0}, "scale": {"price": 1}}, "scales 'price'"),
        ("absent.json", "No such file"),
    ],
)
def test_a_scaler_that_cannot_be_followed_is_refused(out, scaler, why):
    with pytest.raises(demur.DemurError, match=why):
        members.bundle(NETWORKS, out, "mean,logvar", data=FRAME, feature_scaler=scaler)


@pytest.mark.parametrize(
    "scaler", [scaling.StandardScaler(with_mean=False), scaling.MinMaxScaler()]
)
def test_the_recipe_for_a_json_file_gives_the_scalers_own_answers(out, tmp_path, scaler):
    file = json_by_the_docs(scaler.fit(PRICES), tmp_path / "scaler.json")
    graphs = [members.linear([[1, 0], [slope, 0]], [0, 0]) for slope in (1, 3)]
    version = members.bundle(graphs, out, "mean,logvar", feature_scaler=file, data=PRICES)
    assert served(version, PRICES)[0] == pytest.approx(scaler.transform(PRICES) @ [1, 2], abs=1e-4)
