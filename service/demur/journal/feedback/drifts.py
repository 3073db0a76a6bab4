"""Keeps the test for drift in the journal, so that all workers add to it and restarts keep it."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.core.context import Contexts
from demur.journal import audit, states, versions
from demur.journal.audit import Action, Event
from demur.journal.states import State
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import Person
from demur.pipeline.answers import Signals
from demur.pipeline.drift import Drift, findings

Seen = tuple[Signals, Contexts]  # of one request's rows

log = logging.getLogger("demur")


def is_tested(version: Version) -> bool:
    return any(it.usual for it in version.manifest.fits)


def observe(
    database: Database, version: Version, names: Sequence[str], seen: Sequence[Seen]
) -> None:
    """`names` are those of the signals' columns."""
    fits, signals = version.manifest.fits, np.concatenate([it for it, _ in seen])
    numbers = np.zeros(len(signals), int)
    if version.manifest.by:
        numbers = np.concatenate([version.subgroups.of(said, len(it)) for it, said in seen])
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
        own = states.read(connection, version.key, present)
        for number in present:
            watch = own[number].watch
            before = watch.drift
            is_unchanged = before == earlier[number].watch.drift
            watch.drift = hoped[number] if is_unchanged else continued(before, number)
            name = version.subgroups.names[number]
            moves += [move.facts(name)["text"] for move in watch.drift.moved[len(before.moved) :]]
        states.save(connection, (own[number] for number in present))
    for text in moves:
        log.warning("The rows of %s/%s have drifted: %s.", version.model, version.version, text)


def facts(version: Version, own: dict[int, State]) -> dict[str, Any] | None:
    if not is_tested(version):
        return None
    tests = {number: it.watch.drift for number, it in own.items()}
    return {"rows": sum(it.rows for it in tests.values()), **findings(version.manifest, tests)}


def reset_model(
    database: Database, model: str, version: str | None, person: Person, why: str
) -> bool:
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
    return sum(reset(database, it, person, why) for it in known.values()) > 0


def reset(database: Database, version: Version, person: Person, why: str) -> bool:
    """Starts the test afresh wherever it had shown drift, and says whether it had."""
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        drifted = [
            it for it in states.read(connection, version.key).values() if it.watch.drift.moved
        ]
        for state in drifted:
            state.watch.drift = Drift()
        states.save(connection, drifted)
        if drifted:
            event = Event(person, Action.RESET_DRIFT, version.model, version.facts(0, why))
            audit.append(database, connection, [event])
    return bool(drifted)
