"""`demur explain` and its route say why each stored row got its answer."""

import contextlib
import shutil
import sqlite3
import uuid
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

import demur
from demur.errors import NotFoundError
from demur.journal import stored_signals
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from support import labelled, panels, rules
from support import onnx_members as members
from support.commands import run, run_json
from support.journal import LocalJournal
from support.outcomes import SURE, send, trip
from support.server import until

GAIN, FLAT, STRANGE, BAD = [1.0, -1.0, 0.0], [0.01, 0.0, 0.0], [0, 0, 50], [0, None, 0]
SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    root = tmp_path_factory.mktemp("explained")
    rules.with_edge(root / "desk")
    rules.with_cuts(root / "ward")
    panels.by_site(root / "sites")
    labelled.promised(root / "sorter", seed=0)
    return root


@pytest.fixture(scope="module")
def models(stock, new_journal, tmp_path_factory):
    return shutil.copytree(stock, tmp_path_factory.mktemp("served") / "models")


def ask(server, model, rows, **options):
    reply = server.predict(model, rows, **{"id": uuid.uuid4().hex} | options)
    return reply.raise_for_status().json()


def explained(server, model, id, **query):
    reply = server.http.get(f"/v1/models/{model}/answers", params={"id": id, **query})
    return reply.raise_for_status().json()


def act(server, *command):
    run(*command, "--journal", server.journal)


def deeds(stops):
    return [
        (stop["code"], stop["began"]["who"], stop["began"]["why"], (stop["ended"] or {}).get("why"))
        for stop in stops
    ]


def test_every_signal_stands_beside_the_thresholds_of_its_rows_own_subgroup(server):
    rows = [BAD, *(1.5 * np.random.default_rng(0).normal(size=(200, 3))).tolist()]
    rows[7] = BAD
    sites = [{"site": site} for site in np.resize([*panels.SITES, "Elsewhere"], len(rows))]
    options = {"context": sites, "on_bad_row": "abstain"}
    detailed = ask(server, "sites", rows, detail=True, **options)["predictions"]
    answer = explained(server, "sites", ask(server, "sites", rows, **options)["id"], limit=1000)
    assert "in every subgroup by site" in answer["promise"]
    seen = set()
    for row, sent in zip(answer["rows"], detailed, strict=True):
        assert len(row["why"]) == max(len(sent["reasons"]), 1)
        values = {check["name"]: check["value"] for check in row["signals"]}
        assert values == pytest.approx(sent.get("signals", {}))
        fired = {
            check["name"]: (check["decision"], check["thresholds"][check["decision"]])
            for check in row["signals"]
            if check["decision"] != "trade"
        }
        reasons = [reason for reason in sent["reasons"] if reason["code"] in values]
        assert fired == {one["code"]: (one["decision"], one["threshold"]) for one in reasons}
        seen |= {(row["subgroup"], *limit) for name, limit in fired.items() if name == "risk"}
    assert len({limit for site, _, limit in seen if site in ("North", "South")}) > 1
    assert {row["decision"] for row in answer["rows"]} >= {"trade", "human-review", "abstain"}
    assert answer["rows"][7]["why"] == ["The row was faulty in b, so the model couldn't answer it."]


def test_a_lone_row_and_a_request_of_bad_rows_are_explained_too(server):
    (sent,) = ask(server, "sorter", [SURE], detail=True)["predictions"]
    (row,) = explained(server, "sorter", ask(server, "sorter", [SURE])["id"])["rows"]
    values = {check["name"]: check["value"] for check in row["signals"]}
    assert values == pytest.approx(sent["signals"])
    id = ask(server, "sorter", [BAD], on_bad_row="abstain")["id"]
    assert explained(server, "sorter", id)["rows"][0]["signals"] == []


