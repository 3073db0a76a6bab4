"""What a prediction looks like, in Python and as JSON.

A field that doesn't apply to the model, or wasn't asked for, is `msgspec.UNSET`, which is false
and is left out of the JSON.
"""

import os
import sys
import time
from typing import Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import UNSET, UnsetType

from demur.core.pieces import encoded, pieces

Decision: TypeAlias = Literal["trade", "reduce", "human-review", "abstain"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
TRADE, REDUCE, REVIEW, ABSTAIN = range(4)
ACTED_ON = DECISIONS[:REVIEW]
STOPS = STALE, BREAKER, HALTED = "stale", "breaker", "halted"  # reasons that follow the gate
ByTarget: TypeAlias = float | list[float] | None
ByName: TypeAlias = ByTarget | dict[str, float]  # of a class or a finding

_FEW_ROWS, _VALUES_AT_ONCE, _VALUES_IN_A_ROW = 16, 2**14, 32


class Reason(msgspec.Struct, gc=False):
    """A signal that fired, or another cause, such as `invalid-row`, `no-promise` or `breaker`."""

    code: str
    decision: Decision
    value: float | None = None
    threshold: float | None = None
    feature: str | UnsetType = UNSET
    target: str | UnsetType = UNSET


class Prediction(msgspec.Struct, gc=False):
    """One row's answer. Its numbers are null when a member's output was invalid."""

    mean: ByName
    aleatoric_variance: ByName
    epistemic_variance: ByName
    total_variance: ByName
    decision: Decision
    size: float
    reasons: list[Reason]
    interval: list[float | list[float | None] | None] | UnsetType | None = UNSET
    label: str | UnsetType | None = UNSET
    label_set: list[str] | UnsetType | None = UNSET
    entropy: float | UnsetType | None = UNSET
    mutual_information: float | dict[str, float] | UnsetType | None = UNSET
    direction: int | UnsetType = UNSET
    position: float | UnsetType = UNSET
    members: list[dict[str, Any]] | UnsetType = UNSET
    signals: dict[str, ByTarget] | UnsetType = UNSET
    imputed: list[str] | UnsetType = UNSET
    covariance: list[list[float]] | UnsetType | None = UNSET
    kl_disagreement: float | UnsetType | None = UNSET
    variation_ratio: float | UnsetType | None = UNSET
    gate_decision: Decision | UnsetType = UNSET
    labels: dict[str, bool] | UnsetType | None = UNSET
    paper_position: float | UnsetType = UNSET


class Reply(msgspec.Struct, gc=False):
    """Predictions in the order of the rows."""

    id: str
    model: str
    version: str
    coverage: float | None
    interval_method: str | None
    predictions: list[Prediction]

    def to_dict(self) -> dict[str, Any]:
        """The same as the HTTP reply's JSON."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Fault(msgspec.Struct):
    """An error. Its text says what, where and what to do, and `id` finds it in the server's log."""

    error: str
    code: str
    row: int | None = None
    feature: str | None = None
    id: str | None = None


def as_json(reply: Reply) -> bytes:
    predictions = reply.predictions
    if len(predictions) > _FEW_ROWS:
        values = _values_in_a_row(predictions)
        if len(predictions) * values > _VALUES_AT_ONCE:
            reply = msgspec.structs.replace(reply, predictions=encoded(pieces(predictions, values)))
    return msgspec.json.encode(reply)


def _values_in_a_row(predictions: list[Prediction]) -> int:
    """Roughly. It grows with the classes or targets, and with detail, the members too."""
    for prediction in predictions:
        if prediction.mean is not None:
            width = len(prediction.mean) if isinstance(prediction.mean, list | dict) else 1
            return max(width * (1 + len(prediction.members or ())), _VALUES_IN_A_ROW)
    return _VALUES_IN_A_ROW


_ENDINGS: list[str] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_ENDINGS.clear)


def new_id() -> str:
    """It starts with the time, so that a journal's index grows at one end."""
    try:
        ending = _ENDINGS.pop()
    except IndexError:
        # Many at once, since a system call for each is a twentieth of a small request's cost.
        ending, *others = os.urandom(10 * 256).hex(" ", 10).split()
        _ENDINGS.extend(others)
    return f"{time.time_ns() // 1_000_000:012x}{ending}"
