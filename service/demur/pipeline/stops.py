"""The last word on every prediction: a stale row, a tripped breaker or a halt holds it back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import UNSET

from demur.core.replies import ACTED_ON, BREAKER, HALTED, STALE, Prediction, Reason


@dataclass(frozen=True, slots=True)
class Stopped:
    """The places of a request's rows that must abstain, by the reason."""

    stale: Collection[int] = ()
    breaker: Collection[int] = ()
    halted: Collection[int] = ()

    def __bool__(self) -> bool:
        return bool(self.stale or self.breaker or self.halted)

    def hold_back(self, predictions: Sequence[Prediction]) -> None:
        """Changes them in place. Those that it has held before stay as they are."""
        for row in self.stale:
            _abstain(predictions[row], STALE)
            _take_off_paper(predictions[row])
        for row in self.breaker:
            # The model is in doubt, so a row that was going to a person still does.
            if predictions[row].decision in ACTED_ON:
                _abstain(predictions[row], BREAKER)
        for row in self.halted:
            _abstain(predictions[row], HALTED)


def has_reason(prediction: Prediction, code: str) -> bool:
    return any(reason.code == code for reason in prediction.reasons)


def _abstain(prediction: Prediction, code: str) -> None:
    if has_reason(prediction, code):
        return
    prediction.decision, prediction.size = "abstain", 0.0
    if prediction.direction:
        prediction.direction, prediction.position = 0, 0.0
    prediction.reasons = [Reason(code, "abstain"), *prediction.reasons]


def _take_off_paper(prediction: Prediction) -> None:
    """The fault is the feed's, so the row is no trade by which to judge the model."""
    if prediction.gate_decision:
        prediction.gate_decision = "abstain"
    if prediction.paper_position is not UNSET:
        prediction.paper_position = 0.0
