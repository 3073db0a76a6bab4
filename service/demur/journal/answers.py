"""An answer as the journal stores it, and what it adds to the totals."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from demur.arrays import Floats
from demur.core.context import Contexts
from demur.core.pieces import encoded, pieces
from demur.core.replies import DECISIONS, STOPS, Prediction, Reply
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


@dataclass(slots=True)
class Answer:
    reply: Reply
    inputs: bytes
    contexts: Contexts = ()
    sightings: Sequence[Sighting] = ()


@dataclass
class Stored:
    """What to send for each answer, and the decisions among those that were new."""

    results: list[Reply | DemurError]
    decisions: list[int]
    stops: Counter[str]  # rows, by the reason


def stored_inputs(
    kind: InputKind,
    rows: Floats,
    given: Sequence[Any],
    bad: Collection[int] = (),
    most_bytes: int = MOST_BYTES,
) -> bytes:
    """JSON, in which a gap is null, and a `bad` row is empty."""
    if len(rows) == 1 and not bad:
        return msgspec.json.encode(kind.cells(rows, given))

    def cells(some: range) -> list[Cells]:
        table = kind.cells(rows[some.start : some.stop], given[some.start : some.stop])
        return (
            [it * (row not in bad) for row, it in zip(some, table, strict=True)] if bad else table
        )

    parts, size = [], 0
    for some in pieces(range(len(rows)), kind.width):
        parts += encoded([cells(some)])
        size += len(parts[-1])
        if size > most_bytes:
            raise too_large_to_store(most_bytes)
    return msgspec.json.encode(parts)


def too_large_to_store(most_bytes: int) -> LimitError:
    return LimitError(
        f"The journal stores at most {most_bytes:,} bytes of one request's rows and reply, which "
        "it keeps as JSON. Send the rows in parts."
    )


def circumstances(in_force: InForce, state: versions.Locked, now: float) -> dict[str, Any]:
    """The columns of `answers` that say by whom, when and in what state it was given."""
    version = in_force.version
    return {
        "model": version.model,
        "version_key": version.key,
        "time": now,
        "outcomes_seen": state.outcomes,
        "tripped": WHOLE in in_force.subgroups,
        "widening": state.widening if version.adaptive else None,
    }


def note_gate_decisions(predictions: Sequence[Prediction]) -> None:
    """Before any stop has its say."""
    for prediction in predictions:
        prediction.gate_decision = prediction.gate_decision or prediction.decision


def hold_back(reply: Reply, in_force: InForce, own: Contexts, stale: Collection[int] = ()) -> bool:
    """Says whether any row is stopped."""
    stopped = in_force.rows(own, len(reply.predictions), stale)
    stopped.hold_back(reply.predictions)
    return bool(stopped)


def counts_of(version: Version, said: Sequence[Prediction]) -> dict[str, int]:
    decided = [prediction.decision for prediction in said]
    return {
        "rows": len(said),
        "trades": [prediction.gate_decision for prediction in said].count("trade"),
        "reviews_open": sum(map(decided.count, version.for_a_person)),
    }


def sums_of(version: Version, said: list[Prediction]) -> dict[str, Any]:
    signals = [version.task.sent_disagreement(one) for one in said if one.mean is not None]
    decided = [one.decision for one in said]
    sums = {column: decided.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return sums | {"measured": len(signals), "disagreement": float(sum(signals))}


def decisions_in(sums: dict[str, Any]) -> list[int]:
    return [sums[column] for column in TALLY_COLUMNS.values()]


def stops_in(predictions: Sequence[Prediction]) -> Counter[str]:
    return Counter(why.code for said in predictions for why in said.reasons if why.code in STOPS)


def undecoded_rows(reply: bytes) -> list[msgspec.Raw]:
    """For `decode_prediction`. A reply may hold thousands, of which few are wanted."""
    return msgspec.json.decode(reply, type=_Undecoded).predictions


def undecoded_inputs(inputs: bytes) -> list[msgspec.Raw]:
    """For `decode_cells`. All at once, they would take many times the room of their JSON."""
    return msgspec.json.decode(inputs, type=list[msgspec.Raw])


def remaining(reply: bytes) -> dict[int, Prediction]:
    """By row, those that weren't removed."""
    rows = enumerate(undecoded_rows(reply))
    return {row: decode_prediction(it) for row, it in rows if it != REMOVED}


def unknown(model: str, id: str) -> NotFoundError:
    return NotFoundError(
        f"The journal has no answer from {quoted(model)} with the id {quoted(id)}."
    )


def removed(id: str, row: int) -> NotFoundError:
    return NotFoundError(f"Row {row} of the answer {quoted(id)} was erased or pruned.")
