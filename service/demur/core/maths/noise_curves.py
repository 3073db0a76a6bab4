"""How a target's noise varies from row to row: a smooth curve for each input, added in logarithms.

The inputs are the columns of a table: a row's features with their gaps filled, and then the
members' means. The curves are fitted to absolute errors, which heavy tails sway less than squared
ones. How smooth they are is chosen on rows left out, so inputs that say nothing give flat curves.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from demur.arrays import Floats
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths.anonymity import crowd, rounded, typical, without_extremes
from demur.core.records import Record

_MOST_INPUTS = 32
_MOST_CATEGORIES = 64
_MOST_ROWS = 50_000
_MOST_VALUES = 2**24
_KNOTS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)  # quantiles of an input
_PENALTIES = (1e9, 3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0)
_FOLDS = 5
_STEPS = 50
_BEYOND = 2.0  # how far a curve goes on rising past the rows: to about 7 times their distance


class Curve(Record):
    """What one input adds to the logarithm of the noise variance, as a bundle stores it."""

    column: NonNegativeInt
    centre: float
    scale: PositiveFloat
    knots: tuple[float, ...]
    values: tuple[float, ...]


def factors(curves: Sequence[Curve], table: Floats) -> Floats:
    """Gives each row's factor on one target's noise variance."""
    logs = np.zeros(len(table))
    for curve in curves:
        squashed = _squashed(table[:, curve.column], curve.centre, curve.scale)
        logs += np.interp(squashed, curve.knots, curve.values)
    return np.exp(logs)


def fitted(table: Floats, errors: Floats, id_columns: Collection[int]) -> tuple[Curve, ...]:
    """Fits one target's curves, so that their factors average 1.

    The table must have each group's rows together, or be in order of time.
    """
    most_rows = min(_MOST_ROWS, max(_MOST_VALUES // table.shape[1], 1000))
    step = -(-len(table) // most_rows)
    table, sizes = table[::step], abs(errors[::step])
    splines = _splines(table, sizes, id_columns)
    if not (splines and sizes.any()):
        return ()
    parts = [
        spline.basis(_squashed(table[:, spline.column], spline.centre, spline.scale))
        for spline in splines
    ]
    sizes = sizes / sizes.mean()
    basis = np.hstack(parts)
    basis = np.hstack([np.ones((len(basis), 1)), basis - basis.mean(axis=0)])
    penalty = min(_PENALTIES, key=lambda penalty: _left_out_loss(basis, sizes, penalty))
    all_weights = 2 * _fit(basis, sizes, penalty)[1:]  # the variance is the square of the size
    by_spline = np.split(all_weights, np.cumsum([part.shape[1] for part in parts])[:-1])

    def curves(shift: float) -> tuple[Curve, ...]:
        pairs = zip(splines, by_spline, strict=True)
        return tuple(spline.curve(weights, shift) for spline, weights in pairs)

    level = np.log(factors(curves(0.0), table).mean())
    return curves(-level / len(splines))


@dataclass(frozen=True)
class _Spline:
    """The shape of one input's curve, before its weights are known."""

    column: int
    centre: float
    scale: float
    knots: Floats
    is_category: bool

    def basis(self, squashed: Floats) -> Floats:
        if self.is_category:
            return np.isclose(squashed[:, None], self.knots).astype(float)
        return np.maximum(squashed[:, None] - self.knots[:-1], 0)

    def curve(self, weights: Floats, shift: float) -> Curve:
        knots, values = self.knots, self.basis(self.knots) @ weights + shift
        if not self.is_category:  # past the rows that were seen, the noise may rise and never fall
            slopes = np.diff(values) / np.diff(knots)
            rises = _BEYOND * np.maximum([-slopes[0], slopes[-1]], 0)
            knots = np.array([knots[0] - _BEYOND, *knots, knots[-1] + _BEYOND])
            values = np.array([values[0] + rises[0], *values, values[-1] + rises[1]])
        return Curve(
            column=self.column,
            centre=self.centre,
            scale=self.scale,
            knots=tuple(knots.tolist()),
            values=tuple(values.tolist()),
        )


def _squashed(values: Floats, centre: float, scale: float) -> Floats:
    """Is linear near the centre and logarithmic far from it, so that no outlier explodes."""
    return np.arcsinh((values - centre) / scale)


def _splines(table: Floats, sizes: Floats, id_columns: Collection[int]) -> list[_Spline]:
    """Picks the inputs that go most with the errors' size, in either direction or both."""
    columns = np.flatnonzero(np.ptp(table, axis=0))
    ranks = scipy.stats.rankdata(table[:, columns], axis=0) / len(table) - 0.5
    order = scipy.stats.rankdata(sizes) - (len(sizes) + 1) / 2
    strength = abs(order @ ranks) + 2 * abs(order @ abs(ranks))
    splines = []
    for column in sorted(columns[np.argsort(-strength)[:_MOST_INPUTS]].tolist()):
        # The curves are stored, so they must not give one row's value away.
        values = without_extremes(table[:, column])
        if not np.ptp(values):
            continue
        is_category = column in id_columns
        centre = typical(values)
        lower, upper = np.quantile(values, [0.25, 0.75])
        scale = float(upper - lower if upper > lower else values.std())
        if values.min() > 0 and not is_category:  # such as a volatility: it counts by its log
            centre, scale = 0.0, float(np.quantile(values, 0.01))
        scale = float(rounded(scale, scale))
        squashed = _squashed(values, centre, scale)
        if is_category:
            knots, counts = np.unique(squashed, return_counts=True)
            knots = knots[counts >= crowd(len(values))]
        else:
            knots = np.unique(rounded(np.quantile(squashed, _KNOTS), squashed.std()))
        if 1 < len(knots) <= _MOST_CATEGORIES:
            splines.append(_Spline(column, centre, scale, knots=knots, is_category=is_category))
    return splines


def _left_out_loss(basis: Floats, sizes: Floats, penalty: float) -> float:
    folds = np.arange(len(sizes)) * _FOLDS // len(sizes)
    loss = 0.0
    for fold in range(_FOLDS):
        out = folds == fold
        loss += _loss(basis[out] @ _fit(basis[~out], sizes[~out], penalty), sizes[out])
    return loss


@np.errstate(over="ignore", invalid="ignore")
def _loss(logs: Floats, sizes: Floats) -> float:
    """Gives the negative log-likelihood of errors from a Laplace distribution with these scales."""
    return float(np.nan_to_num((logs + sizes * np.exp(-logs)).sum(), nan=np.inf))


def _fit(basis: Floats, sizes: Floats, penalty: float) -> Floats:
    """Finds the weights by Fisher's scoring, whose matrix is the same at every step here."""
    ridge = np.append(0.0, np.full(basis.shape[1] - 1, penalty))
    matrix = scipy.linalg.cho_factor(basis.T @ basis + np.diag(ridge))

    def penalised_loss(weights: Floats) -> float:
        return _loss(basis @ weights, sizes) + float(ridge @ weights**2) / 2

    weights = np.zeros(len(ridge))
    for _ in range(_STEPS):
        slope = basis.T @ (1 - sizes * np.exp(-basis @ weights)) + ridge * weights
        step = scipy.linalg.cho_solve(matrix, slope)
        before, after = penalised_loss(weights), penalised_loss(weights - step)
        while after > before:
            step /= 2
            after = penalised_loss(weights - step)
        weights -= step
        if before - after < 1e-3:
            break
    return weights
