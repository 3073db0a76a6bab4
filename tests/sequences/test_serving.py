"""Sequences through a real server, its journal and its page."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from google.protobuf.message_factory import GetMessageClass
from playwright.sync_api import expect

import demur
from demur.transports.grpc.server import described_service
from support import grpc_calls, stays
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import assert_usable
from support.server import Server, until
from support.stays import CHANNELS, as_json

STAYS = stays.stays(200, seed=7)
FEW = STAYS[:3]
LENGTHS = np.array(list(map(len, FEW)))
PADDED = np.array([np.pad(stay, [(0, max(LENGTHS) - len(stay)), (0, 0)]) for stay in FEW], "f4")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    options = {"sequence_column": "stay", "step_column": "hour", "target": "outcome"}
    training = stays.long_table(stays.stays(200, seed=0))
    gate = {"novelty": {"human-review": 2}}
    folder = stays.bundle(root / "models/icu", training, gate=gate, **options).parent
    url = f"sqlite:///{root}/journal.db"
    options = ("--journal", url, "--grpc-port", 0, "--request-memory-mb", 64)
    with Server("serve", root / "models", *options) as running:
        running.journal, running.model = ("--journal", url), folder
        yield running


def assert_right(means, some_stays):
    """`means` are by class, or else the values of a tensor."""
    died = [mean["died"] for mean in means] if isinstance(means[0], dict) else means[1::2]
    assert died == pytest.approx(stays.chances(some_stays), abs=1e-5)


def test_the_client_sends_arrays_and_frames(server):
    frames = [frame for _, frame in stays.long_table(FEW).drop(columns="outcome").groupby("stay")]
    alike = np.array([stay[:5] for stay in STAYS if len(stay) >= 5])
    with demur.Client(server.url) as client:
        for rows, sent in ((FEW, FEW), (FEW, frames), (alike, alike)):
            assert_right([answer.mean for answer in client.predict("icu", sent).predictions], rows)


def test_a_large_request_is_read_in_parts_and_answered_in_order(server):
    rows = [*STAYS, *[stays.usual_stay(1024)] * 20, *STAYS]
    sent = list(map(as_json, rows))
    assert len(json.dumps(sent)) > 2**18
    assert_right([row["mean"] for row in server.predict("icu", sent).json()["predictions"]], rows)
    assert server.predict("icu", [*sent, [[None, 37, 1]]]).json()["row"] == len(rows)


def test_a_request_is_weighed_by_its_steps(server):
    reply = server.predict("icu", [[{}] * 1000] * 400)
    assert reply.status_code == 413 and "--request-memory-mb" in reply.json()["error"]


def test_a_tensor_holds_mixed_lengths_over_http_and_grpc(server):
    (described,) = server.http.get("/v2/models/icu").json()["inputs"]
    assert described == {"name": "x", "datatype": "FP32", "shape": [-1, -1, 3]}
    steps = described | {"shape": PADDED.shape}
    lengths = {"name": "lengths", "datatype": "INT64", "shape": [3]}

    def infer(given):
        inputs = [steps | {"data": as_json(PADDED)}, lengths | {"data": given}]
        body = {"inputs": inputs, "outputs": [{"name": "mean"}]}
        return server.http.post("/v2/models/icu/infer", json=body).json()

    assert_right(infer(LENGTHS.tolist())["outputs"][0]["data"], FEW)
    assert "real steps" in infer([1, 1, 99])["error"]
    assert infer([1, 0, 1])["row"] == 1

    request = GetMessageClass(described_service().methods_by_name["ModelInfer"].input_type)(
        model_name="icu",
        inputs=[steps, lengths],
        outputs=[{"name": "mean"}],
        raw_input_contents=[PADDED.tobytes(), LENGTHS.tobytes()],
    )
    port = until(lambda: re.search(r"gRPC\D+[\d.]+:(\d+)", server.log))[1]
    with grpc_calls.channel(port) as channel:
        (means,) = grpc_calls.raw_outputs(channel, request.SerializeToString())
    assert_right(np.frombuffer(means), FEW)


def test_the_examples_in_the_docs_run(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    for path in ("/v1/models/{name}/predict", "/v2/models/{name}/infer"):
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        del body[next(iter(body))]  # the line that keeps an example out of the journal
        assert server.http.post(path.format(name="icu"), json=body).status_code == 200


def test_the_reviewer_sees_charts_with_the_strange_value_marked(server):
    stay = stays.usual_stay()
    stay[3, 1], stay[1:3, 1], stay[:, 2] = 98.6, np.nan, np.nan
    server.predict("icu", [as_json(stay)], id="fever").raise_for_status()
    with browser_page() as page:
        page.goto(f"{server.url}/ui")
        page.locator("#search").fill("fever")
        page.locator("#search").press("Enter")
        page.get_by_role("link", name="fever, row 0").click()
        case = page.locator("#case")
        expect(case).to_contain_text("What stands out most is temp at step 3")
        expect(case.locator("figcaption")).to_have_text(["temp 98.6 at step 3", "pulse"])
        expect(case).to_contain_text("Not measured: creatinine.")
        chart = case.get_by_role("img", name="temp: from 36.94 to 98.6, measured in 4 of 6 steps")
        for part, count in ((".strange", 1), (".gap", 1), (".measured", 4)):
            expect(chart.locator(part)).to_have_count(count)
        case.get_by_text("The values, as a table").click()
        expect(case.get_by_role("cell", name="98.6 (stands out)")).to_be_visible()
        assert_usable(page)


def test_the_journal_replays_stays_and_exports_them_for_the_next_model(server, tmp_path):
    sent = [*map(as_json, STAYS), []]
    # Each stay is answered twice, so its own id can't tell the sequences apart.
    context = [{"stay": f"s{row // 2}"} for row in range(len(sent))]
    options = {"id": "kept", "on_bad_row": "abstain", "context": context}
    first = server.predict("icu", sent, **options).json()
    assert server.predict("icu", sent, **options).json() == first
    assert server.predict("icu", sent[::-1], **options).status_code == 409
    assert run_json("journal", "replay", server.model, "kept", *server.journal)["differences"] == []

    labels = stays.outcomes(STAYS).tolist()
    outcomes = [{"id": "kept", "row": row, "value": label} for row, label in enumerate(labels)]
    server.http.post("/v1/models/icu/outcomes", json={"outcomes": outcomes}).raise_for_status()
    table = tmp_path / "labelled.csv"
    run("journal", "export", "icu", "--labelled", "--out", table, *server.journal)
    lines = pd.read_csv(table)
    assert np.array_equal(lines[list(CHANNELS)], np.concatenate(STAYS), equal_nan=True)
    assert (lines.demur_sequence.nunique(), lines.stay.nunique()) == (200, 100)

    direct = demur.evaluate(server.model, {"x": STAYS, "y": labels}, target="y")["ensemble"]
    assert demur.evaluate(server.model, table, target="outcome")["ensemble"] == direct
    from_journal = demur.evaluate(server.model, journal=server.journal[1])["ensemble"]
    assert from_journal["nll"] == pytest.approx(direct["nll"])
    retrained = stays.bundle(tmp_path / "next", table, features=CHANNELS, target="outcome")
    assert_right([answer.mean for answer in demur.load(retrained).predict(FEW).predictions], FEW)
