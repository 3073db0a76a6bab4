import io

import numpy as np
import pandas as pd
import pytest
from benchmarks import edge
from scipy.stats import norm

import demur
from demur.core.results import Stopped
from demur.engine.choices import ON_CPU
from demur.pipeline.ensemble import Ensemble
from support import labelled, rules
from support import onnx_members as members
from support.commands import run
from support.rules import COST, EDGE, answers, codes, days


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return rules.with_edge(tmp_path_factory.mktemp("edge") / "m")


def test_the_fields_follow_their_formulas(version):
    predictions = answers(version, days(100, seed=1), detail=True)
    assert {prediction.decision for prediction in predictions} >= {"trade", "reduce", "abstain"}
    for prediction in predictions:
        gain, acted = abs(prediction.mean) - COST, prediction.decision in ("trade", "reduce")
        assert prediction.signals.keys() == {"disagreement", "loss_chance", "novelty"}
        assert prediction.signals["loss_chance"] == pytest.approx(
            norm.sf(gain / prediction.total_variance**0.5)
        )
        assert prediction.direction == np.sign(prediction.mean) * acted
        assert prediction.position == pytest.approx(
            prediction.direction * prediction.size * gain / prediction.total_variance
        )
        assert ("no-edge" in codes(prediction)) == (gain < 0)
        assert gain > 0 or prediction.decision == "abstain"


def test_a_stopped_row_still_tells_the_position_that_the_gate_chose(version):
    ensemble = Ensemble(version, ON_CPU)
    rows = days(100, seed=1)[labelled.FEATURES].to_numpy()
    gated = ensemble.predict(ensemble.input.from_flat(rows, ()), with_gate_decisions=True)
    halted = gated.held_back(Stopped(halted=range(len(rows)))).predictions
    assert not any(prediction.position for prediction in halted)
    assert [ensemble.rule.gate_position(prediction, {}) for prediction in halted] == pytest.approx(
        [prediction.position for prediction in gated.predictions]
    )


def test_the_best_rows_trade_though_the_members_disagree_most_there(version):
    predictions = answers(version, days(500, seed=1))
    best = sorted(
        predictions, key=lambda prediction: -abs(prediction.mean) / prediction.total_variance**0.5
    )[:500]
    assert np.mean([prediction.decision == "trade" for prediction in best]) > 0.9
    assert not any("disagreement" in codes(prediction) for prediction in best)
    assert "disagreement" in codes(answers(version, [[20, 0, 0]])[0])


def test_a_rows_own_cost_replaces_the_models(version):
    costs = [{}, {"cost": 0}, {"Cost": "0.1"}, {"cost": 0.3}, {"cost": -1}, {"cost": "free"}]
    predictions = answers(version, [[1, 0, 0]] * 7, context=[*costs, {"cost": "nan"}])
    positions = [prediction.position * prediction.total_variance for prediction in predictions]
    assert positions == pytest.approx([0.15, 0.2, 0.1, 0, 0, 0, 0], abs=1e-6)
    assert [codes(prediction)[0] for prediction in predictions[3:]] == [
        "no-edge",
        *["invalid-cost"] * 3,
    ]


@pytest.mark.parametrize("cost", [None, np.nan, pd.NA])
def test_a_cost_that_is_named_but_unknown_never_trades(version, cost):
    row = {"a": 1, "b": 0, "c": 0}
    predictions = [
        *answers(version, [row], context={"Cost": cost}),
        *answers(version, [row], context=[{"cost": cost}]),
        *answers(version, [row | {"cost": cost}, row | {"cost": [1]}]),
        *answers(version, pd.DataFrame([row | {"cost": cost}])),
    ]
    assert {(prediction.decision, codes(prediction)[0]) for prediction in predictions} == {
        ("abstain", "invalid-cost")
    }


def test_a_frames_misspelt_cost_is_refused(version):
    frame = days(30).assign(Cost=5)
    with pytest.raises(demur.DemurError, match="Cost"):
        answers(version, frame)
    with pytest.raises(demur.DemurError, match="Rename the column 'Cost'"):
        demur.evaluate(version, frame, target="y")


def test_the_report_names_returns_in_too_small_a_unit(tmp_path):
    model, frame = rules.forecaster(tmp_path / "m"), days(100)
    for rows, noticed in ((frame, False), (frame.assign(y=frame.y / 100), True)):
        warnings = " ".join(demur.evaluate(model, rows, target="y")["warnings"])
        assert ("the size that the model expects" in warnings) == noticed


def test_a_files_cost_is_read_as_its_other_numbers_are(version, tmp_path):
    (file := tmp_path / "a.csv").write_text("a;b;c;Cost\n1,0;0;0;0,1\n1,0;0;0;\n1,0;0;0;1,250\n")
    table = pd.read_csv(io.StringIO(run("predict", version, file, "--detail")))
    assert (table.position * table.total_variance).tolist() == pytest.approx([0.1, 0, 0], abs=1e-6)
    assert table.direction.tolist() == [1, 0, 0]
    assert "invalid-cost" in table.reasons[1]
    assert "loss_chance" in table and "risk" not in table
    with pytest.raises(demur.DemurError, match=r"10 row.* negative cost"):
        demur.calibrate(version, days(1).assign(cost=-1), target="y", edge=COST)


