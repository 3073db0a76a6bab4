"""Stores a group of small answers in one transaction, and finds them again."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.arrays import Floats
from demur.errors import ConflictError, DemurError, LimitError, NotFoundError, RequestError, quoted
from demur.journal import contexts, recent_rows, states, versions
from demur.journal.feedback.widening import widen
from demur.journal.stops import WHOLE, Guard, InForce
from demur.journal.storage import driver, inserts, terms
from demur.journal.storage.database import SLICE_ROWS, Database
from demur.journal.storage.sql_tables import answers, reviews
from demur.journal.versions import Version
from demur.parts import in_parts
from demur.pipeline.context import Contexts
from demur.pipeline.inputs.kind import Cells, InputKind
from demur.pipeline.pieces import encoded, pieces
from demur.pipeline.replies import DECISIONS, STOPS, Prediction, Reply, as_json
from demur.pipeline.stale import Sighting

TALLY_COLUMNS = {decision: decision.replace("-", "_") for decision in DECISIONS}

# Of rows and reply, which are written in one piece while SQLite's other writers wait.
MOST_BYTES = 64 * 2**20

REMOVED = msgspec.Raw(b"null")  # in place of the prediction of a row that was erased or pruned

decode_reply = msgspec.json.Decoder(Reply).decode
decode_inputs = msgspec.json.Decoder(list[Cells]).decode
decode_prediction = msgspec.json.Decoder(Prediction).decode
_decode_cells = msgspec.json.Decoder(Cells).decode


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
class BySubgroup:
    rows: Counter[int] = field(default_factory=Counter)
    trades: Counter[int] = field(default_factory=Counter)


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


def rows_to_write(version: Version, answer: Answer) -> int:
    """At most, over all tables, and whatever the stops will be."""
    predictions, own = answer.reply.predictions, answer.contexts
    rows = len(predictions) + len(answer.sightings) + sum(map(len, own))
    # A stop makes a row abstain, which opens a case only where every abstention does.
    all_may_be_held = "abstain" in version.for_a_person
    for row, prediction in enumerate(predictions):
        if all_may_be_held or prediction.decision in version.for_a_person:
            rows += _rows_of_a_case(len(own[row]) if own else 0)
    return rows


def _rows_of_a_case(keys: int) -> int:
    """At most. It is found by its id, and by each value of its context."""
    return 1 + (1 + keys) * terms.MOST_OF_A_VALUE


def store(
    database: Database, guard: Guard, group: Sequence[Answer], gives_way: bool = False
) -> Stored:
    """Other writers may wait for it, so keep the group small. A heavy one `gives_way` first."""
    version = guard.version
    gated = [prediction for answer in group for prediction in answer.reply.predictions]
    note_gate_decisions(gated)
    # All writers wait for one lock. So the answers are counted as it is taken, as if all were new
    # and none were stopped, and the counts are corrected below.
    hoped_counts, hoped_sums = counts_of(version, gated), sums_of(version, gated)
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    first = (versions.locking(version.key, **hoped_counts), tallying(hoped_sums), *guard.queries)
    storing = database.transaction_after(*first, gives_way=gives_way)
    with storing as (connection, ((locked,), _, *found)):
        state, now = versions.Locked(*locked), time.time()
        in_force = guard.in_force(connection, found)
        sightings = _first_sightings(connection, version.model, group)
        stale = recent_rows.stale_rows(database, connection, version, sightings, now)
        shared = circumstances(in_force, state, now)
        for answer, own in zip(group, stale, strict=True):
            if in_force or own:
                _hold_back(answer.reply, in_force, answer.contexts, own)
            widen(answer.reply, shared["widening"])
        are_new = _add(database, connection, version, shared, group)
        sums, stops = hoped_sums, Counter[str]()
        if in_force or any(stale) or not all(are_new):
            added = itertools.compress(group, are_new)
            new = [prediction for answer in added for prediction in answer.reply.predictions]
            sums, stops = sums_of(version, new), stops_in(new)
            versions.lock(connection, version.key, **_less(counts_of(version, new), hoped_counts))
            driver.run(connection, *tallying(_less(sums, hoped_sums)))
    results = [
        answer.reply if is_new else _all_at_once(repeat(database, guard, answer))
        for answer, is_new in zip(group, are_new, strict=True)
    ]
    return Stored(results, decisions_in(sums), stops)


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


def used_ids(connection: sa.Connection, model: str, group: Sequence[Answer]) -> set[bytes]:
    used: set[bytes] = set()
    for ids in in_parts(answer.reply.id.encode() for answer in group):
        query = f"SELECT id FROM answers WHERE model = ? AND id IN ({', '.join('?' * len(ids))})"
        used.update(id for (id,) in driver.run(connection, query, [model, *ids]))
    return used


def _first_sightings(
    connection: sa.Connection, model: str, group: Sequence[Answer]
) -> list[Sequence[Sighting]]:
    """None of a retry's. Its hashes would take a time by which erasure couldn't find them."""
    sightings = [answer.sightings for answer in group]
    if any(sightings) and (used := used_ids(connection, model, group)):
        return [() if answer.reply.id.encode() in used else answer.sightings for answer in group]
    return sightings


def note_gate_decisions(predictions: Sequence[Prediction]) -> None:
    """Before any stop has its say."""
    for prediction in predictions:
        prediction.gate_decision = prediction.gate_decision or prediction.decision


def _hold_back(reply: Reply, in_force: InForce, own: Contexts, stale: Collection[int] = ()) -> None:
    in_force.rows(own, len(reply.predictions), stale).hold_back(reply.predictions)


def _add(
    database: Database,
    connection: sa.Connection,
    version: Version,
    shared: dict[str, Any],
    group: Sequence[Answer],
) -> list[bool]:
    """Says of each answer whether it was new."""
    by_id: dict[bytes, Answer] = {}
    for answer in group:
        by_id.setdefault(answer.reply.id.encode(), answer)
    rows = [(id, answer.inputs, as_json(answer.reply)) for id, answer in by_id.items()]
    keys = inserts.add_answers(database, connection, shared, rows)

    cells: list[tuple[Any, ...]] = []
    cases: list[tuple[Any, ...]] = []
    case_terms: list[tuple[Any, ...]] = []
    by_subgroup = BySubgroup()
    for id, key in keys.items():
        answer = by_id[id]
        if answer.contexts:
            cells += context_rows(version, key, answer, by_subgroup)
        if held := held_rows(version, answer.reply):
            cases += [(key, row, version.model) for row in held]
            case_terms += case_term_rows(version.model, key, answer, held)
    inserts.add_contexts(database, connection, cells)
    inserts.add_cases(database, connection, cases)
    inserts.add_case_terms(database, connection, case_terms)
    states.count(connection, version.key, by_subgroup.rows, by_subgroup.trades)
    return [keys.pop(answer.reply.id.encode(), None) is not None for answer in group]


def held_rows(version: Version, reply: Reply) -> list[int]:
    """Those that open a case."""
    for_a_person = version.for_a_person
    return [row for row, said in enumerate(reply.predictions) if said.decision in for_a_person]


def context_rows(
    version: Version, key: int, answer: Answer, by_subgroup: BySubgroup
) -> Iterable[tuple[Any, ...]]:
    """For `inserts.add_contexts`. It adds the answer to the counts `by_subgroup`."""
    if not answer.contexts:
        return ()
    predictions = answer.reply.predictions
    numbers = version.subgroups.of(answer.contexts, len(predictions)).tolist()
    traded_in = [
        number if prediction.gate_decision == "trade" else None
        for number, prediction in zip(numbers, predictions, strict=True)
    ]
    by_subgroup.rows.update(numbers)
    by_subgroup.trades.update(filter(None, traded_in))
    return contexts.as_rows(version.model, key, answer.contexts, traded_in)


def case_term_rows(
    model: str, key: int, answer: Answer, rows: Iterable[int]
) -> Iterator[tuple[Any, ...]]:
    """For `inserts.add_case_terms`."""
    for row in rows:
        context = answer.contexts[row] if answer.contexts else {}
        for term in terms.of_case(model, answer.reply.id, context):
            yield key, row, term, False


def cases_by_slice(answer: Answer, rows: Iterable[int]) -> Iterator[list[int]]:
    """As many of these rows at a time as one slice can take the cases of."""
    most_keys = max(map(len, answer.contexts), default=0)
    return in_parts(sorted(rows), SLICE_ROWS // _rows_of_a_case(most_keys))


def counts_of(version: Version, said: Sequence[Prediction]) -> dict[str, int]:
    decided = [prediction.decision for prediction in said]
    return {
        "rows": len(said),
        "trades": [prediction.gate_decision for prediction in said].count("trade"),
        "reviews_open": sum(map(decided.count, version.for_a_person)),
    }


def sums_of(version: Version, said: list[Prediction]) -> dict[str, Any]:
    signals = [version.task.sent_disagreement(it) for it in said if it.mean is not None]
    decided = [it.decision for it in said]
    sums = {column: decided.count(decision) for decision, column in TALLY_COLUMNS.items()}
    return sums | {"measured": len(signals), "disagreement": float(sum(signals))}


def decisions_in(sums: dict[str, Any]) -> list[int]:
    return [sums[column] for column in TALLY_COLUMNS.values()]


def stops_in(predictions: Sequence[Prediction]) -> Counter[str]:
    return Counter(why.code for said in predictions for why in said.reasons if why.code in STOPS)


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


def repeat(
    database: Database, guard: Guard, answer: Answer
) -> Generator[None, None, Reply | DemurError]:
    """The stored reply, under today's stops, if the id was used for the same rows and context.

    It compares them under no lock, and pauses between transactions as the steps of a draft do.
    """
    version = earlier = guard.version
    try:
        with database.transaction() as connection:
            before = find(connection, version.model, answer.reply.id)
            if before.version_key != version.key:
                earlier = versions.version_at(connection, before.version_key)
        _require_same_rows(before, earlier, answer, version)
        yield from _require_same_contexts(database, before, answer)
    except NotFoundError:
        return _partly_removed(answer)
    except ConflictError as error:
        return error
    # The other version's members may be stopped alone.
    guards = [guard] if earlier is version else [guard, Guard(earlier)]
    with_a_case: set[int] = set()
    while True:  # until no time has gone on cases since the stops were read
        with database.transaction() as connection:
            standing = [own.in_force(connection) for own in guards]
        reply = decode_reply(before.reply)
        for in_force in standing:
            _hold_back(reply, in_force, answer.contexts)
        held = set(held_rows(earlier, reply)) - with_a_case if any(standing) else set()
        if not held:
            return reply
        yield from _open_late_cases(database, earlier, before, answer, held)
        with_a_case |= held


def _all_at_once(steps: Generator[None, None, Reply | DemurError]) -> Reply | DemurError:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: Reply | DemurError = end.value
            return result


def _require_same_rows(
    before: sa.Row[Any], earlier: Version, answer: Answer, version: Version
) -> None:
    stored = undecoded_rows(before.reply)
    if REMOVED in stored:
        raise _partly_removed(answer)
    if earlier is version or len(stored) != len(answer.reply.predictions):
        same = before.inputs == answer.inputs
    else:
        # The other version may take the same features in another order.
        pairs = zip(_shown(earlier, before.inputs), _shown(version, answer.inputs), strict=True)
        same = all(then == now for then, now in pairs)
    if not same:
        raise ConflictError(f"The id {quoted(answer.reply.id)} was already used for other rows.")


def _shown(version: Version, inputs: bytes) -> Iterator[dict[str, Any]]:
    """A row at a time, since all at once they would take many times the room of their JSON."""
    for row in msgspec.json.decode(inputs, type=list[msgspec.Raw]):
        yield version.input.shown(_decode_cells(row))


def _require_same_contexts(
    database: Database, before: sa.Row[Any], answer: Answer
) -> Iterator[None]:
    for rows in in_parts(range(len(answer.reply.predictions))):
        places = [(before.key, row) for row in rows]
        with database.transaction() as connection:
            stored = contexts.at(connection, places)
        for key, row in places:
            if stored[key, row] != (answer.contexts[row] if answer.contexts else {}):
                id = quoted(answer.reply.id)
                raise ConflictError(f"The id {id} was already used for another context.")
        yield


def _partly_removed(answer: Answer) -> ConflictError:
    return ConflictError(
        f"The id {quoted(answer.reply.id)} was already used, and some of that answer's rows "
        "were since erased or pruned."
    )


def _open_late_cases(
    database: Database, version: Version, before: sa.Row[Any], answer: Answer, held: set[int]
) -> Iterator[None]:
    """The first reply may have been lost, and then this one is what holds the patient back."""
    key, size, unerased = before.key, len(before.reply), held
    stored = sa.select(answers.c.reply).filter_by(key=key)
    stored_size = sa.select(sa.func.length(answers.c.reply)).filter_by(key=key)
    with_a_case = sa.select(reviews.c.position).filter_by(answer=key)
    with database.transaction() as connection:
        lacking = held.difference(connection.scalars(with_a_case))
    for some in cases_by_slice(answer, lacking):
        found = list(case_term_rows(version.model, key, answer, some))
        with database.slice() as connection:
            versions.lock(connection, version.key)
            if connection.scalar(stored_size) != size:  # since some of its rows were removed
                if (reply := connection.scalar(stored)) is None:
                    return
                size, unerased = len(reply), set(remaining(reply))
            opened = connection.scalars(with_a_case.where(reviews.c.position.in_(some)))
            rows = unerased.intersection(some).difference(opened)
            inserts.add_cases(database, connection, [(key, row, version.model) for row in rows])
            inserts.add_case_terms(database, connection, [own for own in found if own[1] in rows])
            versions.lock(connection, version.key, reviews_open=len(rows))
        yield
