"""Disagreement: how far the members differ, which more training data could have lessened."""

from operator import attrgetter
from typing import Any, ClassVar

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.heads.estimate import Estimate
from demur.signals.signal import Signal


class Disagreement(Signal):
    """The epistemic standard deviation of a number, or the mutual information of labels."""

    name = "disagreement"
    shares: ClassVar = {"reduce": 0.9, "human-review": 0.97, "abstain": 0.995}
    shares_under_promise: ClassVar = {"reduce": 0.99, "human-review": 0.995, "abstain": 0.998}
    of_outputs = True
    has_quick_path = True

    def measure(self, batch: Batch, estimate: Estimate) -> Floats:
        return estimate.disagreement

    measure_one: Any = attrgetter("estimate.disagreement")
