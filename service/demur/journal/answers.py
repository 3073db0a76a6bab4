"""An answer as the journal stores it, and what it adds to the totals."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from demur.core.answers import Answers
from demur.core.context import Contexts
from demur.core.replies import DECISIONS, STOPS, Decision, Prediction
from demur.core.results import Stopped
from demur.errors import DemurError, LimitError, NotFoundError, quoted
from demur.journal import versions
from demur.journal.stops import WHOLE, InForce
from demur.journal.versions import Version
from demur.pipeline.stale import Sighting

TALLY_COLUMNS = {decision: decision.replace("-", "_") for decision in DECISIONS}

# Of rows and reply, which are written in one piece while SQLite's other writers wait.
MOST_BYTES = 64 * 2**20

REMOVED = msgspec.Raw(b"null")  # in place of the JSON of a row that was erased or pruned

decode_prediction = msgspec.json.Decoder(Prediction).decode


class Entry(msgspec.Struct, gc=False):
    """One request on its way into the journal. Storing it replaces `answers` by the final ones."""

    answers: Answers
    inputs: bytes  # as `stored_forms` encodes them
    signals: bytes  # as `stored_signals` encodes them
    contexts: Contexts = ()
    sightings: Sequence[Sighting] = ()
    silent: bool = False
    may_be_retry: bool = True  # unless the server has just made its id


@dataclass
class Stored:
    """What to send for each entry, and the counts of the rows that were new."""

    to_send: list[Answers | DemurError]
    decisions: list[int]  # in the order of DECISIONS
    stops: Counter[str]  # by the reason's code


@dataclass
class Totals:
    """What some rows add to the totals of their version, and to the tally of their hour."""

    counts: dict[str, Any]
    sums: dict[str, Any]

    @property
    def decisions(self) -> list[int]:
        """The count of each decision, in the order of DECISIONS."""
        return [self.sums[column] for column in TALLY_COLUMNS.values()]


def too_large_to_store(most_bytes: int) -> LimitError:
    """Returns the refusal of a request whose entry is too large."""
    return LimitError(
        f"The journal stores at most {most_bytes:,} bytes of one request's rows and reply. "
        "Send the rows in parts."
    )


def circumstances(in_force: InForce, state: versions.Locked, now: float) -> dict[str, Any]:
    """Returns the columns of `answers` that say by whom, when and in what state it was given."""
    version = in_force.version
    return {
        "model": version.model,
        "version_key": version.key,
        "time": now,
        "outcomes_seen": state.outcomes,
        "tripped": WHOLE in in_force.subgroups,
        "widening": state.widening if version.adaptive else None,
    }


def under_stops(
    answers: Answers, in_force: InForce, contexts: Contexts, stale: Collection[int] = ()
) -> Answers:
    """Holds back the stopped rows. Where there are none, it returns the same answers."""
    if not (in_force or stale):
        return answers
    return answers.held_back(in_force.rows(contexts, answers.row_count, stale))


def under_silence(answers: Answers, silent: bool) -> Answers:
    """Marks the rows of a silent trial, after all stops. They keep their numbers in the journal."""
    return answers.held_back(Stopped(silent=True)) if silent else answers


def with_widening(answers: Answers, widening: float | None) -> Answers:
    """Sizes the intervals by what outcomes have shown. `widening` is None unless they adapt."""
    return answers if widening is None else answers.widened(math.exp(widening))


def totals_of(version: Version, group: Sequence[Answers]) -> Totals:
    """Adds up the rows of a group of requests."""
    decisions: list[Decision] = []
    disagreements: list[float] = []
    trades = cases = 0
    for part in _in_few_parts(version, group):
        decisions += part.decisions()
        disagreements += version.head.sent_disagreements(part)
        trades += part.gate_decisions().count("trade")
        cases += len(version.cases_among(part))
    sums = {column: decisions.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return Totals(
        counts={"rows": len(decisions), "trades": trades, "reviews_open": cases},
        sums=sums | {"measured": len(disagreements), "disagreement": float(sum(disagreements))},
    )


def stops_in(version: Version, group: Sequence[Answers]) -> Counter[str]:
    """Counts the rows that each kind of stop holds back."""
    parts = _in_few_parts(version, group)
    return Counter(code for part in parts for _, code in part.reason_codes() if code in STOPS)


def _in_few_parts(version: Version, group: Sequence[Answers]) -> list[Answers]:
    """Pools all the predictions, since lone rows would be slow to count one by one."""
    parts = [answers for answers in group if answers.rendered is None]
    if pooled := [prediction for answers in group for prediction in answers.rendered or ()]:
        parts.append(Answers(version.layout, shared=None, rendered=pooled))
    return parts


def unknown(model: str, id: str) -> NotFoundError:
    """Returns the error for an id that the journal lacks."""
    return NotFoundError(
        f"The journal has no answer from {quoted(model)} with the id {quoted(id)}."
    )


def removed(id: str, row: int) -> NotFoundError:
    """Returns the error for a row that the journal no longer has."""
    return NotFoundError(f"Row {row} of the answer {quoted(id)} was erased or pruned.")
