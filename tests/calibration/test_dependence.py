"""A promise is about rows, whatever their order and however unequal their groups."""

import re

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support import labelled, panels
from support.commands import run, run_json

PROMISE = ("--max-error", 0.1)


@pytest.fixture
def model(tmp_path):
    return labelled.classifier(tmp_path / "m")


def calibrate(model, frame, *options):
    data = labelled.saved(frame, model.parent / "held.csv")
    run("calibrate", model / "1", data, "--target", "y", *options)
    return run_json("inspect", model)


def patients(count, seed, hard):
    """A share of them are coin flips, with twelve rows each, and look like any other."""
    random, people = np.random.default_rng(seed), labelled.class_rows(count, seed)
    flips = random.random(count) < hard
    people.loc[flips, "y"] = random.choice(["no", "yes"], flips.sum())
    return people.assign(patient=range(count)).loc[people.index.repeat(np.where(flips, 12, 1))]


def trades_and_error(model, frame):
    answers = demur.load(model).predict(frame).predictions
    traded = np.array([prediction.decision == "trade" for prediction in answers])
    return traded.mean(), (frame.y != [prediction.label for prediction in answers])[traded].mean()


@pytest.mark.parametrize("seed", range(5))
def test_large_groups_that_err_count_with_all_their_rows(model, seed):
    with pytest.raises(DemurError, match=r"from 3,000 independent rows.*the largest has 12 rows"):
        calibrate(model, patients(3000, seed, hard=0.08), *PROMISE, "--group-column", "patient")


def test_unequal_groups_get_a_promise_that_holds_on_rows(model):
    calibrate(
        model, patients(6000, 0, hard=0.005), "--max-error", 0.15, "--group-column", "patient"
    )
    traded, error = trades_and_error(model, patients(30_000, 1, hard=0.005))
    assert traded > 0.3 and error < 0.15


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--group-column", "patient"],
        ["--time-column", "day", "--gap", 1],
        ["--group-column", "patient", "--time-column", "day"],
    ],
    ids=str,
)
def test_the_order_of_a_file_changes_nothing(model, options):
    days = pd.date_range("2020-01-01", periods=1000).repeat(3)
    frame = labelled.class_rows(3000).assign(patient=np.arange(3000) % 1100, day=days)
    first, *others = (
        calibrate(model, ordered, "--max-error", 0.15, *options)
        for ordered in (frame, frame.sort_values(["y", "a"]), frame.sample(frac=1, random_state=0))
    )
    for name in ("gate", "temperature", "promise", "calibration"):
        assert [other[name] for other in others] == [first[name]] * 2


def test_every_group_column_counts(model):
    frame = labelled.class_rows(2000).assign(
        patient=np.arange(2000) % 999, ward=np.arange(2000) % 20
    )
    with pytest.raises(DemurError, match="from 20 independent rows"):
        calibrate(model, frame, *PROMISE, "--group-column", "ward", "--group-column", "patient")


def test_a_gap_that_leaves_few_rows_draws_a_warning(model, caplog):
    frame = labelled.class_rows(1000).assign(day=pd.date_range("2020-01-01", periods=250).repeat(4))
    calibrate(model, frame, "--time-column", "day")
    assert "too wide" not in caplog.text
    calibrate(model, frame, "--time-column", "day", "--gap", 20)
    count = "12 independent of 1000, as rows of one group or time count together"
    assert re.search(rf"\({count}\).*too wide", caplog.text)


def test_a_few_rows_never_discourage_a_model_that_more_rows_certify(model):
    frame = labelled.class_rows(2000)
    refusals = []
    for start in range(0, 400, 40):
        with pytest.raises(DemurError) as refused:
            calibrate(model, frame[start : start + 40], *PROMISE)
        refusals.append(str(refused.value))
    assert any("too few to tell" in refusal for refusal in refusals)
    assert not any("unlikely to help" in refusal for refusal in refusals)
    calibrate(model, frame, *PROMISE)


def test_a_model_with_no_skill_is_advised_no_promise(model):
    frame = labelled.class_rows(2000).assign(y=labelled.class_rows(2000, seed=1).y)
    with pytest.raises(DemurError, match="unlikely to help") as refused:
        calibrate(model, frame, *PROMISE)
    assert "--max-error" not in str(refused.value)


def test_a_year_of_days_that_err_together_is_certified(model):
    def rows(days, seed):
        frame = panels.day_rows(days, seed)
        wild = (np.random.default_rng(seed).random(days) < 0.05).repeat(20)
        return frame.assign(y=frame.y.mask(wild, frame.y.map({"no": "yes", "yes": "no"})))

    fresh = rows(2000, 99)
    for seed in range(3):
        calibrate(model, rows(250, seed), "--max-error", 0.2, "--time-column", "date")
        traded, error = trades_and_error(model, fresh)
        assert traded > 0.5 and error < 0.2
