"""What trading a return would have made after costs: gated, and in plainer ways."""

import math
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.evaluation.periods import years_of
from demur.heads.edge import Edge, full_positions, net
from demur.offline.independence.measure import measured_gap
from demur.offline.intervals import RESAMPLES, percentiles
from demur.offline.tasks.scoring import Facts
from demur.pipeline.predictor import Assessment, Predictor

_MOST_POINTS, _FEWEST_TIMES = 400, 20


@np.errstate(all="ignore")
def trading(
    predictor: Predictor, found: Assessment, truth: Array, times: Floats, cost: float | None
) -> Facts:
    """`cost` replaces that of a model with an edge in what is charged, and not in its decisions."""
    estimate: Any = found.estimate
    costs, side = estimate.costs[:, 0] if cost is None else cost, np.sign(estimate.mean[:, 0])
    full = full_positions(estimate) if isinstance(predictor.task, Edge) else side
    books = {
        "gated": predictor.gate.sizes(found.matrix, predictor.on_paper(found)) * full,
        "ungated": side,
        "volatility_scaled": side / estimate.risk[:, 0],
        "always_long": np.ones(len(side)),
    }
    distinct, when = np.unique(times, return_inverse=True)
    # Each holds one unit at the average time, so that their profits can be compared.
    profits = {
        name: np.bincount(when, net(it, truth[:, 0], costs)) * len(distinct) / (abs(it).sum() or 1)
        for name, it in books.items()
    }
    fitted, years = predictor.manifest.calibration, years_of(distinct)
    # Only the returns' own overlap shortens the year. Runs of wild days don't.
    overlap = measured_gap(times, truth - estimate.mean, fitted.gap_as_stated if fitted else 0) + 1
    scale = math.sqrt(((len(distinct) - 1) / (years[-1] - years[0]) if years else 1) / overlap)
    resamples = _resamples(len(distinct), overlap)
    figures = {name: _figures(it, scale) for name, it in profits.items()}
    drawn = {
        name: np.array([[*_figures(it[own], scale).values()] for own in resamples]).T
        for name, it in profits.items()
    }

    def figure(value: float, again: Floats) -> Facts:
        return percentiles(value, again if len(distinct) >= _FEWEST_TIMES else [np.nan])._asdict()

    sharpes = {name: (it["sharpe"], drawn[name][1]) for name, it in figures.items()}
    kept = np.unique(np.linspace(0, len(distinct) - 1, _MOST_POINTS).astype(int))
    return {
        "cost": predictor.manifest.edge if cost is None else cost,
        "own_costs": bool(cost is None and np.any(costs != predictor.manifest.edge)),
        "on_paper": predictor.manifest.on_paper,
        "times": len(distinct),
        "yearly": bool(years),
        "books": {
            name: {it: figure(value, drawn[name][at]) for at, (it, value) in enumerate(own.items())}
            for name, own in figures.items()
        },
        "sharpe_gain": {
            name: figure(sharpes["gated"][0] - value, sharpes["gated"][1] - again)
            for name, (value, again) in sharpes.items()
            if name != "gated"
        },
        "curve": {
            "time": np.array(years or distinct)[kept].tolist(),
            **{name: np.cumsum(it)[kept].tolist() for name, it in profits.items()},
        },
    }


def _figures(profits: Floats, scale: float) -> dict[str, float]:
    """Profits add up, and aren't reinvested."""
    total = np.cumsum(profits)
    spread = profits.std(ddof=1) if len(profits) > 1 else math.nan
    return {
        "net_profit": float(total[-1]),
        "sharpe": float(scale * profits.mean() / spread) if profits.any() else 0.0,
        "drawdown": float((np.maximum.accumulate(np.maximum(total, 0)) - total).max()),
    }


def _resamples(count: int, overlap: int) -> list[Array]:
    """The circular block bootstrap, since calm and wild times come in runs."""
    length, random = max(round(count ** (1 / 3)), 2 * overlap), np.random.default_rng(0)
    starts = random.integers(count, size=(RESAMPLES, -(-count // length), 1))
    return [(it + np.arange(length)).ravel()[:count].astype(np.int32) % count for it in starts]
