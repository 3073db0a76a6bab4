import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demur.pipeline.maths import decompose, heads
from demur.pipeline.maths.heads import Head

shapes = st.tuples(st.integers(2, 7), st.integers(1, 4), st.sampled_from([2, 4, 6]))
outputs = arrays(np.float32, shapes, elements=st.floats(-30, 30, width=32))


def regression(values):
    return decompose.regression(*heads.means_and_variances(Head.LOGVAR, values, None))


def classification(values):
    return decompose.classification(heads.probabilities(Head.LOGITS, values))


@given(outputs)
def test_total_variance_is_that_of_the_mixture(values):
    it = regression(values)
    second_moment = (it.member_variances + it.member_means**2).mean(axis=0)
    assert it.total == pytest.approx(second_moment - it.mean**2, rel=1e-9, abs=1e-9)
    assert (it.total == it.aleatoric + it.epistemic).all()
    assert (it.epistemic >= 0).all()
    assert np.diag(it.covariance(0)) == pytest.approx(it.total[0])


@given(outputs)
def test_class_variances_and_information_obey_their_identities(values):
    it = classification(values)
    assert it.total == pytest.approx(1 - (it.mean**2).sum(axis=1), abs=1e-12)
    assert (it.total == it.aleatoric + it.epistemic).all()
    assert (it.mutual_information >= 0).all()
    assert (it.mutual_information <= it.entropy + 1e-12).all()
    divergences = (it.members[:, 0] * np.log(it.members[:, 0] / it.mean[0])).sum()
    assert it.kl_disagreement(0) == pytest.approx(divergences, abs=1e-9)


@given(outputs, st.randoms(use_true_random=False), st.sampled_from([regression, classification]))
def test_the_order_of_members_does_not_matter(values, random, estimate):
    order = random.sample(range(len(values)), len(values))
    first, second = estimate(values), estimate(values[order])
    for name in ("mean", "aleatoric", "epistemic", "disagreement", "risk"):
        assert getattr(first, name) == pytest.approx(getattr(second, name), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    ("head", "values"),
    [
        (Head.VARIANCE, [0.0, -0.1]),
        (Head.STD, [0.0, -2.0]),
        (Head.LOGVAR, [0.0, -np.inf]),
        (Head.LOGVAR, [np.inf, 0.0]),
    ],
)
def test_one_impossible_output_spoils_the_total(head, values):
    members = np.array([[[0.0, 5.0]], [values]])
    assert np.isnan(decompose.regression(*heads.means_and_variances(head, members, None)).total)


@pytest.mark.parametrize("values", [[0.5, 0.6], [-0.1, 1.1], [1.5]])
def test_what_is_no_distribution_becomes_nan(values):
    assert np.isnan(heads.probabilities(Head.PROBABILITIES, np.array([[values]]))).all()
