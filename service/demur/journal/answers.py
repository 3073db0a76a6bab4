"""Stores a group of answers in one transaction, and finds them again."""

import functools
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.arrays import Floats
from demur.errors import ConflictError, DemurError, NotFoundError, RequestError, quoted
from demur.journal import contexts, halts, states, versions
from demur.journal.feedback.adjustments import adjust, halt
from demur.journal.storage import driver, inserts, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, reviews
from demur.journal.versions import Version
from demur.pipeline.context import Contexts
from demur.pipeline.inputs.kind import Cells, InputKind
from demur.pipeline.pieces import encoded, pieces
from demur.pipeline.replies import DECISIONS, STOPS, Prediction, Reply, as_json

TALLY_COLUMNS = {decision: decision.replace("-", "_") for decision in DECISIONS}

REMOVED = msgspec.Raw(b"null")  # in place of the prediction of a row that was erased or pruned

decode_reply = msgspec.json.Decoder(Reply).decode
decode_inputs = msgspec.json.Decoder(list[Cells]).decode
decode_prediction = msgspec.json.Decoder(Prediction).decode


class _Undecoded(msgspec.Struct):
    predictions: list[msgspec.Raw]


@dataclass(slots=True)
class Answer:
    reply: Reply
    inputs: bytes
    contexts: Contexts = ()


@dataclass
class Stored:
    """What to send for each answer, and the decisions among those that were new."""

    results: list[Reply | DemurError]
    decisions: list[int]
    stops: Counter[str]  # rows, by the reason


def stored_inputs(
    kind: InputKind, rows: Floats, given: Sequence[Any], bad: Collection[int] = ()
) -> bytes:
    """JSON, in which a gap is null, and a `bad` row is empty."""
    if len(rows) == 1 and not bad:
        return msgspec.json.encode(kind.cells(rows, given))

    def cells(some: range) -> list[Cells]:
        table = kind.cells(rows[some.start : some.stop], given[some.start : some.stop])
        return (
            [it * (row not in bad) for row, it in zip(some, table, strict=True)] if bad else table
        )

    return msgspec.json.encode(encoded(map(cells, pieces(range(len(rows)), kind.width))))


def store(database: Database, version: Version, group: Sequence[Answer]) -> Stored:
    # All writers wait for one lock. So the answers are counted as it is taken, as if all were new
    # and none were stopped, and the counts are corrected below.
    hoped = _sums(version, [it for answer in group for it in answer.reply.predictions])
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    first = (
        versions.locking(version.key, **_counts(group)),
        tallying(hoped),
        halts.asking(version.model),
    )
    with database.transaction_after(*first) as (connection, ((locked,), _, found)):
        state, halted = versions.Locked(*locked), halts.standing_from(found)
        now, tripped = time.time(), state.tripped_at is not None
        shared: dict[str, Any] = {
            "model": version.model,
            "version_key": version.key,
            "time": now,
            "outcomes_seen": state.outcomes,
            "tripped": tripped,
            "widening": state.widening if version.adaptive else None,
        }
        rows: dict[bytes, tuple[bytes, bytes, bytes]] = {}
        ids = [answer.reply.id.encode() for answer in group]
        stopped = states.stopped_subgroups(connection, version.key) if version.manifest.by else ()
        for id, answer in zip(ids, group, strict=True):
            in_stopped = _rows_in(stopped, version, answer) if stopped else ()
            adjust(answer.reply, tripped, shared["widening"], in_stopped)
            if halted:
                _halt(answer.reply, halted, version, answer.contexts)
            rows.setdefault(id, (id, answer.inputs, as_json(answer.reply)))
        keys = inserts.add_answers(database, connection, shared, list(rows.values()))
        by_id = dict(zip(reversed(ids), reversed(group), strict=True))
        if described := {key: by_id[id] for id, key in keys.items() if by_id[id].contexts}:
            _add_contexts(database, connection, version, described)

        results: list[Reply | DemurError] = []
        new: list[Prediction] = []
        held, repeats = dict[contexts.Place, Answer](), []
        for id, answer in zip(ids, group, strict=True):
            if (key := keys.pop(id, None)) is None:
                results.append(_repeated(connection, version, answer, halted))
                repeats.append(answer)
                continue
            results.append(answer.reply)
            new += answer.reply.predictions
            for position, prediction in enumerate(answer.reply.predictions):
                if prediction.decision == "human-review":
                    held[key, position] = answer
        if held:
            _open_cases(database, connection, version.model, held)
        if halted and (unheld := sum(it.gate_decision == "human-review" for it in new) - len(held)):
            versions.lock(connection, version.key, reviews_open=-unheld)
        if repeats:
            versions.lock(connection, version.key, **_counts(repeats, -1))
        stoppable = new if tripped or stopped or halted else ()
        sums = _sums(version, new) if repeats or stoppable else hoped
        if sums != hoped:
            driver.run(connection, *tallying({it: sums[it] - hoped[it] for it in sums}))
    stops = Counter(why.code for it in stoppable for why in it.reasons if why.code in STOPS)
    return Stored(results, [sums[column] for column in TALLY_COLUMNS.values()], stops)


