"""Limits, on every way to an answer."""

import re

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from demur.journal.storage import driver, postgres
from support import book, grpc_calls, labelled, rules
from support.book import TradingJournal, contexts_on
from support.commands import run, run_json
from support.outcomes import send, standing
from support.server import Server

LONG, SHORT, SMALL = book.STRONG, [-1.2, 1.0, 0.0], [0.35, -0.2, 0.0]
ROWS = [LONG, SHORT, SMALL]
LIMIT = 0.1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Version 2 has an edge, and version 1 has none."""
    return rules.with_edge(tmp_path_factory.mktemp("limits") / "desk").parent


@pytest.fixture(scope="module")
def server(model, new_journal):
    url = new_journal()
    with Server("serve", model, "--journal", url, "--grpc-port", 0) as server:
        server.journal = url
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def limit(server):
    def command(*options):
        return run("limit", "desk", *options, "--why", "a drill", "--journal", server.journal)

    yield command
    command("--lift", "position", "--lift", "drawdown")
    run("journal", "reset", "desk", "--journal", server.journal)


def predictions(server, path="desk", rows=ROWS, **options):
    return server.predict(path, rows, **options).raise_for_status().json()["predictions"]


def positions_by_every_way(server, model, folder):
    """Each way's positions for ROWS, with the codes of the first row's reasons."""

    def of_json(given):
        return [row["position"] for row in given[:3]], str(given[0]["reasons"])

    inputs = [{"name": "x", "datatype": "FP64", "shape": [3, 3], "data": ROWS}]
    outputs = server.http.post("/v2/models/desk/infer", json={"inputs": inputs}).json()["outputs"]
    names = [output["name"] for output in outputs]
    by_v2 = dict(zip(names, (output["data"] for output in outputs), strict=True))
    port = int(re.search(r'gRPC listens on \S+:(\d+)\."', server.log)[1])
    with grpc_calls.channel(port) as channel:
        sent = grpc_calls.message("desk", "FP64", [3, 3], np.array(ROWS).tobytes())
        by_grpc = dict(zip(names, grpc_calls.raw_outputs(channel, sent), strict=True))
    loaded = demur.load(model, journal=server.journal)
    frame = pd.DataFrame(ROWS, columns=labelled.FEATURES)
    by_frame = loaded.predict_frame(frame)
    frame.to_csv(folder / "in.csv", index=False)
    out = folder / "out.csv"
    run("predict", model, folder / "in.csv", "--out", out, "--journal", server.journal)
    by_file = pd.read_csv(out)
    out.unlink()
    return {
        "/v1": of_json(predictions(server)),
        "lone rows": of_json([predictions(server, rows=[row])[0] for row in ROWS]),
        "large": of_json(predictions(server, rows=ROWS * 300, context=dict.fromkeys("pqrs", 1))),
        "retry": of_json(predictions(server, id="early")),
        "by number": of_json(predictions(server, "desk/versions/2")),
        "/v2": (by_v2["position"], by_v2["reasons"][0]),
        "gRPC": (np.frombuffer(by_grpc["position"]).tolist(), str(by_grpc["reasons"])),
        "load": of_json(loaded.predict(ROWS).to_dict()["predictions"]),
        "frame": (by_frame.position.tolist(), by_frame.reasons[0]),
        "file": (by_file.position.tolist(), by_file.reasons[0]),
    }


def replays(server, model, id):
    return not run_json("journal", "replay", model, id, "--journal", server.journal)["differences"]


def test_no_position_exceeds_its_limit_and_a_row_that_was_cut_says_so(
    server, model, limit, tmp_path
):
    long, short, small = (row["position"] for row in predictions(server, id="early"))
    assert long > 2 * LIMIT and short < -2 * LIMIT and 0 < small < LIMIT
    assert "position 0.2, since" in limit("--position", 2 * LIMIT)
    predictions(server, id="wider")
    limit("--position", LIMIT)
    for way, (positions, reasons) in positions_by_every_way(server, model, tmp_path).items():
        assert positions == [LIMIT, -LIMIT, pytest.approx(small, rel=1e-4)], way
        assert "position-limit" in reasons, way
    cut, _, left = predictions(server, id="wider")
    assert (cut["decision"], cut["position"]) == ("trade", LIMIT)
    assert cut["reasons"] == [
        {"code": "position-limit", "decision": "trade", "value": long, "threshold": LIMIT}
    ]
    assert "position-limit" not in str(left)
    assert predictions(server, "desk/versions/1", id="raw")[0]["reasons"][0]["code"] == "needs-edge"
    assert server.metric("demur_position_limit") == LIMIT
    assert server.metric("demur_reasons_total", reason="position-limit") > 600

    limit("--lift", "position")
    assert predictions(server)[0]["position"] == long
    assert all(replays(server, model, id) for id in ("early", "wider", "raw"))


def test_a_drawdown_stops_every_way_to_an_answer_until_a_reset(server, model, limit, tmp_path):
    predictions(server, id="early")
    limit("--drawdown", 1)
    (losing,) = predictions(server, rows=[LONG], id="losing")
    send(server, "desk", {"id": "losing", "value": book.value_for(-1.5, losing["position"])})
    for way, (positions, reasons) in positions_by_every_way(server, model, tmp_path).items():
        assert positions == [0, 0, 0], way
        assert "drawdown" in reasons, way
    held = predictions(server, id="held")[0]
    assert (held["decision"], held["direction"], held["gate_decision"]) == ("abstain", 0, "trade")
    assert "drawdown still holds" in run("promote", model / "2")
    assert "STOPPED   by its drawdown" in run("limit", "desk", "--journal", server.journal)
    gauges = [server.metric(name) for name in ("demur_profit", "demur_drawdown")]
    assert gauges == pytest.approx([-1.5, 1.5])
    assert server.metric("demur_stopped_by_limit", reason="drawdown") == 1

    path = "/v1/models/desk/breaker/reset"
    assert server.http.post(path, json={"tripped_at": "2001-01-01T00:00:00Z"}).status_code == 409
    seen = standing(server, "desk")["limits"]["stopped_at"]
    assert server.http.post(path, json={"tripped_at": seen}).json()["was_tripped"]
    assert predictions(server)[0]["decision"] == "trade"
    assert replays(server, model, "held")


def test_the_route_changes_only_the_limits_that_it_names(server, limit):
    def change(**body):
        reply = server.http.post("/v1/models/desk/limits", json={"why": "a drill", **body})
        return [reply.json()["limits"][name] for name in ("position", "drawdown")]

    assert change(position=2, drawdown=30) == [2, 30]
    assert change(position=1) == change() == [1, 30]
    assert change(drawdown=None) == [1, None]
    shown = server.http.get("/v1/models/desk/limits").json()
    assert shown == run_json("limit", "desk", "--journal", server.journal)
    (event,) = server.http.get("/v1/audit?action=limit&order=newest&limit=1").json()["events"]
    assert (event["drawdown"], event["before"]) == (None, {"position": 1, "drawdown": 30})


def test_bad_limits_are_refused_and_change_nothing(server, limit):
    limit("--position", 3)
    for bad in ("0", "-1", "nan", "inf"):
        with pytest.raises(DemurError, match="finite number above 0"):
            limit("--position", 1, "--drawdown", bad)
    for options in ((), ("--position", 1, "--lift", "position")):
        with pytest.raises(DemurError, match=r"Name a limit|not both"):
            limit(*options)
    with pytest.raises(DemurError, match="Say why"):
        run("limit", "desk", "--position", 1, "--journal", server.journal)
    for body in ({"position": "1"}, {"position": True}, {"position": -1}, {"size": 1}):
        reply = server.http.post("/v1/models/desk/limits", json={"why": "a drill", **body})
        assert reply.status_code == 422, body
    assert server.http.get("/v1/models/typo%00/limits").status_code == 404
    assert standing(server, "desk")["limits"]["position"] == 3


def test_limits_add_no_statement_to_a_request(model, emptied_journal, monkeypatch):
    statements, run_statement, run_together = [], driver.run, postgres.run_together

    def noting(connection, sql, values):
        statements.append(sql)
        return run_statement(connection, sql, values)

    def noting_all(connection, together):
        statements.extend(sql for sql, _ in together)
        return run_together(connection, together)

    def statements_for_a_row():
        statements.clear()
        journal.ask(book.strong_rows(1, 0), contexts_on(0, 1))
        return list(statements)

    monkeypatch.setattr(driver, "run", noting)
    monkeypatch.setattr(postgres, "run_together", noting_all)
    with TradingJournal(emptied_journal()) as journal:
        journal.promote(model / "2")
        plain = statements_for_a_row()
        journal.limit(position=LIMIT, drawdown=1)
        assert statements_for_a_row() == plain != []
