"""Mistakes that convert perfectly, and that only the target can show."""

import numpy as np
import pytest
from scipy.special import expit

import demur
from support import onnx_members as members

A, B, C, NOISE = members.normal_rows(400, 4).T
TABLE = {"a": A, "b": B, "y": 10 * A + 2 * NOISE}
SLOPES = [members.linear([[slope, 0], [0, 0]], [0, np.log(4)]) for slope in (9.9, 10.1)]


def assert_refused(words, graphs, out, head, **options):
    with pytest.raises(demur.DemurError, match=words):
        members.bundle(graphs, out, head, target="y", **options)
    assert not list(out.parent.glob("*"))


def test_members_that_fit_draw_no_warning(out, caplog):
    members.bundle(SLOPES, out, "mean,logvar", data=TABLE, target="y")
    assert not caplog.text


def test_features_in_another_order(out):
    assert_refused("'b' and 'a' exchanged", SLOPES, out, "mean,logvar", data=TABLE, features="b,a")


def test_a_classifiers_features_in_another_order_though_most_labels_stay_right(out):
    graphs = [members.linear([[slope], [0], [0]], [-4]) for slope in (2.9, 3.1)]
    ill = np.random.default_rng(0).random(400) < expit(3 * A - 4)
    data = {"c": C, "a": A, "b": B, "y": ill.astype(int)}
    assert_refused("`features=` in the order of training", graphs, out, "logits", data=data)


def test_a_scaler_that_was_left_out(out):
    data = TABLE | {"a": 50 + 10 * A}
    assert_refused("standardised.*`feature_scaler=`", SLOPES, out, "mean,logvar", data=data)


def test_a_target_in_another_unit(out):
    data = TABLE | {"y": TABLE["y"] * 100}
    assert_refused("`target_scaler=`", SLOPES, out, "mean,logvar", data=data)


def test_members_that_are_far_worse_than_a_constant_for_no_known_cause(out):
    data = TABLE | {"y": 10 * NOISE}
    assert_refused("far worse than a constant", SLOPES, out, "mean,logvar", data=data)


def test_variances_that_are_far_too_small_leave_every_row_to_a_person(out):
    version = members.bundle(
        SLOPES, out, "mean,variance", data=TABLE | {"y": TABLE["y"] + 3 * C}, target="y"
    )
    assert demur.load(version).predict([[0, 0]]).predictions[0].decision == "human-review"


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_model_goes_through(out, seed):
    graphs = [members.linear([[slope, 0], [-0.03, 0]], [0, 0]) for slope in (0.04, 0.06)]
    returns = np.random.default_rng(seed).standard_t(4, 400) / 2**0.5
    assert members.bundle(graphs, out, "mean,logvar", data=TABLE | {"y": returns}, target="y")


@pytest.mark.parametrize(
    ("classes", "words"), [("high,low", "in the order 'low', 'high'"), (None, "'high', 'low'")]
)
def test_classes_that_do_not_fit(out, classes, words):
    graphs = [members.linear([[0, slope]], [0, 0]) for slope in (2, 3)]
    data = {"a": A, "y": np.where(A > 0, "high", "low")}
    assert_refused(words, graphs, out, "logits", data=data, classes=classes)
    assert members.bundle(graphs, out, "logits", data=data, target="y", classes="low,high")
