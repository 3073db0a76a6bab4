import json
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import demur
from demur.export import export
from support import pictures
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import assert_usable, shorten_patience
from support.pictures import row, saved
from support.server import Server

IMAGES = [image for _, image in pictures.cells(4, 7)]
FILES = [saved(IMAGES[0]), saved(IMAGES[1], "JPEG")]


@pytest.fixture(scope="module")
def server(cells, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    gate = {"novelty": {"human-review": 2}}
    options = {"image": 32, "pixel_mean": 0.7, "pixel_std": 0.2, "gate": gate}
    data = cells.parents[2] / "train"
    export(pictures.members(), root / "models/cells", head="logits", data=data, **options)
    url = f"sqlite:///{root}/journal.db"
    with Server("serve", root / "models", "--journal", url) as running:
        running.journal, running.model = ("--journal", url), root / "models/cells"
        yield running


def infer(server, tensor, binary=b""):
    head = json.dumps({"inputs": [tensor], "outputs": [{"name": "label"}]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))} if binary else {}
    return server.http.post("/v2/models/cells/infer", content=head + binary, headers=headers)


def test_every_edge_takes_files(server, tmp_path):
    assert [
        answer["label"]
        for answer in server.predict("cells", list(map(row, FILES))).json()["predictions"]
    ] == ["blue", "red"]
    (tmp_path / "a.jpg").write_bytes(FILES[1])
    with demur.Client(server.url) as client:
        reply = client.predict("cells", [IMAGES[0], tmp_path / "a.jpg", FILES[0]])
    assert [answer.label for answer in reply.predictions] == ["blue", "red", "blue"]

    (described,) = server.http.get("/v2/models/cells").json()["inputs"]
    assert described == {"name": "image", "datatype": "BYTES", "shape": [-1]}
    tensor = described | {"shape": [2]}
    raw = b"".join(struct.pack("<I", len(file)) + file for file in FILES)
    for reply in (
        infer(server, tensor | {"data": [row(file)["b64"] for file in FILES]}),
        infer(server, tensor | {"parameters": {"binary_data_size": len(raw)}}, raw),
    ):
        assert reply.json()["outputs"][0]["data"] == ["blue", "red"]
    numbers = infer(server, tensor | {"datatype": "FP32", "data": [1.0, 2.0]})
    assert numbers.status_code == 422 and "PNG, JPEG or DICOM" in numbers.json()["error"]


def test_the_examples_in_the_docs_run(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    for path in ("/v1/models/{name}/predict", "/v2/models/{name}/infer"):
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        del body[next(iter(body))]  # the line that keeps an example out of the journal
        assert server.http.post(path.format(name="cells"), json=body).status_code == 200


def test_a_server_never_reads_a_path(server, tmp_path):
    IMAGES[0].save(path := tmp_path / "a.png")
    for sent in (str(path), {"b64": str(path)}, row(FILES[0][:99])):
        reply = server.predict("cells", [row(FILES[0]), sent])
        assert (reply.status_code, reply.json()["row"]) == (422, 1)


def test_small_files_cannot_ask_for_more_work_than_the_limits(server):
    wide = row(Image.new("1", (7000, 7000)))
    assert "pixels in all" in server.predict("cells", [wide] * 6).json()["error"]
    reply = server.predict("cells", [row(Image.new("1", (1, 1)))] * 5462)
    assert reply.status_code == 413 and "at most 5,461 pictures" in reply.json()["error"]


def test_a_deadline_is_kept_while_a_picture_is_decoded(server):
    """Only a free event loop can fire the timer before decoding ends."""
    wide = row(Image.new("1", (7000, 7000)))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(server.predict, "cells", [wide] * 3)
        time.sleep(0.1)
        assert server.predict("cells", [wide], timeout_ms=1).status_code == 504
        assert not slow.done()
        assert slow.result().status_code == 200


def test_the_journal_keeps_each_file_replays_it_and_erases_it(server, tmp_path):
    sent = [*map(row, FILES), {"b64": "broken"}]
    options = {"id": "kept", "on_bad_row": "abstain", "context": {"patient": "p1"}}
    first = server.predict("cells", sent, **options).json()
    assert server.predict("cells", sent, **options).json() == first
    assert server.predict("cells", sent[::-1], **options).status_code == 409
    assert run_json("journal", "replay", server.model, "kept", *server.journal)["differences"] == []
    outcomes = [
        {"id": "kept", "row": place, "value": label} for place, label in enumerate(["blue", "red"])
    ]
    server.http.post("/v1/models/cells/outcomes", json={"outcomes": outcomes}).raise_for_status()
    table = tmp_path / "labelled.csv"
    run("journal", "export", "cells", "--labelled", "--out", table, *server.journal)
    assert all(picture["b64"] in table.read_text() for picture in sent[:2])
    assert demur.evaluate(server.model, table, target="label")["ensemble"]["accuracy"] == 1
    assert demur.evaluate(server.model, journal=server.journal[1])["ensemble"]["accuracy"] == 1
    table.unlink()
    run("journal", "erase", "--where", "patient=p1", "--why", "asked", *server.journal)
    with pytest.raises(demur.DemurError, match="no labelled rows"):
        run("journal", "export", "cells", "--labelled", "--out", table, *server.journal)


def test_the_reviewer_sees_the_picture_and_why_it_was_held(server):
    dark = IMAGES[0].point(lambda level: level // 2)
    server.predict("cells", [row(saved(dark, "JPEG"))], id="dark").raise_for_status()
    with browser_page() as page:
        page.goto(f"{server.url}/ui")
        page.get_by_role("link", name="dark, row 0").click()
        expect(page.locator("#case")).to_contain_text("What stands out most: too dark.")
        expect(page.locator("#case img")).to_have_js_property("naturalWidth", dark.width)
        assert_usable(page)


def test_a_large_picture_comes_once_over_a_slow_line_and_can_be_zoomed(server):
    noise = np.random.default_rng(0).integers(256, size=(1150, 1150, 3), dtype=np.uint8)
    server.predict("cells", [row(Image.fromarray(noise))], id="large").raise_for_status()
    with browser_page() as page:
        page.goto(f"{server.url}/ui#overview")
        # The patience is a fifth and the line four times as fast, for 4 MB at 4 Mbit/s.
        shorten_patience(page)
        line = {"offline": False, "latency": 0, "downloadThroughput": 2e6, "uploadThroughput": -1}
        session = page.context.new_cdp_session(page)
        session.send("Network.enable")
        session.send("Network.emulateNetworkConditions", line)
        expect(page.locator("#models")).to_contain_text("cells")
        page.evaluate("location.hash = 'case?model=cells&id=large'")
        expect(page.locator("#empty")).to_contain_text("%")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        page.get_by_role("button", name="Enlarge the picture").click()
        reads = server.http.get("/v1/audit?action=read-case").json()["events"]
        assert [event["id"] for event in reads].count("large") == 1

        expect(page.locator("#zoom")).to_contain_text("of 1,150 \u00d7 1,150 pixels")
        enlarged = page.locator("#viewer img")
        whole = enlarged.bounding_box()
        expect(enlarged).to_be_in_viewport(ratio=0.99)
        page.keyboard.press("+")
        assert enlarged.bounding_box()["width"] == pytest.approx(2 * whole["width"], abs=2)
        assert_usable(page)
        page.get_by_role("button", name="Zoom out").click()
        assert enlarged.bounding_box() == pytest.approx(whole, abs=2)
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Enlarge the picture")).to_be_focused()
        expect(page.get_by_label("Note")).to_have_value("")
