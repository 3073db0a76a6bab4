"""Worked examples, through real bundles."""

import math

import numpy as np
import pytest

import demur
from support import onnx_members as members

REDUCE_ABOVE = {"disagreement": {"reduce": 0.1}}


@pytest.fixture
def answer(tmp_path):
    def one_row(outputs, head, **options):
        graphs = [members.constant(*np.ravel(values)) for values in outputs]
        written = members.bundle(graphs, tmp_path / "m", head, **options)
        return demur.load(written).predict([[0]], detail=True).predictions[0]

    return one_row


@pytest.mark.parametrize(
    ("means", "mean", "variance", "decision", "size"),
    [
        ([4.1, 4.3, 3.9, 4.2, 4.0], 4.1, 0.02, "reduce", 0.5),
        ([12, 41, -8, 60, 5], 22, 618.8, "reduce", 0.01 / 618.8),
        ([0.42, 0.39, 0.44, 0.41, 0.40], 0.412, 0.000296, "trade", 1),
        ([0.55, 0.10, 0.90, -0.20, 0.65], 0.4, 0.157, "reduce", 0.0637),
    ],
)
def test_mean_variance_decision_and_size(answer, means, mean, variance, decision, size):
    row = answer(means, "mean", noise_variance=0, gate=REDUCE_ABOVE)
    assert (row.mean, row.epistemic_variance) == pytest.approx((mean, variance), rel=1e-5)
    assert (row.decision, row.size) == (decision, pytest.approx(size, rel=1e-3))
    radius = 1.645 * math.sqrt(variance)
    assert row.interval == pytest.approx([mean - radius, mean + radius], rel=1e-4)
    expected = [("disagreement", 0.1)] if size < 1 else []
    assert [(reason.code, reason.threshold) for reason in row.reasons] == expected


def test_a_small_spread_survives_beside_a_large_mean(answer):
    row = answer([4500.1, 4500.2, 4500.3], "mean", noise_variance=0)
    assert row.epistemic_variance == pytest.approx(0.0067, abs=1e-4)


@pytest.mark.parametrize(("head", "spread"), [("std", 2), ("variance", 4), ("logvar", math.log(4))])
def test_every_head_gives_a_variance(answer, head, spread):
    row = answer([[0, spread], [1, spread]], f"mean,{head}")
    assert (row.aleatoric_variance, row.total_variance) == pytest.approx((4, 4.25))


def test_probabilities_get_no_second_softmax(answer):
    row = answer([[0.05, 0.9, 0.05], [0.15, 0.7, 0.15]], "probabilities", classes="a,b,c")
    assert row.mean == pytest.approx({"a": 0.1, "b": 0.8, "c": 0.1})
    assert (row.label, row.label_set, row.variation_ratio) == ("b", None, 0)


def test_two_certain_and_opposed_members(answer):
    row = answer([[1, 0], [0, 1]], "probabilities")
    assert row.mutual_information == row.entropy == pytest.approx(math.log(2))
    assert (row.aleatoric_variance, row.epistemic_variance, row.variation_ratio) == (0, 0.5, 0.5)
    assert row.kl_disagreement == pytest.approx(2 * math.log(2))


def test_one_logit_is_that_of_the_second_class(answer):
    row = answer([[2.0], [0.0]], "logits", classes="no,yes")
    assert row.mean["yes"] == pytest.approx((1 / (1 + math.exp(-2)) + 0.5) / 2)


def test_a_bundle_with_no_gate_asks_for_review(answer):
    row = answer([1, 2], "mean", noise_variance=1)
    assert (row.decision, row.size, [reason.code for reason in row.reasons]) == (
        "human-review",
        0,
        ["no-gate"],
    )


def test_the_worst_target_decides(answer):
    gate = {"disagreement": {"reduce": 0.1, "abstain": {"a": 5, "b": 1.5}}}
    row = answer([[0, 0], [6, -4]], "mean", noise_variance=[1, 2], target="a,b", gate=gate)
    assert (row.mean, row.total_variance) == ([3, -2], [10, 6])
    assert row.covariance == [[10, -6], [-6, 6]]
    assert row.interval[1] == pytest.approx([-2 - 1.645 * 6**0.5, -2 + 1.645 * 6**0.5])
    assert (row.decision, [(reason.target, reason.value) for reason in row.reasons]) == (
        "abstain",
        [("b", 2)],
    )


def test_members_that_agree_far_from_their_data_still_abstain(tmp_path):
    graphs = [members.linear([[slope, 0]], [0, 0]) for slope in (1, 2)]
    data = {"position": np.linspace(-1, 1, 200)}
    model = demur.load(members.bundle(graphs, tmp_path / "m", "logits", data=data))
    (row,) = model.predict([[100]]).predictions
    assert row.mutual_information < 1e-12
    assert (row.decision, len(row.reasons), row.reasons[0].code) == ("abstain", 1, "novelty")
