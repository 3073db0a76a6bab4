"""A return to trade on: the mean gives the direction, and an error is a loss after costs."""

import math
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import COST, Manifest
from demur.core.context import Context, value_in
from demur.core.replies import ABSTAIN, REDUCE, Prediction
from demur.heads.mixtures import Mixture
from demur.heads.regression import Regression
from demur.heads.task import Batch, Field, Hold, Tolerance, Values

NO_EDGE, NO_SKILL, INVALID_COST = "no-edge", "no-skill", "invalid-cost"


def net(positions: Any, returns: Any, costs: Any) -> Floats:
    """A cost is that of opening and closing one unit."""
    return np.asarray(positions * returns - abs(positions) * costs)


def loss_chance(estimate: Mixture) -> Floats:
    chance = estimate.chance_below(estimate.costs - abs(estimate.mean))
    return np.where(estimate.valid[:, None], chance, np.nan)


def full_positions(estimate: Mixture) -> Floats:
    """At a size of 1: Kelly's, which is the expected profit over the variance."""
    gain = np.maximum(abs(estimate.mean) - estimate.costs, 0)
    return np.asarray(np.sign(estimate.mean) * gain / estimate.total)[:, 0]


class Edge(Regression):
    reasons = (NO_EDGE, NO_SKILL, INVALID_COST)

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        assert manifest.edge is not None
        self._cost, self.has_quick_path = manifest.edge, False
        self._unskilled = np.array([bool(fit.why_no_skill) for fit in manifest.fits] or [False])
        own = ["direction", "position"]
        if manifest.on_paper:
            self.paper_hold = NO_SKILL
            own.append("paper_position")
        self.fields |= dict.fromkeys(own, Field(float))
        self.tabled = (*self.tabled, *own)
        self.columns += own

    @classmethod
    def takes(cls, manifest: Manifest) -> bool:
        return manifest.edge is not None

    def cost(self, context: Context) -> float:
        """One that is negative or no number is infinite, so that its row abstains."""
        given = value_in(context, COST)
        try:
            cost = self._cost if given is None else float(given)
        except ValueError:
            return math.inf
        return cost if cost >= 0 else math.inf

    def estimate(self, outputs: Array, batch: Batch) -> Mixture:
        found = super().estimate(outputs, batch)
        costs = list(map(self.cost, batch.contexts)) or [self._cost] * len(found.mean)
        found.costs = np.array(costs)[:, None]
        found.risk[found.total == 0] = np.nan  # its position would be endless
        return found

    def errors(self, estimate: Mixture, truth: Array, tolerance: Tolerance) -> Bools:
        return _loses(estimate.mean, truth, estimate.costs)[:, 0]

    def sent_error(self, said: Prediction, truth: Any, _: Tolerance, context: Context) -> bool:
        return bool(_loses(said.mean, truth[0], self.cost(context)))

    def holds(self, estimate: Mixture) -> list[Hold]:
        gross, costs = abs(estimate.mean[:, 0]), estimate.costs[:, 0]
        known = np.isfinite(costs)
        unskilled = np.broadcast_to(self._unskilled[estimate.subgroups], gross.shape)
        no_number = np.full_like(gross, np.nan)
        return [
            Hold(NO_SKILL, ABSTAIN, unskilled, no_number, no_number),
            Hold(NO_EDGE, ABSTAIN, known & (gross <= costs), gross, costs),
            Hold(INVALID_COST, ABSTAIN, ~known, costs, costs),
        ]

    def acted(self, estimate: Mixture, decisions: Array, sizes: Floats) -> Values:
        full, acts = full_positions(estimate), decisions <= REDUCE
        direction = np.where(full > 0, 1, -1) * acts
        return {"direction": direction, "position": np.where(acts, sizes * full, 0.0)}

    def blanked(self, prediction: Prediction) -> Prediction:
        super().blanked(prediction)
        prediction.direction, prediction.position = 0, 0.0
        if self.paper_hold:
            prediction.paper_position = 0.0
        return prediction


def _loses(mean: Any, truth: Any, costs: Any) -> Bools:
    return net(np.where(mean < 0, -1, 1), truth, costs) < 0
