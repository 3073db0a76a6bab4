"""What every signal offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.core.answer_view import times_the_limit
from demur.core.batch import Batch
from demur.core.replies import Prediction, Reason
from demur.heads.estimate import Estimate
from demur.heads.head import Head, Members
from demur.inputs.kind import InputKind


class LoneRow(msgspec.Struct, gc=False):
    """What the quick path knows of its one row."""

    batch: Batch
    outputs: Array  # the members' own, as (members, 1, values)
    likeness: Sequence[float]  # by member, if the bundle has that
    estimate_of: Callable[[Batch, Array], Estimate]  # the general path's way to an estimate


class HeldRow(NamedTuple):
    """What is known of a row that is being explained to a reviewer."""

    prediction: Prediction
    members: Members
    head: Head[Any]
    kind: InputKind


class Signal(ABC):
    """A number for each row, from 0 up. The higher it is, the less the row is to be trusted.

    A row whose signal isn't finite abstains.

    Attributes:
        name: Its section in gate.toml, and the code of its reasons.
        briefly: A few words for its reasons, in the list of cases on the review page.
        meaning: What it measures, to follow "The gate watches" in the report.
        shares: By decision, the share of rows at or below the threshold that is fitted to them.
        shares_under_promise: The same under a promise, where risk draws the line and the other
            signals only catch the strangest rows.
        file: A file that a bundle must hold to have this signal.
        of_outputs: Says that it has a value for each target, and none if an output is invalid.
        names_features: Says that `blame` names a feature for each of its reasons.
    """

    name: ClassVar[str]
    briefly: ClassVar[str]
    meaning: ClassVar[str]
    shares: ClassVar[dict[str, float]]
    shares_under_promise: ClassVar[dict[str, float]]
    file: ClassVar[str | None] = None
    of_outputs = False
    names_features = False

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
        """Measures a lone row with one target. A signal may override it with a quicker way."""
        with np.errstate(all="ignore"):
            estimate = row.estimate_of(row.batch, row.outputs)
            return float(self.measure(row.batch, estimate).item())

    def guessed(self, values: Floats, estimate: Estimate) -> Floats:
        """Gives that part of the values which a student can only guess, and so may get wrong."""
        return values

    def guessed_of_one(self, value: float, likeness: Sequence[float]) -> float:
        """Does the same on the quick path."""
        return value

    def blame(self, batch: Batch, rows: Ints | list[int], values: Any) -> list[str]:
        """Names a feature for each of the `rows` that this signal holds back, with its value."""
        raise NotImplementedError

    @classmethod
    def explain(cls, reason: Reason, row: HeldRow) -> str | None:
        """Tells a reviewer what one of its reasons means. With None, the page has the words."""
        if not reason.threshold:
            return f"The case was held as “{cls.briefly}”."
        extent = times_the_limit(reason.value, reason.threshold)
        return f"The case was held as “{cls.briefly}”, by a measure that is {extent}."
