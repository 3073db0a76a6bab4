"""Stores a group of small answers in one transaction."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from demur.core.replies import Reply, as_json
from demur.errors import DemurError
from demur.journal import answers, indexing, recent_rows, retries, versions
from demur.journal.answers import Answer, Stored
from demur.journal.feedback.widening import widen
from demur.journal.indexing import BySubgroup
from demur.journal.stops import Guard
from demur.journal.storage import driver, inserts
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.pipeline.stale import Sighting


@dataclass
class _Index:
    """What is stored beside an answer. Each row begins with a stand-in for the answer's key."""

    contexts: list[tuple[Any, ...]]
    cases: list[tuple[Any, ...]]
    case_terms: list[tuple[Any, ...]]
    by_subgroup: BySubgroup


def store(
    database: Database, guard: Guard, group: Sequence[Answer], gives_way: bool = False
) -> Stored:
    """Other writers may wait for it, so keep the group small. A heavy one `gives_way` first."""
    version = guard.version
    gated = [prediction for answer in group for prediction in answer.reply.predictions]
    answers.note_gate_decisions(gated)
    # All writers wait for one lock. So the answers are counted and indexed ahead of it, as if all
    # were new and none were stopped, and both are corrected below.
    hoped_counts, hoped_sums = answers.counts_of(version, gated), answers.sums_of(version, gated)
    indexes = [_index(version, answer) for answer in group]
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    first = (versions.locking(version.key, **hoped_counts), tallying(hoped_sums), *guard.queries)
    storing = database.transaction_after(*first, gives_way=gives_way)
    with storing as (connection, ((locked,), _, *found)):
        state, now = versions.Locked(*locked), time.time()
        in_force = guard.in_force(connection, found)
        sightings = _first_sightings(connection, version.model, group)
        stale = recent_rows.stale_rows(database, connection, version, sightings, now)
        shared = answers.circumstances(in_force, state, now)
        for place, (answer, own) in enumerate(zip(group, stale, strict=True)):
            reply = answer.reply
            if (in_force or own) and answers.hold_back(reply, in_force, answer.contexts, own):
                indexes[place] = _index(version, answer)
            widen(reply, shared["widening"])
        are_new = _add(database, connection, version, shared, group, indexes)
        sums, stops = hoped_sums, Counter[str]()
        if in_force or any(stale) or not all(are_new):
            added = itertools.compress(group, are_new)
            new = [prediction for answer in added for prediction in answer.reply.predictions]
            sums, stops = answers.sums_of(version, new), answers.stops_in(new)
            counts = answers.counts_of(version, new)
            versions.lock(connection, version.key, **_less(counts, hoped_counts))
            driver.run(connection, *tallying(_less(sums, hoped_sums)))
    results = [
        answer.reply if is_new else _all_at_once(retries.repeat(database, guard, answer))
        for answer, is_new in zip(group, are_new, strict=True)
    ]
    return Stored(results, answers.decisions_in(sums), stops)


def _first_sightings(
    connection: sa.Connection, model: str, group: Sequence[Answer]
) -> list[Sequence[Sighting]]:
    """None of a retry's. Its hashes would take a time by which erasure couldn't find them."""
    sightings = [answer.sightings for answer in group]
    if any(sightings) and (used := retries.used_ids(connection, model, group)):
        return [() if answer.reply.id.encode() in used else answer.sightings for answer in group]
    return sightings


def _index(version: Version, answer: Answer) -> _Index | None:
    held = indexing.held_rows(version, answer.reply)
    if not (held or answer.contexts):
        return None
    by_subgroup = BySubgroup()
    return _Index(
        contexts=list(indexing.context_rows(version, 0, answer, by_subgroup)),
        cases=[(0, row, version.model) for row in held],
        case_terms=list(indexing.case_term_rows(version.model, 0, answer, held)),
        by_subgroup=by_subgroup,
    )


def _add(
    database: Database,
    connection: sa.Connection,
    version: Version,
    shared: dict[str, Any],
    group: Sequence[Answer],
    indexes: Sequence[_Index | None],
) -> list[bool]:
    """Says of each answer whether it was new."""
    by_id: dict[bytes, Answer] = {}
    for answer in group:
        by_id.setdefault(answer.reply.id.encode(), answer)
    rows = [(id, answer.inputs, as_json(answer.reply)) for id, answer in by_id.items()]
    by_new_id = inserts.add_answers(database, connection, shared, rows)
    keys = [by_new_id.pop(answer.reply.id.encode(), None) for answer in group]
    if new := {key: index for key, index in zip(keys, indexes, strict=True) if key and index}:
        _add_indexes(database, connection, version, new)
    return [key is not None for key in keys]


def _add_indexes(
    database: Database, connection: sa.Connection, version: Version, new: dict[int, _Index]
) -> None:
    whole = _Index([], [], [], BySubgroup())
    for key, index in new.items():
        whole.contexts += [(key, *row[1:]) for row in index.contexts]
        whole.cases += [(key, *row[1:]) for row in index.cases]
        whole.case_terms += [(key, *row[1:]) for row in index.case_terms]
        whole.by_subgroup.add(index.by_subgroup)
    inserts.add_contexts(database, connection, whole.contexts)
    inserts.add_cases(database, connection, whole.cases)
    inserts.add_case_terms(database, connection, whole.case_terms)
    whole.by_subgroup.count(connection, version)


def _less(counts: dict[str, Any], counted: dict[str, Any]) -> dict[str, Any]:
    return {name: count - counted[name] for name, count in counts.items()}


def _all_at_once(steps: Generator[None, None, Reply | DemurError]) -> Reply | DemurError:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: Reply | DemurError = end.value
            return result
