import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demur.heads.classes import ClassSettings, Distribution
from demur.heads.gaussian import LogVarianceHead, StdHead, VarianceHead
from demur.heads.logits import LogitsHead
from demur.heads.probabilities import ProbabilitiesHead
from demur.heads.regression import RegressionSettings

shapes = st.tuples(st.integers(2, 7), st.integers(1, 4), st.sampled_from([2, 4, 6]))
outputs = arrays(np.float32, shapes, elements=st.floats(-30, 30, width=32))


def regression(values, head=LogVarianceHead):
    return head.combine(head.split(values))


def classification(values):
    return Distribution.of(LogitsHead.probabilities(values))


def first_in_detail(head, estimate):
    return head.detail(estimate, 0, True, lambda mean, _: mean.argmax(axis=-1))


def names_for(estimate):
    return tuple(map(str, range(estimate.mean.shape[1])))


@given(outputs)
def test_total_variance_is_that_of_the_mixture(values):
    estimate = regression(values)
    second_moment = (estimate.variances + estimate.members**2).mean(axis=0)
    assert estimate.total == pytest.approx(second_moment - estimate.mean**2, rel=1e-9, abs=1e-9)
    assert (estimate.total == estimate.aleatoric + estimate.epistemic).all()
    assert (estimate.epistemic >= 0).all()
    head = LogVarianceHead(RegressionSettings(name=LogVarianceHead.name), names_for(estimate), None)
    assert np.diag(first_in_detail(head, estimate)["covariance"]) == pytest.approx(
        estimate.total[0]
    )


@given(outputs)
def test_class_variances_and_information_obey_their_identities(values):
    estimate = classification(values)
    assert estimate.total == pytest.approx(1 - (estimate.mean**2).sum(axis=1), abs=1e-12)
    assert (estimate.total == estimate.aleatoric + estimate.epistemic).all()
    assert (estimate.disagreement[:, 0] >= 0).all()
    assert (estimate.disagreement[:, 0] <= estimate.entropy + 1e-12).all()
    divergences = (estimate.members[:, 0] * np.log(estimate.members[:, 0] / estimate.mean[0])).sum()
    head = LogitsHead(ClassSettings(name=LogitsHead.name, classes=names_for(estimate)), ["y"], None)
    assert first_in_detail(head, estimate)["kl_disagreement"] == pytest.approx(
        divergences, abs=1e-9
    )


@given(outputs, st.randoms(use_true_random=False), st.sampled_from([regression, classification]))
def test_the_order_of_members_does_not_matter(values, random, estimate):
    order = random.sample(range(len(values)), len(values))
    first, second = estimate(values), estimate(values[order])
    for name in ("mean", "aleatoric", "epistemic", "disagreement", "risk"):
        assert getattr(first, name) == pytest.approx(getattr(second, name), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    ("head", "values"),
    [
        (VarianceHead, [0.0, -0.1]),
        (StdHead, [0.0, -2.0]),
        (LogVarianceHead, [0.0, -np.inf]),
        (LogVarianceHead, [np.inf, 0.0]),
    ],
)
def test_one_impossible_output_spoils_the_total(head, values):
    members = np.array([[[0.0, 5.0]], [values]])
    assert np.isnan(regression(members, head).total)


@pytest.mark.parametrize("values", [[0.5, 0.6], [-0.1, 1.1], [1.5]])
def test_what_is_no_distribution_becomes_nan(values):
    assert np.isnan(ProbabilitiesHead.probabilities(np.array([[values]]))).all()


@pytest.mark.parametrize("width", [2, 3, 7, 8])
def test_a_row_has_the_same_estimate_alone_and_among_many(width):
    logits = 4 * np.random.default_rng(width).normal(size=(5, 600, width))
    logits[2, 0, -1] = np.inf
    together = classification(logits)
    for row in range(20):
        alone = classification(logits[:, [row]])
        for name in ("mean", "aleatoric", "epistemic", "entropy", "disagreement", "risk"):
            np.testing.assert_allclose(getattr(together, name)[[row]], getattr(alone, name), 1e-12)
    assert np.isnan(together.mean[0]).all()
