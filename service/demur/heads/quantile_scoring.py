"""How a head of quantiles is scored. Each estimate is a `QuantileMixture`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths.intervals import Intervals
from demur.core.maths.quantile_curves import normal_scores, pinball_losses
from demur.errors import quoted
from demur.heads.regression_scoring import COVERAGES, RegressionScoring
from demur.heads.scoring import Facts, KnownAnswers, curve_ends

_SURE = 3.0  # standard errors
# In the target's standard deviations. Members never hit a value that many rows share, such as 0.
_AS_GOOD_AS_EQUAL = 0.05


class QuantileScoring(RegressionScoring):
    """Scores the quantiles that are served. The constant answer is the rows' own quantiles.

    It gives no NLL or CRPS, since those would mostly judge the curve between the quantiles.
    """

    def by_row(self, estimate: Any, truth: Array) -> dict[str, Array]:
        low, high = self.head.interval(estimate)
        losses = pinball_losses(truth, self.head.quantiles(estimate), self.head.levels)
        return {
            "rmse": self.squared_errors(estimate, truth),
            "pinball": losses.mean(axis=-1),
            "coverage": self.head.covered(estimate, truth),
            "width": high - low,
        }

    def baselines(self, truth: Array) -> dict[str, Floats]:
        quantiles = np.quantile(truth, self.head.levels, axis=0).T
        low, high = np.quantile(truth, self.head.settings.interval_levels, axis=0)
        return {
            "rmse": truth.var(axis=0),
            "pinball": pinball_losses(truth, quantiles, self.head.levels).mean(axis=(0, 2)),
            "coverage": ((low <= truth) & (truth <= high)).mean(axis=0),
            "width": high - low,
        }

    def calibration_curve(
        self, estimates: Sequence[Any], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        """Reads the central interval of each coverage off the curve that is served."""
        within = []
        for reach in normal_scores(0.5 + COVERAGES / 2):
            ends = np.array([self.head.served_at(one, np.r_[-reach, reach]) for one in estimates])
            within.append(((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=(0, 2)))
        curve = {"claimed": COVERAGES.tolist(), "observed": [float(rows.mean()) for rows in within]}
        if intervals:
            curve |= curve_ends([intervals.share(rows) for rows in within])
        return curve

    def misplaced(
        self, estimate: Any, data: KnownAnswers, worth: float, leeway: float
    ) -> str | None:
        """Says if a level's share of outcomes below it is one that no calibration could mend.

        Quantiles that are too narrow or too wide can be mended. They give a level any share from
        its own end up to a half, and they never take it past a half.
        """
        levels = np.union1d(self.head.levels, [0.5])
        quantiles = self.head.curves.at(estimate.quantiles, normal_scores(levels))
        excess = data.truth[..., None] - quantiles
        near = _AS_GOOD_AS_EQUAL * data.truth.std(axis=0)[:, None]
        below, above = (excess < -near).mean(axis=0), (excess > near).mean(axis=0)
        wrong_side = np.maximum(below * (levels <= 0.5), above * (levels >= 0.5))
        target = int(wrong_side.max(axis=1).argmax())
        if wrong_side.max() <= 0.5 + leeway + _SURE * 0.5 / np.sqrt(worth * len(excess)):
            return None
        return (
            f"In {data.name}, the quantiles of {quoted(self.head.targets[target])} are far from "
            f"their levels. {_shares_in_words(levels, (excess[:, target] < 0).mean(axis=0))}. "
            "Check the target, and at export `levels=`, any `levels_axis=`, and the scalers."
        )


def _shares_in_words(levels: Floats, shares: Floats) -> str:
    """Tells of the lowest level, the median and the highest."""
    places = sorted({0, int(levels.searchsorted(0.5)), len(levels) - 1})
    parts = [f"{shares[place]:.0%} at the level {levels[place]:g}" for place in places]
    return f"The share of outcomes below them is {', '.join(parts)}"
