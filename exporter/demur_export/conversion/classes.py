"""Settles the ensemble's classes, from --classes and from the names that members carry."""

import logging
from collections.abc import Sequence

from demur.errors import DataError, ExportError, listed
from demur.heads.class_names import class_positions
from demur.spellings import read_number
from demur_export.members.member import ClassNames

Order = list[int] | None  # where a member has each of the ensemble's classes; None for as it is

log = logging.getLogger(__name__)


def agree_on_classes(
    labels: Sequence[str], carried: Sequence[ClassNames | None], stated: Sequence[str]
) -> tuple[tuple[str, ...], list[Order]]:
    """The classes, or none where nobody names them, and each member's order."""
    members = list(zip(labels, carried, strict=True))
    named = [(label, own.names) for label, own in members if own and own.in_order]
    if not stated:
        _require_orders(members)
    if not named:
        return tuple(stated), [None] * len(members)
    first, names = named[0]
    for label, own in named:
        if _order(own, names) is None:
            raise ExportError(
                f"{label} has the classes {listed(own)}, and {first} has {listed(names)}. "
                "Train all members on the same classes."
            )
    if stated and _order(names, stated) is None:
        _require_codes(named, stated)
        return tuple(stated), [None] * len(members)
    classes = tuple(stated or names)
    return classes, [_order(it.names, classes) if it and it.in_order else None for it in carried]


def _order(own: Sequence[str], classes: Sequence[str]) -> Order:
    try:
        found = class_positions(classes, own, by_order=False)
    except DataError:
        return None
    order = [found[name] for name in classes]
    return order if sorted(order) == list(range(len(own))) else None


def _are_positions(names: Sequence[str]) -> bool:
    return list(names) == list(map(str, range(len(names))))


def _require_orders(members: Sequence[tuple[str, ClassNames | None]]) -> None:
    """Once one member has real names, each must show which of its outputs is which."""
    names = next((it.names for _, it in members if it and not _are_positions(it.names)), None)
    unclear = [label for label, own in members if not (own and own.in_order)]
    if names and unclear:
        raise ExportError(
            f"{unclear[0]} doesn't show which of its outputs is which of {listed(names)}. "
            "Give --classes in the order of its outputs."
        )


def _require_codes(named: Sequence[tuple[str, tuple[str, ...]]], stated: Sequence[str]) -> None:
    """--classes may give names to numbered classes, but never other names to named ones."""
    label, names = named[0]
    numbered = all(map(read_number, names)) and not any(map(read_number, stated))
    alike = all(own == names for _, own in named)
    if len(stated) != len(names) or not alike or not (numbered or _are_positions(names)):
        raise ExportError(
            f"{label} names its classes {listed(names)}, and --classes names {listed(stated)}. "
            "Leave --classes out, or give the members' own names."
        )
    if not _are_positions(names):
        log.info("The classes %s are served as %s.", listed(names), listed(stated))
