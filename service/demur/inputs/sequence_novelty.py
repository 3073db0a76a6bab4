"""The novelty of sequences, and the words in which its reasons say what is strange."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.core.answer_view import times_the_limit
from demur.core.batch import Batch
from demur.core.ragged import StackedSteps, stacked_in_parts
from demur.core.replies import Reason
from demur.inputs.own_novelty import InputNovelty
from demur.inputs.steps import at_step
from demur.inputs.usual_steps import OfWhole, Strangeness, UsualSteps

_OF_WHOLE = {
    OfWhole.LONG: "length (too many steps)",
    OfWhole.SHORT: "length (too few steps)",
    OfWhole.BLANK_STEPS: "steps with no values",
    OfWhole.SPARSE: "too many gaps",
    OfWhole.FROZEN: "repeated steps",
}
_IN_SENTENCES = {
    _OF_WHOLE[OfWhole.LONG]: "It has more steps than they had.",
    _OF_WHOLE[OfWhole.SHORT]: "It has fewer steps than they had.",
    _OF_WHOLE[OfWhole.BLANK_STEPS]: "More of its steps have no value at all.",
    _OF_WHOLE[OfWhole.SPARSE]: "More of its values are missing.",
    _OF_WHOLE[OfWhole.FROZEN]: "One step comes again and again, as if its feed had frozen.",
}
_ONE_VALUE = re.compile(r"(.*) at step (\d+)", re.DOTALL)
_ROUNDING = 1e-6


class Blamed(NamedTuple):
    """The value that a reason names, or with no step, the whole channel."""

    channel: str
    step: int | None


class SequenceNovelty(InputNovelty):
    """The rarest finding in any channel's measured values, in the gaps or in the length."""

    def __init__(self, column: str, channels: Sequence[str], usual: UsualSteps) -> None:
        self._column = column
        self._channels = channels
        self._usual = usual

    def measure(self, batch: Batch) -> Floats:
        return np.concatenate(list(map(self._usual.novelties, self._parts(batch))))

    def blame(self, batch: Batch, novelties: Any) -> list[str | None]:
        # A finding is named if it is rare in itself, or if it gave the novelty.
        is_named = self.measure(batch) >= np.minimum(novelties, 1) - _ROUNDING
        findings = [found for part in self._parts(batch) for found in self._usual.strangest(part)]
        pairs = zip(findings, is_named, strict=True)
        return [self._in_words(found) if named else None for found, named in pairs]

    def flat_deviations(self, rows: Floats) -> Floats:
        """Measures the channels' means, with which a summary starts."""
        usual = self._usual
        with np.errstate(divide="ignore", invalid="ignore"):
            return (rows[:, : len(self._channels)] - usual.middles) / usual.spreads

    def _parts(self, batch: Batch) -> Iterator[StackedSteps]:
        return stacked_in_parts(batch.columns[self._column])

    def _in_words(self, found: Strangeness) -> str:
        if found.channel is None:
            return _OF_WHOLE[OfWhole(found.finding)]
        channel = self._channels[found.channel]
        return channel if found.step is None else at_step(channel, found.step)


def blamed_by(reason: Reason, channels: Sequence[str]) -> Blamed | None:
    """Reads back which of the channels a reason names, if any."""
    if reason.feature in channels:
        return Blamed(str(reason.feature), None)
    match = _ONE_VALUE.fullmatch(reason.feature or "")
    return Blamed(match[1], int(match[2])) if match and match[1] in channels else None


def explanation(reason: Reason, channels: Sequence[str]) -> str:
    """Tells a reviewer why a sequence was held as novel."""
    start = "The sequence is unlike those that the model learned from"
    if reason.threshold:
        start += f", by a measure that is {times_the_limit(reason.value, reason.threshold)}"
    blamed = blamed_by(reason, channels)
    if blamed is None:
        detail = _IN_SENTENCES.get(str(reason.feature), "No single value is to blame.")
    elif blamed.step is None:
        detail = f"What stands out most is that {blamed.channel} is low or missing throughout."
    else:
        detail = f"What stands out most is {reason.feature}."
    return f"{start}. {detail}"
