"""Keeps the test for drift in the journal, so that all workers add to it and restarts keep it."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.core.context import Contexts
from demur.journal import audit, states, versions
from demur.journal.audit import Action, Event
from demur.journal.states import VersionState
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import Person
from demur.pipeline.drift import Drift, findings
from demur.pipeline.predictor import SignalRows

Seen = tuple[SignalRows, Contexts]  # of one request's rows

log = logging.getLogger("demur")


def is_tested(version: Version) -> bool:
    """Says whether a version's calibration recorded the signals that drift is measured from."""
    return any(fit.usual for fit in version.manifest.fits)


def observe(
    database: Database, version: Version, names: Sequence[str], seen: Sequence[Seen]
) -> None:
    """Adds live rows to the test, and logs any new drift. `names` name the signals' columns."""
    fits = version.manifest.fits
    signals = np.concatenate([rows for rows, _ in seen])
    numbers = np.zeros(len(signals), int)
    if version.manifest.by:
        numbers = np.concatenate(
            [version.subgroups.of(contexts, len(rows)) for rows, contexts in seen]
        )
    present = np.unique(numbers).tolist()

    def continued(before: Drift, number: int) -> Drift:
        after = copy.copy(before)
        columns = dict(zip(names, signals[numbers == number].T, strict=True))
        after.observe(fits[number], columns, len(fits))
        return after

    # Worked out ahead of the lock, and again under it only where another worker came between.
    with database.transaction() as connection:
        earlier = states.read(connection, version.key, present)
    hoped = {number: continued(earlier[number].watch.drift, number) for number in present}
    moves = []
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        current = states.read(connection, version.key, present)
        for number in present:
            watch = current[number].watch
            before = watch.drift
            is_unchanged = before == earlier[number].watch.drift
            watch.drift = hoped[number] if is_unchanged else continued(before, number)
            name = version.subgroups.names[number]
            moves += [move.facts(name)["text"] for move in watch.drift.moved[len(before.moved) :]]
        states.save(connection, (current[number] for number in present))
    for text in moves:
        log.warning("The rows of %s/%s have drifted: %s.", version.model, version.version, text)


def facts(version: Version, by_subgroup: dict[int, VersionState]) -> dict[str, Any] | None:
    """Describes a version's drift for its status, or returns None if it isn't tested."""
    if not is_tested(version):
        return None
    tests = {number: state.watch.drift for number, state in by_subgroup.items()}
    return {"rows": sum(test.rows for test in tests.values()), **findings(version.manifest, tests)}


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
            if state.watch.drift.moved and (subgroup is None or state.number == number)
        ]
        for state in drifted:
            state.watch.drift = Drift()
        states.save(connection, drifted)
        if drifted:
            event = Event(person, Action.RESET_DRIFT, version.model, version.facts(number, why))
            audit.append(database, connection, [event])
    return bool(drifted)