def test_the_promise_bounds_the_trades_that_lose_after_each_rows_cost(tmp_path):
    def costly(count, seed):
        return days(count, seed).assign(cost=np.resize([0.0, 0.2], 10 * count))

    options = {"edge": 0, "max_error": 0.42, "time_column": "date"}
    version = demur.calibrate(
        rules.forecaster(tmp_path / "m"), costly(1500, 0), target="y", **options
    )
    predictions = answers(version, test := costly(4000, 1))
    loses = [prediction.direction for prediction in predictions] * test.y < test.cost
    traded = [prediction.decision == "trade" for prediction in predictions]
    assert 0.35 < loses[traded].mean() < 0.42
    evaluation = demur.evaluate(version, test, target="y")
    assert evaluation["all_rows"]["decisions"]["trade"]["error"] == pytest.approx(
        loses[traded].mean()
    )
    assert not evaluation["all_rows"]["decisions"]["human-review"]["share"] > 0.02


def test_positions_earn_nearly_what_an_oracle_does():
    gated, oracle, losing = edge.Desk().run(0)
    assert gated > 0.9 * oracle and losing < 0.48


@pytest.mark.parametrize("planted", [-EDGE, 0 * EDGE], ids=["flipped", "none"])
def test_a_model_with_no_skill_gets_no_certificate_even_for_a_loose_limit(
    tmp_path, planted, caplog
):
    model, refusals = rules.forecaster(tmp_path / "m") / "1", []
    options = {"target": "y", "edge": 0, "time_column": "date"}
    for seed in range(30):
        try:
            demur.calibrate(model, days(200, seed, planted), **options, max_error=0.7)
        except demur.DemurError as error:
            refusals.append(str(error))
    assert len(refusals) >= 27 and all("shows no skill" in refusal for refusal in refusals)
    assert not planted.any() or all("the wrong way" in refusal for refusal in refusals)
    assert (
        demur.load(demur.calibrate(model, days(200, 0, planted), **options)).metadata()["promise"]
        is None
    )
    assert "shows no skill" in caplog.text


def test_winning_often_and_losing_it_all_is_no_skill(tmp_path):
    frame = days(400)
    crashes = np.random.default_rng(0).random(len(frame)) < 0.1
    frame["y"] = np.sign(frame[labelled.FEATURES] @ EDGE) * np.where(crashes, -10, 1)
    with pytest.raises(demur.DemurError, match=r"no skill.*which is a loss"):
        demur.calibrate(
            rules.forecaster(tmp_path / "m"), frame, target="y", edge=COST, max_error=0.3
        )


def test_a_promise_that_a_constant_would_keep_gets_a_warning(tmp_path, caplog):
    model = rules.forecaster(tmp_path / "m", 0.1 * EDGE, drift=0.4)
    demur.calibrate(model, days(600, 0, 0 * EDGE, 0.4), target="y", edge=COST, max_error=0.45)
    assert "always buying is wrong on only" in caplog.text
    demur.calibrate(model / "1", days(600), target="y", tolerance=2, max_error=0.1)
    assert "only that those rows are calm" in caplog.text


def test_a_subgroup_with_no_skill_never_trades(tmp_path):
    frame = pd.concat([days(600).assign(book="live"), days(600, 1, 0 * EDGE).assign(book="dead")])
    options = {"edge": COST, "max_error": 0.48, "time_column": "date", "by": "book"}
    version = demur.calibrate(rules.forecaster(tmp_path / "m"), frame, target="y", **options)
    live, dead = answers(version, [[1, -1, 0]] * 2, context=[{"book": "live"}, {"book": "dead"}])
    assert (live.direction, dead.direction, dead.position, codes(dead)) == (1, 0, 0, ["no-promise"])


def test_an_invalid_output_or_row_has_no_position(tmp_path):
    model = members.bundle(
        [members.square_root(factor) for factor in (1, 1.1)], tmp_path / "m", "mean,variance"
    )
    x = np.random.default_rng(0).random((200, 1))
    version = demur.calibrate(model, {"x": x, "y": x[:, 0] ** 0.5}, target="y", edge=0.1)
    for prediction in answers(version, [[-1], ["a"]], on_bad_row="abstain"):
        assert (
            prediction.decision,
            prediction.mean,
            prediction.direction,
            prediction.position,
        ) == ("abstain", None, 0, 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"edge": -1}, "0 or above"),
        ({"edge": float("nan")}, "0 or above"),
        ({"edge": 50, "max_error": 0.4}, "No forecast is larger than the cost"),
        ({"edge": 0.1, "max_error": 0.4, "tolerance": 1}, "takes no `tolerance=`"),
        ({"edge": 0.1, "gate": {"risk": {"reduce": 1}}}, r"Use \[loss_chance\]"),
        ({"gate": {"loss_chance": {"reduce": 0.4}}}, r"Use \[loss_chance\]"),
        ({"positive": "up", "threshold": 0.5}, "for classifiers"),
        ({"fit_noise": True}, "for the head mean"),
    ],
)
def test_a_wrong_request_is_refused(version, options, words):
    with pytest.raises(demur.DemurError, match=words):
        demur.calibrate(version.with_name("1"), days(50), target="y", **options)
