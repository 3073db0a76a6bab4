"""Rows of two parts through a real server, its journal and its review page."""

import base64
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from google.protobuf.message_factory import GetMessageClass
from PIL import Image
from playwright.sync_api import expect

import demur
from demur.transports.grpc.server import described_service
from support import beside, dicom, grpc_calls, pictures
from support.browser import browser_page
from support.commands import run, run_json
from support.outcomes import standing
from support.server import Server, until

STEPS = [[80.0, 37.0], [84.0, 37.2], [78.0, 36.9]]


@pytest.fixture(scope="module")
def server(scans, stays, new_visits, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    models = shutil.copytree(scans.parents[1], root / "models")
    held = new_visits.assign(patient=[f"p{number}" for number in range(len(new_visits))])
    demur.calibrate(models / "scans", held, target="y", group_column="patient", gate=beside.GATE)
    url = f"sqlite:///{root}/journal.db"
    with Server("serve", models, "--journal", url, "--grpc-port", 0) as running:
        running.models, running.journal = models, ("--journal", url)
        yield running


def means(reply):
    assert reply.status_code == 200, reply.text
    return [answer["mean"] for answer in reply.json()["predictions"]]


def as_rows(frame, main_name, mains):
    """Rows of a request, in which a gap is null."""
    values = frame.filter(["age", "crp", "ward"]).astype(object)
    values = values.where(values.notna(), None).to_dict("records")
    return [{main_name: main, **row} for main, row in zip(mains, values, strict=True)]


def visit_rows(frame):
    return as_rows(frame, "image", [pictures.row(Image.open(path)) for path in frame["scan"]])


def send_outcomes(server, model, id, values):
    outcomes = [{"id": id, "row": row, "value": value} for row, value in enumerate(values)]
    server.http.post(f"/v1/models/{model}/outcomes", json={"outcomes": outcomes}).raise_for_status()


def test_every_edge_takes_a_picture_with_its_values(server, new_visits):
    frame = new_visits[:2]
    wanted = pytest.approx(list(frame["exact"]), abs=1e-4)
    rows = visit_rows(frame)
    assert means(server.predict("scans", rows)) == wanted
    with demur.Client(server.url) as client:
        opened = as_rows(frame, "image", map(Image.open, frame["scan"]))
        assert [answer.mean for answer in client.predict("scans", opened).predictions] == wanted
    refused = server.predict("scans", [rows[0], rows[1] | {"image": frame["scan"][1]}])
    assert (refused.status_code, refused.json()["row"]) == (422, 1)  # a server reads no path

    data = {name: [row[name] for row in rows] for name in ("age", "crp", "ward")}
    data["image"] = [row["image"]["b64"] for row in rows]
    tensors = [
        described | {"shape": [2], "data": data[described["name"]]}
        for described in server.http.get("/v2/models/scans").json()["inputs"]
    ]
    body = {"inputs": tensors, "outputs": [{"name": "mean"}]}
    reply = server.http.post("/v2/models/scans/infer", json=body)
    assert reply.json()["outputs"][0]["data"] == wanted
    lacking = server.http.post("/v2/models/scans/infer", json=body | {"inputs": tensors[:1]})
    assert lacking.status_code == 422 and "'age', 'crp', 'ward', 'image'" in lacking.text


def test_every_edge_takes_steps_with_their_values(server):
    steps, frame = beside.stays(3, 4)
    wanted = pytest.approx(list(frame["exact"]), abs=1e-4)
    statics = frame[["age", "crp"]].to_numpy()
    with demur.Client(server.url) as client:
        for rows in (as_rows(frame, "steps", steps), {"x": steps, "statics": statics}):
            assert [answer.mean for answer in client.predict("stays", rows).predictions] == wanted

    lengths = np.array(list(map(len, steps)))
    padded = np.stack([np.resize(row, (lengths.max(), 2)) for row in steps])
    arrays = {"statics": statics, "x": padded, "lengths": lengths.astype(float)}
    request = GetMessageClass(described_service().methods_by_name["ModelInfer"].input_type)(
        model_name="stays",
        inputs=[{"name": name, "datatype": "FP64", "shape": arrays[name].shape} for name in arrays],
        raw_input_contents=[array.tobytes() for array in arrays.values()],
        outputs=[{"name": "mean"}],
    )
    with grpc_calls.channel(re.search(r"gRPC listens on \S+:(\d+)", server.log)[1]) as channel:
        (raw,) = grpc_calls.raw_outputs(channel, request.SerializeToString())
    assert np.frombuffer(raw).tolist() == wanted


def test_the_examples_in_the_docs_and_in_inspect_run(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    for path in ("/v1/models/{name}/predict", "/v2/models/{name}/infer"):
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        del body[next(iter(body))]  # the line that keeps an example out of the journal
        assert server.http.post(path.format(name="scans"), json=body).status_code == 200
    for model in ("scans", "stays"):
        example = re.search(r"example +(.*)", run("inspect", server.models / model))[1]
        assert server.http.post(f"/v1/models/{model}/predict", content=example).status_code == 200


def test_the_journal_keeps_both_parts_for_replay_export_and_a_shadow(server, tmp_path):
    frame = beside.visits(tmp_path, 60, 11)
    steps, of_stays = beside.stays(60, 11)
    sent = {
        "scans": (visit_rows(frame), frame),
        "stays": (as_rows(of_stays, "steps", [row.tolist() for row in steps]), of_stays),
    }
    for model, (rows, table) in sent.items():
        directory = server.models / model
        options = {"id": f"kept-{model}", "on_bad_row": "abstain"}
        first = server.predict(model, [*rows, {"age": 1}], **options)
        assert server.predict(model, [*rows, {"age": 1}], **options).json() == first.json()
        older = [rows[0] | {"age": 99}, *rows[1:], {"age": 1}]
        assert server.predict(model, older, **options).status_code == 409
        replayed = run_json("journal", "replay", directory, options["id"], *server.journal)
        assert replayed["differences"] == []
        assert "novelty" in run("explain", model, options["id"], "--row", 0, *server.journal)

        send_outcomes(server, model, options["id"], table["exact"])
        exported = tmp_path / f"{model}.csv"
        run("journal", "export", model, "--labelled", "--out", exported, *server.journal)
        answers = demur.load(directory).predict_frame(pd.read_csv(exported))
        np.testing.assert_allclose(answers["mean"], table["exact"], atol=1e-4)
        assert demur.evaluate(directory, journal=server.journal[1])["ensemble"]["rmse"] < 1e-4

    # The shadow is exported from the journal's own rows.
    members = beside.picture_members(tmp_path, channels_last=True)
    options = {"features": "age,crp,ward", "noise_variance": 1, "gate": beside.GATE}
    shadow = beside.picture_bundle(server.models.parent, tmp_path / "scans.csv", members, **options)
    run("promote", shadow, "--shadow")
    server.predict("scans", sent["scans"][0][:10], id="shadowed", context={"patient": "p"})
    send_outcomes(server, "scans", "shadowed", frame["y"][:10])
    compared = run_json("compare", shadow.parent, *server.journal)
    assert compared["rows_compared"] == 10
    assert compared["shadow"]["value"] == pytest.approx(compared["live"]["value"], abs=1e-4)


def test_a_dicom_file_beside_values_is_kept_without_its_names(server, tmp_path):
    file = dicom.saved(dicom.named(dicom.dataset(np.full((12, 12, 3), 90, np.uint8))))
    row = {"image": pictures.row(file), "age": 70, "crp": 12.5, "ward": "west"}
    assert means(server.predict("scans", [row], id="dicom"))
    run("journal", "export", "scans", "--out", tmp_path / "all.csv", *server.journal)
    (kept,) = pd.read_csv(tmp_path / "all.csv").query("id == 'dicom'").to_dict("records")
    stored = base64.b64decode(kept["image"])
    assert (kept["age"], stored[128:132]) == (70, b"DICM")
    assert dicom.NAME.encode() in file and dicom.NAME.encode() not in stored


def test_live_drift_names_the_value_and_a_row_may_hold_its_context(server, new_visits):
    rows = visit_rows(new_visits.assign(age=new_visits["age"] + 25))
    rows = [row | {"patient": f"q{number}"} for number, row in enumerate(rows)]
    assert means(server.predict("scans", rows, id="older"))
    assert "q7" in run("explain", "scans", "older", "--row", 7, *server.journal)

    def moved_inputs():
        return {move["input"] for move in standing(server, "scans")["drift"]["moved"]} - {None}

    assert until(moved_inputs) == {"age"}


def test_the_reviewer_sees_the_picture_or_the_chart_with_the_values(server, new_visits):
    (visit,) = visit_rows(new_visits[1:2])
    stay = {"steps": STEPS, "age": 62, "crp": None}
    server.predict("scans", [visit | {"crp": 95}], id="slipped")
    server.predict("stays", [stay | {"age": 744}], id="months")
    with browser_page() as page:
        page.goto(f"{server.url}/ui#case?model=scans&id=slipped&row=0")
        expect(page.locator("#case img")).to_have_js_property("naturalWidth", beside.SIZE)
        values = page.get_by_role("group", name="The case's values")
        expect(values).to_have_text(re.compile(r"^InputValueage\d+crp95ward(east|west)$"))
        expect(page.locator("#case")).to_contain_text("What stands out most is crp, at 95, where")
        page.goto(f"{server.url}/ui#case?model=stays&id=months&row=0")
        expect(values).to_have_text("InputValueage744crpmissing")
        expect(page.locator("#case")).to_contain_text("pulse")
