"""A fit flatters its own rows, and thresholds set on those would fire too often."""

from collections.abc import Callable

import numpy as np

from demur.arrays import Bools, Floats, Ints

_FOLDS = 5
_RARE = 0.99
LEAST_REACH = 0.1  # of a distance, from its median to where one row in a hundred lies


def shuffled(rows: int, most: int) -> Ints:
    """Some places, in one order for every fit, so that their scores line up."""
    return np.random.default_rng(0).permutation(rows)[:most]


def held_out(rows: int, score: Callable[[Bools, Bools], Floats]) -> Floats:
    """Each row's score. `score` fits to the rows that are kept, and scores those left out."""
    folds = np.arange(rows) % _FOLDS
    scores = np.concatenate([score(folds != fold, folds == fold) for fold in range(_FOLDS)])
    return scores[np.argsort(np.argsort(folds, kind="stable"))]


def usual_and_unit(scores: Floats, least: float) -> tuple[Floats, Floats]:
    """The median, and how far beyond it one row in a hundred lies."""
    usual, rare = np.quantile(scores, [0.5, _RARE], axis=0)
    return usual, np.maximum(rare - usual, least)
