"""Whether a model that trades a return shows an edge after costs."""

import numpy as np

from demur.arrays import Array, Ints
from demur.calibration.dependence import Dependence
from demur.heads.edge import full_positions, net
from demur.heads.mixtures import Mixture
from demur.offline.intervals import Intervals

_MOST_DOUBT = 0.05


def lack_of_skill(
    estimate: Mixture, truth: Array, rows: Ints, dependence: Dependence, doubt: float
) -> str | None:
    """Why these `rows` show none. Most trades can win while the few that lose take it all."""
    positions, costs = full_positions(estimate)[rows], estimate.costs[rows, 0]
    if not positions.any():
        return (
            "No forecast is larger than the cost, so every row would abstain. Check that --edge, "
            "and any column of costs, is in the target's units."
        )
    intervals, returns = Intervals(dependence.take(rows)), truth[rows, 0]
    positions = positions / abs(positions[positions != 0]).mean()
    profit = intervals.mean(net(positions, returns, costs), min(doubt, _MOST_DOUBT))
    if profit.above(0):
        return None
    each = float(net(positions, returns, costs).sum() / np.count_nonzero(positions))
    how = "which luck could explain" if each > 0 else "which is a loss"
    backwards = intervals.mean(positions * returns).below(0)
    return (
        f"On {len(rows):,} rows, its {np.count_nonzero(positions):,} positions make {each:.3g} "
        f"each after costs, {how}."
    ) + " Its forecasts point the wrong way: check the target's sign." * backwards
