"""DICOM files go wherever PNG does, and the patient's name goes nowhere."""

import base64
import csv
import io
import json
import re
import struct
import zlib

import numpy as np
import pyarrow
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import uid

import demur
from support import onnx_members, pictures
from support.browser import browser_page
from support.commands import run, run_json
from support.dicom import NAME, dataset, item, named, saved
from support.pictures import row
from support.server import Server

WINDOW = (40, 400)
KINDS = ("dim", "bright")
SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)


def hounsfield(number):
    """A slice whose kind is KINDS[number % 2]."""
    random = np.random.default_rng(number)
    return random.normal(random.uniform(-40, 0) + 120 * (number % 2), 30, (16, 20)).round()


def scan(number, **tags):
    own = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": -600, "WindowWidth": 9}
    stored = (hounsfield(number) + 1024).astype(np.uint16)
    return named(dataset(stored, SYNTAXES[number % len(SYNTAXES)], 12, **own | tags))


def save_folder(path, numbers):
    names = ("{}.dcm", "{}.DCM", "IM{}", "1.2.840.{}", "{}.ima")
    for number in numbers:
        (path / KINDS[number % 2]).mkdir(parents=True, exist_ok=True)
        name = names[number % len(names)].format(number)
        (path / KINDS[number % 2] / name).write_bytes(saved(scan(number)))
    (path / "DICOMDIR").write_bytes(REPORT)
    (path / "README").write_text("Slices.")
    return path


REPORT = saved(named(dataset(np.zeros((2, 2), np.uint8), SOPClassUID=uid.BasicTextSRStorage)))
FILES = [saved(scan(number)) for number in range(len(SYNTAXES))]
LABELS = list(KINDS) * 3
BAD_FILES = [REPORT, FILES[0][:-400], FILES[0][:300], saved(scan(0, BurnedInAnnotation="YES"))]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("dicom")
    nodes = [("Flatten", ["x"], "flat"), ("MatMul", ["flat", "w"], "z"), ("Add", ["z", "b"], "y")]
    members = [
        onnx_members.graph(nodes, {"w": [[0, gain / 64]] * 64, "b": [0, -gain / 2]}, (1, 8, 8))
        for gain in (30.0, 32.0)
    ]
    options = {"image": 8, "grey": True, "window": WINDOW, "classes": KINDS}
    data = save_folder(root / "train", range(100, 160))
    gate = {"novelty": {"human-review": 1}}
    onnx_members.bundle(members, root / "models/ct", "logits", data=data, gate=gate, **options)
    return root / "models/ct"


@pytest.fixture(scope="module")
def server(model):
    database = model.parents[1] / "journal.db"
    with Server("serve", model.parent, "--journal", f"sqlite:///{database}") as running:
        running.database, running.journal = database, ("--journal", f"sqlite:///{database}")
        yield running


