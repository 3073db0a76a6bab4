"""Settles the ensemble's classes, from those that the user states and that members carry."""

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
    """Returns the classes, which are empty where nobody names them, and each member's order."""
    members = list(zip(labels, carried, strict=True))
    named = [
        (label, member_classes.names)
        for label, member_classes in members
        if member_classes and member_classes.in_order
    ]
    if not stated:
        _require_orders(members)
    if not named:
        return tuple(stated), [None] * len(members)
    first, names = named[0]
    for label, member_classes in named:
        if _order(member_classes, names) is None:
            raise ExportError(
                f"{label} has the classes {listed(member_classes)}, and {first} has "
                f"{listed(names)}. Train all members on the same classes."
            )
    if stated and _order(names, stated) is None:
        _require_codes(named, stated)
        return tuple(stated), [None] * len(members)
    classes = tuple(stated or names)
    return classes, [
        _order(member_classes.names, classes)
        if member_classes and member_classes.in_order
        else None
        for member_classes in carried
    ]


def _order(member_classes: Sequence[str], classes: Sequence[str]) -> Order:
    """Finds each of `classes` among a member's, or returns None if they aren't the same classes."""
    try:
        positions = class_positions(classes, member_classes, by_order=False)
    except DataError:
        return None
    order = [positions[name] for name in classes]
    return order if sorted(order) == list(range(len(member_classes))) else None


def _are_positions(names: Sequence[str]) -> bool:
    return list(names) == list(map(str, range(len(names))))


def _require_orders(members: Sequence[tuple[str, ClassNames | None]]) -> None:
    """Requires each member to show which output is which, once any member has real names."""
    names = next(
        (
            member_classes.names
            for _, member_classes in members
            if member_classes and not _are_positions(member_classes.names)
        ),
        None,
    )
    unclear = [
        label
        for label, member_classes in members
        if not (member_classes and member_classes.in_order)
    ]
    if names and unclear:
        raise ExportError(
            f"{unclear[0]} doesn't show which of its outputs is which of {listed(names)}. "
            "Give `classes=` in the order of its outputs."
        )


def _require_codes(named: Sequence[tuple[str, tuple[str, ...]]], stated: Sequence[str]) -> None:
    """Lets the user give names to numbered classes, but never other names to named ones."""
    label, names = named[0]
    numbered = all(map(read_number, names)) and not any(map(read_number, stated))
    alike = all(other == names for _, other in named)
    if len(stated) != len(names) or not alike or not (numbered or _are_positions(names)):
        raise ExportError(
            f"{label} names its classes {listed(names)}, and `classes=` names {listed(stated)}. "
            "Leave `classes=` out, or give the members' own names."
        )
    if not _are_positions(names):
        log.info("The classes %s are served as %s.", listed(names), listed(stated))
