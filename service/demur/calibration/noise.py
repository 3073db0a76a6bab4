"""Learns how a target's noise varies: a smooth curve for each input, added up in logarithms.

The curves are fitted to absolute errors, which heavy tails sway less than squared ones. How smooth
they are is chosen on rows left out, so inputs that say nothing give flat curves.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.stats import rankdata

from demur.arrays import Floats
from demur.bundle.manifest import Curve
from demur.bundle.schema import Schema
from demur.core.maths.anonymity import crowd, rounded, typical, without_extremes
from demur.heads import noise

_MOST_INPUTS, _MOST_CATEGORIES, _MOST_ROWS, _MOST_VALUES = 32, 64, 50_000, 2**24
_KNOTS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_PENALTIES = (1e9, 3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0)
_FOLDS, _STEPS = 5, 50
_BEYOND = 2.0  # how far a curve goes on rising past the rows: to about 7 times their distance


@dataclass(frozen=True)
class _Input:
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
        shape = {"knots": tuple(knots.tolist()), "values": tuple(values.tolist())}
        return Curve(column=self.column, centre=self.centre, scale=self.scale, **shape)


def fitted_curves(table: Floats, errors: Floats, schema: Schema) -> tuple[Curve, ...]:
    """`table` is from `noise.inputs`, with groups together, or by time. The factors average 1."""
    step = -(-len(table) // min(_MOST_ROWS, max(_MOST_VALUES // table.shape[1], 1000)))
    table, sizes = table[::step], abs(errors[::step])
    inputs = _inputs(table, sizes, schema)
    if not (inputs and sizes.any()):
        return ()
    parts = [it.basis(noise.squashed(table[:, it.column], it.centre, it.scale)) for it in inputs]
    basis, sizes = np.hstack(parts), sizes / sizes.mean()
    basis = np.hstack([np.ones((len(basis), 1)), basis - basis.mean(axis=0)])
    penalty = min(_PENALTIES, key=lambda it: _left_out_loss(basis, sizes, it))
    # The variance is the square of the size.
    weights = np.split(
        2 * _fit(basis, sizes, penalty)[1:], np.cumsum([it.shape[1] for it in parts])
    )
    pairs = list(zip(inputs, weights, strict=False))
    level = np.log(noise.factors([it.curve(own, 0.0) for it, own in pairs], table).mean())
    return tuple(it.curve(own, -level / len(pairs)) for it, own in pairs)


def _inputs(table: Floats, sizes: Floats, schema: Schema) -> list[_Input]:
    """Of many, those that go most with the errors' size, in either direction or both."""
    columns = np.flatnonzero(np.ptp(table, axis=0))
    ranks = rankdata(table[:, columns], axis=0) / len(table) - 0.5
    order = rankdata(sizes) - (len(sizes) + 1) / 2
    strength = abs(order @ ranks) + 2 * abs(order @ abs(ranks))
    ids = {at for it in schema.whole_numbers if it.is_id for at in range(it.start, it.stop)}
    found = []
    for column in sorted(columns[np.argsort(-strength)[:_MOST_INPUTS]].tolist()):
        # The curves are stored, so they must not give one row's value away.
        values = without_extremes(table[:, column])
        if not np.ptp(values):
            continue
        centre = typical(values)
        scale = float(np.subtract(*np.quantile(values, [0.75, 0.25])) or values.std())
        if values.min() > 0 and column not in ids:  # such as a volatility: it counts by its log
            centre, scale = 0.0, float(np.quantile(values, 0.01))
        scale = float(rounded(scale, scale))
        squashed = noise.squashed(values, centre, scale)
        knots, counts = np.unique(squashed, return_counts=True)
        if column in ids:
            knots = knots[counts >= crowd(len(values))]
        else:
            knots = np.unique(rounded(np.quantile(squashed, _KNOTS), squashed.std()))
        if 1 < len(knots) <= _MOST_CATEGORIES:
            found.append(_Input(column, centre, scale, knots, column in ids))
    return found


def _left_out_loss(basis: Floats, sizes: Floats, penalty: float) -> float:
    folds, loss = np.arange(len(sizes)) * _FOLDS // len(sizes), 0.0
    for fold in range(_FOLDS):
        out = folds == fold
        loss += _loss(basis[out] @ _fit(basis[~out], sizes[~out], penalty), sizes[out])
    return loss


@np.errstate(over="ignore", invalid="ignore")
def _loss(logs: Floats, sizes: Floats) -> float:
    """The negative log-likelihood of errors from a Laplace distribution with these scales."""
    return float(np.nan_to_num((logs + sizes * np.exp(-logs)).sum(), nan=np.inf))


def _fit(basis: Floats, sizes: Floats, penalty: float) -> Floats:
    """By Fisher's scoring, whose matrix is the same at every step for this loss."""
    ridge = np.append(0.0, np.full(basis.shape[1] - 1, penalty))
    matrix, weights = cho_factor(basis.T @ basis + np.diag(ridge)), np.zeros(len(ridge))

    def total(it: Floats) -> float:
        return _loss(basis @ it, sizes) + float(ridge @ it**2) / 2

    for _ in range(_STEPS):
        slope = basis.T @ (1 - sizes * np.exp(-basis @ weights)) + ridge * weights
        step, before = cho_solve(matrix, slope), total(weights)
        while (after := total(weights - step)) > before:
            step /= 2
        weights -= step
        if before - after < 1e-3:
            break
    return weights
