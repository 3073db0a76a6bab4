"""Cuts a request's outcomes into slices, each of which locks its model only briefly.

A slice costs something for each outcome, and much more for each test whose evidence it must work
out anew. So it takes the earliest outcomes of a few subgroups. Within a subgroup they keep their
order, which is all that its tests depend on.
"""

from collections.abc import Iterator
from typing import NamedTuple

from demur.journal.feedback import evidence
from demur.journal.feedback.changes import Change
from demur.journal.feedback.matching import Match

_MOST_OUTCOMES = 500
_MOST_TESTS = 12
_AMENDMENT = 4  # weighs as many outcomes, since it is an event too
_LETTERS_AN_OUTCOME = 500  # of an amendment's reason


class Slice(NamedTuple):
    changes: list[Change]  # by version, which is the order in which those are locked
    unfinished: set[int]  # the scopes that have more in later slices


def in_slices(changes: list[Change]) -> Iterator[Slice]:
    """They come each in its turn."""
    waiting = sorted(changes, key=lambda change: change.match.version.key)
    one_of_each = {_subgroup_of(change.match): change.match for change in changes}
    scopes = {key: evidence.scope_of(own.version, own.subgroup) for key, own in one_of_each.items()}
    while waiting:
        taken, waiting = _take(waiting)
        yield Slice(taken, {scopes[_subgroup_of(change.match)] for change in waiting})


def _take(waiting: list[Change]) -> tuple[list[Change], list[Change]]:
    """The next slice, and the rest."""
    taken, passed, chosen = list[Change](), list[Change](), set[tuple[int, int]]()
    outcomes = tests = 0
    for number, change in enumerate(waiting):
        if outcomes >= _MOST_OUTCOMES:
            return taken, passed + waiting[number:]
        if _subgroup_of(change.match) not in chosen:
            if tests >= _MOST_TESTS:
                passed.append(change)
                continue
            chosen.add(_subgroup_of(change.match))
            tests += _tests(change.match)
        taken.append(change)
        outcomes += _weight(change)
    return taken, passed


def _subgroup_of(match: Match) -> tuple[int, int]:
    return match.version.key, match.subgroup


def _tests(match: Match) -> int:
    """In its subgroup: one for each promise, in each way of grouping the rows."""
    manifest = match.version.manifest
    if not manifest.bounds:
        return 1  # its live figures
    return len(manifest.bounds) * max(len(manifest.fits[match.subgroup].groupings), 1)


def _weight(change: Change) -> int:
    if change.amends:
        return _AMENDMENT + len(change.match.outcome.why) // _LETTERS_AN_OUTCOME
    return 1
