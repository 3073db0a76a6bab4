"""An answer as the journal stores it, and what it adds to the totals."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from demur.core.answers import Answers
from demur.core.batch import Batch
from demur.core.context import Contexts
from demur.core.pieces import encoded, pieces
from demur.core.replies import DECISIONS, STOPS, Prediction, Reply
from demur.core.results import Stopped
from demur.errors import DemurError, LimitError, NotFoundError, quoted
from demur.inputs.kind import Cells, InputKind
from demur.journal import versions
from demur.journal.stops import WHOLE, InForce
from demur.journal.versions import Version
from demur.pipeline.stale import Sighting

TALLY_COLUMNS = {decision: decision.replace("-", "_") for decision in DECISIONS}

# Of rows and reply, which are written in one piece while SQLite's other writers wait.
MOST_BYTES = 64 * 2**20

REMOVED = msgspec.Raw(b"null")  # in place of the prediction of a row that was erased or pruned

decode_reply = msgspec.json.Decoder(Reply).decode
decode_inputs = msgspec.json.Decoder(list[Cells]).decode
decode_cells = msgspec.json.Decoder(Cells).decode
decode_prediction = msgspec.json.Decoder(Prediction).decode


class _Undecoded(msgspec.Struct):
    predictions: list[msgspec.Raw]


class Entry(msgspec.Struct, gc=False):
    """One request on its way into the journal. Storing it replaces `answers` by the final ones."""

    answers: Answers
    inputs: bytes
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


def stored_inputs(kind: InputKind, batch: Batch, most_bytes: int = MOST_BYTES) -> bytes:
    """Encodes a batch's rows as JSON, in which a gap is null, and a bad row is empty."""
    bad_rows = batch.faults or ()
    if batch.row_count == 1 and not bad_rows:
        return msgspec.json.encode(kind.cells(batch))
    parts, size = [], 0
    for rows in pieces(range(batch.row_count), kind.width):
        if bad_rows:
            good_rows = [row for row in rows if row not in bad_rows]
            good_cells = iter(kind.cells(batch.take(good_rows)) if good_rows else ())
            table = [[] if row in bad_rows else next(good_cells) for row in rows]
        else:
            table = kind.cells(batch.take(slice(rows.start, rows.stop)))
        parts += encoded([table])
        size += len(parts[-1])
        if size > most_bytes:
            raise too_large_to_store(most_bytes)
    return msgspec.json.encode(parts)


def too_large_to_store(most_bytes: int) -> LimitError:
    """Returns the refusal of a request whose entry is too large."""
    return LimitError(
        f"The journal stores at most {most_bytes:,} bytes of one request's rows and reply, which "
        "it keeps as JSON. Send the rows in parts."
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
    return answers.held_back(in_force.rows(contexts, len(answers.predictions), stale))


def under_silence(answers: Answers, silent: bool) -> Answers:
    """Marks the rows of a silent trial, after all stops. They keep their numbers in the journal."""
    return answers.held_back(Stopped(silent=True)) if silent else answers


def with_widening(answers: Answers, widening: float | None) -> Answers:
    """Sizes the intervals by what outcomes have shown. `widening` is None unless they adapt."""
    return answers if widening is None else answers.widened(math.exp(widening))


def counts_of(version: Version, predictions: Sequence[Prediction]) -> dict[str, int]:
    """Returns what these rows add to their version's totals."""
    return {
        "rows": len(predictions),
        "trades": [prediction.gate_decision for prediction in predictions].count("trade"),
        "reviews_open": len(version.cases_among(predictions)),
    }


def sums_of(version: Version, predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Returns what these rows add to the tally of their hour."""
    decisions = [prediction.decision for prediction in predictions]
    valid = [prediction for prediction in predictions if prediction.mean is not None]
    disagreements = list(map(version.head.sent_disagreement, valid))
    sums = {column: decisions.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return sums | {"measured": len(disagreements), "disagreement": float(sum(disagreements))}


def decisions_in(sums: dict[str, Any]) -> list[int]:
    """Picks the count of each decision out of `sums_of`."""
    return [sums[column] for column in TALLY_COLUMNS.values()]


def stops_in(predictions: Sequence[Prediction]) -> Counter[str]:
    """Counts the rows that each kind of stop holds back."""
    reasons = (reason for prediction in predictions for reason in prediction.reasons)
    return Counter(reason.code for reason in reasons if reason.code in STOPS)


def undecoded_rows(reply: bytes) -> list[msgspec.Raw]:
    """Splits a stored reply for `decode_prediction`, since few of its rows may be wanted."""
    return msgspec.json.decode(reply, type=_Undecoded).predictions


def undecoded_inputs(inputs: bytes) -> list[msgspec.Raw]:
    """Splits stored inputs for `decode_cells`, since decoded they take many times the room."""
    return msgspec.json.decode(inputs, type=list[msgspec.Raw])


def remaining(reply: bytes) -> dict[int, Prediction]:
    """Returns a stored reply's predictions by row, without those that were removed."""
    rows = enumerate(undecoded_rows(reply))
    return {row: decode_prediction(stored) for row, stored in rows if stored != REMOVED}


def unknown(model: str, id: str) -> NotFoundError:
    """Returns the error for an id that the journal lacks."""
    return NotFoundError(
        f"The journal has no answer from {quoted(model)} with the id {quoted(id)}."
    )


def removed(id: str, row: int) -> NotFoundError:
    """Returns the error for a row that the journal no longer has."""
    return NotFoundError(f"Row {row} of the answer {quoted(id)} was erased or pruned.")
