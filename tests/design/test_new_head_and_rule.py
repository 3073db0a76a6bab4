"""A new head and a new rule are each one file and one line, and then work through the product."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import demur
from demur.heads import HEADS
from demur.rules import RULES
from design.toy_head import RangeHead
from design.toy_rule import LimitRule
from support import labelled
from support import onnx_members as members
from support.browser import browser_page
from support.commands import run, run_json
from support.desk import case_of, expect_text
from support.server import Server

REGISTERED_SERVER = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from demur.cli.main import main
from demur.heads import HEADS
from demur.rules import RULES
from design.toy_head import RangeHead
from design.toy_rule import LimitRule
HEADS[RangeHead.name] = RangeHead
RULES[LimitRule.name] = LimitRule
main()
"""
LIMIT = 1.0
ABOVE, NEAR = [1.5, 0.0], [0.6, 0.0]  # rows whose forecasts are 3 and 1.2
PROMISE = "at most 5% of trades are on the wrong side of 1"


def rows(count, seed):
    """The target is twice the first feature, give or take 1."""
    features = members.normal_rows(count, 2, seed)
    noise = np.random.default_rng([seed, 1]).uniform(-1, 1, count)
    return pd.DataFrame(features, columns=["a", "b"]).assign(y=2 * features[:, 0] + noise)


def ranges(low=-1.0, high=1.0):
    return [members.linear([[2, 2], [tilt, tilt]], [low, high]) for tilt in (-0.02, 0.02)]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(HEADS, RangeHead.name, RangeHead)
        patch.setitem(RULES, LimitRule.name, LimitRule)
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    model = folder / "models/level"
    run(
        *("export", *members.save(ranges(), folder), "--out", model, "--head", "low,high"),
        *("--data", labelled.saved(rows(400, 0), folder / "train.csv"), "--target", "y"),
    )
    run(
        *("calibrate", model, labelled.saved(rows(3000, 1), folder / "held.csv"), "--target", "y"),
        *("--rule", "limit", "--rule-setting", f"limit={LIMIT}", "--max-error", 0.05),
    )
    return model


@pytest.fixture
def copy(model, tmp_path):
    return Path(shutil.copytree(model, tmp_path / model.name))


def test_the_exporter_asks_the_head_for_its_checks_and_its_units(tmp_path):
    with pytest.raises(demur.DemurError, match="a high below its low"):
        members.bundle(ranges(low=1.0, high=-1.0), tmp_path / "m", "low,high")
    members.bundle(
        ranges(), tmp_path / "m", "low,high", target_scaler={"mean": [100], "scale": [3]}
    )
    (prediction,) = demur.load(tmp_path / "m").predict([ABOVE]).predictions
    assert prediction.mean == pytest.approx(109)
    assert prediction.aleatoric_variance == pytest.approx(6**2 / 12)


def test_the_bundle_stores_and_shows_their_settings(model):
    stored = json.loads((model / "2/manifest.json").read_text())
    assert (stored["head"], stored["usual_width"]) == ("low,high", pytest.approx(2))
    assert (stored["rule"], stored["limit"], stored["margin"]) == ("limit", LIMIT, 0.5)
    assert stored["variance_scale"] == [pytest.approx(1, abs=0.15)]
    described = run("inspect", model)
    for words in ("usually 2.0 wide", "A person decides any row within 0.5", PROMISE):
        assert words in described
    assert run_json("inspect", model)["rule_setting"] == {"limit": LIMIT, "margin": 0.5}


def test_a_key_of_another_kind_is_refused(copy):
    path = copy / "1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"limit": LIMIT}))
    with pytest.raises(demur.DemurError, match="wrong at limit"):
        demur.load(copy / "1")


def test_the_next_calibration_keeps_the_rule_until_it_is_dropped(copy):
    changed = demur.calibrate(copy, rows(3000, 2), target="y", rule_setting={"margin": 0.7})
    assert demur.load(changed).metadata()["rule_setting"] == {"limit": LIMIT, "margin": 0.7}
    plain = demur.calibrate(copy, rows(3000, 2), target="y", drop="rule,promise")
    assert "rule" not in demur.load(plain).metadata()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"rule": "cuts"}, "give one of 'tolerance', 'edge', 'limit'"),
        ({"rule": "edge"}, "needs `edge=`"),
        ({"rule_setting": {"limit": "high"}}, "wrong at limit for the rule limit"),
        ({"rule_setting": {"width": 1}}, "wrong at width"),
        ({"rule": "tolerance", "rule_setting": {"limit": 1}}, "takes no `rule_setting=`"),
        ({"tolerance": 1}, "takes no `tolerance=`"),
        ({"edge": 0.1}, "takes no `edge=`"),
    ],
)
def test_a_mistake_in_asking_for_a_rule_is_refused(model, keywords, words):
    with pytest.raises(demur.DemurError, match=words):
        demur.calibrate(model, rows(100, 2), target="y", **keywords)


def test_the_report_counts_the_rules_errors_and_uses_its_words(model, tmp_path):
    frame = rows(2000, 3)
    evaluation = demur.evaluate(model, frame, target="y", report=tmp_path / "report.html")
    wrong_side = (2 * frame.a > LIMIT) != (frame.y > LIMIT)
    assert evaluation["all_rows"]["error"] == pytest.approx(wrong_side.mean(), abs=0.002)
    assert evaluation["verdict"]["state"] == "kept"
    report = (tmp_path / "report.html").read_text()
    for words in ("low,high", PROMISE, "The errors are the rows that are on the wrong side of 1."):
        assert words in report


def test_a_server_journals_their_answers_and_the_page_shows_a_case(model, tmp_path):
    command = [sys.executable, "-c", REGISTERED_SERVER]
    journal = f"sqlite:///{tmp_path}/journal.db"
    with Server("serve", model.parent, "--journal", journal, command=command) as server:
        reply = server.predict("level", [ABOVE, ABOVE, NEAR], id="today").json()
        decisions = [prediction["decision"] for prediction in reply["predictions"]]
        assert decisions == ["trade", "trade", "human-review"]

        # The first is far off, but on the right side.
        outcomes = [{"id": "today", "row": row, "value": y} for row, y in enumerate([9.0, 0.9])]
        server.http.post(
            "/v1/models/level/outcomes", json={"outcomes": outcomes}
        ).raise_for_status()
        (status,) = run_json("journal", "status", "--journal", journal)["versions"]
        assert status["live_error"] == pytest.approx(0.5, abs=0.01)

        case = case_of(server, "level", "today", row=2)
        assert case["brief_reasons"]["near-limit"] == "close to the limit"
        with browser_page() as page:
            page.goto(f"{server.url}/ui")
            expect_text(page, "#cases", "close to the limit")
            expect_text(
                page, "#evidence", "y = 1.2", "The forecast is only 0.2 from the limit of 1."
            )