def test_a_large_answer_comes_in_pages_and_an_erased_row_leaves_nothing(server):
    rows = np.random.default_rng(1).normal(size=(2500, 3)).tolist()
    symbols = [{"symbol": f"S{row}"} for row in range(len(rows))]
    id = ask(server, "sorter", rows, context=symbols)["id"]
    act(server, "halt", "sorter", "--why=a drill")
    ask(server, "sorter", rows, context=symbols, id=id)
    act(server, "resume", "sorter", "--why=done")
    with demur.Client(server.url) as client:
        (row,) = client.explain("sorter", id, where={"symbol": "s2001"})["rows"]
        assert (row["row"], len(row["retries"])) == (2001, 1)
        event = server.http.get("/v1/audit?action=read-case&order=newest").json()["events"][0]
        assert (event["id"], event["row"]) == (id, 2001)
        act(server, "journal", "erase", "--where=symbol=S2001", "--why=asked")
        page = client.explain("sorter", id, after=1999)
        assert (page["matching"], page["next"]) == (2499, 2050)
        assert [row["row"] for row in page["rows"][:2]] == [2000, 2002]
        assert client.explain("sorter", id, after=2490)["next"] is None
        with pytest.raises(demur.DemurError, match="erased or pruned"):
            client.explain("sorter", id, 2001)
    answers, retries = sql_tables.answers, sql_tables.held_retries
    with contextlib.closing(Database.open(server.journal)) as database, database.slice() as read:
        key, stored = read.execute(
            sa.select(*answers.c["key", "signals"]).filter_by(id=id.encode())
        ).one()
        noted = set(read.scalars(sa.select(retries.c.position).filter_by(answer=key)))
    assert noted == set(range(2500)) - {2001}
    blank = np.isnan(stored_signals.decoded(stored, 2500).values)
    assert blank[2001].all() and blank.sum() == blank.shape[1]


def test_a_halt_is_shown_as_it_stood_and_a_retry_that_it_held_is_no_plain_trade(server):
    contexts = [{"symbol": "KO", "date": "2030-01-02"}, {"symbol": "PG", "date": "2030-01-02"}]
    order = {"rows": [GAIN, FLAT], "context": contexts}
    early = ask(server, "desk", **order)["id"]
    act(server, "halt", "desk", "--where=symbol=KO", "--why=earnings", "--who=risk desk")
    act(server, "halt", "desk", "--where=symbol=AMD", "--why=another matter")
    late = ask(server, "desk", **order)["id"]
    for _ in range(2):
        ask(server, "desk", **order, id=early)
    act(server, "resume", "desk", "--where=symbol=KO", "--why=they are out")
    act(server, "halt", "desk", "--where=symbol=KO", "--why=a later one")
    act(server, "resume", "desk", "--where=symbol=KO", "--why=over")
    send(server, "desk", {"id": late, "row": 0, "value": -1}, {"id": early, "row": 0, "value": 2})

    halt = [("halted", "risk desk", "earnings", "they are out")]
    refused, flat = explained(server, "desk", late)["rows"]
    assert deeds(refused["stops"]) == halt
    assert "The gate alone would have said" in refused["summary"]
    assert (refused["outcome"]["wrong"], refused["outcome"]["profit"]) == (True, 0)
    assert (flat["stops"], flat["outcome"]) == ([], None)
    assert "no larger than the cost" in flat["why"][0]
    assert flat["rule"][0]["value"] < flat["rule"][0]["thresholds"]["cost"] == rules.COST

    traded, flat = explained(server, "desk", early)["rows"]
    assert "asked again, it got “abstain”" in traded["summary"]
    (retried,) = traded["retries"]
    assert (retried["count"], deeds(retried["stops"]), flat["retries"]) == (2, halt, [])
    position = traded["prediction"]["position"]
    assert traded["outcome"]["profit"] == pytest.approx(position * (2 - rules.COST))
    text = run("explain", "desk", early, "--row=0", "--journal", server.journal)
    assert "by risk desk: earnings" in text and "loss_chance" in text and "PG" not in text


def test_a_cut_position_and_a_stop_by_the_drawdown_name_their_events(server):
    act(server, "limit", "desk", "--position=0.01", "--why=small at first", "--who=risk desk")
    act(server, "limit", "desk", "--drawdown=1", "--why=and no deep fall")
    cut = ask(server, "desk", [[1.1, -1, 0]])["id"]
    send(server, "desk", {"id": cut, "value": -500})
    stopped = ask(server, "desk", [[1.2, -1, 0]])["id"]
    act(server, "journal", "reset", "desk", "--why=looked into")
    (row,) = explained(server, "desk", cut)["rows"]
    assert "cut to the limit of 0.01" in row["why"][-1]
    assert deeds(row["stops"]) == [("position-limit", "risk desk", "small at first", None)]
    ((code, _, why, why_ended),) = deeds(explained(server, "desk", stopped)["rows"][0]["stops"])
    assert (code, why_ended) == ("drawdown", "looked into") and "Profit fell" in why


