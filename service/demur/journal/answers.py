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
from demur.journal import contexts, recent_rows, states, versions
from demur.journal.feedback.widening import widen
from demur.journal.stops import WHOLE, Guard, InForce
from demur.journal.storage import driver, inserts, terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import answers, reviews
from demur.journal.versions import Version
from demur.pipeline.context import Contexts
from demur.pipeline.inputs.kind import Cells, InputKind
from demur.pipeline.pieces import encoded, pieces
from demur.pipeline.replies import DECISIONS, STOPS, Prediction, Reply, as_json
from demur.pipeline.stale import Sighting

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
    sightings: Sequence[Sighting] = ()


@dataclass
class Stored:
    """What to send for each answer, and the decisions among those that were new."""

    results: list[Reply | DemurError]
    decisions: list[int]
    stops: Counter[str]  # rows, by the reason


@dataclass
class _HeldRetry:
    """A retry with rows for a person. `version` and `key` are those of the stored answer."""

    version: Version
    key: int
    answer: Answer
    rows: set[int]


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


def store(database: Database, guard: Guard, group: Sequence[Answer]) -> Stored:
    version = guard.version
    gated = [prediction for answer in group for prediction in answer.reply.predictions]
    note_gate_decisions(gated)
    # All writers wait for one lock. So the answers are counted as it is taken, as if all were new
    # and none were stopped, and the counts are corrected below.
    hoped_counts, hoped_sums = _counts(version, gated), _sums(version, gated)
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    first = (versions.locking(version.key, **hoped_counts), tallying(hoped_sums), *guard.queries)
    with database.transaction_after(*first) as (connection, ((locked,), _, *found)):
        state, now = versions.Locked(*locked), time.time()
        in_force = guard.in_force(connection, found)
        sightings = [answer.sightings for answer in group]
        stale = recent_rows.stale_rows(database, connection, version, sightings, now)
        widening = state.widening if version.adaptive else None
        for answer, own in zip(group, stale, strict=True):
            if in_force or own:
                _hold_back(answer.reply, in_force, answer.contexts, own)
            widen(answer.reply, widening)
        shared = {
            "model": version.model,
            "version_key": version.key,
            "time": now,
            "outcomes_seen": state.outcomes,
            "tripped": WHOLE in in_force.subgroups,
            "widening": widening,
        }
        results, new, held_retries = _add(database, connection, shared, in_force, group)
        sums, stops = hoped_sums, Counter[str]()
        if in_force or any(stale) or len(new) < len(gated):
            sums = _sums(version, new)
            versions.lock(connection, version.key, **_less(_counts(version, new), hoped_counts))
            driver.run(connection, *tallying(_less(sums, hoped_sums)))
            stops.update(why.code for said in new for why in said.reasons if why.code in STOPS)
    for retry in held_retries:
        _open_late_cases(database, retry)
    return Stored(results, [sums[column] for column in TALLY_COLUMNS.values()], stops)


def note_gate_decisions(predictions: Sequence[Prediction]) -> None:
    """Before any stop has its say."""
    for prediction in predictions:
        prediction.gate_decision = prediction.gate_decision or prediction.decision


def _hold_back(reply: Reply, in_force: InForce, own: Contexts, stale: Collection[int] = ()) -> None:
    in_force.rows(own, len(reply.predictions), stale).hold_back(reply.predictions)


def _add(
    database: Database,
    connection: sa.Connection,
    shared: dict[str, Any],
    in_force: InForce,
    group: Sequence[Answer],
) -> tuple[list[Reply | DemurError], list[Prediction], list[_HeldRetry]]:
    """What to send for each answer, the predictions of the new ones, and the retries now held."""
    version, by_id = in_force.version, dict[bytes, Answer]()
    for answer in group:
        by_id.setdefault(answer.reply.id.encode(), answer)
    rows = [(id, answer.inputs, as_json(answer.reply)) for id, answer in by_id.items()]
    keys = inserts.add_answers(database, connection, shared, rows)
    if described := {key: by_id[id] for id, key in keys.items() if by_id[id].contexts}:
        _add_contexts(database, connection, version, described)

    results: list[Reply | DemurError] = []
    new: list[Prediction] = []
    held_retries: list[_HeldRetry] = []
    held, for_a_person = dict[contexts.Place, Answer](), version.for_a_person
    for answer in group:
        if (key := keys.pop(answer.reply.id.encode(), None)) is None:
            results.append(_repeated(connection, in_force, answer, held_retries))
            continue
        results.append(answer.reply)
        new += answer.reply.predictions
        for position, prediction in enumerate(answer.reply.predictions):
            if prediction.decision in for_a_person:
                held[key, position] = answer
    if held:
        _open_cases(database, connection, version.model, held)
    return results, new, held_retries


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


def _counts(version: Version, said: Sequence[Prediction]) -> dict[str, int]:
    decided = [prediction.decision for prediction in said]
    return {
        "rows": len(said),
        "trades": [prediction.gate_decision for prediction in said].count("trade"),
        "reviews_open": sum(map(decided.count, version.for_a_person)),
    }


def _less(counts: dict[str, Any], counted: dict[str, Any]) -> dict[str, Any]:
    return {name: count - counted[name] for name, count in counts.items()}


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
    connection: sa.Connection, in_force: InForce, answer: Answer, held: list[_HeldRetry]
) -> Reply | DemurError:
    """The stored reply, under today's stops, if the id was used for the same rows and context.

    It is added to `held` if those stops may send a row to a person.
    """
    version = earlier = in_force.version
    standing = [in_force]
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
        standing.append(Guard(earlier).in_force(connection))  # its members may be stopped alone
        then = map(earlier.input.shown, decode_inputs(before.inputs))
        same = list(then) == list(map(version.input.shown, decode_inputs(answer.inputs)))
    then_said = contexts.of_answers(connection, [before.key])
    now_said = {(before.key, row): it for row, it in enumerate(answer.contexts) if it}
    if same and then_said == now_said:
        reply = decode_reply(before.reply)
        for own in standing:
            _hold_back(reply, own, answer.contexts)
        if any(standing):
            said = enumerate(reply.predictions)
            if rows := {row for row, own in said if own.decision in earlier.for_a_person}:
                held.append(_HeldRetry(earlier, before.key, answer, rows))
        return reply
    other = "another context" if same else "other rows"
    return ConflictError(f"The id {quoted(answer.reply.id)} was already used for {other}.")


def _open_late_cases(database: Database, retry: _HeldRetry) -> None:
    """The first reply may have been lost, and then this one is what holds the patient back.

    It has a transaction of its own, since one that locked a newer version first could deadlock.
    """
    version, key = retry.version, retry.key
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        stored = connection.scalar(sa.select(answers.c.reply).filter_by(key=key))
        unerased = remaining(stored).keys() if stored else set()
        with_a_case = connection.scalars(sa.select(reviews.c.position).filter_by(answer=key))
        if rows := retry.rows.intersection(unerased).difference(with_a_case):
            held = {(key, row): retry.answer for row in rows}
            _open_cases(database, connection, version.model, held)
            versions.lock(connection, version.key, reviews_open=len(rows))


def _sums(version: Version, said: list[Prediction]) -> dict[str, Any]:
    signals = [version.task.sent_disagreement(it) for it in said if it.mean is not None]
    decided = [it.decision for it in said]
    sums = {column: decided.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return sums | {"measured": len(signals), "disagreement": float(sum(signals))}
