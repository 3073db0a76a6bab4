"""`calibrate --by`: each subgroup has its own thresholds, intervals and promise."""

import io

import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support import labelled, panels
from support import onnx_members as members
from support.commands import run, run_json

CALM = [0.5, 0.0, -1.5]


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return panels.by_site(tmp_path_factory.mktemp("sites") / "m")


def answered(version, frame):
    predictions = pd.DataFrame(
        demur.load(version).predict(frame).to_dict()["predictions"], frame.index
    )
    low, high = np.array(predictions.interval.tolist()).T
    wrong, covered = abs(predictions["mean"] - frame.y) > 2.5, frame.y.between(low, high)
    return predictions.assign(site=frame.site, wrong=wrong, covered=covered)


def test_a_pooled_promise_hides_a_bad_site_and_one_by_site_does_not(version, tmp_path):
    held, fresh = (panels.site_rows(4000, seed).query("site != 'Wild'") for seed in (0, 1))
    model = labelled.regressor(tmp_path / "m")
    pooled = demur.calibrate(model, held, target="y", max_error=0.1, tolerance=2.5)
    trades = answered(pooled, fresh).query("decision == 'trade'")
    assert trades.wrong.mean() < 0.1 < trades.query("site == 'South'").wrong.mean()

    predictions = answered(version, panels.site_rows(30_000, seed=1))
    trades = predictions.query("decision == 'trade'").groupby("site")
    assert set(trades.groups) == {"North", "South"}
    assert (trades.wrong.mean() < 0.1).all() and trades.size().North > 2 * trades.size().South
    coverage = predictions.groupby("site").covered.mean().drop("Tiny")
    assert coverage.tolist() == pytest.approx([0.9] * 3, abs=0.025)


@pytest.mark.parametrize(
    "context", [None, {"site": "Wild"}, {"site": "Tiny"}, {"site": "new"}, {"site": None}, {"a": 1}]
)
def test_a_row_with_no_promise_goes_to_a_person_unless_it_is_absurd(version, context):
    model = demur.load(version)
    usual, absurd = model.predict([CALM, [90, 0, 0]], context=context).predictions
    assert (usual.decision, usual.size) == ("human-review", 0)
    assert [reason.code for reason in usual.reasons] == ["no-promise"]
    assert absurd.decision == "abstain"
    assert model.predict([CALM], context=context).predictions[0].decision == "human-review"


def test_a_row_gets_the_same_answer_however_it_names_its_site(version, tmp_path):
    frame, model = panels.site_rows(20, seed=2), demur.load(version)
    rows, expected = frame[labelled.FEATURES].to_numpy(), model.predict(frame).predictions
    assert {prediction.decision for prediction in expected} >= {"trade", "reduce", "human-review"}
    for context in (frame[["site"]], [{" SITE": site.lower()} for site in frame.site]):
        assert model.predict(rows, context=context).predictions == expected
    for row in (0, 25, 45):
        (alone,) = model.predict(rows[row : row + 1], context={"site": frame.site[row]}).predictions
        assert alone.decision == expected[row].decision
        assert alone.interval == pytest.approx(expected[row].interval, rel=1e-4)
    file = labelled.saved(frame.rename(columns=str.upper), tmp_path / "rows.csv")
    printed = pd.read_csv(io.StringIO(run("predict", version, file)))
    assert printed.decision.tolist() == [prediction.decision for prediction in expected]


def test_inspect_says_why_a_subgroup_never_trades(version):
    text = run("inspect", version)
    assert "Tiny: 8 rows. None trades. It is too small" in text
    assert "Wild: 2,000 rows. None trades. No trade region" in text
    assert "in every subgroup by site" in text
    example = run_json("inspect", version)["example"]
    (prediction,) = (
        demur.load(version).predict(example["instances"], context=example["context"]).predictions
    )
    assert "no-promise" not in [why.code for why in prediction.reasons]


def test_the_subgroups_share_the_confidence(tmp_path):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(600)

    def threshold(copies, confidence):
        sites = pd.concat(frame.assign(site=site) for site in range(copies))
        options = {"max_error": 0.2, "confidence": confidence, "by": "site"}
        version = demur.calibrate(model / "1", sites, target="y", **options)
        return demur.load(version).metadata()["calibration"]["subgroups"][0]["gate"]["risk"][
            "reduce"
        ]

    assert threshold(4, 0.8) == pytest.approx(threshold(1, 0.95)) != threshold(1, 0.8)


def test_the_order_and_spelling_of_a_file_change_nothing(tmp_path):
    model, frame = labelled.classifier(tmp_path / "m"), panels.day_rows(300, size=3)
    other = frame.sort_values(["y", "a"]).assign(
        symbol=lambda table: table.symbol.mask(table.b > 0, table.symbol.str.lower())
    )
    options = {"max_error": 0.25, "by": "symbol", "time_column": "date"}
    first, second = (
        demur.load(demur.calibrate(model / "1", spelled, target="y", **options)).metadata()
        for spelled in (frame, other)
    )
    assert first["calibration"] == second["calibration"] and first["context"] == ["symbol", "date"]


def test_without_a_promise_each_class_and_subgroup_gets_its_own_label_sets(tmp_path):
    def rows(seed):
        frame = labelled.class_rows(4000, seed).assign(ward=np.arange(4000) % 2)
        return frame.assign(y=frame.y.mask(frame.ward == 1, labelled.class_rows(4000, seed + 9).y))

    model = labelled.classifier(tmp_path / "m")
    version = demur.calibrate(model, rows(0), target="y", by="ward", per_class=True)
    by_ward = demur.evaluate(version, rows(1), target="y", by="ward")["by"]["ward"]
    assert [site_figures["coverage"] for site_figures in by_ward.values()] == pytest.approx(
        [0.9, 0.9], abs=0.03
    )
    assert all(
        site_figures["decisions"]["trade"]["share"] > 0.6 for site_figures in by_ward.values()
    )


def test_a_feature_can_be_the_subgroup_and_several_targets_have_their_own_limits(tmp_path):
    def rows(seed):
        frame = labelled.number_rows(2000, seed).assign(c=np.arange(2000) % 2)
        noise = np.random.default_rng(seed + 5).normal(size=(2, 2000)) * (1 + 4 * frame.c.values)
        return frame.assign(y=frame.a + noise[0], z=frame.b + noise[1])

    graphs = [members.linear(np.eye(3, 2) * by, [0, 0]) for by in (0.9, 1.1)]
    members.bundle(graphs, tmp_path / "m", "mean", data=rows(0), target="y,z")
    model = demur.load(demur.calibrate(tmp_path / "m", rows(1), target="y,z", by="c"))
    calm, wild, far = model.predict([[0, 0, 0], [0, 0, 1], [0, 9, 1]]).predictions
    assert (calm.decision, wild.decision, far.reasons[0].target) == ("trade", "trade", "z")
    assert np.divide(wild.interval, calm.interval) == pytest.approx(np.full((2, 2), 5), rel=0.15)


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (np.arange(2000), "2,000 subgroups"),
        (np.arange(2000) % 200, "too small"),
        ("", "0 subgroups"),
    ],
)
def test_subgroups_that_cannot_be_used_are_refused(tmp_path, site, words):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(2000)
    with pytest.raises(DemurError, match=words):
        demur.calibrate(model, frame.assign(site=site), target="y", by="site")
    assert [version.name for version in model.iterdir()] == ["1"]
