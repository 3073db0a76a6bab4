"""Risk: how far off an answer may be, by the members' own account."""

from typing import ClassVar

from demur.arrays import Floats
from demur.bundle.manifest import Manifest
from demur.core.batch import Batch
from demur.core.replies import Reason
from demur.heads.estimate import Estimate
from demur.signals.signal import HeldRow, Signal


class Risk(Signal):
    """The total standard deviation of a number, or the chance that a label is wrong.

    High risk alone makes a hard case, for a person to see, so by default it never abstains.
    """

    name = "risk"
    briefly = "too uncertain"
    meaning = "how unsure they are together"
    shares: ClassVar = {"reduce": 0.8, "human-review": 0.95}
    shares_under_promise: ClassVar = {}
    of_outputs = True

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        return manifest.rule_type.risk_signal == Risk.name

    def measure(self, batch: Batch, estimate: Estimate) -> Floats:
        return estimate.risk

    @classmethod
    def explain(cls, reason: Reason, row: HeldRow) -> str | None:
        return f"The model isn't sure. {row.head.explain_risk(reason, row.prediction)}"
