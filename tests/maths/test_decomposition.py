import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.heads import classification as classes
from demur.heads import regression as numbers

shapes = st.tuples(st.integers(2, 7), st.integers(1, 4), st.sampled_from([2, 4, 6]))
outputs = arrays(np.float32, shapes, elements=st.floats(-30, 30, width=32))


def regression(values):
    return numbers.decompose(*numbers.means_and_variances(Head.LOGVAR, values, None))


def classification(values):
    return classes.decompose(classes.probabilities(Head.LOGITS, values))


def detail(kind, estimate):
    names = tuple(map(str, range(estimate.mean.shape[1])))
    described = {"classes": names, "targets": ("y",)} if kind.outcome is str else {"targets": names}
    described |= {"head": next(iter(kind.heads)), "members": (), "input_schema": None}
    task = kind(Manifest.model_construct(**described))
    prediction = task.predictions(task.values(estimate))[0]
    task.add_detail(prediction, estimate, 0)
    return prediction


@given(outputs)
def test_total_variance_is_that_of_the_mixture(values):
    it = regression(values)
    second_moment = (it.variances + it.members**2).mean(axis=0)
    assert it.total == pytest.approx(second_moment - it.mean**2, rel=1e-9, abs=1e-9)
    assert (it.total == it.aleatoric + it.epistemic).all()
    assert (it.epistemic >= 0).all()
    assert np.diag(detail(numbers.Regression, it).covariance) == pytest.approx(it.total[0])


@given(outputs)
def test_class_variances_and_information_obey_their_identities(values):
    it = classification(values)
    assert it.total == pytest.approx(1 - (it.mean**2).sum(axis=1), abs=1e-12)
    assert (it.total == it.aleatoric + it.epistemic).all()
    assert (it.disagreement[:, 0] >= 0).all()
    assert (it.disagreement[:, 0] <= it.entropy + 1e-12).all()
    divergences = (it.members[:, 0] * np.log(it.members[:, 0] / it.mean[0])).sum()
    assert detail(classes.Classification, it).kl_disagreement == pytest.approx(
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
        (Head.VARIANCE, [0.0, -0.1]),
        (Head.STD, [0.0, -2.0]),
        (Head.LOGVAR, [0.0, -np.inf]),
        (Head.LOGVAR, [np.inf, 0.0]),
    ],
)
def test_one_impossible_output_spoils_the_total(head, values):
    members = np.array([[[0.0, 5.0]], [values]])
    assert np.isnan(numbers.decompose(*numbers.means_and_variances(head, members, None)).total)


@pytest.mark.parametrize("values", [[0.5, 0.6], [-0.1, 1.1], [1.5]])
def test_what_is_no_distribution_becomes_nan(values):
    assert np.isnan(classes.probabilities(Head.PROBABILITIES, np.array([[values]]))).all()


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
