"""A person's end to the breaker's stop."""

from typing import Any

from demur.errors import DataError, NotFoundError, quoted
from demur.journal import audit, states, versions
from demur.journal.audit import Action, Event
from demur.journal.feedback.status import is_tripped
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import Person


def reset(
    database: Database, version: Version, subgroup: str | None, person: Person, why: str
) -> dict[str, Any]:
    """Ends the version's stops, or one subgroup's, and starts those tests afresh."""
    if subgroup is not None and not version.subgroups.number(subgroup):
        raise NotFoundError(f"Version {version.version} has no subgroup {quoted(subgroup)}.")
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        own = states.read(connection, version.key)
        meant = own.values() if subgroup is None else [own[version.subgroups.number(subgroup)]]
        for state in (stopped := [it for it in meant if it.tripped_at]):
            states.end_stop(connection, state)
        states.save(connection, stopped)
        facts = (version.facts(it.number, why) for it in stopped)
        events = [Event(person, Action.RESET, version.model, it) for it in facts]
        audit.append(database, connection, events)
    return {"model": version.model, "version": version.version, "was_tripped": bool(stopped)}


def reset_model(
    database: Database,
    model: str,
    version: str | None,
    subgroup: str | None,
    person: Person,
    why: str,
) -> str | None:
    """The version whose stop it ended, if there was one."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
    stopped = [it for it in known.values() if is_tripped(database, it)]
    if len(names := sorted({it.version for it in stopped})) > 1:
        raise DataError(f"Versions {', '.join(names)} have tripped. Say which with --version.")
    ended = [reset(database, it, subgroup, person, why)["was_tripped"] for it in stopped]
    return names[0] if any(ended) else None
