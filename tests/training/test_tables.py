"""From a table as it comes, through the real command, to a real server."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from demur_export.training.column_profiles import ColumnProfile
from support.commands import run, run_json
from support.labelled import saved
from support.server import Server

WARDS = {"east": 0.0, "West, annex": 20.0, "none": -20.0}


def table(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "patient_id": np.arange(count) + 7000,
            "seen": pd.date_range("2020-01-01", periods=count),
            "age": random.uniform(20, 90, count),
            "ward": random.choice(list(WARDS), count),
            "enzyme": random.lognormal(3, 2, count),
            "site": 4.0,
            "smoker": random.random(count) < 0.3,
        }
    )
    cost = 1000 + frame.age + frame.ward.map(WARDS) + 5 * np.log(frame.enzyme) + 10 * frame.smoker
    frame["cost"] = cost + random.normal(0, 2, count)
    frame.loc[random.random(count) < 0.1, "enzyme"] = np.nan
    return frame


ROW = {"age": 50, "ward": "east", "enzyme": 20.0, "site": 4, "smoker": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    data = saved(table(600), root / "train.csv")
    printed = run(
        "train", data, "--target", "cost", "--out", root / "cost", "--time-column", "seen"
    )
    assert (
        f"demur calibrate {root / 'cost'} HELD_OUT.csv --target cost --time-column seen" in printed
    )
    return root / "cost"


@pytest.fixture(scope="module")
def server(model):
    with Server("serve", model) as running:
        yield running


def test_it_learns_in_the_targets_units_from_all_rows(model, tmp_path):
    report = run_json(
        "evaluate", model, saved(table(500, 1), tmp_path / "t.csv"), "--target", "cost"
    )
    assert report["ensemble"]["rmse"] < 5  # the noise and the gaps alone leave 3.7
    assert report["ensemble"]["coverage"] == pytest.approx(0.9, abs=0.06)
    assert report["model"]["schema"]["features"] == list(ROW)
    assert report["model"]["provenance"]["data"]["rows"] == 600
    assert report["model"]["gate_source"] == "provisional"


def test_callers_send_raw_named_values_in_any_spelling(server):
    rows = [ROW, ROW | {"ward": " EAST ", "smoker": "false"}, list(ROW.values())]
    first, *others = server.predict("cost", [*rows, ROW | {"ward": "none"}]).json()["predictions"]
    assert first["mean"] == pytest.approx(1050 + 5 * np.log(20), abs=3)
    assert [prediction["mean"] for prediction in others[:2]] == pytest.approx([first["mean"]] * 2)
    assert others[2]["mean"] == pytest.approx(first["mean"] - 20, abs=3)


def test_a_gap_is_imputed_only_where_training_had_gaps(server):
    absent = {name: value for name, value in ROW.items() if name != "enzyme"}
    whole, *gaps = server.predict(
        "cost", [ROW, absent, ROW | {"enzyme": None}], detail=True
    ).json()["predictions"]
    assert [prediction["imputed"] for prediction in (whole, *gaps)] == [[], ["enzyme"], ["enzyme"]]
    assert gaps[0]["total_variance"] > 3 * whole["total_variance"]
    for name in ("age", "ward"):
        refused = server.predict("cost", [ROW, ROW | {name: None}])
        assert (refused.status_code, refused.json()["row"], refused.json()["feature"]) == (
            422,
            1,
            name,
        )
    body = '{"instances": [[50, "east", NaN, 4, false]]}'
    assert server.http.post("/v1/models/cost/predict", content=body).status_code == 422


@pytest.mark.parametrize("change", [{"ward": "north"}, {"ward": 0}, {"site": 4.5}])
def test_a_new_category_or_a_changed_constant_abstains_for_that_row(server, change):
    usual, changed = server.predict("cost", [ROW, list((ROW | change).values())]).json()[
        "predictions"
    ]
    assert (usual["decision"] != "abstain", changed["decision"]) == (True, "abstain")
    assert (changed["reasons"][-1]["code"], changed["reasons"][-1]["feature"]) == (
        "novelty",
        *change,
    )


def test_files_frames_and_the_client_agree(model, server, tmp_path):
    frame = table(40, 2)
    expected = [prediction.mean for prediction in demur.load(model).predict(frame).predictions]
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", na_rep="NA")
    for name in ("rows.parquet", "rows.csv"):
        answers = run_json("predict", model, tmp_path / name)["predictions"]
        assert [prediction["mean"] for prediction in answers] == pytest.approx(expected)
    with demur.Client(server.url) as client:
        answers = client.predict("cost", frame[list(ROW)]).predictions
    assert [prediction.mean for prediction in answers] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "spelt", "count"),
    [("patient", "P{}", 100), ("Surname", "s{}", 9), ("who", "p{}", 100), ("code", "7351{}", 90)],
)
def test_a_column_that_may_name_people_is_a_feature_only_if_named(name, spelt, count):
    column = ColumnProfile(name, Counter({spelt.format(10 + person): 6 for person in range(count)}))
    assert column.why_useless(named=False) and column.why_useless(named=True) is None


def test_the_documented_example_runs(model, server):
    example = run_json("inspect", model)["example"]
    assert server.predict("cost", example["instances"]).status_code == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "price"], "no column named 'price'"),
        (["--target", "cost", "--features", "age,name"], "'name' looks like an id"),
        (["--target", "cost", "--features", "age,seen"], "'seen' holds dates"),
        (["--target", "cost", "--features", "age,cost"], "comes twice"),
        (["--target", "name"], "too many for classes"),
        (["--target", "site"], "never varies"),
        (["--target", "cost", "--members", 1], "from 2 to"),
        (["--target", "cost", "--method", "boosting"], "Give one of"),
    ],
)
def test_a_wrong_table_or_option_is_named(tmp_path, options, message):
    data = saved(table(60).assign(name=[f"p-{row}" for row in range(60)]), tmp_path / "train.csv")
    with pytest.raises(DemurError, match=message):
        run("train", data, "--out", tmp_path / "m", *options)
    assert not (tmp_path / "m").exists()
