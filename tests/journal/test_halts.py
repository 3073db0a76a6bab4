"""The kill switch."""

import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import demur
from demur.errors import DemurError
from support import panels, rules
from support.commands import run
from support.outcomes import SURE, TRADING, decisions, standing, trip
from support.server import Server, until
from support.server import demur as command

HALTED = {("abstain", "trade", 0, "halted")}


def switch(server, action, model="sorter", **where):
    body = {"why": "a drill", "where": where}
    return server.http.post(f"/v1/models/{model}/{action}", json=body).raise_for_status().json()


def halted(server, contexts, model="sorter"):
    reply = server.predict(model, [SURE] * len(contexts), context=contexts).json()
    return [
        "halted" in [why["code"] for why in prediction["reasons"]]
        for prediction in reply["predictions"]
    ]


def test_a_halt_holds_on_every_replica_and_outlives_restarts_and_promotions(
    models, new_journal, tmp_path
):
    model = shutil.copytree(models / "sorter", tmp_path / "sorter")
    url = new_journal()
    serve = ("serve", model, "--journal", url)
    with Server(*serve, workers=2) as first, Server(*serve) as second:
        printed = run("halt", "sorter", "--why", "bad feed", "--who", "risk desk", "--journal", url)
        assert "halted for all rows" in printed
        assert decisions(first) == decisions(second) == HALTED
        assert (
            first.metric("demur_halts"),
            second.metric("demur_reasons_total", reason="halted"),
        ) == (1, 8)
        shutil.copytree(model / "2", model / "3")
        run("promote", model / "3")
        first.http.post("/v1/models/sorter/breaker/reset").raise_for_status()
        assert decisions(first) == HALTED
        pinned = first.http.post("/v1/models/sorter/versions/2/predict", json={"instances": [SURE]})
        assert pinned.json()["predictions"][0]["decision"] == "abstain"
    assert "by risk desk: bad feed" in run("journal", "status", "--journal", url)
    with Server(*serve) as server:
        assert decisions(server) == HALTED
        assert "has ended" in run("resume", "sorter", "--why", "mended", "--journal", url)
        assert decisions(server) == TRADING


def test_the_overview_counts_what_was_sent_and_a_repeat_only_once(server):
    def counted():
        (sorter,) = (
            model
            for model in server.http.get("/v1/overview").json()["models"]
            if model["model"] == "sorter"
        )
        return [
            sum(period["decisions"][name] for period in sorter["periods"])
            for name in ("trade", "abstain")
        ]

    (trades, abstentions) = counted()
    id = uuid.uuid4().hex
    for _ in range(2):
        server.predict("sorter", [SURE] * 3, id=id).raise_for_status()
    switch(server, "halt")
    server.predict("sorter", [SURE] * 2).raise_for_status()
    switch(server, "resume")
    assert counted() == [trades + 3, abstentions + 2]


def test_no_request_that_starts_after_a_halt_trades(server):
    stop = threading.Event()
    is_halted = threading.Event()
    seen = []

    def call(_):
        while not stop.is_set():
            after = is_halted.is_set()
            seen.append(
                (after, server.predict("sorter", [SURE]).json()["predictions"][0]["decision"])
            )

    with ThreadPoolExecutor(6) as pool:
        callers = pool.map(call, range(6))
        try:
            until(lambda: len(seen) > 30)
            switch(server, "halt")
            is_halted.set()
            until(lambda: sum(after for after, _ in seen) > 60)
        finally:
            stop.set()
        list(callers)
    switch(server, "resume")
    assert (False, "trade") in seen
    assert {decision for after, decision in seen if after} == {"abstain"}


def test_the_command_waits_for_no_numerical_library():
    code = "import sys, demur.cli.main, demur.journal.halts; sys.exit('numpy' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0


def test_rows_are_halted_by_their_context_however_it_is_spelled(server):
    switch(server, "halt", symbol="AMD")
    run(
        "halt",
        "sorter",
        "--where=desk=7",
        "--where=Trade Date=2024-03-02",
        "--why=x",
        "--journal",
        server.journal,
    )
    rows = {
        True: [
            {"Symbol": " amd"},
            {"desk": 7, "trade_date": "2024-03-02T00:00:00Z", "symbol": "GE"},
        ],
        False: [{"symbol": "AMDX"}, {"desk": 7}, {"desk": 8, "trade_date": "2024-03-02"}, {}],
    }
    assert halted(server, rows[True] + rows[False]) == [True] * 2 + [False] * 4
    assert halted(server, rows[True], "gauge") == [False] * 2
    assert switch(server, "halt", symbol="amd")["warning"] is None

    switch(server, "halt")
    assert len(switch(server, "resume")["halts"]) == 2
    assert halted(server, [{"symbol": "AMD"}, {}]) == [True, False]
    assert not switch(server, "resume", desk=7)["was_halted"]
    with pytest.raises(DemurError, match="In force:\nrows with desk=7"):
        run("resume", "sorter", "--why", "all is well", "--journal", server.journal)
    switch(server, "resume", symbol="AMD")
    assert not switch(server, "resume", desk=7.0, trade_date="2024-03-02")["halts"]
    assert halted(server, rows[True]) == [False] * 2


def test_a_halt_that_has_matched_no_row_says_so_until_one_comes(server):
    nothing = "Nothing is affected so far: no row has had 'NVDAA' for 'symbol'."
    halted(server, [{"symbol": "NVDA", "urgent": 1}])
    printed = run("halt", "sorter", "--where=symbol=NVDAA", "--why=x", "--journal", server.journal)
    reply = switch(server, "halt", symbol="NVDAA")
    assert nothing in printed and nothing in run("journal", "status", "--journal", server.journal)
    assert nothing in reply["warning"] and reply["halts"][0]["warning"] == nothing
    assert halted(server, [{"symbol": "NVDAA"}]) == [True]
    assert standing(server, "sorter")["halts"][0]["warning"] is None
    assert switch(server, "halt", urgent=True)["warning"] is None
    switch(server, "resume", urgent=True)
    switch(server, "resume", symbol="NVDAA")


