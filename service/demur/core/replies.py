"""What a reply looks like to a caller, in Python and as JSON. It needs no numpy."""

from typing import Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import UNSET, UnsetType

Decision: TypeAlias = Literal["trade", "reduce", "human-review", "abstain"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
TRADE, REDUCE, REVIEW, ABSTAIN = range(4)
ACTED_ON = DECISIONS[:REVIEW]

# The codes of the reasons that don't come from the gate.
INVALID_ROW = "invalid-row"
STALE = "stale"
BREAKER = "breaker"
HALTED = "halted"
SILENT = "silent"
DRAWDOWN = "drawdown"
NEEDS_EDGE = "needs-edge"  # to keep the limits of its model
POSITION_LIMIT = "position-limit"  # which cuts a position, and leaves the decision as it is
STOPS = (STALE, BREAKER, HALTED, SILENT, DRAWDOWN, NEEDS_EDGE, POSITION_LIMIT)

# The field that says who answered a row of a compressed version, and its two values.
ANSWERED_BY, MEMBERS, STUDENT = "answered_by", "members", "student"

# The fields that a prediction has only if its caller asks for detail.
DETAIL_FIELDS = (
    "members",
    "signals",
    "imputed",
    "covariance",
    "kl_disagreement",
    "variation_ratio",
)

ByTarget: TypeAlias = float | list[float] | None
ByName: TypeAlias = ByTarget | dict[str, float]  # of a class or a finding


class Reason(msgspec.Struct, gc=False):
    """Why a row is held back.

    Attributes:
        code: A signal that fired, or another cause, such as `invalid-row` or `breaker`.
        decision: What this reason alone asks for. The row gets the most cautious of its reasons.
        value: The signal's value, if it has a finite one.
        threshold: The threshold that the value passed.
        feature: The feature that is most to blame, where one can be named.
        target: The target that the signal is about, if the model has several.
    """

    code: str
    decision: Decision
    value: float | None = None
    threshold: float | None = None
    feature: str | UnsetType = UNSET
    target: str | UnsetType = UNSET


class Prediction(msgspec.Struct, gc=False):
    """One row's answer, with the fields of the HTTP reply.

    Its numbers are None when the row or a member's output was invalid. A field that doesn't apply
    to the model, or that wasn't asked for, is `msgspec.UNSET`, which is false.
    """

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
    median: ByTarget | UnsetType = UNSET
    quantiles: dict[str, ByTarget] | UnsetType | None = UNSET
    answered_by: str | UnsetType | None = UNSET

    def has_reason(self, code: str) -> bool:
        """Says whether one of the row's reasons has this code."""
        return any(reason.code == code for reason in self.reasons)

    @property
    def before_stops(self) -> Decision:
        """The gate's own decision, for a row that was stored or that no stop has touched."""
        return self.gate_decision or self.decision

    @property
    def decision_aloud(self) -> Decision:
        """The decision of a stored row, as it would have been sent with no silent trial."""
        if not self.has_reason(SILENT):
            return self.decision
        asked_for = [reason.decision for reason in self.reasons if reason.code != SILENT]
        return max(asked_for, key=DECISIONS.index, default=DECISIONS[TRADE])

    @property
    def gate_size(self) -> float:
        """The `size` that the gate gave, which a stop sets to 0 and the reasons still tell."""
        if self.before_stops not in ACTED_ON:
            return 0.0
        ratios = [
            (reason.threshold or 0.0) / reason.value
            for reason in self.reasons
            if reason.decision == "reduce" and reason.value
        ]
        return min(ratios, default=1.0) ** 2


class Reply(msgspec.Struct, gc=False):
    """A model's answer to a request.

    Attributes:
        id: The caller's id for the request, or else a new one.
        model: The model's name.
        version: The version that answered.
        coverage: The share of true answers that the intervals or label sets are meant to hold.
        interval_method: How those were sized.
        predictions: One for each row, in the order of the rows.
    """

    id: str
    model: str
    version: str
    coverage: float | None
    interval_method: str | None
    predictions: list[Prediction]

    def to_dict(self) -> dict[str, Any]:
        """Returns what the HTTP reply's JSON holds."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Fault(msgspec.Struct):
    """An error. Its text says what, where and what to do, and `id` finds it in the server's log."""

    error: str
    code: str
    row: int | None = None
    feature: str | None = None
    id: str | None = None
