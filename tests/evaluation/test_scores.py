"""The figures of `evaluate` are those of the answers that are served."""

import numpy as np
import pytest
from mapie.metrics.regression import regression_coverage_score, regression_mean_width_score
from scipy import stats
from sklearn import metrics

import demur
from support import labelled
from support import onnx_members as members
from support.commands import run, run_json
from support.labelled import saved


def evaluate(model, frame, *options):
    data = saved(frame, model.parent / "test.csv")
    return run_json("evaluate", model, data, "--target", "y", *options)


def test_a_classifiers_figures_are_those_of_its_served_answers(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    frame = labelled.class_rows(800)
    result = evaluate(
        model, frame.assign(ward=np.where(frame.c > 0, "east", "west")), "--by", "ward"
    )
    answers = demur.load(model).predict(frame, detail=True).predictions
    wrong = frame.y != [answer.label for answer in answers]
    assert result["ensemble"]["accuracy"] == pytest.approx(1 - wrong.mean())
    nll = metrics.log_loss(frame.y, [answer.mean["yes"] for answer in answers])
    assert result["ensemble"]["nll"] == pytest.approx(nll) == result["by_size"][-1]["nll"]
    singles = [
        metrics.log_loss(frame.y, [answer.members[member]["yes"] for answer in answers])
        for member in range(4)
    ]
    assert result["single_member"]["nll"] == pytest.approx(np.mean(singles))
    trades = np.array([answer.decision == "trade" for answer in answers])
    assert result["all_rows"]["decisions"]["trade"]["error"] == pytest.approx(wrong[trades].mean())
    east = result["by"]["ward"]["east"]["decisions"]["trade"]
    assert east["share"] == pytest.approx(trades[frame.c > 0].mean())
    risk = next(curve for curve in result["risk_coverage"] if curve["signal"] == "risk")
    assert risk["loss"][20] < risk["loss"][-1] == pytest.approx(wrong.mean())


def test_a_regressors_figures_agree_with_other_libraries(tmp_path):
    model = labelled.regressor(tmp_path / "m")
    frame = labelled.number_rows(800)
    answers = demur.load(model).predict(frame).predictions
    means, spreads = np.array([(answer.mean, answer.total_variance**0.5) for answer in answers]).T
    intervals = np.array([answer.interval for answer in answers])[..., None]
    result = evaluate(model, frame)
    expected = {
        "rmse": metrics.root_mean_squared_error(frame.y, means),
        "nll": -stats.norm.logpdf(frame.y, means, spreads).mean(),
        "coverage": regression_coverage_score(frame.y, intervals).item(),
        "width": regression_mean_width_score(intervals).item(),
    }
    assert {name: result["ensemble"][name] for name in expected} == pytest.approx(expected)
    curve = result["calibration_curve"]["ensemble"]
    assert (np.array(curve["observed"]) < curve["claimed"]).all()  # its variances are too small


def test_a_shift_is_told_apart_and_a_fresh_sample_is_not(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    frame = labelled.class_rows(500)

    def novelty(shift):
        others = labelled.class_rows(500, seed=5).drop(columns="y") + np.array([0, 0, shift])
        result = evaluate(model, frame, "--shifted", saved(others, tmp_path / "shifted.csv"))
        by_size = result["shifted"]["entropy"]["by_size"]
        assert [size["members"] for size in by_size] == [1, 2, 3, 4]
        return result["shifted"]["auroc"]["novelty"]

    assert novelty(6) > 0.99
    assert novelty(0) == pytest.approx(0.5, abs=0.06)


def test_fgsm_is_the_worst_step_for_a_linear_model(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    frame = labelled.class_rows(500)
    attacked = evaluate(model, frame, "--adversarial", 0.05)["adversarial"]["ensemble"]
    rows = frame[labelled.FEATURES]
    step = 0.05 * np.ptp(rows.to_numpy(), axis=0) * np.sign(labelled.SIGNAL)
    worst = rows - np.where(frame.y == "yes", 1, -1)[:, None] * step
    labels = [answer.label for answer in demur.load(model).predict(worst).predictions]
    assert attacked["accuracy"] == pytest.approx(np.mean(frame.y == labels), abs=0.015)
    assert attacked["accuracy"] < 0.65


def test_collapsed_members_get_a_plain_warning(tmp_path, caplog):
    twins = [members.linear(labelled.SIGNAL[:, None] * (1 + 1e-4 * step), [0]) for step in range(3)]
    members.bundle(twins, tmp_path / "m", "logits", classes="no,yes", features="a,b,c")
    data = saved(labelled.class_rows(200), tmp_path / "test.csv")
    assert "single member" in run("evaluate", tmp_path / "m", data, "--target", "y")
    assert "members have collapsed onto each other" in caplog.text
    members.bundle(
        members.mlps(3, 8, 1), tmp_path / "m", "logits", classes="no,yes", features="a,b,c"
    )
    assert not evaluate(tmp_path / "m", labelled.class_rows(200))["warnings"]


def test_a_row_that_the_server_would_refuse_is_left_out_with_a_warning(tmp_path, caplog):
    frame = labelled.class_rows(100)
    frame.loc[[3, 9], "b"] = np.nan
    assert evaluate(labelled.classifier(tmp_path / "m"), frame)["rows"] == 98
    assert "2 row(s) have a gap" in caplog.text
    assert "test.csv line 5 lacks 'b'" in caplog.text
