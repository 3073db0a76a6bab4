import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.metrics.calibration import expected_calibration_error
from scipy import integrate, stats
from sklearn import metrics

from demur.core.maths import certify, scaling, scores
from demur.core.maths.conformal import conformal_quantile
from demur.core.maths.grouped import Groups
from demur.heads.logits import LogitsHead


def test_nll_of_a_perfect_mean_with_variance_four():
    assert scores.gaussian_nll(np.zeros(1), np.array([4.0])) == pytest.approx(1.612, abs=5e-4)


def test_ece_keeps_a_confidence_of_one_in_the_last_bin():
    assert scores.ece(np.array([0.95, 1.0]), np.array([True, False])) == pytest.approx(0.475)


def test_temperature_of_four_rows_with_logit_two():
    temperature = scaling.temperature(
        lambda t: LogitsHead.probabilities(np.full((2, 4, 1), 2.0), t).mean(axis=0),
        np.array([1, 1, 1, 0]),
    )
    assert temperature == pytest.approx(1.8205, abs=1e-4)


def test_conformal_quantile_of_nine_scores_and_of_eight():
    assert conformal_quantile(np.arange(1.0, 10), 0.9) == 9
    assert conformal_quantile(np.arange(1.0, 9), 0.9) == math.inf


@given(st.integers(9, 300), st.sampled_from([0.5, 0.8, 0.9]))
def test_conformal_quantile_is_the_least_rank_that_covers(count, coverage):
    rank = conformal_quantile(np.arange(1.0, count + 1), coverage)
    assert (rank - 1) / (count + 1) < coverage <= rank / (count + 1) + 1e-12


@pytest.mark.parametrize("classes", [2, 5])
def test_class_scores_agree_with_scikit_learn_and_mapie(classes):
    random = np.random.default_rng(classes)
    p, labels = random.dirichlet(np.ones(classes), 500), random.integers(classes, size=500)
    assert scores.class_nll(p, labels).mean() == pytest.approx(metrics.log_loss(labels, p))
    assert scores.brier(p, labels).mean() == pytest.approx(metrics.brier_score_loss(labels, p))
    right, confidence = p.argmax(axis=1) == labels, p.max(axis=1)
    # MAPIE counts edges, not bins.
    theirs = expected_calibration_error(right.astype(int), confidence, num_bins=scores.BINS + 1)
    assert scores.ece(confidence, right) == pytest.approx(theirs)


def test_auroc_with_ties_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    usual, unusual = random.integers(0, 8, 200), random.integers(2, 10, 90)
    theirs = metrics.roc_auc_score([0] * 200 + [1] * 90, [*usual, *unusual])
    assert scores.auroc(usual, unusual) == pytest.approx(theirs)


def test_crps_is_its_defining_integral():
    cdf = stats.norm(0, 2).cdf
    below = integrate.quad(lambda x: cdf(x) ** 2, -40, 1.3)[0]
    above = integrate.quad(lambda x: (1 - cdf(x)) ** 2, 1.3, 40)[0]
    assert scores.gaussian_crps(np.array([1.3]), np.array([4.0])) == pytest.approx(below + above)


def test_p_values_are_exact_binomial_tails():
    (p_value,) = certify.p_values([certify.Rate(np.array([7]), np.array([120]), 0.1)])
    assert p_value == pytest.approx(stats.binomtest(7, 120, 0.1, "less").pvalue)


def test_when_no_region_is_good_one_passes_only_by_the_allowed_chance():
    random, shares = np.random.default_rng(0), np.full(20, 0.05)
    passes = [certify.widest_certified(random.random(20), shares, 0.9) for _ in range(4000)]
    assert 0.07 < np.mean([region is not None for region in passes]) < 0.11


@pytest.mark.parametrize(("failures", "trials"), [(0, 25), (0, 60), (7, 120), (80, 1000)])
def test_groups_of_one_row_give_the_binomial_tail(failures, trials):
    groups = Groups.of([(np.arange(trials) < failures, np.ones(trials, int))], 1, 1.0)
    expected = stats.binom.cdf(failures, trials, 0.1)
    assert groups.tail(0.1) == pytest.approx([expected], rel=0.05)


@pytest.mark.parametrize(("count", "weight"), [(40, 1.0), (150, 1.0), (400, 0.2)])
def test_the_tail_of_unequal_groups_is_that_of_random_weights(count, weight):
    random = np.random.default_rng(count)
    trials = random.integers(1, 13, count)
    failures = random.binomial(trials, 0.04)
    excess = np.append(failures - 0.1 * trials, 0.9 * 12)
    sums = random.gamma(np.append(np.full(count, weight), 1), size=(40_000, count + 1)) @ excess
    tail = Groups.of([(failures, trials)], 12, weight).tail(0.1)
    assert tail == pytest.approx([np.mean(sums > 0)], rel=0.15, abs=5e-4)


@pytest.mark.parametrize("share_of_large", [0.005, 0.05, 1])
def test_groups_at_the_limit_pass_only_by_the_allowed_chance(share_of_large):
    """Only groups of twelve rows err, and each wholly or not at all."""
    random, shape = np.random.default_rng(0), (1000, 300)
    trials = np.where(random.random(shape) < share_of_large, 12, 1)
    limit = 0.1 * 12 * share_of_large / (1 + 11 * share_of_large)
    failures = (trials == 12) * (random.random(shape) < 0.1) * 12
    tails = Groups.of(zip(failures, trials, strict=True), 12, 1.0).tail(limit)
    assert np.mean(tails <= 0.1) <= 0.1
