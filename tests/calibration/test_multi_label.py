import csv
import io
import math

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import demur
from support import onnx_members as members
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import assert_usable
from support.server import Server

FINDINGS = ["effusion", "oedema", "mass"]
OFFSETS = np.array([0, -2, -7])


def patients(count, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 3))
    present = random.random((count, 3)) < 1 / (1 + np.exp(-4 * rows - OFFSETS))
    return pd.DataFrame(np.hstack([rows, present]), columns=[*"abc", *FINDINGS])


def exported(out, **options):
    """As if trained with extra weight on what is rare, and then a little too sure of themselves."""
    graphs = [members.linear(np.eye(3) * gain, OFFSETS / 3) for gain in (5, 6)]
    data = patients(300, 0)
    return members.bundle(graphs, out, "multi-label", data=data, target=FINDINGS, **options)


def test_known_answers_and_the_worst_finding_decides(tmp_path):
    odds = [[9, 1 / 99, 1], [9, 1 / 99, 4]]
    graphs = [members.constant(*map(math.log, of_member)) for of_member in odds]
    gate = {"risk": {"reduce": 0.05, "human-review": 0.3}}
    version = members.bundle(graphs, tmp_path / "m", "multi-label", classes=FINDINGS, gate=gate)
    (prediction,) = demur.load(version).predict([[0]]).predictions

    def by_finding(*values):
        return pytest.approx(dict(zip(FINDINGS, values, strict=True)), abs=1e-6)

    assert prediction.mean == by_finding(0.9, 0.01, 0.65)
    assert prediction.aleatoric_variance == by_finding(0.09, 0.0099, 0.205)
    assert prediction.epistemic_variance == by_finding(0, 0, 0.0225)
    assert prediction.total_variance == by_finding(0.09, 0.0099, 0.2275)
    assert prediction.mutual_information == by_finding(0, 0, 0.050672)
    assert prediction.labels == {"effusion": True, "oedema": False, "mass": True}
    assert (prediction.decision, [reason.target for reason in prediction.reasons]) == (
        "human-review",
        ["mass"],
    )


def test_one_invalid_logit_blanks_the_row(tmp_path):
    graphs = [members.square_root(gain) for gain in (1, 2)]
    version = members.bundle(graphs, tmp_path / "m", "multi-label", data=np.arange(9.0)[:, None])
    (prediction,) = demur.load(version).predict([[-1]], detail=True).predictions
    assert (prediction.decision, prediction.labels, prediction.mean) == ("abstain", None, None)


def test_calibration_mends_each_finding_covers_a_rare_one_and_keeps_its_promise(tmp_path):
    exported(tmp_path / "m")
    test, report = patients(20_000, 2), tmp_path / "report.html"
    before = demur.evaluate(tmp_path / "m", test[:2000], target=FINDINGS)
    version = demur.calibrate(tmp_path / "m", patients(6000, 1), target=FINDINGS, max_error=0.1)
    predictions = demur.load(version).predict(test).predictions
    truth = test[FINDINGS].to_numpy() == 1
    true_chances = 1 / (1 + np.exp(-4 * test[[*"abc"]].to_numpy() - OFFSETS))
    chances = np.array([list(prediction.mean.values()) for prediction in predictions])
    assert abs(chances - true_chances).mean(axis=0).max() < 0.02
    for name, present in zip(FINDINGS, truth.T, strict=True):
        assert (
            0.86
            < np.mean(
                [name in prediction.label_set for prediction in np.array(predictions)[present]]
            )
            < 0.94
        )
    traded = np.array([prediction.decision == "trade" for prediction in predictions])
    wrong = (
        np.array([list(prediction.labels.values()) for prediction in predictions]) != truth
    ).any(axis=1)
    assert traded.mean() > 0.3 and wrong[traded].mean() <= 0.1 < wrong.mean()

    after = demur.evaluate(
        version, test, target=FINDINGS[::-1], report=report, shifted=test[:99] * 3
    )
    assert after["all_rows"]["decisions"]["trade"]["error"] == pytest.approx(wrong[traded].mean())
    assert before["findings"]["honesty"]["state"] == "bad"
    assert after["findings"]["diagnosis"]["state"] == "unclear"
    assert after["findings"]["diagnosis"]["text"].split(". ")[0].endswith("rows with 'mass'")
    assert after["verdict"]["state"] != "broken" and "sensitivity" in report.read_text()


