"""Stores a group of small answers in one transaction.

All writers wait for one lock, so the transaction has few steps. The first takes the lock and reads
what matters, and the last writes and commits.
"""

import contextlib
import functools
import itertools
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from demur.core.answers import Answers
from demur.journal import answers, drafts, indexing, recent_rows, retries, stored_forms, versions
from demur.journal.answers import Entry, Stored
from demur.journal.indexing import BySubgroup
from demur.journal.stops import Guard, InForce
from demur.journal.storage import inserts
from demur.journal.storage.database import Database, DuplicateError
from demur.journal.storage.driver import Statement
from demur.journal.versions import Version

_NO_KEY_YET = 0  # stands for an answer's key, which it gets only when it is inserted
_MOST_RACES_LOST = 4


@dataclass
class _Index:
    """What is stored beside answers. Each record begins with its answer's key."""

    contexts: list[tuple[Any, ...]] = field(default_factory=list)
    cases: list[tuple[Any, ...]] = field(default_factory=list)
    case_terms: list[tuple[Any, ...]] = field(default_factory=list)
    by_subgroup: BySubgroup = field(default_factory=BySubgroup)


class _Pending(msgspec.Struct, gc=False):
    """An entry on its way through one transaction, which leaves the group's own as it is."""

    place: int  # in the group
    id: bytes
    entry: Entry
    index: _Index | None
    reply: bytes | None  # once it has been encoded


class _Committed(NamedTuple):
    final: dict[int, Answers]  # by place in the group, of all but the retries
    decisions: list[int]
    stops: Counter[str]


def store(
    database: Database, guard: Guard, group: Sequence[Entry], gives_way: bool = False
) -> Stored:
    """Applies the stops in force to a group of entries, and stores the new ones.

    Other writers may wait for it, so keep the group small. A heavy one `gives_way` to them first.
    """
    committed = _commit_despite_races(database, guard, group, gives_way)
    for place, final in committed.final.items():
        group[place].answers = final
    to_send = [
        committed.final.get(place) or drafts.result_of(retries.repeat(database, guard, entry))
        for place, entry in enumerate(group)
    ]
    return Stored(to_send=to_send, decisions=committed.decisions, stops=committed.stops)


def _commit_despite_races(
    database: Database, guard: Guard, group: Sequence[Entry], gives_way: bool
) -> _Committed:
    """Starts again if an id was taken meanwhile, as by another version, whose lock is its own."""
    for _ in range(_MOST_RACES_LOST):
        with contextlib.suppress(DuplicateError):
            return _commit(database, guard, group, gives_way)
    return _commit(database, guard, group, gives_way)


def _commit(
    database: Database, guard: Guard, group: Sequence[Entry], gives_way: bool
) -> _Committed:
    version = guard.version
    # The entries are counted, indexed and encoded ahead of the lock, as if all were new and none
    # were stopped. That is corrected below.
    hoped = answers.totals_of(version, [entry.answers for entry in group])
    any_silent = any(entry.silent for entry in group)
    everything = _pending(
        version,
        group,
        has_cases=hoped.counts["reviews_open"] > 0,
        will_change=any_silent or version.adaptive,
    )
    tallying = functools.partial(inserts.tallying, version.key, time.time())
    guard_queries = guard.queries
    opening = (
        versions.locking(version.key, **hoped.counts),
        tallying(hoped.sums),
        *guard_queries,
        *retries.asking(version.model, group),
    )

    with database.transaction_after(*opening, gives_way=gives_way) as (connection, results):
        (locked,), _, *read = results
        now = time.time()
        in_force = guard.in_force(connection, read[: len(guard_queries)])
        new = _without_retries(everything, retries.used_among(read[len(guard_queries) :]))
        shared = answers.circumstances(in_force, versions.Locked(*locked), now)
        indexing.count_gate_answers(connection, version, _gate_answers(version, new), now)
        sightings = [pending.entry.sightings for pending in new]
        stale = recent_rows.stale_rows(database, connection, version, sightings, now)
        any_stops = bool(in_force or any(stale) or any_silent)
        if any_stops or version.adaptive:
            for pending, stale_rows in zip(new, stale, strict=True):
                _finalise(pending, in_force, stale_rows, shared["widening"])

        closing = _inserting(database, connection, version, shared, new)
        totals, stops = hoped, Counter[str]()
        if any_stops or len(new) < len(group):
            final = [pending.entry.answers for pending in new]
            totals = answers.totals_of(version, final)
            stops = answers.stops_in(version, final)
            if totals != hoped:  # a limit on positions changes none of them
                closing.append(versions.locking(version.key, **_less(totals.counts, hoped.counts)))
                closing.append(tallying(_less(totals.sums, hoped.sums)))
        database.run_last(connection, closing)

    return _Committed(
        final={pending.place: pending.entry.answers for pending in new},
        decisions=totals.decisions,
        stops=stops,
    )


