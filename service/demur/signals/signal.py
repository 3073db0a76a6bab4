"""What every signal offers, and those that are read straight off the task's estimate."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from msgspec import UNSET

from demur.arrays import Floats, Ints
from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.heads.estimate import Estimate, RowEstimate


class Signal(ABC):
    """A number for each row, from 0 up. The higher it is, the less the row is to be trusted."""

    name: ClassVar[str]
    # By decision, the share of rows at or below the threshold that export or calibration fits.
    shares: ClassVar[dict[str, float]]
    # Under a promise, risk draws the line, and the other signals only catch the strangest rows.
    shares_under_promise: ClassVar[dict[str, float]]
    file: ClassVar[str | None] = None  # that a bundle must hold
    of_outputs = False  # then it has a value for each target, and none if an output is invalid
    has_quick_path = False

    def __init__(self, bundle: Bundle) -> None:
        self.schema = bundle.manifest.input_schema

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        return True

    @abstractmethod
    def measure(self, rows: Floats, estimate: Estimate) -> Floats:
        """(rows, targets) or (rows, 1)."""

    def measure_one(self, row: Floats, estimate: RowEstimate) -> float:
        raise NotImplementedError

    def blame(self, rows: Floats, fired: Ints | list[int], values: Any) -> list[Any]:
        """The feature to name in the reason of each row that `fired`, with one of the `values`."""
        return [UNSET] * len(fired)


class _Estimated(Signal):
    of_outputs = has_quick_path = True

    def measure(self, rows: Floats, estimate: Estimate | RowEstimate) -> Any:
        return getattr(estimate, self.name)

    measure_one = measure  # type: ignore[assignment]


class Disagreement(_Estimated):
    name = "disagreement"
    shares: ClassVar = {"reduce": 0.9, "human-review": 0.97, "abstain": 0.995}
    shares_under_promise: ClassVar = {"reduce": 0.99, "human-review": 0.995, "abstain": 0.998}


class Risk(_Estimated):
    """High risk alone is a hard case, for a person to see, so by default it never abstains."""

    name = "risk"
    shares: ClassVar = {"reduce": 0.8, "human-review": 0.95}
    shares_under_promise: ClassVar = {}

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        return manifest.rule_type.risk_signal == Risk.name


class LossChance(Signal):
    """A thin edge is no case for a person, so the rule sets this signal's thresholds."""

    name, of_outputs = "loss_chance", True
    shares: ClassVar = {}
    shares_under_promise: ClassVar = {}

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._rule = bundle.manifest.make_task().rule

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        return manifest.rule_type.risk_signal == LossChance.name

    def measure(self, rows: Floats, estimate: Any) -> Floats:
        return self._rule.risk(estimate)
