"""Disagreement: how far the members differ, which more training data could have lessened."""

from typing import ClassVar

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.core.replies import Reason
from demur.heads.estimate import Estimate
from demur.signals.signal import HeldRow, Signal


class Disagreement(Signal):
    """The epistemic standard deviation of a number, or the mutual information of labels."""

    name = "disagreement"
    briefly = "members disagree"
    meaning = "how much the networks differ"
    shares: ClassVar = {"reduce": 0.9, "human-review": 0.97, "abstain": 0.995}
    shares_under_promise: ClassVar = {"reduce": 0.99, "human-review": 0.995, "abstain": 0.998}
    of_outputs = True

    def measure(self, batch: Batch, estimate: Estimate) -> Floats:
        return estimate.disagreement

    @classmethod
    def explain(cls, reason: Reason, row: HeldRow) -> str | None:
        opening = "The model is a panel of separately trained members, and they disagree."
        details = row.head.explain_disagreement(reason, row.prediction, row.members)
        return " ".join([opening, *details])
