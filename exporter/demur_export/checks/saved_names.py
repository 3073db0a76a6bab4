"""Compares the order of features and classes with any that a checkpoint itself records."""

from collections.abc import Mapping, Sequence

from demur.core.names import loose
from demur.errors import ExportError, listed, quoted


def check_order(
    flag: str, names: Sequence[str] | None, name_lists: Sequence[Mapping[str, Sequence[str]]]
) -> None:
    """`name_lists` has each checkpoint's lists of names, by their places in it."""
    stated = list(map(loose, names or ()))
    for lists in name_lists:
        orders = {place: list(map(loose, own)) for place, own in lists.items()}
        rivals = [place for place, order in orders.items() if sorted(order) == sorted(stated)]
        if rivals and stated not in orders.values():
            raise ExportError(
                f"A checkpoint's {quoted(rivals[0])} lists these names in another order: "
                f"{listed(lists[rivals[0]])}. Give {flag} in the order of training."
            )
