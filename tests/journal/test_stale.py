"""A frozen feed is held, and a row whose time is no time is a bad row, on every path."""

import io
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from demur.journal.storage.database import Database
from support import labelled, panels, rules
from support.commands import run, run_json
from support.outcomes import SURE, send, standing
from support.server import Server

ROWS = (SURE + np.random.default_rng(0).normal(0, 0.01, (5, 3))).tolist()
TRADED, STALE = {("trade",)}, {("abstain", "stale")}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return panels.by_day(tmp_path_factory.mktemp("stale") / "days").parent


def said(predictions):
    return {
        (prediction["decision"], *(why["code"] for why in prediction["reasons"]))
        for prediction in predictions
    }


def ask(server, date, **options):
    """On a new connection, which any worker may get."""
    body = {"instances": ROWS, "context": {"date": date}} | options
    reply = server.http.post("/v1/models/days/predict", json=body, headers={"connection": "close"})
    return said(reply.json()["predictions"])


def frozen(dates):
    frame = pd.DataFrame(ROWS[:1] * len(dates), columns=labelled.FEATURES)
    return frame.assign(date=dates)


def test_workers_with_no_journal_hold_a_frozen_feed_together(model):
    with Server("serve", model, workers=2) as server:
        assert ask(server, "2024-03-04") == ask(server, "2024-03-04T00:00:00Z") == TRADED
        assert [ask(server, f"2024-03-{day:02}") for day in range(5, 15)] == [STALE] * 10
        assert ask(server, "2024-03-05") == STALE
        assert ask(server, None, context=None) == TRADED
        tensor = {"name": "x", "datatype": "FP64", "shape": [5, 3], "data": ROWS}
        body = {"inputs": [tensor], "parameters": {"context": '{"date": "2024-04-01"}'}}
        outputs = server.http.post("/v2/models/days/infer", json=body).json()["outputs"]
        assert {output["name"]: output["data"] for output in outputs}["decision"] == ["abstain"] * 5
        assert server.metric("demur_decisions_total", decision="trade") == 15
        assert server.metric("demur_reasons_total", reason="stale") == 60


def test_a_journal_remembers_over_restarts_and_promotions(model, new_journal, tmp_path):
    model = shutil.copytree(model, tmp_path / "days")
    url = new_journal()
    with Server("serve", model, "--journal", url) as server:
        assert ask(server, "2024-03-04", id="first") == TRADED
    with Server("serve", model, "--journal", url) as server:
        run("promote", shutil.copytree(model / "2", model / "3"))
        assert ask(server, "2024-03-05", id="second") == STALE
        assert ask(server, "2024-03-04", id="first") == TRADED
        send(server, "days", {"id": "second", "row": 0, "value": "no"}).raise_for_status()
        figures = standing(server, "days")
        assert [figures[name] for name in ("outcomes", "trades", "trades_judged")] == [1, 0, 0]
    assert run_json("journal", "replay", model, "second", "--journal", url)["differences"] == []


@pytest.mark.parametrize("removal", ["erase --where=date=2024-03-04", "prune --older-than=0s"])
def test_a_rows_hash_goes_with_the_row(model, tmp_path, removal):
    url = f"sqlite:///{tmp_path}/j.db"
    with Server("serve", model, "--journal", url) as server:
        ask(server, "2024-03-04")
    connection = sqlite3.connect(tmp_path / "j.db")
    assert connection.execute("SELECT count(*) FROM recent_rows").fetchall() == [(5,)]
    run("journal", *removal.split(), "--why=asked", "--journal", url)
    assert connection.execute("SELECT count(*) FROM recent_rows").fetchall() == [(0,)]
    connection.close()


def test_files_frames_and_lists_agree_in_any_order_and_spelling(model, tmp_path):
    frame = frozen(["2024-03-15", "2024-03-05", "2024-03-14"])
    expected = [0, 1, 0]
    file = labelled.saved(frozen(["15/03/2024", "05/03/2024", "14/03/2024"]), tmp_path / "a.csv")
    assert pd.read_csv(io.StringIO(run("predict", model, file)))["size"].tolist() == expected
    loaded = demur.load(model)
    for _ in range(2):  # asking again is no repeat
        assert loaded.predict_frame(frame).reasons.tolist() == ["stale", "", "stale"]
        assert [prediction.size for prediction in loaded.predict(frame).predictions] == expected


