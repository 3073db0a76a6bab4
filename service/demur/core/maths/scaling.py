"""The single numbers that fit an ensemble's confidence to its errors."""

from collections.abc import Callable, Iterable

import numpy as np

from demur.arrays import Floats, Ints
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scores

TEMPERATURES = (0.05, 20.0)
VARIANCE_SCALES = (1e-8, 1e8)

_NO_GAIN = 1e-9
_BY_CHANCE = 0.01
# These two keep the offset of a class with no rows finite.
_RIDGE = 0.1
_LARGEST_OFFSET = 20.0


def temperature(mean: Callable[[float], Floats], labels: Ints) -> float:
    """Returns the T at which `mean(T)`, the members' average softmax(z / T), has the least NLL."""

    def loss(value: float) -> float:
        return float(scores.class_nll(mean(value), labels).mean())

    best = _minimum_within(loss, TEMPERATURES)
    # No temperature changes members that answer only 0 or 1.
    return best if loss(best) < loss(1.0) - _NO_GAIN else 1.0


def shares_differ(mean: Floats, labels: Ints) -> bool:
    """Returns whether the classes' shares differ from the predicted ones by more than chance."""
    classes = mean.shape[1]
    observed = np.bincount(labels, minlength=classes)
    variances = np.maximum((mean * (1 - mean)).sum(axis=0), 1.0)
    surprise = ((observed - mean.sum(axis=0)) ** 2 / variances).sum() * (classes - 1) / classes
    return bool(
        np.count_nonzero(observed) > 1 and surprise > scipy.special.chdtri(classes - 1, _BY_CHANCE)
    )


def temperature_and_offsets(
    parts: Callable[[], Iterable[tuple[Floats, Ints]]], classes: int, start: float, lowest: float
) -> tuple[float, Floats]:
    """Returns the T and offsets at which the average softmax(z / T + offsets) has the least NLL.

    Each of the rows' `parts` is (members, rows, classes) of probabilities, with the rows' labels.
    `lowest` is the least T allowed.
    """

    def loss_and_slopes(fit: Floats) -> tuple[float, Floats]:
        sharpness, offsets = fit[0], fit[1:]
        loss = _RIDGE * offsets @ offsets / 2
        slopes = np.append(0, _RIDGE * offsets)
        for members, labels in parts():
            logits = np.log(np.maximum(members, 1e-300))
            is_truth = labels[:, None] == np.arange(classes)
            logs = scipy.special.log_softmax(sharpness * logits + offsets, axis=2)
            of_truth = logs[:, is_truth]
            together = scipy.special.logsumexp(of_truth, axis=0)
            # A row that every member rules out can't be helped, and must not set the temperature.
            helped = members[:, is_truth].any(axis=0)
            pulls = (np.exp(of_truth - together) * helped)[..., None] * (np.exp(logs) - is_truth)
            slopes += np.append((pulls * logits).sum(), pulls.sum(axis=(0, 1)))
            loss -= together[helped].sum()
        return float(loss), slopes

    bounds = [(1 / TEMPERATURES[1], 1 / lowest), *[(-_LARGEST_OFFSET, _LARGEST_OFFSET)] * classes]
    initial = np.append(1 / start, np.zeros(classes))
    fit = scipy.optimize.minimize(loss_and_slopes, initial, jac=True, bounds=bounds).x
    return float(1 / fit[0]), fit[1:]


@np.errstate(over="ignore")
def variance_scale(nll: Callable[[float], Floats]) -> float:
    """Returns the factor on the variances at which the rows' `nll` is least."""
    return _minimum_within(lambda value: float(nll(value).mean()), VARIANCE_SCALES)


def noise_variance(errors: Floats, epistemic: Floats, factors: Floats | float = 1.0) -> float:
    """Estimates the noise that the members' spread leaves, for each row to scale by its factor."""
    return max(0.0, float(np.mean((errors**2 - epistemic) / factors)))


def _minimum_within(loss: Callable[[float], float], bounds: tuple[float, float]) -> float:
    """Returns the value within the bounds at which the loss is least.

    A grid comes first, because the loss of a mixture can have several dips.
    """
    lowest, highest = bounds
    grid = np.geomspace(lowest, highest, 33)
    best = int(np.argmin([loss(value) for value in grid]))
    if best == 0:
        return lowest
    if best == len(grid) - 1:
        return highest
    around = np.log(grid[[best - 1, best + 1]])
    result = scipy.optimize.minimize_scalar(
        lambda log_value: loss(np.exp(log_value)), bounds=around, options={"xatol": 1e-7}
    )
    return float(np.exp(result.x))