def test_a_trip_is_still_explained_after_its_reset(server):
    trip(server)
    id = ask(server, "sorter", [SURE])["id"]
    act(server, "journal", "reset", "sorter", "--why=mended")
    (stop,) = explained(server, "sorter", id)["rows"][0]["stops"]
    assert (stop["title"], stop["ended"]["why"]) == ("The breaker tripped on sorter/2", "mended")
    assert "10%" in stop["began"]["why"]


def test_a_patient_is_shown_the_cuts_the_verdict_and_a_silent_trial(server, models):
    id = ask(server, "ward", [STRANGE])["id"]
    verdict = {"id": id, "verdict": "reject", "note": "A faulty monitor."}
    server.http.post("/v1/models/ward/reviews", json=verdict).raise_for_status()
    run("promote", models / "ward/2", "--silent", "--why=a trial", "--who=ethics")
    until(lambda: server.http.get("/v1/audit?model=ward&action=promote").json()["events"])
    unheard = ask(server, "ward", [SURE])["id"]
    ask(server, "ward", [STRANGE], id=id)

    (row,) = explained(server, "ward", id)["rows"]
    assert row["case"]["note"] == "A faulty monitor."
    assert "stands out most is c" in row["why"][-1]
    assert row["rule"][0]["thresholds"].keys() == {"rule-out", "rule-in"}
    trial = [("silent", "ethics", "a trial", None)]
    assert deeds(row["retries"][0]["stops"]) == trial
    (row,) = explained(server, "ward", unheard)["rows"]
    assert deeds(row["stops"]) == trial and row["answer"]


def test_a_halt_of_another_patient_or_an_erased_one_tells_nothing_of_them(tmp_path):
    frame = labelled.class_rows(400).assign(patient=lambda own: own.index // 2)
    model = labelled.classifier(tmp_path / "m")
    url = f"sqlite:///{tmp_path}/j.db"
    with LocalJournal(url) as journal:
        journal.promote(demur.calibrate(model, frame, target="y", group_column="patient"))
        journal.ask(np.array([SURE]), [{"patient": "P-9"}])
        run("halt", "m", "--where=patient=P-9", "--why=P-9 refused", "--journal", url)
        journal.ask(np.array([SURE]), [{"site": "north"}], id="unnamed")
    for title in ("which this row didn't name", "since erased"):
        text = run("explain", "m", "unnamed", "--journal", url)
        assert title in text and "P-9" not in text
        if "erased" not in title:
            run("journal", "erase", "--where=patient=P-9", "--why=asked", "--journal", url)


def test_each_target_has_its_own_signals_though_the_bundle_is_gone(tmp_path):
    random = np.random.default_rng(0)
    graphs = [members.linear(random.normal(size=(3, 2)), [0, 0]) for _ in range(3)]
    data = members.normal_rows(200, 3, seed=1)
    members.bundle(graphs, tmp_path / "two", "mean", data=data, target="x,y", noise_variance=1)
    url = f"sqlite:///{tmp_path}/j.db"
    with LocalJournal(url) as journal:
        journal.promote(tmp_path / "two/1")
        journal.ask(data[:2], (), id="a")
    (sent,) = demur.load(tmp_path / "two").predict(data[1:2], detail=True).predictions
    shutil.rmtree(tmp_path / "two")
    (row,) = run_json("explain", "two", "a", "--row=1", "--journal", url)["rows"]
    risks = {check["target"]: check["value"] for check in row["signals"] if check["name"] == "risk"}
    assert risks == pytest.approx(dict(zip("xy", sent.signals["risk"], strict=True)))
    with pytest.raises(NotFoundError, match="no answer"):
        run("explain", "two", "b", "--journal", url)


@pytest.mark.parametrize("format", [1, 2, 3, 4])
def test_an_answer_of_an_earlier_format_shows_what_was_kept(format, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        connection.executescript((SAMPLES / f"format-{format}/journal.sql").read_text())
    url = f"sqlite:///{tmp_path}/j.db"
    (status,) = run_json("journal", "status", "--journal", url)["versions"]
    answer = run_json("explain", status["model"], "kept", "--journal", url)
    assert answer["not_kept"] in run("explain", status["model"], "kept", "--journal", url)
    checks = [(row, check) for row in answer["rows"] for check in row["signals"]]
    for row, check in checks:
        fired = {reason["code"]: reason for reason in row["prediction"]["reasons"]}
        reason = fired.get(check["name"], {"value": None, "decision": "trade"})
        assert (check["value"], check["decision"]) == (reason["value"], reason["decision"])
    assert {check["kept"] for _, check in checks} == {True, False}
