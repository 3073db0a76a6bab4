"""Stores a group of small answers in one transaction."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from demur.journal import answers, drafts, indexing, recent_rows, retries, versions
from demur.journal.answers import Entry, Stored
from demur.journal.indexing import BySubgroup
from demur.journal.stops import Guard
from demur.journal.storage import driver, inserts
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.pipeline.stale import Sighting

_NO_KEY_YET = 0  # stands for an answer's key, which it gets only when it is inserted


@dataclass
class _Index:
    """What is stored beside answers. Each record begins with its answer's key."""

    contexts: list[tuple[Any, ...]] = field(default_factory=list)
    cases: list[tuple[Any, ...]] = field(default_factory=list)
    case_terms: list[tuple[Any, ...]] = field(default_factory=list)
    by_subgroup: BySubgroup = field(default_factory=BySubgroup)


def store(
    database: Database, guard: Guard, group: Sequence[Entry], gives_way: bool = False
) -> Stored:
    """Applies the stops in force to a group of entries, and stores the new ones.

    Other writers may wait for it, so keep the group small. A heavy one `gives_way` to them first.
    """
    version = guard.version
    # All writers wait for one lock. So the entries are counted, indexed and encoded ahead of it,
    # as if all were new and none were stopped. That is corrected below.
    gated = [prediction for entry in group for prediction in entry.answers.predictions]
    hoped_counts = answers.counts_of(version, gated)
    hoped_sums = answers.sums_of(version, gated)
    indexes: list[_Index | None] = [None] * len(group)
    if hoped_counts["reviews_open"] or any(entry.contexts for entry in group):
        indexes = [_index(version, entry) for entry in group]
    gate_answers = []
    if version.has_class_promise:
        gate_answers = [indexing.gate_answers(version, entry) for entry in group]
    any_silent = any(entry.silent for entry in group)
    if not (any_silent or version.adaptive):  # whose replies are sure to change
        for entry in group:
            entry.answers.as_json()
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    opening = (versions.locking(version.key, **hoped_counts), tallying(hoped_sums), *guard.queries)

    with database.transaction_after(*opening, gives_way=gives_way) as (connection, results):
        (locked,), _, *guard_rows = results
        now = time.time()
        in_force = guard.in_force(connection, guard_rows)
        sightings = _first_sightings(connection, version.model, group)
        stale = recent_rows.stale_rows(database, connection, version, sightings, now)
        shared = answers.circumstances(in_force, versions.Locked(*locked), now)
        any_stops = bool(in_force or any(stale) or any_silent)
        if any_stops or version.adaptive:
            for place, (entry, stale_rows) in enumerate(zip(group, stale, strict=True)):
                held = answers.under_stops(entry.answers, in_force, entry.contexts, stale_rows)
                held = answers.under_silence(held, entry.silent)
                is_changed = held is not entry.answers
                entry.answers = answers.with_widening(held, shared["widening"])
                if is_changed:
                    indexes[place] = _index(version, entry)

        are_new = _insert(database, connection, version, shared, group, indexes)
        new_answers = sum(itertools.compress(gate_answers, are_new), Counter[Any]())
        indexing.count_gate_answers(connection, version, new_answers, now)
        sums, stops = hoped_sums, Counter[str]()
        if any_stops or not all(are_new):
            new_entries = itertools.compress(group, are_new)
            final = [prediction for new in new_entries for prediction in new.answers.predictions]
            sums = answers.sums_of(version, final)
            stops = answers.stops_in(final)
            counts = answers.counts_of(version, final)
            if (counts, sums) != (hoped_counts, hoped_sums):  # a limit on positions changes neither
                versions.lock(connection, version.key, **_less(counts, hoped_counts))
                driver.run(connection, *tallying(_less(sums, hoped_sums)))

    to_send = [
        entry.answers if is_new else drafts.result_of(retries.repeat(database, guard, entry))
        for entry, is_new in zip(group, are_new, strict=True)
    ]
    return Stored(to_send=to_send, decisions=answers.decisions_in(sums), stops=stops)


def _first_sightings(
    connection: sa.Connection, model: str, group: Sequence[Entry]
) -> list[Sequence[Sighting]]:
    """Leaves out a retry's, whose hashes would take a time by which erasure couldn't find them."""
    sightings = [entry.sightings for entry in group]
    if not any(sightings):
        return sightings
    used = retries.used_ids(connection, model, group)
    return [() if entry.answers.id.encode() in used else entry.sightings for entry in group]


def _index(version: Version, entry: Entry) -> _Index | None:
    held = version.cases_among(entry.answers.predictions)
    if not (held or entry.contexts):
        return None
    by_subgroup = BySubgroup()
    return _Index(
        contexts=list(indexing.context_rows(version, _NO_KEY_YET, entry, by_subgroup)),
        cases=[(_NO_KEY_YET, row, version.model) for row in held],
        case_terms=list(indexing.case_term_rows(version.model, _NO_KEY_YET, entry, held)),
        by_subgroup=by_subgroup,
    )


def _insert(
    database: Database,
    connection: sa.Connection,
    version: Version,
    shared: dict[str, Any],
    group: Sequence[Entry],
    indexes: Sequence[_Index | None],
) -> list[bool]:
    """Inserts the entries whose ids are new, and says of each entry whether it was."""
    ids = [entry.answers.id.encode() for entry in group]
    first_by_id: dict[bytes, Entry] = {}
    for id, entry in zip(ids, group, strict=True):
        first_by_id.setdefault(id, entry)
    rows = [
        (id, entry.inputs, entry.answers.as_json(), entry.signals)
        for id, entry in first_by_id.items()
    ]
    new_keys = inserts.add_answers(database, connection, shared, rows)
    keys = [new_keys.pop(id, None) for id in ids]
    by_key = {key: index for key, index in zip(keys, indexes, strict=True) if key and index}
    if by_key:
        _insert_indexes(database, connection, version, by_key)
    return [key is not None for key in keys]


def _insert_indexes(
    database: Database, connection: sa.Connection, version: Version, by_key: dict[int, _Index]
) -> None:
    whole = _Index()
    for key, index in by_key.items():
        whole.contexts += [(key, *record[1:]) for record in index.contexts]
        whole.cases += [(key, *record[1:]) for record in index.cases]
        whole.case_terms += [(key, *record[1:]) for record in index.case_terms]
        whole.by_subgroup.add(index.by_subgroup)
    inserts.add_contexts(database, connection, whole.contexts)
    inserts.add_cases(database, connection, whole.cases)
    inserts.add_case_terms(database, connection, whole.case_terms)
    whole.by_subgroup.count(connection, version)


def _less(counts: dict[str, Any], counted: dict[str, Any]) -> dict[str, Any]:
    return {name: count - counted[name] for name, count in counts.items()}
