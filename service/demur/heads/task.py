"""What every task offers. Serving, calibration, evaluation and the breaker all ask it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.core.context import Context, Contexts
from demur.core.replies import Prediction
from demur.core.subgroups import NONE, Numbers

# An outcome: a class, or a number for each target, with None for one that isn't known yet.
Truth: TypeAlias = str | list[float | None]
Tolerance: TypeAlias = Sequence[float] | None
# A batch's fields: numbers and text as arrays, and for `label_set` None or a flag for each label.
Values: TypeAlias = dict[str, Any]

TINY = np.finfo(np.float64).tiny
VARIANCES = ("aleatoric_variance", "epistemic_variance", "total_variance")


@dataclass(slots=True)
class Estimate:
    """What the members say about a batch. An output that its head can't have is NaN."""

    fields_by_member: ClassVar[Collection[str]] = ("members", "strays", "likeness")
    needs_members: ClassVar[bool] = False  # whether its intervals are worked out from those

    members: Floats  # (members, rows, targets or classes)
    mean: Floats
    aleatoric: Floats
    epistemic: Floats
    total: Floats
    disagreement: Floats  # (rows, targets), as is risk
    risk: Floats
    strays: Floats  # (members, rows): how far each is from the mean
    # Whose conformal limits and cuts each row gets.
    subgroups: Numbers = field(default_factory=lambda: NONE, kw_only=True)
    likeness: Floats | None = field(default=None, kw_only=True)  # (members, rows), for novelty

    @property
    def valid(self) -> Bools:
        valid: Bools = np.isfinite(np.add.reduce(self.risk, 1))
        return valid


class RowEstimate(msgspec.Struct, gc=False):
    """The same for a single valid row."""

    prediction: Prediction
    disagreement: float
    risk: float
    strays: list[float]
    likeness: Sequence[float] = ()


class Batch(NamedTuple):
    """What is known of the rows, beside the members' outputs."""

    rows: Floats
    contexts: Contexts = ()
    subgroups: Numbers = NONE


class Hold(NamedTuple):
    """The rows that a task's own rule holds back, whatever the signals say."""

    code: str
    level: int  # an index into DECISIONS
    rows: Bools
    values: Floats
    thresholds: Floats


class Field(NamedTuple):
    kind: type  # float, str or list
    shape: tuple[int, ...] = ()


E = TypeVar("E", bound=Estimate)


