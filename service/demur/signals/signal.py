"""What every signal offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from demur.arrays import Floats, Ints
from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.core.batch import Batch
from demur.heads.estimate import Estimate, RowEstimate
from demur.inputs.kind import InputKind


class LoneRow(msgspec.Struct, gc=False):
    """What the quick path knows of its one row."""

    batch: Batch
    estimate: RowEstimate
    likeness: Sequence[float]  # by member, if the bundle has that


class Signal(ABC):
    """A number for each row, from 0 up. The higher it is, the less the row is to be trusted.

    A row whose signal isn't finite abstains.

    Attributes:
        name: Its section in gate.toml, and the code of its reasons.
        shares: By decision, the share of rows at or below the threshold that is fitted to them.
        shares_under_promise: The same under a promise, where risk draws the line and the other
            signals only catch the strangest rows.
        file: A file that a bundle must hold to have this signal.
        of_outputs: Says that it has a value for each target, and none if an output is invalid.
        names_features: Says that `blame` names a feature for each of its reasons.
        has_quick_path: Says that `measure_one` works. Otherwise lone rows take the general path.
    """

    name: ClassVar[str]
    shares: ClassVar[dict[str, float]]
    shares_under_promise: ClassVar[dict[str, float]]
    file: ClassVar[str | None] = None
    of_outputs = False
    names_features = False
    has_quick_path = False

    def __init__(self, bundle: Bundle, kind: InputKind) -> None:
        self.input = kind

    @staticmethod
    def applies(manifest: Manifest) -> bool:
        """Says whether a model has this signal."""
        return True

    @abstractmethod
    def measure(self, batch: Batch, estimate: Estimate) -> Floats:
        """Returns (rows, targets) for a signal `of_outputs`, and otherwise (rows, 1)."""

    def measure_one(self, row: LoneRow) -> float:
        """Does for a lone row what `measure` does, without numpy where that is quicker."""
        raise NotImplementedError

    def blame(self, batch: Batch, rows: Ints | list[int], values: Any) -> list[str]:
        """Names a feature for each of the `rows` that this signal holds back, with its value."""
        raise NotImplementedError
