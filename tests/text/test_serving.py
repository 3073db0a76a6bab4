import csv
import json
import re
import shutil
import struct
import sys

import pytest
from playwright.sync_api import expect

import demur
from support import grpc_calls, texts
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import MARKUP, assert_usable
from support.server import Server

ROWS = ["the bank cuts prices", 'Café, "two"\nlines', "@bank =1+1", "-5% says Ms Secret"]
# Serving must need neither of these.
WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, transformers=None); "
    "from demur.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def server(news, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    model = shutil.copytree(news.parent, root / "models/news")
    # Without a gate, even the strangest text goes to a person.
    file = shutil.copytree(news, root / "models/ungated/1") / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"gate": {}, "gate_source": "none"}))
    url = f"sqlite:///{root}/journal.db"
    arguments = ("serve", root / "models", "--journal", url, "--grpc-port", 0)
    with Server(*arguments, command=[sys.executable, "-c", WITHOUT_TORCH]) as running:
        running.journal, running.model = ("--journal", url), model
        yield running


def means(reply):
    return [value for answer in reply.json()["predictions"] for value in answer["mean"].values()]


def test_every_transport_takes_text(server, news):
    answers = demur.load(news).predict(ROWS).predictions
    expected = pytest.approx(texts.means_of(answers).ravel().tolist(), abs=1e-6)
    assert means(server.predict("news", ROWS)) == expected
    assert means(server.predict("news", [{"headline": text} for text in ROWS])) == expected
    with demur.Client(server.url) as client:
        sent = client.predict("news", ROWS).predictions
    assert texts.means_of(sent).ravel().tolist() == expected

    (described,) = server.http.get("/v2/models/news").json()["inputs"]
    assert described == {"name": "headline", "datatype": "BYTES", "shape": [-1]}
    body = {"inputs": [described | {"shape": [4], "data": ROWS}], "outputs": [{"name": "mean"}]}
    reply = server.http.post("/v2/models/news/infer", json=body)
    assert reply.json()["outputs"][0]["data"] == expected
    with grpc_calls.channel(re.search(r"gRPC listens on \S+:(\d+)", server.log)[1]) as channel:
        sent = grpc_calls.of_files("news", [text.encode() for text in ROWS])
        outputs = grpc_calls.raw_outputs(channel, sent)
        assert any(len(raw) == 96 and struct.unpack("<12d", raw) == expected for raw in outputs)
        assert grpc_calls.infer(channel, grpc_calls.of_files("news", [b"\xff"])) != "OK"

    paths = server.http.get("/openapi.json").json()["paths"]
    for path in ("/v1/models/{name}/predict", "/v2/models/{name}/infer"):
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        del body[next(iter(body))]  # the line that keeps an example out of the journal
        assert server.http.post(path.format(name="news"), json=body).status_code == 200


@pytest.mark.parametrize(
    "bad",
    [None, 7, ["Secret"], {"Secret": "a"}, {"headline": "a", "Secret": 1}, "Secret" * 20_000],
    ids=["null", "number", "list", "other key", "further key", "huge"],
)
def test_a_bad_row_harms_no_other_and_is_not_quoted(server, bad):
    refused = server.predict("news", [ROWS[0], bad])
    assert (refused.status_code, refused.json()["row"]) == (422, 1)
    assert "Secret" not in refused.text
    good, faulty = server.predict("news", [ROWS[0], bad], on_bad_row="abstain").json()[
        "predictions"
    ]
    assert good["label"] in texts.CLASSES
    assert [reason["code"] for reason in faulty["reasons"]] == ["invalid-row"]


@pytest.mark.parametrize("good_rows", [1, 300], ids=["small body", "large body"])
def test_half_a_character_in_a_tensor_harms_no_other_row(server, good_rows):
    rows = [ROWS[0].ljust(1000)] * good_rows + ["Secret \ud83d"]
    tensor = {"name": "headline", "datatype": "BYTES", "shape": [len(rows)], "data": rows}

    def infer(on_bad_row):
        body = {"inputs": [tensor], "parameters": {"on_bad_row": on_bad_row}}
        return server.http.post("/v2/models/news/infer", content=json.dumps(body))

    refused = infer("refuse")
    assert (refused.status_code, refused.json()["row"]) == (422, good_rows)
    assert "Secret" not in refused.text
    outputs = {output["name"]: output["data"] for output in infer("abstain").json()["outputs"]}
    assert outputs["label"][0] in texts.CLASSES and outputs["decision"][-1] == "abstain"


def test_the_limits_are_on_characters_whatever_they_are(server):
    marks = ',[{:"' * 20_000
    assert server.predict("news", [marks] * 2).status_code == 200
    refused = server.predict("news", [marks] * 11)
    assert refused.status_code == 413 and "1,000,000 characters" in refused.text
    assert server.metric("demur_reasons_total", reason="too-long") >= 2


def test_the_journal_alone_keeps_each_text_and_gives_it_back(server, tmp_path):
    options = {"id": "kept", "context": {"client": "c1"}}
    first = server.predict("news", ROWS, **options)
    assert server.predict("news", ROWS, **options).json() == first.json()
    assert server.predict("news", ROWS[::-1], **options).status_code == 409
    assert run_json("journal", "replay", server.model, "kept", *server.journal)["differences"] == []
    for shown in (first.text, server.log, server.http.get("/metrics").text):
        assert "Secret" not in shown

    labels = [answer["label"] for answer in first.json()["predictions"]]
    outcomes = [{"id": "kept", "row": row, "value": label} for row, label in enumerate(labels)]
    server.http.post("/v1/models/news/outcomes", json={"outcomes": outcomes}).raise_for_status()
    table = tmp_path / "labelled.csv"
    run("journal", "export", "news", "--labelled", "--out", table, *server.journal)
    with table.open(newline="") as file:
        assert [line["headline"][0] for line in csv.DictReader(file)] == ["t", "C", "'", "'"]
    of_file = demur.evaluate(server.model, table, target="label")["ensemble"]
    assert of_file["accuracy"] == 1
    assert of_file == demur.evaluate(server.model, journal=server.journal[1])["ensemble"]

    run("journal", "erase", "--where", "client=c1", "--why", "asked", *server.journal)
    with pytest.raises(demur.DemurError, match="no labelled rows"):
        run("journal", "export", "news", "--labelled", "--out", tmp_path / "b.csv", *server.journal)


def test_the_reviewer_reads_the_text_as_text(server):
    text = f"{MARKUP}\n{'w' * 300} " + " and ".join(texts.headlines(5))
    server.predict("ungated", [text], id="long").raise_for_status()
    assert "the model can read 32" in run("explain", "ungated", "long", *server.journal)
    with browser_page() as page:
        page.goto(f"{server.url}/ui#case?model=ungated&id=long")
        assert page.get_by_role("region", name="The text").inner_text() == text
        expect(page.locator("#case")).to_contain_text("Its answer is about the start alone.")
        expect(page.locator("#case img")).to_have_count(0)
        assert_usable(page)