class Task(ABC, Generic[E]):
    """A batch's truth is (rows, targets) of numbers, or (rows,) of positions among the classes."""

    name: ClassVar[str]
    heads: ClassVar[Collection[Head]]
    outcome: ClassVar[type]  # float or str
    answer: ClassVar[str]  # the field of a prediction that a caller acts on
    fields: dict[str, Field]  # that it fills in a prediction
    tabled: Sequence[str]  # those fields, in the order of a table
    columns: list[str]  # of that table, in which a field has one for each of its numbers
    classes: Sequence[str] = ()
    temperature: float | None = None
    reasons: Sequence[str] = ()  # the codes of its holds
    paper_hold: str | None = None  # the one of those that leaves readable what it held back
    has_quick_path: bool

    def __init__(self, manifest: Manifest) -> None:
        self.head, self.targets, fitted = manifest.head, manifest.targets, manifest.calibration
        self.coverage = fitted.coverage if fitted else None
        self.interval_method = "conformal" if fitted else None

    @classmethod
    def takes(cls, manifest: Manifest) -> bool:
        return manifest.head in cls.heads

    def by_target(self, *names: str) -> list[str]:
        """The columns of fields that have a value for each target."""
        ends = [f"_{it}" for it in self.targets] if len(self.targets) > 1 else [""]
        return [name + end for name in names for end in ends]

    def blanked(self, prediction: Prediction) -> Prediction:
        for name in self.fields:
            setattr(prediction, name, None)
        return prediction

    def errors(self, estimate: E, truth: Array, tolerance: Tolerance) -> Bools | None:
        """This and the next are None where nothing says what an error is."""
        return self.wrong(self.answers(estimate.mean, estimate.subgroups), truth, tolerance)

    def sent_error(
        self, said: Prediction, truth: Any, tolerance: Tolerance, context: Context, /
    ) -> bool | None:
        wrong = self.wrong(getattr(said, self.answer), truth, tolerance)
        return None if wrong is None else bool(wrong)

    def as_answer(self, truth: Truth) -> Any:
        """In the form of the field `answer`."""
        return shown(truth)

    def holds(self, estimate: E) -> Sequence[Hold]:
        return ()

    def acted(self, estimate: E, decisions: Array, sizes: Floats) -> Values:
        """The fields that depend on the gate's decision."""
        return {}

    def cells(self, prediction: Prediction) -> list[Any]:
        """A valid prediction's values for `columns`."""
        row: list[Any] = []
        for name in self.tabled:
            value, (kind, shape) = in_order(getattr(prediction, name)), self.fields[name]
            if kind is list:
                row.append(joined(value))
            elif len(shape) > 1:
                row += chain(*zip(*value, strict=True))
            else:
                row += value if shape else [value]
        return [int(it) if type(it) is bool else it for it in row]

    @abstractmethod
    def estimate(self, outputs: Array, batch: Batch) -> E:
        """From (members, rows, values). Each member is calibrated first, so variances add up."""

    def estimate_one(self, outputs: list[float]) -> RowEstimate:
        """The quick path, in plain Python: on one row a numpy call costs more than its arithmetic.

        It leaves anything unusual to `estimate`, by NaN, ValueError or OverflowError.
        """
        raise NotImplementedError

    @abstractmethod
    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Array:
        """What a caller acts on, in the form of the truth."""

    @abstractmethod
    def wrong(self, answers: Any, truth: Any, tolerance: Tolerance) -> Bools | None:
        """For a batch or for one row. A target that isn't known counts as right."""

    @abstractmethod
    def conformal_scores(self, estimate: E, truth: Array) -> Floats:
        """The higher a row's score, the wider the interval or set that covers it."""

    @abstractmethod
    def covered(self, estimate: E, truth: Array) -> Bools | None: ...

    @abstractmethod
    def values(self, estimate: E) -> Values:
        """Every field but those that are `acted`, in its `Field`'s shape for each row."""

    @abstractmethod
    def predictions(self, values: Values) -> list[Prediction]:
        """All `trade`, until they are given the gate's decisions."""

    @abstractmethod
    def add_detail(self, prediction: Prediction, estimate: E, row: int) -> None: ...

    @abstractmethod
    def by_member(self, estimate: E) -> dict[str, Floats]:
        """The arrays that a bundle stores, to check itself at every load."""

    @abstractmethod
    def read_outcome(self, value: Any, whole: bool = False) -> Truth:
        """As a caller or a reviewer gives it. Unless it must be `whole`, it may lack targets."""

    @abstractmethod
    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        """This and the next judge a valid prediction as it was sent."""

    @abstractmethod
    def sent_disagreement(self, prediction: Prediction) -> float: ...


def finite_or_nan(outputs: Array) -> Floats:
    values = outputs.astype(np.float64)
    # A log-variance or logit of minus infinity would otherwise pass for certainty.
    values[np.isinf(values)] = np.nan
    return values


def average(values: Floats) -> Floats:
    # np.mean costs several times as much on a few rows.
    total: Floats = np.add.reduce(values)
    return total / float(len(values))


def in_order(values: Any) -> Any:
    """A reply's values, without any names."""
    return list(values.values()) if isinstance(values, dict) else values


def joined(labels: Iterable[str] | None) -> str:
    """A label set in one cell."""
    return "|".join(labels or ())


def shown(values: Any) -> Any:
    """As in a reply: a class, a number or a list of several, with None for any not finite."""
    if isinstance(values, str):
        return values
    numbers = [
        it if math.isfinite(it) else None for it in np.asarray(values, float).ravel().tolist()
    ]
    return numbers[0] if len(numbers) == 1 else numbers
