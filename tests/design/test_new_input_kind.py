"""A new input kind is one file and one line, and then works through the whole product."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import demur
from demur.inputs import KINDS
from design.toy_input import ColourInput
from support import onnx_members as members
from support.browser import browser_page
from support.commands import run, run_json
from support.server import Server

REGISTERED_SERVER = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from demur.cli.main import main
from demur.inputs import KINDS
from design.toy_input import ColourInput
KINDS[ColourInput.name] = ColourInput
main()
"""
RED, BLUE, GREY = "#c08040", "#4080c0", "#808080"


def colours(count, seed):
    """A colour is warm if it has more red than blue, but for some noise."""
    random = np.random.default_rng(seed)
    levels = random.integers(256, size=(count, 3))
    is_warm = levels[:, 0] - levels[:, 2] + random.logistic(0, 10, count) > 0
    texts = ["#" + row.astype(np.uint8).tobytes().hex() for row in levels]
    return pd.DataFrame({"colour": texts, "tone": np.where(is_warm, "warm", "cold")})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    colours(300, 0).to_csv(folder / "train.csv", index=False)
    graphs = [members.linear([[0, slope], [0, 0], [0, -slope]], [0, 0]) for slope in (0.09, 0.11)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, ColourInput.name, ColourInput)
        run(
            *("export", *members.save(graphs, folder), "--out", folder / "models/tones"),
            *("--head", "logits", "--classes", "cold,warm", "--target", "tone"),
            *("--input-kind", "colour", "--input-shape", "3", "--data", folder / "train.csv"),
        )
        demur.calibrate(folder / "models/tones", colours(1000, 1), target="tone")
        yield folder / "models/tones"


def test_python_and_files_take_its_rows(model, tmp_path):
    loaded = demur.load(model)
    warm, cold = loaded.predict([RED, {"colour": BLUE}]).predictions
    assert (warm.label, cold.label) == ("warm", "cold")
    with pytest.raises(demur.DemurError, match="Row 1: 'colour' is no colour"):
        loaded.predict([RED, "red"])

    frame = pd.DataFrame({"colour": [RED, "red", BLUE], "note": "any"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    printed = run("predict", model, tmp_path / "rows.csv", "--on-bad-row", "abstain")
    for table in (
        pd.read_csv(io.StringIO(printed)).fillna({"label": ""}),
        loaded.predict_frame(frame, on_bad_row="abstain"),
    ):
        assert table.label.tolist() == ["warm", "", "cold"]
        assert table.reasons[1] == "invalid-row (colour)"


def test_the_report_measures_it(model, tmp_path):
    report = tmp_path / "report.html"
    figures = demur.evaluate(model, colours(500, 2), target="tone", report=report)
    assert figures["ensemble"]["accuracy"] > 0.9
    assert "colour" in report.read_text()


def test_it_is_served_stored_replayed_and_shown_to_a_reviewer(model, tmp_path):
    journal = ("--journal", f"sqlite:///{tmp_path}/journal.db")
    command = [sys.executable, "-c", REGISTERED_SERVER]
    with Server("serve", model.parent, *journal, command=command) as server:
        example = run_json("inspect", model)["example"]["instances"]
        assert server.predict("tones", example).status_code == 200
        reply = server.predict("tones", [RED, GREY], id="two").json()
        assert [row["decision"] for row in reply["predictions"]] == ["trade", "human-review"]

        (tensor,) = server.http.get("/v2/models/tones").json()["inputs"]
        request = {"inputs": [tensor | {"shape": [1], "data": [BLUE]}]}
        request["outputs"] = [{"name": "label"}]
        inferred = server.http.post("/v2/models/tones/infer", content=json.dumps(request)).json()
        assert inferred["outputs"][0]["data"] == ["cold"]

        with browser_page() as page:
            page.goto(f"{server.url}/ui#case?model=tones&id=two&row=1")
            expect(page.locator("body")).to_contain_text(GREY)
    assert run_json("journal", "replay", model, "two", *journal)["differences"] == []


def test_a_demur_that_lacks_the_kind_refuses_the_bundle(model, monkeypatch):
    monkeypatch.delitem(KINDS, ColourInput.name)
    with pytest.raises(demur.DemurError, match="no input kind 'colour'"):
        demur.load(model)
