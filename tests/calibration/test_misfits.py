"""Rows that don't belong with the members are refused, and a weak model's own rows are not."""

import numpy as np
import pytest

import demur
from demur.errors import DemurError
from support import labelled, rules
from support import onnx_members as members


def assert_refused(words, model, rows, **options):
    with pytest.raises(DemurError, match=words):
        demur.calibrate(model, rows, target="y", **options)
    assert not (model / "2").exists()


@pytest.mark.parametrize("labels", [("malignant", "benign"), (1, 0)], ids=["named", "numbered"])
@pytest.mark.parametrize("bias", [0, rules.RARE], ids=["even", "rare"])
def test_classes_the_wrong_way_round(tmp_path, labels, bias):
    model = labelled.classifier(tmp_path / "m", classes="benign,malignant", bias=2 * bias)
    rows = labelled.class_rows(600, classes=labels, bias=bias)
    assert_refused("in the order 'malignant', 'benign'", model, rows)


def test_numbered_labels_that_fit_are_read_as_positions(tmp_path, caplog):
    model = labelled.classifier(tmp_path / "m", classes="benign,malignant")
    demur.calibrate(model, labelled.class_rows(300, classes=(0, 1)), target="y")
    assert "0 as 'benign', 1 as 'malignant'" in caplog.text


def test_columns_under_each_others_names(tmp_path):
    rows = labelled.class_rows(600).rename(columns={"a": "c", "c": "a"})
    assert_refused("'a' and 'c' exchanged|reverse order", labelled.classifier(tmp_path / "m"), rows)


@pytest.mark.parametrize("factor", [0.01, 0.2, 100])
@pytest.mark.parametrize("promise", [{"tolerance": 1}, {"edge": 0.0}], ids=["tolerance", "edge"])
def test_returns_in_another_unit(tmp_path, factor, promise):
    rows = rules.days(100)
    rows = rows.assign(y=factor * rows.y)
    model = rules.forecaster(tmp_path / "m")
    assert_refused("the size that the model expects", model, rows, max_error=0.4, **promise)


def test_a_strong_model_shows_another_unit_by_its_slope(tmp_path):
    rows = labelled.number_rows(300)
    model = labelled.mean_regressor(tmp_path / "m")
    assert_refused("the size that the model expects", model, rows.assign(y=rows.y / 5))


@pytest.mark.parametrize("edge", [0, 0.02], ids=["no skill", "a little"])
def test_a_weak_model_goes_through(tmp_path, edge):
    model = rules.forecaster(tmp_path / "m", edge=0.03 * labelled.SIGNAL)
    for seed in range(5):
        rows = rules.days(60, seed, edge=edge * labelled.SIGNAL)
        assert demur.calibrate(model, rows, target="y", time_column="date").exists()


def test_calm_rows_are_not_taken_for_training_rows(tmp_path):
    model, rows = labelled.regressor(tmp_path / "m"), labelled.number_rows(60_000)
    calm = rows[(abs(rows[labelled.FEATURES]) < 0.5).all(axis=1)]
    assert demur.calibrate(model, calm, target="y").exists()


def test_a_small_clean_file_goes_through(tmp_path):
    model = labelled.classifier(tmp_path / "m")
    for seed in range(10):
        fitted = demur.load(demur.calibrate(model, labelled.class_rows(30, seed), target="y"))
        assert fitted.metadata()["calibration"]["independent_rows"] == 30


@pytest.mark.parametrize("share", [1, 0.3])
def test_a_feature_in_another_unit_does_not_become_the_usual(tmp_path, share):
    rows = labelled.class_rows(600)
    rows["c"] = rows.c.mask(rows.index < share * 600, 1.8 * rows.c + 61)
    assert_refused("'c' lies over 20 standard", labelled.classifier(tmp_path / "m"), rows)


@pytest.mark.parametrize("digits", [16, 2])
@pytest.mark.parametrize("fresh", [0, 1000])
def test_training_rows_get_no_promise_however_they_were_saved(tmp_path, fresh, digits):
    model, training = labelled.classifier(tmp_path / "m"), labelled.class_rows(500, seed=99)
    rows = labelled.class_rows(500 + fresh)
    rows.iloc[:500] = training.round(digits)
    assert_refused("rows that this bundle was exported or trained with", model, rows, max_error=0.2)


def test_members_that_were_trained_with_class_weights_give_the_true_share(tmp_path):
    model = labelled.classifier(tmp_path / "m", bias=0.0)  # as if the classes were even
    version = demur.calibrate(model, rules.patients(3000), target="y")
    fresh = rules.patients(5000, seed=1)
    chances = [prediction.mean["yes"] for prediction in rules.answers(version, fresh)]
    assert np.mean(chances) == pytest.approx(np.mean(fresh.y == "yes"), abs=0.01)
    (alone,) = rules.answers(version, fresh[:1])
    assert alone.mean["yes"] == pytest.approx(chances[0])


def test_members_that_only_vote_raise_no_alarm(tmp_path, caplog):
    nodes = [
        ("MatMul", ["x", "w"], "score"),
        ("Greater", ["score", "cut"], "above"),
        ("Cast", ["above"], "y", {"to": 1}),
    ]
    voters = [
        members.graph(nodes, {"w": labelled.SIGNAL[:, None], "cut": cut}, (3,))
        for cut in (-1.0, 0.0, 1.0)
    ]
    names = {"features": labelled.FEATURES, "classes": "no,yes"}
    model = members.bundle(voters, tmp_path / "m", "probabilities", **names)
    version = demur.calibrate(model, labelled.class_rows(600), target="y")
    assert demur.load(version).metadata()["temperature"] == 1
    assert "target" not in caplog.text
