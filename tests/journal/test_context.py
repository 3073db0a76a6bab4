"""Context in the journal: stored, exported, and used to name a row's outcome."""

import json

import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support import onnx_members as members
from support.commands import run, run_json
from support.outcomes import SURE, send, standing
from support.server import Server

DAY = [{"symbol": symbol, "date": "2020-03-02"} for symbol in ("AMD", "NA", 7)]


@pytest.fixture(scope="module")
def server(models, new_journal, tmp_path_factory):
    """`pair` has the targets y and z, and predicts its two features for them."""
    root = tmp_path_factory.mktemp("context")
    for name in ("gauge", "held"):
        (root / name).symlink_to(models / name)
    rows = pd.DataFrame(members.normal_rows(400, 2), columns=["a", "b"])
    rows = rows.assign(y=rows.a + 0.1, z=rows.b - 0.1)
    graphs = [members.linear([[by, 0], [0, by]], [0, 0]) for by in (0.99, 1.01)]
    members.bundle(graphs, root / "pair", "mean", data=rows[:100], target="y,z")
    demur.calibrate(root / "pair", rows[100:], target="y,z", max_error=0.1, tolerance=1)
    url = new_journal()
    with Server("serve", root, "--journal", url) as server:
        server.journal = ["--journal", url]
        yield server


def exported(server, model, path, *options):
    run("journal", "export", model, "--out", path, *options, *server.journal)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_an_outcome_names_its_row_by_context_however_that_is_spelled(server, tmp_path):
    server.predict("gauge", [SURE] * 3, id="monday", context=DAY)
    server.predict("gauge", [SURE], id="tuesday", context={"symbol": "AMD", "date": "2020-03-03"})
    where = {"Symbol": "amd ", "DATE": "2020-03-02T01:00:00+01:00"}
    assert send(server, "gauge", {"where": where, "value": 1.7}).json()["recorded"] == 1
    assert send(server, "gauge", {"id": "monday", "row": 0, "value": 1.7}).json()["repeated"] == 1
    for fault, status in [
        ({"where": {"symbol": "AMD"}}, 422),
        ({"where": {"symbol": "AMD", "date": "2020-03-04"}}, 404),
        ({"where": {"symbol": "NA", "date": None}}, 422),
        ({"where": {"symbol": "NA"}, "id": "tuesday"}, 404),
        ({"where": {}}, 422),
        ({}, 422),
    ]:
        refused = send(server, "gauge", {"where": DAY[1], "value": 0}, fault | {"value": 0})
        assert (refused.status_code, refused.json()["row"]) == (status, 1), fault
    assert send(server, "held", {"where": DAY[1], "value": "no"}).status_code == 404

    file = tmp_path / "closes.csv"
    file.write_text("Closes\n\nDate;SYMBOL;Y;desk\n2 Mar 2020;NA;0,5;x\n2 Mar 2020;7;-1,5;x\n")
    assert "Recorded 2" in run("journal", "outcomes", "gauge", file, *server.journal)
    file.write_text("symbol,date,value\nAMD,43893,4\n")
    with pytest.raises(DemurError, match="line 2 has the plain number 43893 for 'date'"):
        run("journal", "outcomes", "gauge", file, *server.journal)
    file.write_text("id,symbol,date,value\nt-1,AMD,20200303,4\n")
    with pytest.raises(DemurError, match=r"no answer.*--where"):
        run("journal", "outcomes", "gauge", file, *server.journal)
    run("journal", "outcomes", "gauge", file, "--where", "symbol,date", *server.journal)
    table = exported(server, "gauge", tmp_path / "all.csv", "--labelled")
    assert table[["symbol", "date", "y"]].values.tolist() == [
        ["AMD", "2020-03-02", "1.7"],
        ["NA", "2020-03-02", "0.5"],
        ["7", "2020-03-02", "-1.5"],
        ["AMD", "2020-03-03", "4.0"],
    ]


def test_a_case_and_the_export_keep_the_context_as_text(server, tmp_path):
    context = {"id": "=1+1", "a": "nul \x00 <b>", "weight": 1.5}
    first = server.predict("held", [SURE], id="case", context=context).json()
    assert server.predict("held", [SURE], id="case", context=[context]).json() == first
    for other in (None, context | {"weight": 2}):
        assert server.predict("held", [SURE], id="case", context=other).status_code == 409
    assert server.http.get("/v1/reviews").json()["reviews"][0]["context"] == context
    assert server.http.get("/v1/models/held/reviews?id=case").json()["context"] == context
    (line,) = exported(server, "held", tmp_path / "all.csv").to_dict("records")
    assert (line["id"], line["context_id"], line["weight"]) == ("case", "'=1+1", "1.5")
    assert line["a"] == "1.2" and line["context_a"].startswith("nul")


