"""Fits the usual look of the training pictures."""

from collections.abc import Iterable

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.signals.appearance import Appearance, Palette, departures, statistics
from demur_export.assembly.folds import held_out, usual_and_unit

_MOST_PARTS, _ROWS_A_PART, _ROUNDS = 5, 150, 30
_LEAST_UNIT = 0.02  # so that rounding can't stand out, where all pictures are alike in one way
_LEAST_SPREAD, _RIDGE = 2e-3, 1e-3


def fit(batches: Iterable[Array]) -> tuple[Appearance, Floats]:
    """With each picture's highest score, from a fit that left it out."""
    plain, colours = map(np.concatenate, zip(*map(statistics, batches), strict=True))
    found = held_out(
        len(plain),
        lambda kept, left: departures(plain[left], colours[left], _palette(colours[kept])),
    )
    usual, units = usual_and_unit(found, _LEAST_UNIT)
    appearance = Appearance(**vars(_palette(colours)), usual=usual, units=units)

    def highest(kept: Bools, left: Bools) -> Floats:
        own_usual, own_units = usual_and_unit(found[kept], _LEAST_UNIT)
        return np.asarray(((found[left] - own_usual) / own_units).max(axis=1))

    return appearance, held_out(len(found), highest)


def _palette(colours: Floats) -> Palette:
    """By expectation-maximisation, from even slices along the colours' main axis."""
    count, width = colours.shape
    parts = int(np.clip(count // _ROWS_A_PART, 1, _MOST_PARTS))
    scale = np.maximum(colours.std(axis=0), _LEAST_SPREAD)
    standard = (colours - colours.mean(axis=0)) / scale
    ranks = (standard @ np.linalg.eigh(standard.T @ standard)[1][:, -1]).argsort().argsort()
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