def test_a_resume_that_names_a_halt_ends_no_newer_one(server):
    def resume(halt):
        body = {"why": "mended", "halted_at": halt["time"]}
        return server.http.post("/v1/models/sorter/resume", json=body)

    (seen,), (newer,) = switch(server, "halt")["halts"], switch(server, "halt")["halts"]
    refused = resume(seen)
    assert refused.status_code == 409 and newer["time"] in refused.json()["error"]
    assert halted(server, [{}]) == [True]
    assert [resume(newer).json()["was_halted"] for _ in range(2)] == [True, False]


def test_a_row_that_lacks_a_key_which_its_model_expects_is_halted(tmp_path):
    panels.by_day(tmp_path / "days")
    with Server("serve", tmp_path / "days", "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        switch(server, "halt", "days", date="2024-03-02", desk="a")
        contexts = [{"desk": "a"}, {"desk": "b"}, {"desk": "a", "date": "2024-03-03"}, {}]
        assert halted(server, contexts, "days") == [True, False, False, False]
        switch(server, "halt", "days", date="2024-03-02")
        assert decisions(server, "days") == HALTED


def test_a_halted_row_opens_no_case_passes_no_retry_and_replays(server, models):
    before = uuid.uuid4().hex
    during = uuid.uuid4().hex
    waiting = standing(server, "held")
    first = server.predict("sorter", [SURE], id=before).json()
    for model in ("sorter", "held"):
        switch(server, "halt", model)
    (retried,) = server.predict("sorter", [SURE], id=before).json()["predictions"]
    (held,) = server.predict("held", [SURE], id=during).json()["predictions"]
    assert server.predict("held", [SURE], id=during).json()["predictions"] == [held]
    for model in ("sorter", "held"):
        switch(server, "resume", model)
    assert (retried["decision"], retried["size"], held["decision"]) == ("abstain", 0, "abstain")
    assert [reason["code"] for reason in held["reasons"]] == ["halted", "no-gate"]
    assert standing(server, "held")["reviews_open"] == waiting["reviews_open"]
    assert server.predict("sorter", [SURE], id=before).json() == first
    replayed = command("journal", "replay", models / "held", during, "--journal", server.journal)
    assert "No difference" in replayed.stdout


def test_a_where_in_the_query_ends_no_halt_and_callers_learn_of_a_verdict_under_one(server):
    id = server.predict("held", [SURE] * 2, context=[{"desk": 1}, {"desk": 2}]).json()["id"]
    for where in ({}, {"desk": 1}):
        switch(server, "halt", "held", **where)
    slip = server.http.post("/v1/models/held/resume?where=desk=1", json={"why": "one desk"})
    assert slip.status_code == 422 and switch(server, "resume", "held")["was_halted"]
    for row in (0, 1):
        verdict = {"id": id, "row": row, "verdict": "accept"}
        server.http.post("/v1/models/held/reviews", json=verdict).raise_for_status()
    switch(server, "resume", "held", desk=1)
    assert [
        verdict["halted"] for verdict in server.http.get("/v1/verdicts").json()["verdicts"]
    ] == [1, 0]
    for path in ("/v1/verdicts?since=9", "/v1/audit?person=x"):
        assert server.http.get(path).status_code == 422


def test_a_halt_takes_away_a_position_and_a_resume_leaves_the_breaker(models, tmp_path):
    shutil.copytree(models / "sorter", tmp_path / "m/sorter")
    rules.with_edge(tmp_path / "m/desk")
    with Server("serve", tmp_path / "m", "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        trip(server)
        for action in ("halt", "resume"):
            switch(server, action)
        assert decisions(server) == {("abstain", "trade", 0, "breaker")}
        switch(server, "halt", "desk", symbol="AMD")
        with demur.Client(server.url) as client:
            reply = client.predict(
                "desk", [SURE] * 2, context=[{"symbol": symbol} for symbol in ("AMD", "GE")]
            )
    assert [
        (prediction.direction, prediction.position > 0) for prediction in reply.predictions
    ] == [(0, False), (1, True)]


@pytest.mark.parametrize(
    ("model", "body", "status"),
    [
        ("sorter", {}, 422),
        ("sorter", {"why": " "}, 422),
        ("sorter", {"why": "x" * 10_001}, 422),
        ("sorter", {"why": "x", "were": {"symbol": "AMD"}}, 422),
        ("sorter", {"why": "x", "where": {"symbol": None}}, 422),
        ("sorter", {"why": "x", "where": {"symbol": ["AMD", "GE"]}}, 422),
        ("sortr%00", {"why": "x"}, 404),
    ],
)
def test_an_unclear_halt_or_resume_is_refused(server, model, body, status):
    for action in ("halt", "resume"):
        assert server.http.post(f"/v1/models/{model}/{action}", json=body).status_code == status
    assert not standing(server, "sorter")["halts"]


@pytest.mark.parametrize("where", [["symbol"], ["symbol="], ["=AMD"], ["symbol=AMD", "symbol=GE"]])
def test_an_unclear_where_is_refused(server, where):
    with pytest.raises(DemurError, match="where"):
        run(
            "halt",
            "sorter",
            *(f"--where={pair}" for pair in where),
            "--why=x",
            "--journal",
            server.journal,
        )
