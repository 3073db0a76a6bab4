"""Samples the training rows, and scores each by a fit that left it out.

A fit flatters its own rows, and thresholds set on those would fire too often.
"""

from collections.abc import Callable

import numpy as np

from demur.arrays import Bools, Floats, Ints

_FOLDS = 5
_RARE = 0.99
_MAX_ROWS = 20_000  # enough for a quantile
_MAX_VALUES = 2**26
LEAST_REACH = 0.1  # of a distance, from its median to where one row in a hundred lies


def shuffled(rows: int, most: int) -> Ints:
    """Returns at most `most` row numbers, in one order for every fit, so that scores line up."""
    return np.random.default_rng(0).permutation(rows)[:most]


def scoring_sample(rows: Floats) -> Ints:
    """Returns the numbers of as many rows as are worth running through the members, in order."""
    count = min(_MAX_ROWS, max(200, _MAX_VALUES // rows.shape[1]))
    return np.sort(shuffled(len(rows), count))


def held_out(rows: int, score: Callable[[Bools, Bools], Floats]) -> Floats:
    """Returns each row's score, by cross-validation.

    `score` takes two masks: it fits to the rows that are kept, and scores those left out.
    """
    folds = np.arange(rows) % _FOLDS
    scores = np.concatenate([score(folds != fold, folds == fold) for fold in range(_FOLDS)])
    return scores[np.argsort(np.argsort(folds, kind="stable"))]


def usual_and_unit(scores: Floats, least: float) -> tuple[Floats, Floats]:
    """Returns the median, and how far beyond it one row in a hundred lies (at least `least`)."""
    usual, rare = np.quantile(scores, [0.5, _RARE], axis=0)
    return usual, np.maximum(rare - usual, least)