def test_files_go_through_the_commands_even_with_a_finding_that_never_occurs(tmp_path, caplog):
    model, table = exported(tmp_path / "m").parent, tmp_path / "t.csv"
    patients(200, 1).assign(mass=False, site=["x", "y"] * 100).to_csv(table, index=False)
    options = ("--target", ",".join(FINDINGS), "--by", "site")
    run("calibrate", model, table, *options)
    assert "The probabilities of 'mass' stay" in caplog.text
    assert "nan" not in run("evaluate", model, table, *options, "--adversarial", 0.01)
    lines = list(csv.DictReader(io.StringIO(run("predict", model, table, "--detail"))))
    assert all("mass" in line["label_set"] for line in lines)
    assert all(float(line["label_oedema"]) == (float(line["mean_oedema"]) > 0.5) for line in lines)
    patients(200, 1).assign(mass=-1).to_csv(table, index=False)
    with pytest.raises(demur.DemurError, match="has -1 for the finding 'mass'"):
        run("calibrate", model / "1", table, *options[:2])


def test_sigmoids_and_findings_in_the_wrong_order_are_refused(tmp_path):
    nodes = [("Mul", ["x", "w"], "z"), ("Sigmoid", ["z"], "y")]
    graphs = [members.graph(nodes, {"w": gain}, (3,)) for gain in (1.0, 2.0)]
    with pytest.raises(demur.DemurError, match="Leave out its last sigmoid"):
        members.bundle(graphs, tmp_path / "m", "multi-label")
    with pytest.raises(demur.DemurError, match=r"far better .*order"):
        exported(tmp_path / "m", features="c,b,a")


def test_a_reviewer_overrides_one_finding_and_outcomes_judge_it(tmp_path):
    exported(model := tmp_path / "models/chest")
    demur.calibrate(model, patients(3000, 1), target=FINDINGS, max_error=0.1)
    journal = ("--journal", f"sqlite:///{tmp_path}/journal.db")
    with Server("serve", model.parent, *journal) as server, demur.Client(server.url) as client:
        held, traded = client.predict("chest", [[0.02, -1, -1], [1.2, -1, -1]], id="a").predictions
        assert (held.decision, traded.decision) == ("human-review", "trade")
        with browser_page() as page:
            page.goto(f"{server.url}/ui")
            expect(page.locator("#case")).to_contain_text("its label for “effusion” is wrong")
            page.get_by_role("button", name="Override").click()
            page.locator("#send").click()  # with nothing changed, which is no override
            expect(page.locator("#override input:invalid")).to_have_count(1)
            page.get_by_label("effusion", exact=True).uncheck()
            page.get_by_label("mass", exact=True).check()
            assert_usable(page)
            page.locator("#send").click()
            expect(page.locator("#message")).to_contain_text("override recorded, as mass.")
        value = client.review("chest", "a", 0)["value"]
        assert value == {"effusion": False, "oedema": False, "mass": True}
        outcomes = [
            {"id": "a", "row": 0, "value": value},
            {"id": "a", "row": 1, "value": {"mass": 1}},
        ]
        client.record_outcomes("chest", outcomes)
        with pytest.raises(demur.DemurError, match="true or false"):
            client.record_outcomes("chest", [{"id": "a", "row": 1, "value": [0.5, 0, 1]}])
        agreement = server.http.get("/v1/models/chest/agreement").json()
        assert agreement["override"]["reviewer_right"] == 1
        assert server.metric("demur_live_error", model="chest") == 1
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1.2, -1, -1]}
        asked = {"inputs": [tensor], "outputs": [{"name": "labels"}]}
        reply = server.http.post("/v2/models/chest/infer", json=asked).json()
        assert reply["outputs"][0]["data"] == [1, 0, 0]
    assert run_json("journal", "replay", model, "a", *journal)["differences"] == []
    run("journal", "export", "chest", "--out", tmp_path / "all.parquet", *journal)
    assert pd.read_parquet(tmp_path / "all.parquet")["mass"].tolist()[:2] == [1, 1]
