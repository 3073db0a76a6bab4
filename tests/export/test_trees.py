"""Real libraries, through their own converters, against their own answers."""

import warnings

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import demur
from demur.export import export
from export.converters import converted, members_of
from support import onnx_members

RANDOM = np.random.default_rng(0)
WHOLE = RANDOM.normal(size=(200, 3)).astype(np.float32)
Y = WHOLE @ [2, -1, 0.5] + RANDOM.normal(0, 0.1, 200)
ROWS = np.where((np.arange(3) == 0) & (WHOLE[:, :1] > 0.8), np.nan, WHOLE).astype(np.float32)
TABLE = pd.DataFrame(
    {
        "record": [f"r{index}" for index in range(200)],
        "blood.pressure": ROWS[:, 0],
        "ward": RANDOM.choice([" north", "south", "South", "east"], 200).astype(object),
        "visits": RANDOM.integers(5, size=200),
        "age": WHOLE[:, 1],
    }
)
BOOSTED = {"n_estimators": 8, "subsample": 0.7, "n_jobs": 1}


def lgbm(kind, seed):
    return kind(**BOOSTED, subsample_freq=1, random_state=seed, verbose=-1)


class Filling(nn.Linear):
    def forward(self, x):
        return super().forward(torch.nan_to_num(x, 1.5))


def test_boosted_trees_a_forest_and_a_network_each_get_the_gaps(tmp_path, out):
    models = [
        lgbm(lightgbm.LGBMRegressor, 0).fit(ROWS, Y),
        xgboost.XGBRegressor(**BOOSTED).fit(ROWS, Y),
        make_pipeline(SimpleImputer(), RandomForestRegressor(5, random_state=0)).fit(ROWS, Y),
        make_pipeline(SimpleImputer(), Ridge()).fit(ROWS, Y),
    ]
    files, network = (
        [converted(fitted, tmp_path, index, ROWS) for index, fitted in enumerate(models)],
        Filling(3, 1),
    )
    version = export([*files, network], out, head="mean", data={"x": ROWS, "y": Y}, target="y")
    with warnings.catch_warnings(action="ignore"):
        expected = [fitted.predict(ROWS) for fitted in models]
    expected.append(network(torch.tensor(ROWS)).detach().numpy()[:, 0])
    assert members_of(version, ROWS) == pytest.approx(np.array(expected), abs=1e-4)
    with pytest.raises(demur.DemurError, match=r"'x\[1\]' is null"):
        demur.load(version).predict([[1, None, 1]])


@pytest.mark.parametrize("classes", [2, 3])
def test_classifiers_of_three_libraries_stand_together(tmp_path, out, classes):
    truth = np.digitize(Y, [-1, 1][: classes - 1])
    models = [
        lgbm(lightgbm.LGBMClassifier, 0).fit(WHOLE, truth),
        xgboost.XGBClassifier(**BOOSTED).fit(WHOLE, truth),
        ExtraTreesClassifier(5, min_samples_leaf=5, random_state=0).fit(WHOLE, truth),
    ]
    files = [converted(fitted, tmp_path, index, WHOLE) for index, fitted in enumerate(models)]
    version = export(files, out, head="probabilities", data=WHOLE)
    with warnings.catch_warnings(action="ignore"):
        expected = [fitted.predict_proba(WHOLE)[:, 0] for fitted in models]
    assert members_of(version, WHOLE) == pytest.approx(np.array(expected), abs=1e-5)


def test_a_perceptrons_targets_come_in_one_column_and_are_parted(tmp_path, out):
    with warnings.catch_warnings(action="ignore"):
        models = [MLPRegressor(max_iter=2).fit(WHOLE, np.c_[Y, -Y]) for _ in range(2)]
    files = [converted(fitted, tmp_path, index, WHOLE) for index, fitted in enumerate(models)]
    model = demur.load(export(files, out, head="mean", noise_variance=1))
    expected = np.mean([fitted.predict(WHOLE) for fitted in models], axis=0)
    assert [prediction.mean for prediction in model.predict(WHOLE).predictions] == pytest.approx(
        expected, abs=1e-5
    )


def pipelines(table, truth, folder):
    rows = table.drop(columns="record")
    models = []
    for strength in (0.1, 10):
        numbers = make_pipeline(SimpleImputer(), StandardScaler())
        columns = make_column_transformer(
            (numbers, [0, 3]), (OneHotEncoder(), [1]), (OneHotEncoder(), [2])
        )
        models.append(make_pipeline(columns, LogisticRegression(C=strength)).fit(rows, truth))
    return models, [
        converted(pipeline, folder, index, rows) for index, pipeline in enumerate(models)
    ]


