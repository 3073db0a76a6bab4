"""Checks the names that were given for the targets, the classes and the features."""

from collections.abc import Mapping, Sequence

from demur.core.names import loose
from demur.errors import ExportError, listed, quoted
from demur.heads.head import OutputNames


def require_distinct(given: OutputNames) -> None:
    """Refuses an empty or a repeated name."""
    for option, names in (("`target=`", given.targets), ("`classes=`", given.classes)):
        if len(set(names)) < len(names) or not all(names):
            raise ExportError(f"{option} has an empty or repeated name: {listed(names)}.")


def check_saved_order(
    option: str, names: Sequence[str] | None, name_lists: Sequence[Mapping[str, Sequence[str]]]
) -> None:
    """Refuses names that a checkpoint itself lists in another order.

    `name_lists` has each checkpoint's lists of names, by their places in it.
    """
    stated = list(map(loose, names or ()))
    for lists in name_lists:
        orders = {place: list(map(loose, saved)) for place, saved in lists.items()}
        rivals = [place for place, order in orders.items() if sorted(order) == sorted(stated)]
        if rivals and stated not in orders.values():
            raise ExportError(
                f"A checkpoint's {quoted(rivals[0])} lists these names in another order: "
                f"{listed(lists[rivals[0]])}. Give {option} in the order of training."
            )
