"""What a head makes of the members' outputs, and the arithmetic that every head uses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.context import Contexts
from demur.core.replies import Prediction
from demur.core.subgroups import NONE, Numbers

TINY = np.finfo(np.float64).tiny
_FEW_OUTPUTS = 32  # of one member, for one row


class RowFacts(NamedTuple):
    """What a head and a rule may know of the rows, beside the members' outputs."""

    features: Callable[[], Floats]  # makes a table with its gaps filled, which few models need
    contexts: Contexts = ()
    subgroups: Numbers = NONE


@dataclass(slots=True)
class Estimate:
    """What the members say about a batch. An output that its head can't have is NaN."""

    # The fields whose first axis is the members. All others have the rows first.
    fields_by_member: ClassVar[Collection[str]] = ("members", "strays", "likeness")
    needs_members: ClassVar[bool] = False  # whether its intervals are worked out from those

    members: Floats  # (members, rows, targets or classes)
    mean: Floats
    aleatoric: Floats
    epistemic: Floats
    total: Floats
    disagreement: Floats  # (rows, targets)
    risk: Floats  # (rows, targets)
    strays: Floats  # (members, rows): how far each member is from the mean
    # Says whose conformal limits and cuts each row gets.
    subgroups: Numbers = field(default_factory=lambda: NONE, kw_only=True)
    # The numbers that the rule read from each row's context, by their key. Each is (rows, 1).
    amounts: dict[str, Floats] = field(default_factory=dict, kw_only=True)
    likeness: Floats | None = field(default=None, kw_only=True)  # (members, rows), for novelty
    # Once novelty is measured, its two parts: that of the rows' own values, and that of `likeness`.
    own_novelty: Floats | None = field(default=None, kw_only=True)
    members_novelty: Floats | None = field(default=None, kw_only=True)

    @property
    def valid(self) -> Bools:
        """Which rows have a valid output from every member."""
        valid: Bools = np.isfinite(np.add.reduce(self.risk, 1))
        return valid


class RowEstimate(msgspec.Struct, gc=False):
    """What the members say about one valid row, on the quick path."""

    prediction: Prediction
    signals: dict[str, float]  # those that the head works out anyway: disagreement and risk
    strays: list[float]


class Answerer(Protocol):
    """A rule's way from an estimate's mean to what a caller acts on."""

    def __call__(self, mean: Floats, subgroups: Numbers = ...) -> Array: ...


def finite_or_nan(outputs: Array) -> Floats:
    """Copies the outputs as float64, with NaN for each infinity."""
    if outputs.ndim == 3 and outputs.shape[2] <= _FEW_OUTPUTS:
        # numpy is slow along a short axis, so each output's rows are laid side by side in memory.
        values = outputs.transpose(2, 0, 1).astype(np.float64, "C").transpose(1, 2, 0)
    else:
        values = outputs.astype(np.float64)
    # A log-variance or logit of minus infinity would otherwise pass for certainty.
    values[np.isinf(values)] = np.nan
    return values


def average(values: Floats) -> Floats:
    """Averages over the members. np.mean costs several times as much on a few rows."""
    total: Floats = np.add.reduce(values)
    return total / float(len(values))