def test_a_pipeline_takes_text_counts_and_gaps_by_name(tmp_path, out):
    table = TABLE.replace({"ward": {"South": "west"}})
    truth = np.where(Y + 2 * (table.ward == " north") > 1, "ill", "well")
    models, files = pipelines(table, truth, tmp_path)
    path = tmp_path / "t.csv"
    table.assign(state=truth).iloc[:, ::-1].to_csv(path, index=False)
    version = export(files, out, head="probabilities", data=path, target="state")
    expected = [pipeline.predict_proba(table.drop(columns="record"))[:, 0] for pipeline in models]
    assert members_of(version, table) == pytest.approx(np.array(expected), abs=1e-5)
    usual = table.drop(columns="record").dropna().iloc[0].to_dict() | {"ward": "NORTH"}
    known, unknown = demur.load(version).predict([usual, usual | {"ward": "moon"}]).predictions
    assert known.decision != "abstain" == unknown.decision
    assert (unknown.reasons[-1].code, unknown.reasons[-1].feature) == ("novelty", "ward")


def test_spellings_that_a_pipeline_tells_apart_stay_apart_beside_a_network(tmp_path, out):
    table = TABLE.assign(ward=TABLE.ward.mask(Y > 3)).fillna({"blood.pressure": 0})
    truth = (table.ward == "South") | table.ward.isna()
    models, files = pipelines(table, truth.astype(int), tmp_path)
    rows = table.drop(columns="record")
    both = nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))
    version = export([*files, both], out, head="probabilities", data=rows)
    expected = [pipeline.predict_proba(rows)[:, 0] for pipeline in models]
    numbers = torch.tensor(rows.drop(columns="ward").to_numpy(np.float32))
    expected.append(both(numbers).detach().numpy()[:, 0])
    assert members_of(version, rows) == pytest.approx(np.array(expected), abs=1e-5)


def test_gaps_never_reach_a_member_that_only_hides_them(tmp_path, out):
    trees = converted(lgbm(lightgbm.LGBMRegressor, 0).fit(ROWS, Y), tmp_path, "trees", WHOLE)
    nodes = [("Greater", ["x", "zero"], "up"), ("Cast", ["up"], "on", {"to": 1})]
    hiding = onnx_members.graph(
        [*nodes, ("MatMul", ["on", "w"], "y")], {"zero": 0.0, "w": np.ones((3, 1))}, (3,)
    )
    forest = converted(RandomForestRegressor(3).fit(ROWS, Y), tmp_path, "forest", WHOLE)
    for other in (nn.Linear(3, 1), forest, *onnx_members.save([hiding], tmp_path)):
        with pytest.raises(
            demur.DemurError, match=r"row \d+: 'x\[0\]' is missing.* doesn't handle"
        ):
            export([trees, other], out, head="mean", noise_variance=1, data=ROWS)


def test_the_printed_lines_notice_a_setting_that_the_converter_ignores(tmp_path):
    counts = HistGradientBoostingRegressor(loss="poisson", max_iter=3).fit(WHOLE, abs(Y))
    with pytest.raises(AssertionError, match="changed the answers"):
        converted(counts, tmp_path, "counts", WHOLE)


def test_a_native_file_gets_lines_that_convert_it(tmp_path, out):
    frame = pd.DataFrame(WHOLE, columns=["a", "b", "c"])
    light, extreme = (
        lgbm(lightgbm.LGBMRegressor, 0),
        xgboost.XGBRegressor(**BOOSTED, early_stopping_rounds=2),
    )
    light.fit(frame, Y).booster_.save_model(tmp_path / "light.txt")
    expected = [light.predict(frame)]
    for seed, name in enumerate(("extreme.json", "extreme.ubj")):
        extreme.set_params(random_state=seed).fit(frame, Y, eval_set=[(frame, -Y)], verbose=False)
        extreme.save_model(tmp_path / name)
        expected.append(extreme.predict(frame))
    forest = RandomForestRegressor(3).fit(WHOLE, Y)
    joblib.dump(forest, tmp_path / "forest.pkl")
    names = ("light.txt", "extreme.json", "extreme.ubj", "forest.pkl")
    files = [converted(tmp_path / name, tmp_path, index, WHOLE) for index, name in enumerate(names)]
    version = export(files, out, head="mean", noise_variance=1)
    expected.append(forest.predict(WHOLE))
    assert members_of(version, WHOLE) == pytest.approx(np.array(expected), abs=1e-4)
