"""What a confined key is shown of an event. A site is shown no action that isn't named here.

An event's key counts the events before it, which such a key may not learn. So it knows an event by
its *moment*, which is its time in microseconds.
"""

from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.journal import audit, versions
from demur.journal.audit import ROW_ACTIONS, Action

MOMENTS_A_SECOND = 10**6
OF_ALL_SITES = "The reason is about all sites, so this key isn't shown it."
OF_ANOTHER_MODEL = "It began in a model with the same members, which this key isn't shown."

_OF_HALTS = (Action.HALT, Action.RESUME)
_OF_A_SUBGROUP = (Action.TRIP, Action.RESET, Action.RESET_DRIFT)
_OF_A_WHOLE_MODEL = (Action.TRIP, Action.RESET, Action.DRAWDOWN, Action.PROMOTE, Action.SHADOW)
SITE_ACTIONS = {*ROW_ACTIONS, *_OF_HALTS, *_OF_A_SUBGROUP, *_OF_A_WHOLE_MODEL}

# Of an event that is about neither a row nor a halt.
_FIELDS = (
    "number",
    "time",
    "who",
    "via",
    "action",
    "model",
    "why",
    "redacted",
    "version",
    "subgroup",
    "silent",
    "stop",
)


class Viewer:
    """Describes events as one key may see them. It takes rows of `audit.WITH_REMARKS`."""

    def __init__(self, connection: sa.Connection, confinement: Confinement) -> None:
        self._confinement = confinement
        self._bundles = cache(partial(versions.versions_of, connection))

    def in_the_trail(self, row: sa.Row[Any]) -> dict[str, Any] | None:
        """Returns None for an event that is hidden. One about a row must be about the key's own."""
        event = self._described(row)
        action = event["action"]
        if not self._confinement.where or action in ROW_ACTIONS:
            return event
        if action in _OF_HALTS:
            return event if concerns(self._confinement, event) else None
        if event.get("subgroup") is None:
            is_shown = action in _OF_A_WHOLE_MODEL
        else:
            is_shown = action in _OF_A_SUBGROUP and self._is_own_subgroup(event)
        return {name: event[name] for name in _FIELDS if name in event} if is_shown else None

    def as_a_cause(self, row: sa.Row[Any]) -> dict[str, Any] | None:
        """Describes an event that may have stopped one of the key's rows. Show only its deed."""
        event = self._described(row)
        # Nothing says whose rows an erased halt named.
        return None if self._confinement.where and event["redacted"] else event

    def may_know_why(self, event: dict[str, Any]) -> bool:
        return self._instead_of_why(event) is None

    def _described(self, row: sa.Row[Any]) -> dict[str, Any]:
        event = audit.described(row)
        if self._confinement.is_confined:
            event["number"] = round(row.time * MOMENTS_A_SECOND)
            event["why"] = self._instead_of_why(event) or event["why"]
        return event

    def _instead_of_why(self, event: dict[str, Any]) -> str | None:
        if not self._confinement.admits_model(event["model"]):
            return OF_ANOTHER_MODEL
        if not self._confinement.where or event["action"] in (*ROW_ACTIONS, *_OF_HALTS):
            return None
        return None if self._is_own_subgroup(event) else OF_ALL_SITES

    def _is_own_subgroup(self, event: dict[str, Any]) -> bool:
        return event.get("subgroup") is not None and all(
            self._confinement.is_subgroup(bundle.manifest.by, event["subgroup"])
            for bundle in self._bundles(event["model"], event["version"]).values()
        )


def concerns(site: Confinement, halt: dict[str, Any]) -> bool:
    """Says whether a halt is of the site's rows alone, or of all of them."""
    if halt["redacted"]:  # so nothing says whose rows it named
        return False
    return site.admits(halt["where"]) or site.lies_within(halt["where"])
