import numpy as np
import pandas as pd
import pytest
from mapie.metrics.regression import regression_coverage_score

import demur
from demur.errors import DemurError
from support import labelled
from support import onnx_members as members
from support.commands import run, run_json
from support.labelled import saved


def calibrated(model, frame, *options):
    run("calibrate", model, saved(frame, model.parent / "held.csv"), "--target", "y", *options)
    return demur.load(model)


def test_temperature_undoes_overconfidence_and_sets_cover(tmp_path):
    model = calibrated(labelled.classifier(tmp_path / "m"), labelled.class_rows(3000))
    assert model.metadata()["temperature"] == pytest.approx(2, rel=0.12)
    fresh = labelled.class_rows(4000, seed=1)
    reply = model.predict(fresh)
    assert (reply.version, reply.coverage, reply.interval_method) == ("2", 0.9, "conformal")
    covered = [
        y in prediction.label_set for y, prediction in zip(fresh.y, reply.predictions, strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)
    novel = [
        any(r.code == "novelty" and r.decision == "abstain" for r in prediction.reasons)
        for prediction in reply.predictions
    ]
    assert 0.004 < np.mean(novel) < 0.02
    assert demur.load(tmp_path / "m/1").predict(fresh[:1]).predictions[0].label_set is None


def test_per_class_covers_a_rare_class_that_plain_sets_miss(tmp_path):
    def rare_covered(*options):
        model = calibrated(tmp_path / "m", labelled.class_rows(4000, bias=-3), *options)
        rare = labelled.class_rows(6000, seed=1, bias=-3).query("y == 'yes'")
        return np.mean(
            ["yes" in prediction.label_set for prediction in model.predict(rare).predictions]
        )

    labelled.classifier(tmp_path / "m", bias=-6)
    assert rare_covered() < 0.7
    assert rare_covered("--per-class") == pytest.approx(0.9, abs=0.04)


def test_variances_still_add_up_and_intervals_follow_each_rows_doubt(tmp_path):
    model = calibrated(
        labelled.regressor(tmp_path / "m"), labelled.number_rows(3000), "--coverage", 0.8
    )
    assert model.metadata()["variance_scale"][0] == pytest.approx(4, rel=0.15)
    fresh = labelled.number_rows(4000, seed=1)
    answers = model.predict(fresh).predictions
    for prediction in answers[:50]:
        assert prediction.total_variance == pytest.approx(
            prediction.aleatoric_variance + prediction.epistemic_variance
        )
    intervals = np.array([prediction.interval for prediction in answers])
    for part in (fresh.c < 0, fresh.c > 0):
        covered = regression_coverage_score(fresh.y[part], intervals[part, :, None])
        assert covered == pytest.approx(0.8, abs=0.035)


def test_a_mean_head_gets_its_noise(tmp_path):
    model = calibrated(labelled.mean_regressor(tmp_path / "m"), labelled.number_rows(4000))
    assert model.metadata()["noise_variance"][0] == pytest.approx(np.exp(0.5), rel=0.1)


def test_calibrating_twice_gives_what_once_does(tmp_path):
    labelled.classifier(tmp_path / "m")
    once, twice = (calibrated(tmp_path / "m", labelled.class_rows(500)).metadata() for _ in "12")
    assert (once["temperature"], once["gate"]) == (twice["temperature"], twice["gate"])


def test_with_no_wrong_label_the_temperature_stays_bounded_with_a_warning(tmp_path, caplog):
    members.bundle([members.constant(2.0), members.constant(2.01)], tmp_path / "m", "logits")
    model = calibrated(
        tmp_path / "m", pd.DataFrame({"0": np.arange(4.0), "y": 1}), "--coverage", 0.5
    )
    assert model.metadata()["temperature"] == 1
    assert "would claim certainty" in caplog.text


def test_eight_rows_are_too_few_and_nothing_is_written(tmp_path):
    with pytest.raises(DemurError, match=r"Too few rows.* needs at least 9, and there are 8"):
        calibrated(labelled.regressor(tmp_path / "m"), labelled.number_rows(8))
    assert [path.name for path in (tmp_path / "m").iterdir()] == ["1"]


def test_a_feature_is_no_target(tmp_path):
    rows = labelled.saved(labelled.number_rows(50), tmp_path / "held.csv")
    with pytest.raises(DemurError, match="'A', which the model takes as input"):
        run("calibrate", labelled.regressor(tmp_path / "m"), rows, "--target", "A")


@pytest.mark.parametrize(
    ("options", "independent"),
    [
        (["--group-column", "patient"], 100),
        (["--time-column", "day"], 200),
        (["--time-column", "day", "--gap", 4], 40),
        (["--gap", 9], 60),
    ],
)
def test_dependent_rows_count_once(tmp_path, options, independent):
    days = pd.date_range("2020-01-01", periods=200).repeat(3)
    frame = labelled.number_rows(600).assign(patient=np.arange(600) % 100, day=days)
    unnamed = [column for column in ("patient", "day") if column not in options]
    calibrated(labelled.regressor(tmp_path / "m"), frame.drop(columns=unnamed), *options)
    assert run_json("inspect", tmp_path / "m")["calibration"]["independent_rows"] == independent


def test_one_error_among_the_rows_never_makes_a_model_surer(tmp_path, caplog):
    """Only the members' split vote kept that row's loss finite, down to the lowest temperature."""
    graphs = [members.linear([[3.0]], [offset]) for offset in (-0.5, 0.2, 0.6)]
    members.bundle(graphs, tmp_path / "m", "logits")
    rows = np.array([[0.0]] + [[1.0], [-1.0]] * 40)
    version = demur.calibrate(tmp_path / "m", {"x": rows, "y": 1 * (rows[:, 0] > 0)}, target="y")
    assert demur.load(version).metadata()["temperature"] == 1
    assert "too few to make the model surer" in caplog.text
