"""What `evaluate` claims, where the rows can't support much."""

import numpy as np
import pytest
from scipy import stats

import demur
from support import labelled
from support import onnx_members as members
from support.commands import run, run_json


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = labelled.classifier(tmp_path_factory.mktemp("promised") / "m")
    data = labelled.saved(labelled.class_rows(3000), model.parent / "held.csv")
    run("calibrate", model, data, "--target", "y", "--max-error", 0.1, "--max-miss", "yes=0.05")
    return model


def evaluate(model, frame, *options):
    data = labelled.saved(frame, model.parent / "test.csv")
    return run_json("evaluate", model, data, "--target", "y", *options)


def test_three_rows_cannot_tell_and_the_bound_says_why(model):
    frame = labelled.class_rows(3, seed=1).assign(a=1.2, b=-1.0, c=0.0, y="yes")
    verdict = evaluate(model, frame)["verdict"]
    upper = stats.binomtest(0, 3, alternative="less").proportion_ci().high
    assert verdict["state"] == "unclear"
    assert "0 of 3 trades" in verdict["text"]
    assert f"up to {upper:.1%}" in verdict["text"]


@pytest.mark.parametrize(
    ("frame", "state", "words"),
    [
        (labelled.class_rows(20_000, seed=1), "kept", "bear the promise out"),
        (labelled.class_rows(3000), "unclear", "fitted to these rows"),
        (labelled.class_rows(500, seed=99), "unclear", "fitted to these rows"),
        (labelled.class_rows(9000, 1).query("y == 'no'"), "unclear", "no rows of the class 'yes'"),
        (labelled.class_rows(3000, seed=1, bias=3), "broken", "break the promise"),
    ],
    ids=["fresh", "calibration", "training", "one class", "drifted"],
)
def test_only_enough_fresh_rows_bear_a_promise_out(model, frame, state, words):
    verdict = evaluate(model, frame)["verdict"]
    assert verdict["state"] == state
    assert words in verdict["text"]


def test_rows_that_the_server_would_refuse_are_counted_in_json_and_report(model, tmp_path):
    frame = labelled.class_rows(200, seed=1)
    frame.loc[:58, "a"] = np.nan
    frame.loc[190:, "y"] = None
    shifted = labelled.saved(frame[50:], tmp_path / "shifted.csv")
    result = evaluate(model, frame, "--report", tmp_path / "r.html", "--shifted", shifted)
    assert (result["rows"], result["refused_rows"], result["unlabelled_rows"]) == (131, 59, 10)
    report = (tmp_path / "r.html").read_text()
    assert "refuse 59 of the 200 rows" in report
    assert "refuse 9 of the 150 shifted" in report


def test_reduce_counts_as_acting_and_every_by_is_reported(model):
    frame = labelled.class_rows(1000, seed=1)
    frame = frame.assign(race=np.where(frame.a > 0, "p", "q"), sex=np.where(frame.c > 0, "f", "m"))
    result = evaluate(model, frame, "--by", "race", "--by", "sex")
    assert {name: list(groups) for name, groups in result["by"].items()} == {
        "race": ["p", "q"],
        "sex": ["f", "m"],
    }
    answers = demur.load(model).predict(frame[frame.y == "yes"]).predictions
    acted = np.mean(
        [answer.label == "no" and answer.decision in ("trade", "reduce") for answer in answers]
    )
    of_class = result["by_class"]["yes"]
    assert of_class["traded_wrong"] < of_class["acted_wrong"] == pytest.approx(acted)


@pytest.mark.parametrize(
    ("columns", "words"), [(["a", "b", "c"], "unlike the training rows"), (["y"], "units")]
)
def test_rows_in_other_units_are_blamed_and_not_the_members(tmp_path, columns, words):
    ideal = np.stack([labelled.SIGNAL, np.zeros(3)], axis=1)
    random = np.random.default_rng(0)
    graphs = [members.linear(ideal + random.normal(0, 0.04, (3, 2)), [0, 0]) for _ in range(4)]
    data = members.normal_rows(500, 3, seed=99)
    members.bundle(graphs, tmp_path / "m", "mean,logvar", data=data, features=labelled.FEATURES)
    frame = labelled.number_rows(500)
    assert evaluate(tmp_path / "m", frame)["warnings"] == []
    frame[columns] *= 100 if columns == ["y"] else 10
    warnings = " ".join(evaluate(tmp_path / "m", frame)["warnings"])
    assert words in warnings
    assert "collapsed" not in warnings
