"""A whole distribution from a few of its quantiles.

The quantiles are plotted against z, the standard normal's quantile at the same level. A rising
cubic curve joins them, and goes on straight beyond the outermost two. So a normal distribution is a
straight line, a skewed one is bent, and each tail is a normal's with a spread of its own.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from demur.arrays import Floats, Ints
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths.products import product

_FURTHEST = 9.0  # of z. The chance beyond it is 1e-19.
_STEEPEST = 3.0  # a slope over its neighbouring chords', past which a cubic may fall
_FLATTEST_TAIL = 0.5  # over the last chord, since a flat tail would rule out all beyond it
_NODES = 32  # in each piece, for the integrals
_HALVINGS = 32


def normal_scores(levels: Iterable[float]) -> Floats:
    """Gives the z of each level."""
    return np.array([NormalDist().inv_cdf(level) for level in levels])


class _Cubics(NamedTuple):
    """One piece of each curve, as a polynomial in the distance of z from `origin`."""

    origin: Floats
    value: Floats
    slope: Floats
    square: Floats
    cube: Floats

    def at(self, z: Floats) -> Floats:
        step = z - self.origin
        return self.value + step * (self.slope + step * (self.square + step * self.cube))


class QuantileCurves:
    """The curves through quantiles at some rising levels. Those are the last axis of an array."""

    def __init__(self, levels: Sequence[float]) -> None:
        self.levels = tuple(levels)
        self.knots = normal_scores(levels)
        self._gaps = np.diff(self.knots)
        self._ends = np.r_[-_FURTHEST, self.knots, _FURTHEST]  # of the pieces, with the two tails
        self._mean_weights, self._square_weights = self._integrals()

    def at(self, quantiles: Floats, z: Floats) -> Floats:
        """Reads each curve at some z, which take the place of the last axis."""
        return self._at(quantiles, self._slopes(quantiles), z)

    def moments(self, quantiles: Floats) -> tuple[Floats, Floats]:
        """Gives each distribution's mean and variance."""
        # Subtracting first keeps a small spread beside a large mean.
        middle = quantiles[..., len(self.levels) // 2]
        terms = np.concatenate([quantiles - middle[..., None], self._slopes(quantiles)], axis=-1)
        terms = terms.reshape(middle.size, 2 * len(self.levels))
        offset = np.vecdot(terms, self._mean_weights)
        square = np.vecdot(product(terms, self._square_weights), terms)
        variance = np.maximum(square - offset**2, 0)
        return middle + offset.reshape(middle.shape), variance.reshape(middle.shape)

    def chance_below(self, quantiles: Floats, values: Floats) -> Floats:
        """Gives each distribution's chance of less than its own one of the `values`."""
        values = values[..., None]
        pieces = (quantiles < values).sum(axis=-1, keepdims=True)
        cubics = self._cubics(quantiles, self._slopes(quantiles), pieces)
        low, high = self._ends[pieces], self._ends[pieces + 1]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_below = cubics.at(middle) < values
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.asarray(scipy.special.ndtr((low + high)[..., 0] / 2))

    def _slopes(self, quantiles: Floats) -> Floats:
        """Gives the slope at each quantile: that of a parabola through it and its neighbours."""
        chords = np.diff(quantiles) / self._gaps
        if len(self._gaps) == 1:
            return chords.repeat(2, axis=-1)
        before, after = chords[..., :-1], chords[..., 1:]
        weight = self._gaps[1:] / (self._gaps[:-1] + self._gaps[1:])
        inner = weight * before + (1 - weight) * after
        inner = np.minimum(inner, _STEEPEST * np.minimum(before, after))
        last_chords = chords[..., [0, -1]]
        outer = np.maximum(2 * last_chords - inner[..., [0, -1]], _FLATTEST_TAIL * last_chords)
        return np.concatenate([outer[..., :1], inner, outer[..., 1:]], axis=-1)

    def _at(self, quantiles: Floats, slopes: Floats, z: Floats) -> Floats:
        pieces = self.knots.searchsorted(z, "right")
        pieces = np.broadcast_to(pieces, (*quantiles.shape[:-1], len(z)))
        return self._cubics(quantiles, slopes, pieces).at(z)

    def _cubics(self, quantiles: Floats, slopes: Floats, pieces: Ints) -> _Cubics:
        """Works out the chosen pieces. Piece 0 is the lower tail, and the last is the upper."""
        left, right = np.maximum(pieces - 1, 0), np.minimum(pieces, len(self.levels) - 1)
        start, end = (np.take_along_axis(quantiles, knot, -1) for knot in (left, right))
        first, last = (np.take_along_axis(slopes, knot, -1) for knot in (left, right))
        is_tail = left == right
        gap = np.where(is_tail, 1.0, self.knots[right] - self.knots[left])
        chord = np.where(is_tail, first, (end - start) / gap)
        return _Cubics(
            origin=self.knots[left],
            value=start,
            slope=first,
            square=(2 * (chord - first) + (chord - last)) / gap,
            cube=((first - chord) + (last - chord)) / gap**2,
        )

    def _integrals(self) -> tuple[Floats, Floats]:
        """Gives the weights of the mean and of the mean square, on the quantiles and the slopes.

        A curve is linear in those, so the integrals are taken once, for all rows.
        """
        nodes, node_weights = np.polynomial.legendre.leggauss(_NODES)
        terms = np.eye(2 * len(self.levels))
        of_quantiles, of_slopes = np.hsplit(terms, 2)
        mean, square = np.zeros(len(terms)), np.zeros_like(terms)
        for low, high in pairwise(self._ends):
            z = (low + high) / 2 + (high - low) / 2 * nodes
            weights = (high - low) / 2 * node_weights * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            basis = self._at(of_quantiles, of_slopes, z)
            used = np.flatnonzero(basis.any(axis=1))
            mean += basis @ weights
            square[np.ix_(used, used)] += basis[used] * weights @ basis[used].T
        return mean, square


def pinball_losses(truth: Floats, quantiles: Floats, levels: Sequence[float]) -> Floats:
    """Gives the loss that quantiles are trained by, for each of them."""
    errors = truth[..., None] - quantiles
    return np.asarray(errors * (np.asarray(levels) - (errors < 0)))
