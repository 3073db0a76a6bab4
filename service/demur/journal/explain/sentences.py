"""Says in plain words what a stored row was told, why, and how it turned out."""

from demur.core.answer_view import number, times_the_limit
from demur.core.records import Subgroup
from demur.core.replies import (
    ACTED_ON,
    BREAKER,
    DRAWDOWN,
    HALTED,
    INVALID_ROW,
    NEEDS_EDGE,
    POSITION_LIMIT,
    SILENT,
    STALE,
    STOPS,
    STUDENT,
    Prediction,
    Reason,
)
from demur.core.words import Words
from demur.heads.fields import Truth
from demur.journal.versions import Version
from demur.pipeline.gate import INVALID_OUTPUT, NO_GATE, NO_PROMISE
from demur.signals import SIGNALS
from demur.signals.signal import HeldRow

_PLAIN = {
    HALTED: "A person had halted the model for this row.",
    BREAKER: "The breaker had stopped such rows, on the evidence of earlier outcomes.",
    STALE: "The inputs repeat those of an earlier row under a later time, as from a frozen feed.",
    SILENT: "The model was in a silent trial, so the caller got no label or number.",
    DRAWDOWN: "The model's profit had fallen from its peak by as much as its limit allows.",
    NEEDS_EDGE: "The model has limits on money, which this version can't keep without an edge.",
    NO_GATE: "The model has no thresholds, so a person sees every row.",
    INVALID_OUTPUT: "A member of the model gave an output that is no valid number.",
}


def headline(version: Version, prediction: Prediction) -> str:
    """Says what the caller was told, and what the gate had said if a stop changed that."""
    words = Words(version.manifest.words)
    sentences = [f"It was answered {_told(version, prediction)}."]
    by_gate = prediction.before_stops
    is_stopped = any(reason.code in STOPS for reason in prediction.reasons)
    if is_stopped and by_gate != prediction.decision:
        sentences.append(f"The gate alone would have said “{words[by_gate]}”.")
    return " ".join(sentences)


def but_retried(version: Version, prediction: Prediction) -> str:
    """Follows the headline of a row whose retry got another answer."""
    return (
        f"But when the caller asked again, it got {_told(version, prediction)}, and it may never "
        "have seen the first answer."
    )


def answer(version: Version, prediction: Prediction) -> str:
    """Gives the model's own answer to a valid row."""
    paragraphs = version.head.answer_view(prediction, None).paragraphs
    sentences = [f"{paragraph.text.removesuffix('.')}." for paragraph in paragraphs]
    if prediction.answered_by == STUDENT:
        sentences.append("The student gave this answer, and the members weren't asked.")
    return " ".join(sentences)


def retried(version: Version, prediction: Prediction, count: int) -> str:
    """Says what some retries got."""
    retries = "A retry" if count == 1 else f"{count:,} retries"
    return f"{retries} got {_told(version, prediction)}."


def in_shadow(shadow: Version, prediction: Prediction) -> str:
    """Says what a challenger's gate made of the same row."""
    sentence = f"In the shadow, version {shadow.version} said {_told(shadow, prediction)}."
    return sentence if prediction.mean is None else f"{sentence} {answer(shadow, prediction)}"


def _told(version: Version, prediction: Prediction) -> str:
    """Names a decision, with how much there was to act on."""
    decision = f"“{Words(version.manifest.words)[prediction.decision]}”"
    if prediction.decision not in ACTED_ON:
        return decision
    if prediction.position:
        return f"{decision}, with a position of {number(prediction.position)}"
    if prediction.size < 1:
        return f"{decision}, at a size of {number(prediction.size, 2)}"
    return decision


def why(version: Version, prediction: Prediction, subgroup: Subgroup | None) -> list[str]:
    """Gives a sentence or two for each of a row's reasons, in their order."""
    if not prediction.reasons:
        return ["Every signal was within its thresholds, and nothing else held it back."]
    return [_reason(version, prediction, reason, subgroup) for reason in prediction.reasons]


def _reason(
    version: Version, prediction: Prediction, reason: Reason, subgroup: Subgroup | None
) -> str:
    if reason.code in _PLAIN:
        return _PLAIN[reason.code]
    if reason.code == INVALID_ROW:
        where = f" in {reason.feature}" if reason.feature else ""
        return f"The row was faulty{where}, so the model couldn't answer it."
    if reason.code == POSITION_LIMIT:
        chosen, limit = number(reason.value or 0), number(reason.threshold or 0)
        return f"The gate chose a position of size {chosen}, which was cut to the limit of {limit}."
    if reason.code == NO_PROMISE:
        return _no_promise(version.manifest.by, subgroup)
    explanation = version.explain(reason, subgroup)
    if explanation is None and reason.code in SIGNALS:
        row = HeldRow(prediction, prediction.members or None, head=version.head, kind=version.input)
        explanation = SIGNALS[reason.code].explain(reason, row) or _unusual_inputs(reason)
    return explanation or f"It was held for the reason “{reason.code}”."


def _no_promise(by: str | None, subgroup: Subgroup | None) -> str:
    if subgroup is None:
        return f"The model's promise depends on the {by}, and the row names none that it knows."
    return f"The model hasn't been shown to be reliable for the {by} “{subgroup.name}”."


def _unusual_inputs(reason: Reason) -> str:
    sentence = "The inputs are unlike those that the model learned from"
    if reason.threshold:
        extent = times_the_limit(reason.value, reason.threshold)
        sentence += f": their distance from a typical row is {extent}"
    if reason.feature:
        sentence += f". What stands out most is {reason.feature}"
    return f"{sentence}."


def outcome(
    version: Version, prediction: Prediction, truth: Truth, wrong: bool | None, profit: float | None
) -> str:
    """Says what a row turned out to be, and whether the model's answer was an error."""
    sentences = [f"It turned out to be {_truth(version, truth)}."]
    if wrong is not None:
        judgement = "an error" if wrong else "no error"
        if prediction.decision in ACTED_ON:
            sentences.append(f"The answer was {judgement}.")
        else:
            sentences.append(f"Had it been acted on, the answer would have been {judgement}.")
    if profit:
        made = "made" if profit > 0 else "lost"
        sentences.append(f"Its position {made} {number(abs(profit))} after costs.")
    return " ".join(sentences)


def _truth(version: Version, truth: Truth) -> str:
    if isinstance(truth, str):
        return f"“{truth}”"
    by_target = zip(version.manifest.targets, truth, strict=True)
    return ", ".join(
        f"{target} = {number(value, 7)}" for target, value in by_target if value is not None
    )
