"""Takes in what rows turned out to be, and lets it move the live figures and the breaker."""

import contextlib
import hashlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.errors import ConflictError, DemurError, JournalError, quoted
from demur.journal import answers, versions
from demur.journal.feedback.watch import Counts
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.pipeline.maths.adaptive import adapted
from demur.pipeline.replies import Prediction
from demur.pipeline.tasks.task import Task, Truth, shown

log = logging.getLogger("demur")

_IDS_AT_ONCE = 500

Seen: TypeAlias = dict[tuple[int, int], bytes]  # values, by answer and row
Turn: TypeAlias = tuple[int, bytes]  # sorts outcomes into the order in which they count


class Outcome(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    value: Any
    row: int | None = None  # may be left out where the answer had one row


@dataclass
class _Match:
    index: int  # among the outcomes given
    id: str
    answer: int
    position: int
    answered_at: float
    outcomes_seen: int
    adaptive: bool
    prediction: Prediction
    truth: Truth

    @property
    def value(self) -> bytes:
        return msgspec.json.encode(self.truth)

    @property
    def turn(self) -> Turn:
        """By the time of the answer. Its rows may have come sorted, so they are shuffled."""
        place = f"{self.answer} {self.position}".encode()
        return self.answer, hashlib.blake2b(place, digest_size=8).digest()


def record(database: Database, model: str, given: Sequence[Outcome]) -> dict[str, int]:
    """All or none. An error's `row` is the place of the outcome at fault."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model)
        matches = _match(connection, known, model, given)
    recorded, tripped = 0, False
    with database.transaction() as connection:
        for key in sorted(matches):
            state = versions.lock(connection, key)
            if new := _unseen(connection, matches[key], {}):
                tripped |= _learn(connection, known[key], state, new)
                recorded += len(new)
    if tripped:
        # So that the stop is in any copy of the file, even one taken after a crash.
        with contextlib.suppress(JournalError):
            database.checkpoint()
    return {"recorded": recorded, "repeated": len(given) - recorded}


def check(database: Database, model: str, given: Sequence[Outcome], seen: Seen) -> list[Turn]:
    """Raises what `record` would, and writes nothing. `seen` gathers what earlier calls checked."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model)
        matches = list(chain.from_iterable(_match(connection, known, model, given).values()))
        _unseen(connection, matches, seen)
    return [match.turn for match in sorted(matches, key=lambda it: it.index)]


def _match(
    connection: sa.Connection, known: dict[int, Version], model: str, given: Sequence[Outcome]
) -> dict[int, list[_Match]]:
    """By version."""
    places: dict[bytes, list[int]] = defaultdict(list)
    for index, outcome in enumerate(given):
        places[outcome.id.encode()].append(index)
    matches: dict[int, list[_Match]] = defaultdict(list)
    table, ids = sql_tables.answers, list(places)
    columns = [column for column in table.c if column.name != "inputs"]
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = table.c.id.in_(ids[start : start + _IDS_AT_ONCE])
        query = sa.select(*columns).where(some, table.c.model == model)
        with connection.execute(query.execution_options(yield_per=32)) as found:
            for answer in found:
                wanted = {index: given[index] for index in places.pop(answer.id)}
                task = known[answer.version_key].task
                matches[answer.version_key] += _rows_of(answer, task, wanted)
    for id, (index, *_) in places.items():
        raise _about(index, answers.unknown(model, id.decode()))
    return matches


def _rows_of(answer: sa.Row[Any], task: Task[Any], wanted: dict[int, Outcome]) -> list[_Match]:
    rows = answers.undecoded_rows(answer.reply)
    matches = []
    for index, outcome in wanted.items():
        try:
            position = answers.position(answer, outcome.row, len(rows))
            value = task.read_outcome(outcome.value)
        except DemurError as error:
            raise _about(index, error) from None
        prediction = answers.decode_prediction(rows[position])
        state = (answer.time, answer.outcomes_seen, answer.widening is not None)
        matches.append(_Match(index, outcome.id, answer.key, position, *state, prediction, value))
    return matches


def _unseen(connection: sa.Connection, matches: list[_Match], seen: Seen) -> list[_Match]:
    """Without repeats, and each in its turn, so that no sorted list can sway the test."""
    table, keys = sql_tables.outcomes, sorted({match.answer for match in matches})
    for start in range(0, len(keys), _IDS_AT_ONCE):
        query = sa.select(table).where(table.c.answer.in_(keys[start : start + _IDS_AT_ONCE]))
        seen |= {(row.answer, row.position): row.value for row in connection.execute(query)}
    new = []
    for match in sorted(matches, key=lambda it: it.turn):
        place = match.answer, match.position
        if place not in seen:
            seen[place] = match.value
            new.append(match)
        elif seen[place] != match.value:
            before = quoted(shown(msgspec.json.decode(seen[place])))
            row = f"Row {match.position} of {quoted(match.id)}"
            raise _about(match.index, ConflictError(f"{row} already has the outcome {before}."))
    return new


def _learn(
    connection: sa.Connection, version: Version, state: sa.Row[Any], new: list[_Match]
) -> bool:
    """Whether they trip the breaker."""
    now, task, promise = time.time(), version.task, version.manifest.promise
    rows = [{"answer": it.answer, "position": it.position, "value": it.value} for it in new]
    connection.execute(sql_tables.outcomes.insert().values(time=now), rows)
    tolerance = promise.tolerance if promise else None
    watch, widening = versions.watch_of(state), state.widening
    counts = Counts.of(state)
    for match in new:
        said, wrong, miss = match.prediction, None, None
        if said.mean is not None:
            wrong = task.wrong(getattr(said, task.answer), match.truth, tolerance)
            miss = task.sent_miss(said, match.truth)
        traded = wrong is not None and (said.gate_decision or said.decision) == "trade"
        watch.observe(promise, traded, bool(wrong), match.truth, match.answered_at, counts)
        if miss is not None:
            watch.coverage.observe(1 - miss)
            if match.adaptive and task.coverage:
                lag = state.outcomes + len(new) - match.outcomes_seen
                widening = adapted(widening, miss, task.coverage, lag)

    if trips := bool(watch.why_tripped) and state.tripped_at is None:
        log.error(
            "The breaker of %s/%s tripped. %s", version.model, version.version, watch.why_tripped
        )
    tripped_at = now if trips else state.tripped_at
    versions.set_watch(connection, version.key, watch, widening=widening, tripped_at=tripped_at)
    judged = counts.trades_judged - state.trades_judged
    versions.lock(connection, version.key, outcomes=len(new), trades_judged=judged)
    return trips


def _about(index: int, error: DemurError) -> DemurError:
    error.row = index
    return error
