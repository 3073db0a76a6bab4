"""A change of thresholds without labelled rows."""

import random
import shutil

import numpy as np
import pytest

import demur
from demur.bundle import repository
from demur.errors import DemurError
from support import labelled, panels, rules
from support.commands import run, run_json
from support.outcomes import standing
from support.server import Server


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    root = tmp_path_factory.mktemp("thresholds")
    rows = labelled.class_rows(3000)
    demur.calibrate(labelled.classifier(root / "plain"), rows, target="y", max_error=0.1)
    rules.with_cuts(root / "cuts")
    panels.by_site(root / "sites")
    return root


@pytest.fixture
def models(stock, tmp_path):
    return shutil.copytree(stock, tmp_path / "models")


def change(model, *options, **values):
    named = [f"--set={key.replace('_', '.', 1)}={value}" for key, value in values.items()]
    run("thresholds", model, *named, *options, "--why", "fewer reviews", "--who", "risk desk")
    return run_json("inspect", repository.highest(model.parent if model.name.isdigit() else model))


def decisions(model, rows):
    version = repository.highest(model)
    return np.array(
        [prediction.decision for prediction in demur.load(version).predict(rows).predictions]
    )


@pytest.mark.parametrize("limit", [0.01, 0.3])
def test_moving_the_line_of_trades_either_way_loses_the_promise_and_says_so(models, limit):
    model, rows = models / "plain", labelled.class_rows(500, seed=5)
    old, new = (
        run_json("inspect", model),
        change(model, "--set=risk.human-review=0.4", risk_reduce=limit),
    )
    assert (new["version"], new["promise"], new["gate_source"]) == ("3", None, "given")
    assert new["gate"] == old["gate"] | {"risk": {"reduce": limit, "human-review": 0.4}}
    assert [new["change"][key] for key in ("who", "why", "of_version")] == [
        "risk desk",
        "fewer reviews",
        "2",
    ]
    for text in (new["change"]["lost_promise"], run("inspect", model / "3")):
        assert "at most 10% of trades have a wrong label" in text
    risks = [
        prediction.signals["risk"]
        for prediction in demur.load(model / "3").predict(rows, detail=True).predictions
    ]
    assert 0.9 * limit < np.array(risks)[decisions(model, rows) == "trade"].max() <= limit
    assert demur.evaluate(model / "3", rows, target="y")["model"]["promise"] is None
    demur.calibrate(model, labelled.class_rows(3000), target="y", max_error=0.1)
    assert run_json("inspect", model)["change"] is None


def test_a_promise_is_kept_only_where_the_same_rows_trade(models):
    draw, rows, kept = random.Random(0), labelled.class_rows(3000, seed=5), []
    model, gate = models / "plain", run_json("inspect", models / "plain")["gate"]
    before = decisions(model, rows) == "trade"
    for signal, limits in gate.items():
        for decision, limit in limits.items():
            for value in ("none", limit * draw.uniform(0.9, 1), limit * draw.uniform(1, 1.1)):
                try:
                    new = change(model / "2", **{f"{signal}_{decision}": value})
                except DemurError as error:
                    assert "out of order" in str(error)
                    continue
                kept.append(bool(new["promise"]))
                assert kept[-1] != bool(new["change"]["lost_promise"])
                assert not kept[-1] or (before == (decisions(model, rows) == "trade")).all()
    assert 3 < sum(kept) < len(kept) - 3


@pytest.mark.parametrize(
    ("cut", "factor", "left"),
    [
        ("rule_out", 0.5, (0.8, 0.95)),
        ("rule_in", 1.2, (0.8, 0.95)),
        ("rule_out", 1.01, (None, 0.95)),
        ("rule_in", 0.99, (0.8, None)),
    ],
)
def test_a_bolder_cut_loses_its_own_half_of_the_promise(models, cut, factor, left):
    value = run_json("inspect", models / "cuts")["cuts"][cut] * factor
    new = change(models / "cuts", **{f"cuts_{cut}": value})
    assert new["cuts"][cut] == value
    assert (new["promise"]["sensitivity"], new["promise"]["specificity"]) == left
    assert bool(new["change"]["lost_promise"]) == (None in left)


def test_a_second_change_and_a_promotion_still_tell_what_the_first_lost(models):
    model = models / "plain"
    first = change(model, risk_reduce=0.01)["change"]
    printed = run("thresholds", model, "--set=novelty.abstain=9", "--why=calm")
    assert "is still 2. This one builds on version 3." in printed and "--drop-promise" in printed
    second = run_json("inspect", model / "4")["change"]
    assert second["lost_promise"] == first["lost_promise"] is not None
    assert [move.split()[0] for move in second["moves"]] == ["risk.reduce", "novelty.abstain"]
    assert first["lost_promise"] in run("promote", model / "4", "--drop-promise", "--why=calm")


def test_a_moved_cut_is_not_taken_for_drift(models):
    change(models / "cuts", cuts_rule_out=0.005)
    with Server("serve", models / "cuts", "--journal", f"sqlite:///{models.parent}/j.db") as server:
        rows = rules.patients(3000, seed=7)[labelled.FEATURES].values
        server.predict("cuts", rows.tolist())
        assert standing(server, "cuts")["drift"]["moved"] == []
        server.predict("cuts", (3 * rows).tolist())
        assert standing(server, "cuts")["drift"]["shown"]


def test_one_subgroup_changes_alone_and_a_held_one_stays_held(models):
    def by_site():
        rows = [{"a": 0.5, "b": 0, "c": -1.5, "site": site} for site in panels.SITES]
        return list(decisions(models / "sites", rows))

    assert by_site() == ["trade", "trade", "human-review", "human-review"]
    assert change(models / "sites", "--subgroup=south", risk_reduce=0.001)["promise"] is None
    assert by_site() == ["trade", "reduce", "human-review", "human-review"]
    assert len(change(models / "sites", risk_reduce=0.002)["change"]["moves"]) == 1 + 2
    assert by_site() == ["reduce", "reduce", "human-review", "human-review"]
    with pytest.raises(DemurError, match="Those are 'North', 'South'"):
        change(models / "sites", "--subgroup=Wild", risk_reduce=1)


def test_a_file_replaces_the_gate_and_what_it_drops_is_named(models):
    (models / "gate.toml").write_text("[risk]\nreduce = 0.1\n")
    new = change(models / "plain", "--gate", models / "gate.toml")
    assert new["gate"] == {"risk": {"reduce": 0.1}}
    assert any(
        move.startswith("novelty.abstain") and move.endswith("to none")
        for move in new["change"]["moves"]
    )
    with pytest.raises(DemurError, match="has these thresholds"):
        change(models / "plain", risk_reduce=0.1)
    with pytest.raises(DemurError, match="leaves no threshold"):
        change(models / "plain", risk_reduce="none")


@pytest.mark.parametrize(
    "given",
    [
        "risk=1",
        "risk.reduce=0,2",
        "risk.reduce=nan",
        "risk.reduce=-1",
        "risk.reduce=0.9",
        "rsk.reduce=none",
        "risk.trade=1",
        "cuts.rule-in=0.5",
    ],
)
def test_a_wrong_threshold_writes_nothing(models, given):
    with pytest.raises(DemurError):
        change(models / "plain", f"--set={given}")
    assert sorted(version.name for version in (models / "plain").iterdir()) == ["1", "2"]
