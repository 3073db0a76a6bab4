"""Quantiles through a server, its journal, files and the review page."""

import json

import numpy as np
import pandas as pd
import pytest

import demur
from support import onnx_members as members
from support import quantiles
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import expect_text
from support.journal import LocalJournal
from support.quantiles import LEVELS, rows
from support.server import Server, until

TWO_TARGETS = [1.0, 2.0, 7.0, 10.0, 30.0, 35.0]
CROSSED = [7.0, 2.0, 1.0, 10.0, 30.0, 35.0]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`echo` answers with its row, as two targets' quantiles."""
    folder = tmp_path_factory.mktemp("quantiles")
    demur.calibrate(quantiles.exported(folder / "models/skewed"), rows(1000, seed=1), target="y")
    quantiles.exported(folder / "models/retrained")
    graphs = [members.linear(np.eye(6), [gap] * 6) for gap in (-0.25, 0.25)]
    (folder / "gate.toml").write_text("[risk]\nreduce = 100\n")
    run(
        *("export", *members.save(graphs, folder), "--out", folder / "models/echo"),
        *("--head", "quantiles", "--levels", "0.05,0.5,0.95", "--levels-axis", 2),
        *("--target", "today,tomorrow", "--gate", folder / "gate.toml"),
    )
    return folder / "models"


@pytest.fixture(scope="module")
def server(models):
    url = f"sqlite:///{models.parent}/journal.db"
    with Server("serve", models, "--journal", url, "--adaptive") as server:
        server.journal = url
        yield server


def test_every_format_names_the_level_and_the_target(server, models, tmp_path):
    by_level = {"0.05": [1, 10], "0.5": [2, 30], "0.95": [7, 35]}
    with demur.Client(server.url) as client:
        assert client.metadata("echo")["levels"] == list(LEVELS)
        for _ in ("answered", "retried"):
            reply = client.predict("echo", [TWO_TARGETS, [1]], id="a", on_bad_row="abstain")
            good, bad = reply.predictions
            assert (good.quantiles, good.interval) == (by_level, [[1, 7], [10, 35]])
            assert (bad.quantiles, bad.decision) == (None, "abstain")

    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 6], "data": TWO_TARGETS}
    outputs = server.http.post("/v2/models/echo/infer", json={"inputs": [tensor]}).json()["outputs"]
    (sent,) = (output for output in outputs if output["name"] == "quantiles")
    assert (sent["shape"], sent["data"]) == ([1, 3, 2], [1, 10, 2, 30, 7, 35])

    np.savez(tmp_path / "rows.npz", x=[TWO_TARGETS])
    run("predict", models / "echo", tmp_path / "rows.npz", "--out", tmp_path / "answers.csv")
    run("journal", "export", "echo", "--out", tmp_path / "stored.csv", "--journal", server.journal)
    for file in ("answers.csv", "stored.csv"):
        line = pd.read_csv(tmp_path / file).iloc[0]
        for level, values in by_level.items():
            assert [line[f"quantile_{level}_{day}"] for day in ("today", "tomorrow")] == values


def test_a_retry_after_a_promotion_names_the_levels_of_its_own_answer(server, models):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 0]}

    def levels_sent(id):
        reply = server.http.post("/v2/models/retrained/infer", json={"id": id, "inputs": [tensor]})
        return json.loads(reply.json()["parameters"]["levels"])

    before = levels_sent("first")
    quantiles.exported(models / "retrained", levels=(0.1, 0.5, 0.9))
    run("promote", models / "retrained/2")
    until(lambda: server.http.get("/v1/models/retrained").json()["version"] == "2")
    assert levels_sent("second") == ["0.1", "0.5", "0.9"]
    assert levels_sent("first") == before == ["0.05", "0.5", "0.95"]


def test_adaptive_intervals_take_the_quantiles_along_and_stay_skewed(server, models):
    covered = []
    with demur.Client(server.url) as client:
        for day in range(30):
            frame = rows(40, seed=100 + day)
            frame["y"] += 2 * (frame.y - 2 * frame.a)
            reply = client.predict("skewed", frame[["a", "b"]])
            low, high = np.transpose([one.interval for one in reply.predictions])
            covered.append(frame.y.between(low, high).mean())
            outcomes = [{"id": reply.id, "row": row, "value": y} for row, y in enumerate(frame.y)]
            client.record_outcomes("skewed", outcomes)
        (wide,) = client.predict("skewed", [[0, 0]], id="wide").predictions
    assert covered[0] < 0.7
    assert np.mean(covered[15:]) == pytest.approx(0.9, abs=0.03)
    (fixed,) = demur.load(models / "skewed").predict([[0, 0]]).predictions
    low, median, high = wide.quantiles.values()
    assert (wide.interval, wide.median, median) == ([low, high], fixed.median, fixed.median)
    assert high - median > 3 * (median - low) > 6 * (median - fixed.interval[0])
    replayed = run_json("journal", "replay", models / "skewed", "wide", "--journal", server.journal)
    assert not replayed["differences"]


def test_a_crossed_row_is_explained_and_the_page_draws_its_skew(server):
    server.predict("echo", [CROSSED], id="crossed").raise_for_status()
    assert "far out of order" in run("explain", "echo", "crossed", "--journal", server.journal)
    assert server.metric("demur_reasons_total", model="echo", reason="crossed-quantiles") == 1
    with browser_page() as page:
        page.goto(f"{server.url}/ui#case?model=echo&id=crossed&row=0")
        expect_text(page, "#evidence", "far out of order", "lies from 1 to 7", "Chance that it is")
        together = page.locator("#evidence svg .whole").first
        low, high = (float(together.locator("line").get_attribute(end)) for end in ("x1", "x2"))
        median = float(together.locator("circle").get_attribute("cx"))
    assert (median - low) / (high - low) == pytest.approx(1 / 6)


def test_quantiles_are_compared_with_a_gaussian_head(tmp_path):
    model, url = tmp_path / "m", f"sqlite:///{tmp_path}/journal.db"
    frame = rows(600, seed=3)
    graphs = [members.linear([[slope, 0], [0, 0]], [0, 0]) for slope in (0.99, 1.01)]
    live = members.bundle(graphs, model, "mean,logvar", data=frame[["a", "b"]])
    quantiles.exported(model)
    with LocalJournal(url) as journal:
        journal.promote(live)
        journal.shadow(model / "2")
        for part in range(30):
            day = frame[20 * part : 20 * part + 20]
            journal.ask(day[["a", "b"]].to_numpy(), (), str(part))
            journal.tell(str(part), day.y)
    assert run_json("compare", model, "--journal", url)["better"] == "shadow"
