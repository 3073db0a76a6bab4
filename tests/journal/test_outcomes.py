import shutil

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support import labelled
from support.commands import run, run_json
from support.outcomes import STOPPED, SURE, TRADING, answer_and_judge, decisions, send, standing
from support.server import Server, until


def test_live_figures_are_those_of_the_outcomes(models, new_journal, tmp_path):
    rows = labelled.number_rows(800, seed=5)
    url = new_journal()
    with Server("serve", models / "gauge", "--journal", url) as server:
        answered = pd.DataFrame(answer_and_judge(server, "gauge", rows))
        server.predict("gauge", [SURE] * 7)
        low, high = np.array(answered.interval.tolist()).T
        trades = answered.decision == "trade"
        wrong = (abs(answered["mean"] - rows.y) > 2)[trades]
        assert server.metric("demur_live_coverage") == pytest.approx(
            rows.y.between(low, high).mean()
        )
        assert server.metric("demur_live_error") == pytest.approx(wrong.mean())
        assert server.metric("demur_journal_rows") == 807
        assert server.metric("demur_journal_outcomes") == 800
        shown = standing(server, "gauge")
        assert (shown["trades_judged"], shown["promised_error"]) == (trades.sum(), 0.1)
        assert sum(sum(period["decisions"].values()) for period in shown["periods"]) == 807
    out = tmp_path / "labelled.csv"
    run("journal", "export", "gauge", "--labelled", "--out", out, "--journal", url)
    exported = pd.read_csv(out)
    assert pd.to_datetime(exported.pop("time")).nunique() == 1
    pd.testing.assert_frame_equal(exported, rows, check_dtype=False)
    with pytest.raises(DemurError, match="1 independent of 800"):
        run("calibrate", models / "gauge", out, "--target", "y", "--time-column", "time")
    run("calibrate", shutil.copytree(models / "gauge", tmp_path / "gauge"), out, "--target", "y")
    assert (tmp_path / "gauge/3").is_dir()


def test_a_repeat_counts_once_and_a_contradiction_is_refused(server):
    server.predict("sorter", [SURE], id="once")
    before = standing(server, "sorter")["outcomes"]
    outcome = {"id": "once", "row": 0, "value": "yes"}
    assert send(server, "sorter", outcome, outcome).json() == {"recorded": 1, "repeated": 1}
    with demur.Client(server.url) as client:
        for value in ("YES", " yes"):
            assert (
                client.record_outcomes("sorter", [{"id": "once", "value": value}])["repeated"] == 1
            )
    assert send(server, "sorter", outcome | {"value": "no"}).status_code == 409
    assert send(server, "sorter", outcome | {"value": 1}).status_code == 422
    assert standing(server, "sorter")["outcomes"] == before + 1


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"id": "never sent"}, 404),
        ({"id": "nul \x00"}, 404),
        ({"row": 2}, 404),
        ({"row": -1}, 404),
        ({"row": 10**30}, 404),
        ({"row": None}, 422),
        ({"value": "high"}, 422),
        ({"value": True}, 422),
        ({"value": None}, 422),
        ({"value": [1, 2]}, 422),
    ],
)
def test_one_bad_outcome_records_none(server, fault, status):
    id = server.predict("gauge", [SURE, SURE]).json()["id"]
    good = {"id": id, "row": 0, "value": 1.5}
    refused = send(server, "gauge", good, good | {"row": 1} | fault)
    assert (refused.status_code, refused.json()["row"]) == (status, 1)
    assert send(server, "gauge", good).json()["recorded"] == 1


def test_outcomes_come_from_a_file_as_people_save_it(server, tmp_path):
    server.predict("gauge", [SURE] * 3, id="007")
    file = tmp_path / "outcomes.csv"
    journal = ["--journal", server.journal]
    file.write_text("id,row,value\n007,0,1.5\nmissing,0,2\n")
    with pytest.raises(DemurError, match=r"line 3.*'missing'.*Nothing was recorded"):
        run("journal", "outcomes", "gauge", file, *journal)
    file.write_text("Results\n\nID;Row;Y\n007;0;1,5\n007;1;\n\n007;2;-0,25\n")
    assert "Recorded 2 outcomes" in run("journal", "outcomes", "gauge", file, *journal)
    assert send(server, "gauge", {"id": "007", "row": 2, "value": -0.25}).json()["repeated"] == 1


def test_the_breaker_stops_every_replica_until_a_reset_or_new_members(
    models, new_journal, tmp_path
):
    model = shutil.copytree(models / "sorter", tmp_path / "sorter")
    url = new_journal()
    serve = ("serve", model, "--journal", url)
    good = labelled.class_rows(1500, seed=3)
    bad = labelled.class_rows(600, seed=4, bias=-3)
    with Server(*serve, workers=2) as first, Server(*serve) as second:
        answer_and_judge(first, "sorter", good)
        assert decisions(second) == TRADING
        late = first.predict("sorter", [SURE] * 200).json()["id"]
        answer_and_judge(first, "sorter", bad)
        assert decisions(first) == decisions(second) == STOPPED
        assert second.metric("demur_breaker_tripped") == 1
        assert second.metric("demur_reasons_total", reason="breaker") == 8
        assert second.metric("demur_decisions_total", decision="trade") == 8
    with Server(*serve) as server:
        assert decisions(server) == STOPPED
        judged = standing(server, "sorter")["trades_judged"]
        answer_and_judge(server, "sorter", good)
        assert standing(server, "sorter")["trades_judged"] > judged
        assert decisions(server) == STOPPED
        assert "TRIPPED" in run("journal", "status", "--journal", url)
        assert server.http.post("/v1/models/sorter/breaker/reset").json()["was_tripped"]
        send(server, "sorter", *({"id": late, "row": row, "value": "no"} for row in range(200)))
        assert decisions(server) == TRADING
        answer_and_judge(server, "sorter", bad)
        assert "may trade again" in run("journal", "reset", "sorter", "--journal", url)
        assert decisions(server) == TRADING
        answer_and_judge(server, "sorter", bad)
        assert decisions(server) == STOPPED
        run("promote", labelled.promised(model, seed=1))
        until(lambda: decisions(server) == TRADING)
        run("promote", model / "2")
        until(lambda: decisions(server) == STOPPED)


def test_adaptive_intervals_win_their_coverage_back(models, new_journal):
    url = new_journal()
    with Server("serve", models / "gauge", "--journal", url, "--adaptive") as server:
        covered = []
        for day in range(60):
            rows = labelled.number_rows(40, seed=100 + day)
            rows["y"] += np.random.default_rng(day).normal(0, 3, len(rows))
            low, high = np.array(
                [prediction["interval"] for prediction in answer_and_judge(server, "gauge", rows)]
            ).T
            covered.append(rows.y.between(low, high).mean())
        assert server.predict("gauge", [SURE], id="wide").json()["interval_method"] == "adaptive"
        answer_and_judge(server, "gauge", rows)
    assert covered[0] < 0.7
    assert np.mean(covered[20:]) == pytest.approx(0.9, abs=0.02)
    assert not run_json("journal", "replay", models / "gauge", "wide", "--journal", url)[
        "differences"
    ]
