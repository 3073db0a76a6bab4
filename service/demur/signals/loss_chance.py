"""The chance that a trade loses after costs, which stands in place of risk for an edge."""

from typing import Any, ClassVar

from demur.arrays import Floats
from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.core.batch import Batch
from demur.inputs.kind import InputKind
from demur.signals.signal import Signal


class LossChance(Signal):
    """A thin edge is no case for a person, so the rule sets this signal's thresholds."""

    name = "loss_chance"
    briefly = "may lose"
    meaning = "how likely a position is to lose"
    shares: ClassVar = {}
    shares_under_promise: ClassVar = {}
    of_outputs = True

    def __init__(self, bundle: Bundle, kind: InputKind) -> None:
        super().__init__(bundle, kind)
        self._rule = bundle.manifest.make_task().rule

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        return manifest.rule_type.risk_signal == LossChance.name

    def measure(self, batch: Batch, estimate: Any) -> Floats:
        return self._rule.risk(estimate)