def unwrapped(content):
    """Yields the bytes, each file that they hold in base64, and each such file's deflated part."""
    yield content
    for text in re.findall(rb"[A-Za-z0-9+/]{100,}", content):
        for start in range(4):  # a database's pages may cut it anywhere
            whole = text[start:]
            file = base64.b64decode(whole[: len(whole) // 4 * 4])
            yield file
            if file[128:132] == b"DICM":
                body = file[144 + int.from_bytes(file[140:144], "little") :]
                yield zlib.decompressobj(-15).decompress(body)


def names_the_patient(content):
    content = content if isinstance(content, bytes) else content.encode()
    return any(b"PLANTED" in part for part in unwrapped(content))


def labels_in(table):
    return [line["label"] for line in csv.DictReader(io.StringIO(table))]


def test_the_search_finds_a_name_in_a_file_that_is_kept_as_it_came():
    without_preamble = bytes(128) + FILES[1][128:].replace(NAME.encode(), b" " * len(NAME))
    assert b"PLANTED" not in without_preamble
    assert names_the_patient(json.dumps(row(without_preamble)))


def test_folders_tables_and_python_take_dicom(model, tmp_path, recwarn, caplog):
    held = save_folder(tmp_path / "held", range(6))
    paths = sorted(held.glob("*/*"), key=lambda path: re.findall(r"\d+", path.name)[-1])
    datasets = [scan(number) for number in range(6)]
    recwarn.clear()
    caplog.clear()
    loaded = demur.load(model)
    wanted = loaded.predict(FILES).predictions
    assert [answer.label for answer in wanted] == LABELS
    for rows in (paths, list(map(str, paths)), datasets):
        assert loaded.predict(rows).predictions == wanted
    frame = pyarrow.table({"note": ["x" * 300] * 2, "slice": list(map(str, paths[2:4]))})
    assert loaded.predict(frame).predictions == loaded.predict(FILES[2:4]).predictions
    in_columns = [{"slice": rows, "label": LABELS} for rows in (datasets, FILES)]
    for data in (*in_columns, pyarrow.table(in_columns[1])):
        assert demur.evaluate(model, data, target="label")["ensemble"]["accuracy"] == 1
    assert demur.evaluate(model, held)["ensemble"]["accuracy"] == 1
    assert labels_in(run("predict", model, paths[2])) == ["dim"]
    table = tmp_path / "slices.csv"
    table.write_text("patient,slice\np1,held/dim/IM2\np2,held/bright/1.2.840.3\n")
    assert labels_in(run("predict", model, table)) == list(KINDS)
    assert "centre 40, width 400" in run("inspect", model)

    table.write_text(f"slice\n{row(REPORT)['b64']}\n")
    for refused, words in [
        (lambda: run("predict", model, table), "the picture is no picture, but a report"),
        (lambda: run("predict", model, held / "DICOMDIR"), "no picture"),
        (lambda: loaded.predict_frame(pyarrow.table({"image": [FILES[0][9:]]})), "is no PNG"),
        (lambda: loaded.predict(datasets[0]), r"pass \[row\]"),
        (lambda: loaded.predict([item(PatientName=NAME)]), "no pixels"),
    ]:
        with pytest.raises(demur.DemurError, match=words) as raised:
            refused()
        assert not names_the_patient(str(raised.value))
    assert not recwarn.list and not names_the_patient(caplog.text)


def test_a_window_that_makes_no_sense_is_refused(tmp_path):
    for window in ("40", "40,0", "soft", (40, 400, 50, 80), (np.nan, 4)):
        with pytest.raises(demur.DemurError, match="a centre and a width"):
            pictures.mirror(tmp_path / "m", (3, 2, 2), window=window)


def test_a_bytes_tensor_takes_the_files_themselves(server):
    raw = b"".join(struct.pack("<I", len(file)) + file for file in FILES)
    tensor = {"name": "image", "datatype": "BYTES", "shape": [len(FILES)]}
    tensor["parameters"] = {"binary_data_size": len(raw)}
    head = json.dumps({"inputs": [tensor], "outputs": [{"name": "label"}]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    reply = server.http.post("/v2/models/ct/infer", content=head + raw, headers=headers)
    assert reply.json()["outputs"][0]["data"] == LABELS


def test_the_journal_gives_the_same_answers_again_and_names_nobody(server, model, tmp_path):
    sent = list(map(row, FILES + BAD_FILES))
    first = server.predict("ct", sent, id="kept", on_bad_row="abstain")
    assert [answer.get("label") for answer in first.json()["predictions"]] == LABELS + [None] * 4
    assert server.predict("ct", sent, id="kept", on_bad_row="abstain").json() == first.json()
    assert server.predict("ct", sent[::-1], id="kept", on_bad_row="abstain").status_code == 409
    refusals = [server.predict("ct", [sent[0], row(file)]) for file in BAD_FILES]
    assert {(reply.status_code, reply.json()["row"]) for reply in refusals} == {(422, 1)}
    assert run_json("journal", "replay", model, "kept", *server.journal)["differences"] == []

    outcomes = [{"id": "kept", "row": place, "value": label} for place, label in enumerate(LABELS)]
    server.http.post("/v1/models/ct/outcomes", json={"outcomes": outcomes}).raise_for_status()
    table = tmp_path / "labelled.csv"
    run("journal", "export", "ct", "--labelled", "--out", table, *server.journal)
    assert demur.evaluate(model, table, target="label")["ensemble"]["accuracy"] == 1
    assert demur.evaluate(model, journal=server.journal[1])["ensemble"]["accuracy"] == 1

    stored = b"".join(path.read_bytes() for path in server.database.parent.glob("journal.db*"))
    assert any(b"MONOCHROME2" in part for part in unwrapped(stored))
    told = [reply.text for reply in (first, *refusals)]
    assert not any(map(names_the_patient, [stored, table.read_text(), server.log, *told]))


def test_the_reviewer_sees_the_picture_as_it_was_windowed(server):
    reply = server.predict("ct", [row(saved(scan(0, RescaleIntercept=-1150)))], id="dark")
    assert reply.json()["predictions"][0]["decision"] == "human-review", reply.text
    with browser_page() as page:
        page.goto(f"{server.url}/ui#case?model=ct&id=dark")
        expect(page.locator("#case img")).to_have_js_property("naturalWidth", 20)
        address = page.locator("#case img").get_attribute("src")
        assert not names_the_patient(page.content())
    detail = server.http.get("/v1/models/ct/reviews?id=dark&detail=true").raise_for_status()
    assert not names_the_patient(detail.text)
    shown = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
    wanted = 255 * ((hounsfield(0) - 126 + 160) / 400).clip(0, 1)
    np.testing.assert_allclose(shown, wanted, atol=0.51)
