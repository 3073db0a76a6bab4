import re

import numpy as np
import pandas as pd
import pytest
from benchmarks import promise

from demur import load
from demur.errors import DemurError
from support import labelled
from support.commands import run, run_json
from support.labelled import saved
from support.server import demur as command


def calibrate(model, frame, *options):
    data = saved(frame, model.parent / "held.csv")
    return run("calibrate", model, data, "--target", "y", *options)


def evidence(model, frame):
    return run_json("evaluate", model, saved(frame, model.parent / "test.csv"), "--target", "y")


@pytest.mark.parametrize("classifies", [True, False])
def test_the_promise_holds_in_simulation_and_trades_near_the_oracle(classifies):
    result = promise.simulate(promise.World(classifies), rows=3000, runs=60, population=30_000)
    assert result.broken <= 1 - promise.CONFIDENCE
    assert result.traded >= 0.8 * result.oracle


def test_the_promise_is_recorded_and_kept_on_fresh_rows(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    printed = calibrate(model, labelled.class_rows(3000), "--max-error", 0.1)
    for part in ("before", "after", "true class, after", "at most 10% of trades"):
        assert part in printed
    evaluation = evidence(model, labelled.class_rows(8000, seed=1))
    assert evaluation["model"]["promise"]["rows"] == 2400  # the others fitted T and the candidates
    assert (
        0.06
        < evaluation["all_rows"]["decisions"]["trade"]["error"]
        < 0.1
        < 1 - evaluation["ensemble"]["accuracy"]
    )


def test_max_miss_narrows_the_trades_of_a_rare_class(tmp_path):
    def missed(seed, *options):
        calibrate(model, labelled.class_rows(4000, seed, bias=-3), "--max-error", 0.1, *options)
        answers = load(model).predict(rare).predictions
        return np.mean(
            [prediction.decision == "trade" and prediction.label == "no" for prediction in answers]
        )

    model = labelled.classifier(tmp_path / "m", bias=-6)
    rare = labelled.class_rows(60_000, seed=50, bias=-3).query("y == 'yes'")
    assert missed(0) > 0.3
    shares = np.array([missed(seed, "--max-miss", "yes=0.1") for seed in range(20)])
    assert np.mean(shares > 0.1) <= 0.1
    assert shares.mean() > 0.05


def test_a_model_that_always_says_no_shows_its_error_and_max_miss_refuses(tmp_path):
    model = labelled.classifier(tmp_path / "m", bias=-40)
    frame = labelled.class_rows(2000).assign(y=np.where(np.arange(2000) % 20, "no", "yes"))
    arguments = (model, saved(frame, tmp_path / "held.csv"), "--target", "y", "--max-error", 0.1)
    done = command("calibrate", *arguments, "--max-miss", "yes=0.2")
    assert re.search(r"^yes +100 +100\.0%", done.stdout, re.MULTILINE)
    assert done.returncode == 1
    assert "labels none of the 100 rows of 'yes' rightly" in done.stderr
    assert not (model / "2").exists()


def test_a_refusal_names_an_error_rate_that_then_certifies(tmp_path):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(300)
    with pytest.raises(DemurError, match="nothing was written") as refused:
        calibrate(model, frame, "--max-error", 0.01)
    assert not (model / "2").exists()
    calibrate(model, frame, "--max-error", re.search(r"error ([\d.]+)\.", str(refused.value))[1])
    assert run_json("inspect", model)["promise"]


def test_copies_of_one_patient_certify_nothing(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    frame = pd.concat([labelled.class_rows(20).assign(patient=range(20))] * 50)
    with pytest.raises(DemurError, match="from 20 independent rows"):
        calibrate(model, frame, "--max-error", 0.1, "--group-column", "patient")


def test_a_given_gate_is_only_ever_narrowed(tmp_path):
    model, gate = labelled.regressor(tmp_path / "m"), tmp_path / "gate.toml"
    gate.write_text("[risk]\nreduce = 0.7\n[novelty]\nabstain = 3")
    options = ("--max-error", 0.1, "--tolerance", 1.5, "--gate", gate)
    calibrate(model, labelled.number_rows(3000), *options)
    written = run_json("inspect", model)["gate"]
    assert written["novelty"] == {"abstain": 3}
    assert 0.69 < written["risk"]["reduce"] <= 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-error", 10], "between 0 and 1"),
        (["--max-error", 0.1], "needs --tolerance"),
        (["--per-class"], "for classifiers"),
        (["--time-column", "day"], "no column named 'day'"),
    ],
)
def test_wrong_options_are_named(tmp_path, options, message):
    with pytest.raises(DemurError, match=message):
        calibrate(labelled.regressor(tmp_path / "m"), labelled.number_rows(50), *options)
