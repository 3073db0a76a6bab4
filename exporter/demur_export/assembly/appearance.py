"""Fits the usual look of the training pictures."""

from collections.abc import Iterable

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.inputs.appearance import Appearance, Palette, departures, statistics
from demur_export.assembly.folds import held_out, usual_and_unit

# The palette is a mixture of Gaussians, which are its parts.
_MOST_PARTS = 5
_ROWS_PER_PART = 150
_ROUNDS = 30
_LEAST_UNIT = 0.02  # so that rounding can't stand out, where all pictures are alike in one way
_LEAST_SPREAD = 2e-3
_RIDGE = 1e-3


def fit(batches: Iterable[Array]) -> tuple[Appearance, Floats]:
    """Returns the usual look, and each picture's highest score from a fit that left it out."""
    plain, colours = map(np.concatenate, zip(*map(statistics, batches), strict=True))

    def score(kept: Bools, left_out: Bools) -> Floats:
        return departures(plain[left_out], colours[left_out], _palette(colours[kept]))

    scores = held_out(len(plain), score)
    usual, units = usual_and_unit(scores, _LEAST_UNIT)
    appearance = Appearance(**vars(_palette(colours)), usual=usual, units=units)

    def highest(kept: Bools, left_out: Bools) -> Floats:
        fold_usual, fold_units = usual_and_unit(scores[kept], _LEAST_UNIT)
        return np.asarray(((scores[left_out] - fold_usual) / fold_units).max(axis=1))

    return appearance, held_out(len(scores), highest)


def _palette(colours: Floats) -> Palette:
    """Fits the mixture by expectation-maximisation, from even slices along the main axis."""
    count, width = colours.shape
    parts = int(np.clip(count // _ROWS_PER_PART, 1, _MOST_PARTS))
    scale = np.maximum(colours.std(axis=0), _LEAST_SPREAD)
    standard = (colours - colours.mean(axis=0)) / scale
    main_axis = np.linalg.eigh(standard.T @ standard)[1][:, -1]
    ranks = (standard @ main_axis).argsort().argsort()
    shares = np.eye(parts)[ranks * parts // count].T
    for _ in range(_ROUNDS):
        # One row's worth of the overall spread keeps a part from closing in on a few pictures.
        sizes = shares.sum(axis=1) + 1
        centres = (shares @ colours + colours.mean(axis=0)) / sizes[:, None]
        offsets = (colours - centres[:, None]) / scale
        scatter = (offsets * shares[..., None]).swapaxes(1, 2) @ offsets + np.eye(width)
        variances, axes = np.linalg.eigh(scatter / sizes[:, None, None] + _RIDGE * np.eye(width))
        whiteners = axes / scale[:, None] / np.sqrt(variances[:, None])
        palette = Palette(centres, whiteners, np.log(variances).sum(axis=1) - 2 * np.log(sizes))
        surprises = palette.surprises(colours)
        shares = np.exp((surprises.min(axis=0) - surprises) / 2)
        shares /= shares.sum(axis=0)
    return palette