def _pending(
    version: Version, group: Sequence[Entry], *, has_cases: bool, will_change: bool
) -> list[_Pending]:
    return [
        _Pending(
            place=place,
            id=entry.answers.id.encode(),
            entry=entry,
            index=_index(version, entry) if has_cases or entry.contexts else None,
            reply=None if will_change else stored_forms.encode_reply(entry.answers),
        )
        for place, entry in enumerate(group)
    ]


def _without_retries(everything: Sequence[_Pending], used_ids: set[bytes]) -> list[_Pending]:
    """Keeps the first entry with each id that the journal lacks."""
    first_by_id: dict[bytes, _Pending] = {}
    for pending in everything:
        if pending.id not in used_ids:
            first_by_id.setdefault(pending.id, pending)
    return list(first_by_id.values())


def _gate_answers(version: Version, new: Sequence[_Pending]) -> indexing.GateAnswers:
    counted = indexing.GateAnswers()
    if version.has_class_promise:
        for pending in new:
            counted.update(indexing.gate_answers(version, pending.entry))
    return counted


def _finalise(
    pending: _Pending, in_force: InForce, stale: Collection[int], widening: float | None
) -> None:
    """Applies the stops and the widening to a pending entry."""
    entry = pending.entry
    held = answers.under_stops(entry.answers, in_force, entry.contexts, stale)
    held = answers.under_silence(held, entry.silent)
    pending.entry = msgspec.structs.replace(entry, answers=answers.with_widening(held, widening))
    if pending.entry.answers is not entry.answers:
        pending.reply = None
    if held is not entry.answers:
        pending.index = _index(in_force.version, pending.entry)


def _index(version: Version, entry: Entry) -> _Index | None:
    held = version.cases_among(entry.answers)
    if not (held or entry.contexts):
        return None
    by_subgroup = BySubgroup()
    return _Index(
        contexts=list(indexing.context_rows(version, _NO_KEY_YET, entry, by_subgroup)),
        cases=[(_NO_KEY_YET, row, version.model) for row in held],
        case_terms=list(indexing.case_term_rows(version.model, _NO_KEY_YET, entry, held)),
        by_subgroup=by_subgroup,
    )


def _inserting(
    database: Database,
    connection: sa.Connection,
    version: Version,
    shared: dict[str, Any],
    new: Sequence[_Pending],
) -> list[Statement]:
    """Returns the statements that store new entries, once it has run any that those depend on."""
    rows = [
        (
            pending.id,
            pending.entry.inputs,
            pending.reply or stored_forms.encode_reply(pending.entry.answers),
            pending.entry.signals,
        )
        for pending in new
    ]
    indexes = {pending.id: pending.index for pending in new if pending.index}
    if not indexes:
        return inserts.ANSWERS.statements(database, rows, shared)
    with_keys = inserts.ANSWERS.statements(database, rows, shared, returning="id, key")
    keys = dict(itertools.chain(*database.run_together(connection, with_keys)))
    whole = _Index()
    for id, index in indexes.items():
        key = keys[id]
        whole.contexts += [(key, *record[1:]) for record in index.contexts]
        whole.cases += [(key, *record[1:]) for record in index.cases]
        whole.case_terms += [(key, *record[1:]) for record in index.case_terms]
        whole.by_subgroup.add(index.by_subgroup)
    whole.by_subgroup.count(connection, version)
    return [
        *inserts.CONTEXTS.statements(database, whole.contexts),
        *inserts.CASES.statements(database, whole.cases),
        *inserts.CASE_TERMS.statements(database, whole.case_terms),
    ]


def _less(counts: dict[str, Any], counted: dict[str, Any]) -> dict[str, Any]:
    return {name: count - counted[name] for name, count in counts.items()}
