"""Keeps the test for drift in the journal, so that all workers add to it and restarts keep it."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from demur.core.batch import Batch
from demur.core.context import Context
from demur.journal import audit, models, states, versions
from demur.journal.audit import Action, Event
from demur.journal.states import VersionState
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import input_bets
from demur.journal.versions import Version
from demur.people import Person
from demur.pipeline.drift.signals import Drift
from demur.pipeline.drift.sites import is_site
from demur.pipeline.drift.whole import DriftTests, LiveRows, findings, moves_of
from demur.pipeline.predictor import SignalRows

Seen = tuple[SignalRows, Batch]  # of one request's good rows

log = logging.getLogger("demur")


def is_tested(version: Version) -> bool:
    """Says whether a version's calibration recorded the signals that drift is measured from."""
    return any(fit.usual for fit in version.manifest.fits)


class _Standing(NamedTuple):
    """How one subgroup's test stands."""

    drift: Drift
    bets: bytes | None  # on its inputs


def observe(database: Database, version: Version, tests: DriftTests, seen: Sequence[Seen]) -> None:
    """Adds live rows to the test, and logs any new drift."""
    live = _joined(tests, seen)
    numbers = version.subgroups.of(live.contexts, len(live.signals))
    present = np.unique(numbers).tolist()
    share_tested = min(tests.rows_at_once / len(numbers), 1)

    def continued(before: _Standing, number: int) -> _Standing:
        drift = copy.deepcopy(before.drift)
        own = live.take(np.flatnonzero(numbers == number))
        return _Standing(drift, tests.observe(number, drift, before.bets, own, share_tested))

    # Worked out ahead of the lock, and again under it only where another worker came between.
    with database.transaction() as connection:
        _, earlier = _read(connection, version, present)
    hoped = {number: continued(earlier[number], number) for number in present}
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        by_subgroup, current = _read(connection, version, present)
        for number in present:
            if current[number] != earlier[number]:
                hoped[number] = continued(current[number], number)
            by_subgroup[number].watch.drift = hoped[number].drift
        states.save(connection, (by_subgroup[number] for number in present))
        _save_bets(database, connection, version, hoped)
    for number in present:
        _log_news(version, number, current[number].drift, hoped[number].drift)


def _joined(tests: DriftTests, seen: Sequence[Seen]) -> LiveRows:
    batches = [batch for _, batch in seen]
    contexts: list[Context] = []
    if any(batch.contexts for batch in batches):
        for batch in batches:
            contexts += batch.contexts or [{}] * batch.row_count
    flat = np.concatenate(list(map(tests.input.flat, batches))) if tests.tests_inputs else None
    return LiveRows(np.concatenate([rows for rows, _ in seen]), flat, contexts)


def _read(
    connection: sa.Connection, version: Version, numbers: list[int]
) -> tuple[dict[int, VersionState], dict[int, _Standing]]:
    by_subgroup = states.read(connection, version.key, numbers)
    query = sa.select(*input_bets.c["number", "state"]).filter_by(version_key=version.key)
    rows = connection.execute(query.where(input_bets.c.number.in_(numbers)))
    bets = {row.number: row.state for row in rows}
    standing = {
        number: _Standing(by_subgroup[number].watch.drift, bets.get(number)) for number in numbers
    }
    return by_subgroup, standing


def _save_bets(
    database: Database, connection: sa.Connection, version: Version, standing: dict[int, _Standing]
) -> None:
    records = [
        {"version_key": version.key, "number": number, "state": bets}
        for number, (_, bets) in standing.items()
        if bets
    ]
    if records:
        insert = database.insert(input_bets)
        replacing = insert.on_conflict_do_update(
            index_elements=input_bets.primary_key, set_={"state": insert.excluded.state}
        )
        connection.execute(replacing, records)


def _log_news(version: Version, number: int, before: Drift, after: Drift) -> None:
    """Logs each new move, and a known one again once it is traced to a site."""

    def gist(move: dict[str, Any]) -> list[Any]:
        return [move["signal"], move["input"], move["direction"], move["sites"]]

    subgroup = version.subgroups.names[number]
    known = list(map(gist, moves_of(before, subgroup)))
    for move in moves_of(after, subgroup):
        if gist(move) not in known:
            log.warning(
                "The rows of %s/%s have drifted: %s.", version.model, version.version, move["text"]
            )


def facts(version: Version, by_subgroup: dict[int, VersionState]) -> dict[str, Any] | None:
    """Describes a version's drift for its status, or returns None if it isn't tested."""
    if not is_tested(version):
        return None
    tests = {number: state.watch.drift for number, state in by_subgroup.items()}
    rows = sum(test.rows for test in tests.values())
    return {"rows": rows, **findings(version.manifest, version.input, tests)}


def forget_sites(database: Database, model: str, erased: Context) -> None:
    """Takes the names of erased sites out of the tallies. Their rows then count among the rest."""
    if not any(map(is_site, erased)):
        return
    with database.transaction() as connection:
        keys = models.version_keys(connection, model)
    for version_key in keys:
        with database.slice() as connection:
            versions.lock(connection, version_key)
            by_subgroup = states.read(connection, version_key).values()
            drifted = [state for state in by_subgroup if state.watch.drift.is_shown]
            for state in drifted:
                for move in state.watch.drift.all_moves:
                    if move.sites:
                        move.sites.forget(erased)
            states.save(connection, drifted)


def reset_model(
    database: Database, model: str, version: str | None, person: Person, why: str
) -> bool:
    """Resets the test in one version of a model, or in all. Says whether any had shown drift."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
    had_drifted = [reset(database, bundle, person, why) for bundle in known.values()]
    return any(had_drifted)


def reset(
    database: Database, version: Version, person: Person, why: str, subgroup: str | None = None
) -> bool:
    """Starts the test afresh where it had shown drift, in one subgroup or all. Says if it had."""
    number = 0 if subgroup is None else version.subgroups.number(subgroup)
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        drifted = [
            state
            for state in states.read(connection, version.key).values()
            if state.watch.drift.is_shown and (subgroup is None or state.number == number)
        ]
        for state in drifted:
            state.watch.drift = Drift()
        states.save(connection, drifted)
        if drifted:
            of_drifted = input_bets.c.number.in_([state.number for state in drifted])
            connection.execute(
                input_bets.delete().filter_by(version_key=version.key).where(of_drifted)
            )
            event = Event(person, Action.RESET_DRIFT, version.model, version.facts(number, why))
            audit.append(database, connection, [event])
    return bool(drifted)
