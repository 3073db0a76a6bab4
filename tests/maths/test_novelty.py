import numpy as np
import pytest

from demur_export.assembly.reference import fit_reference


def correlated(count, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 4))
    rows[:, 1] = rows[:, 0] + 0.05 * rows[:, 1]
    return rows * [1, 1, 1000, 0.001] + [0, 0, 5000, 37]


@pytest.mark.parametrize("column", range(4))
def test_the_feature_that_moved_is_blamed_whatever_its_scale(column):
    training = correlated(500, 0)
    reference, distances = fit_reference(training)
    rows = correlated(50, 1)
    rows[:, column] += 30 * training[:, column].std()
    assert (reference.distance(rows) > distances.max()).all()
    assert (reference.blame(rows) == column).all()


def test_usual_values_in_an_unusual_combination_are_novel():
    reference, distances = fit_reference(correlated(500, 0))
    assert reference.distance(np.array([[1.0, -1.0, 5000, 37]]))[0] > 2 * distances.max()


@pytest.mark.parametrize("width", [20, 400])
def test_held_out_distances_foretell_those_of_new_rows(width):
    random = np.random.default_rng(0)
    reference, distances = fit_reference(random.normal(size=(300, width)))
    beyond = reference.distance(random.normal(size=(3000, width))) > np.quantile(distances, 0.9)
    assert 0.02 < beyond.mean() < 0.15


def test_a_constant_column_allows_rounding_and_nothing_else():
    rows = correlated(100, 0)
    rows[:, 3] = 0.1
    reference, distances = fit_reference(rows)
    same, other = reference.distance(np.array([[0, 0, 5000, np.float32(0.1)], [0, 0, 5000, 0.11]]))
    assert same < distances.max() < other


def test_a_flag_that_few_rows_have_is_as_far_out_as_its_rarity_says():
    rows = np.random.default_rng(0).normal(size=(400, 4))
    rows[:, 3] = np.arange(400) < 3
    reference, _ = fit_reference(rows)
    (distance,) = reference.distance(np.array([[0.0, 0, 0, 1]]))
    assert distance == pytest.approx(1 / rows[:, 3].std(), rel=0.45)