def test_targets_may_come_apart_and_an_amendment_keeps_both_values(server, tmp_path, caplog):
    def figures(outcome):
        counts = send(server, "pair", {"where": {"case": 1}} | outcome).json()
        state = standing(server, "pair")
        return counts, state["outcomes"], state["trades_judged"], state["live_error"]

    server.predict("pair", [[0.1, 0.1]], context={"case": 1})
    new = {"recorded": 1, "repeated": 0}
    assert figures({"value": {"y": 0.2}}) == (new, 1, 1, 0)
    file = tmp_path / "later.csv"
    file.write_text("case,z,why\n1.0,50,0.2\n")
    run("journal", "outcomes", "pair", file, *server.journal)
    assert "no column for 'y', which stays unknown. It has 'why'" in caplog.text
    with demur.Client(server.url) as client:
        partial = {"where": {"case": 1}, "value": {"y": float("nan"), "z": 50}}
        assert client.record_outcomes("pair", [partial])["repeated"] == 1
    assert "the keys 'case'" in send(server, "pair", {"where": {"cas": 1}, "value": 1}).text
    assert figures({"value": [0.2, None]}) == ({"recorded": 0, "repeated": 1}, 1, 1, 1)
    for fault, code in [
        ({"value": {"z": 0.05}}, "conflict"),
        ({"value": {"z": 0.05}, "amend": True}, "invalid-request"),
        ({"value": {"z": 0.05}, "why": "typo"}, "invalid-request"),
        ({"value": [None, None]}, "invalid-request"),
        ({"value": {"y": 0.2, "w": 1}}, "invalid-request"),
    ]:
        assert figures(fault)[0]["code"] == code
    amendment = {"value": {"z": 0.05}, "amend": True, "why": "Wrong unit"}
    assert figures(amendment) == ({"recorded": 0, "repeated": 0, "amended": 1}, 1, 1, 0)
    assert figures(amendment)[0] == {"recorded": 0, "repeated": 1, "amended": 0}
    with pytest.raises(DemurError, match=r"line 2.*already has"):
        run("journal", "outcomes", "pair", file, *server.journal)
    options = ["--amend", "--why", "It was right", *server.journal]
    assert "Amended 1" in run("journal", "outcomes", "pair", file, *options)

    (line,) = exported(server, "pair", tmp_path / "all.csv").to_dict("records")
    history = [
        (amendment["from"], amendment["to"], amendment["why"])
        for amendment in json.loads(line["amendments"])
    ]
    assert history == [
        ([0.2, 50], [0.2, 0.05], "Wrong unit"),
        ([0.2, 0.05], [0.2, 50], "It was right"),
    ]
    assert (line["y"], line["z"]) == ("0.2", "50.0")

    run("journal", "prune", "--older-than", "0s", *server.journal)
    assert figures({"value": [1, 1]})[0]["code"] == "not-found"
    assert not {"case", "amendments"} & {*exported(server, "pair", tmp_path / "none.csv")}


def test_a_bad_row_is_stored_and_replayed_but_is_never_a_labelled_row(server, models, tmp_path):
    sent = {"id": "mixed", "on_bad_row": "abstain", "context": [{"n": 1}, {"n": 2}]}
    reply = server.predict("gauge", [[1, "x", 0], SURE], **sent).json()
    assert [prediction["gate_decision"] for prediction in reply["predictions"]] == [
        "abstain",
        "trade",
    ]
    assert server.predict("gauge", [[1, "x", 0], SURE], **sent).json() == reply
    replayed = run_json("journal", "replay", models / "gauge", "mixed", *server.journal)
    assert replayed["differences"] == []
    send(server, "gauge", *({"where": {"n": n}, "value": 3} for n in (1, 2))).raise_for_status()
    assert exported(server, "gauge", tmp_path / "all.csv").reasons.iloc[-2] == "invalid-row (b)"
    assert {*exported(server, "gauge", tmp_path / "some.csv", "--labelled").n} - {""} == {"2"}