def _halt(reply: Reply, halted: halts.Standing, version: Version, own: Contexts) -> None:
    halt(reply, halts.rows_under(halted, version, own, len(reply.predictions)))


def _open_cases(
    database: Database, connection: sa.Connection, model: str, held: dict[contexts.Place, Answer]
) -> None:
    cases = [{"answer": key, "position": row, "model": model} for key, row in held]
    connection.execute(reviews.insert(), cases)
    found = [
        (key, row, term, False)
        for (key, row), it in held.items()
        for term in terms.of_case(model, it.reply.id, it.contexts[row] if it.contexts else {})
    ]
    inserts.add_case_terms(database, connection, found)


def _numbers(version: Version, answer: Answer) -> list[int]:
    """Each row's subgroup."""
    numbers: list[int] = version.subgroups.of(
        answer.contexts, len(answer.reply.predictions)
    ).tolist()
    return numbers


def _rows_in(subgroups: Collection[int], version: Version, answer: Answer) -> set[int]:
    return {row for row, number in enumerate(_numbers(version, answer)) if number in subgroups}


def _add_contexts(
    database: Database, connection: sa.Connection, version: Version, new: dict[int, Answer]
) -> None:
    cells: list[tuple[Any, ...]] = []
    rows, trades = Counter[int](), Counter[int]()
    for key, answer in new.items():
        numbers, said = _numbers(version, answer), answer.reply.predictions
        pairs = zip(numbers, said, strict=True)
        traded_in = [number if it.gate_decision == "trade" else None for number, it in pairs]
        cells += contexts.as_rows(version.model, key, answer.contexts, traded_in)
        rows.update(numbers)
        trades.update(filter(None, traded_in))
    inserts.add_contexts(database, connection, cells)
    states.count(connection, version.key, rows, trades)


def _counts(group: Sequence[Answer], sign: int = 1) -> dict[str, int]:
    gated = [it.gate_decision or it.decision for answer in group for it in answer.reply.predictions]
    return {
        "rows": sign * len(gated),
        "trades": sign * gated.count("trade"),
        "reviews_open": sign * gated.count("human-review"),
    }


def find(connection: sa.Connection, model: str, id: str) -> sa.Row[Any]:
    found = connection.execute(sa.select(answers).filter_by(id=id.encode(), model=model)).first()
    if found is None:
        raise unknown(model, id)
    return found


def undecoded_rows(reply: bytes) -> list[msgspec.Raw]:
    """For `decode_prediction`. A reply may hold thousands, of which few are wanted."""
    return msgspec.json.decode(reply, type=_Undecoded).predictions


def remaining(reply: bytes) -> dict[int, Prediction]:
    """By row, those that weren't removed."""
    rows = enumerate(undecoded_rows(reply))
    return {row: decode_prediction(it) for row, it in rows if it != REMOVED}


def position(answer: sa.Row[Any], row: int | None, undecoded: Sequence[msgspec.Raw]) -> int:
    """The row that a caller means."""
    id, rows = quoted(answer.id.decode()), len(undecoded)
    if row is None and rows > 1:
        raise RequestError(f"The answer {id} has {rows:,} rows. Say which `row`, counting from 0.")
    if not 0 <= (row or 0) < rows:
        raise NotFoundError(f"The answer {id} has no row {row}. Its last is {rows - 1}.")
    if undecoded[row or 0] == REMOVED:
        raise removed(answer.id.decode(), row or 0)
    return row or 0


def unknown(model: str, id: str) -> NotFoundError:
    return NotFoundError(
        f"The journal has no answer from {quoted(model)} with the id {quoted(id)}."
    )


def removed(id: str, row: int) -> NotFoundError:
    return NotFoundError(f"Row {row} of the answer {quoted(id)} was erased or pruned.")


def _repeated(
    connection: sa.Connection, version: Version, answer: Answer, halted: halts.Standing
) -> Reply | DemurError:
    """The stored reply, under any halt, if the id was used for the same rows and context."""
    before = find(connection, version.model, answer.reply.id)
    if REMOVED in undecoded_rows(before.reply):
        return ConflictError(
            f"The id {quoted(answer.reply.id)} was already used, and some of that answer's rows "
            "were since erased or pruned."
        )
    if before.version_key == version.key:
        same = before.inputs == answer.inputs
    else:
        # The other version may take the same features in another order.
        earlier = versions.version_at(connection, before.version_key)
        then = map(earlier.input.shown, decode_inputs(before.inputs))
        same = list(then) == list(map(version.input.shown, decode_inputs(answer.inputs)))
    then_said = contexts.of_answers(connection, [before.key])
    now_said = {(before.key, row): it for row, it in enumerate(answer.contexts) if it}
    if same and then_said == now_said:
        reply = decode_reply(before.reply)
        if halted:
            _halt(reply, halted, version, answer.contexts)
        return reply
    other = "another context" if same else "other rows"
    return ConflictError(f"The id {quoted(answer.reply.id)} was already used for {other}.")


def _sums(version: Version, said: list[Prediction]) -> dict[str, Any]:
    signals = [version.task.sent_disagreement(it) for it in said if it.mean is not None]
    decided = [it.decision for it in said]
    sums = {column: decided.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return sums | {"measured": len(signals), "disagreement": float(sum(signals))}