@pytest.mark.parametrize("later", ["20210611", 20210611, "11/06/2021", "01/07/2021", "1 Jul 2021"])
def test_no_spelling_of_a_later_date_passes_for_an_earlier_one(model, later):
    context = [{"date": "2021-06-10"}, {"date": later}]
    predictions = demur.load(model).predict([SURE] * 2, context=context).predictions
    assert list(map(rules.codes, predictions)) == [[], ["stale"]]


def test_daily_runs_of_predict_remember_through_a_journal(model, new_journal, tmp_path):
    url = new_journal()
    Database.open(url, create=True).close()
    files = [labelled.saved(frozen([day]), tmp_path / f"{day}.csv") for day in panels.dates(2)]
    assert ["stale" in run("predict", model, file, "--journal", url) for file in files] == [0, 1]


def test_a_stale_row_holds_no_position_even_on_paper(tmp_path):
    noise = rules.days(300, edge=np.zeros(3))
    options = {"target": "y", "edge": rules.COST, "time_column": "date"}
    version = demur.calibrate(rules.forecaster(tmp_path / "desk"), noise, **options)
    first, second = rules.answers(version, frozen(["2024-03-04", "2024-03-05"]))
    assert first.paper_position > 0
    assert (second.paper_position, second.gate_decision) == (0, "abstain")


def calibrated(tmp_path, frame):
    model = labelled.classifier(tmp_path / "m")
    return demur.load(demur.calibrate(model, frame, target="y", time_column="date"))


def test_rows_of_a_few_categories_are_never_held_for_it(tmp_path):
    frame = panels.day_rows(100).round(dict.fromkeys(labelled.FEATURES, 0))
    assert "stale" not in "".join(calibrated(tmp_path, frame).predict_frame(frame).reasons)


def test_a_feed_that_fills_holidays_forward_is_held_from_its_second_repeat(tmp_path):
    frame = panels.day_rows(200)
    for holiday in (50, 120):
        rows = np.arange(20) + 20 * holiday
        frame.loc[rows, labelled.FEATURES] = frame.loc[rows - 20, labelled.FEATURES].to_numpy()
    answers = calibrated(tmp_path, frame).predict_frame(frozen(panels.dates(4)))
    assert ["stale" in reasons for reasons in answers.reasons] == [False, False, True, True]


def test_only_the_latest_rows_are_remembered(tmp_path):
    loaded = calibrated(tmp_path, panels.day_rows(100).round(dict.fromkeys(labelled.FEATURES, 2)))
    among = loaded.metadata()["calibration"]["repeats"]["among"]
    assert 1000 < among < 100_000
    assert "stale" in loaded.predict_frame(frozen(panels.dates(3))).reasons[2]
    loaded.predict_frame(labelled.class_rows(among + 1, seed=3).assign(date="2020-02-01"))
    assert "stale" not in loaded.predict_frame(frozen(["2020-03-01"])).reasons[0]


NO_TIMES = [pd.NaT, None, float("nan"), "NaT", "", "soon", "2024-13-45", True, "inf"]


def test_a_row_whose_time_is_no_time_is_a_bad_row(model, tmp_path):
    loaded = demur.load(model)
    with Server("serve", model) as server, demur.Client(server.url) as client:
        for predict in (
            loaded.predict,
            lambda *rows, **more: client.predict("days", *rows, **more),
        ):
            for time in NO_TIMES:
                options = {"context": [{"date": "2024-03-04"}, {"Date": time}]}
                with pytest.raises(DemurError, match=r"Row 1: 'date' is .*Send a time"):
                    predict(ROWS[:2], **options)
                good, bad = predict(ROWS[:2], on_bad_row="abstain", **options).predictions
                assert (good.decision, rules.codes(bad)) == ("trade", ["invalid-row"])

    frame = frozen(pd.to_datetime(["2024-03-04", None]))
    assert rules.codes(loaded.predict(frame, on_bad_row="abstain").predictions[1]) == [
        "invalid-row"
    ]
    answers = loaded.predict_frame(frame, on_bad_row="abstain")
    assert answers.reasons.tolist() == ["", "invalid-row (date)"]
    with pytest.raises(DemurError, match=r"line 3: 'date' is missing"):
        run("predict", model, labelled.saved(frame, tmp_path / "rows.csv"))
