"""Names the ensemble's targets or classes, and checks them against what the members return."""

import math
from collections.abc import Mapping, Sequence

from demur.bundle.heads import Head
from demur.core.names import loose
from demur.errors import ExportError, listed, quoted


def name_outputs(
    head: Head, values: int, targets: Sequence[str], classes: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """Returns the targets and the classes, for members that return `values` numbers a row."""
    for option, names in (("`target=`", targets), ("`classes=`", classes)):
        if len(set(names)) < len(names) or not all(names):
            raise ExportError(f"{option} has an empty or repeated name: {listed(names)}.")
    if head.classifies:
        count = max(values, 2)
        if classes and len(classes) != count:
            raise ExportError(
                f"The members tell {count} classes apart, and `classes=` names {len(classes)}: "
                f"{listed(classes)}. Name each, in the order of the outputs."
            )
        if len(targets) > 1:
            raise ExportError(f"A classifier has one target, not {listed(targets)}.")
        return tuple(targets or ["label"]), tuple(classes or map(str, range(count)))
    if head is Head.MULTI_LABEL and classes:
        if len(targets) > 1 and list(targets) != list(classes):
            raise ExportError(
                "`target=` names the findings, in output order. Leave out `classes=`."
            )
        targets = classes
    elif classes:
        raise ExportError(f"`classes=` needs the head logits or probabilities, not {head}.")
    count = values // len(head.parts)
    if len(targets) == count:
        return tuple(targets), None
    if len(targets) > 1:
        raise ExportError(
            f"With the head {head} the members predict {count} target(s), and `target=` names "
            f"{len(targets)}: {listed(targets)}. Check both."
        )
    stem = targets[0] if targets else "y"
    if count == 1:
        return (stem,), None
    return tuple(f"{stem}[{index}]" for index in range(count)), None


def stated_noise(head: Head, given: Sequence[float], targets: int) -> tuple[float, ...] | None:
    """Checks the noise variance that the user gives, and returns one for each target."""
    if not given:
        return None
    if head is not Head.MEAN:
        raise ExportError(f"`noise_variance=` is for the head mean, and this head is {head}.")
    if len(given) not in (1, targets) or not all(0 <= value < math.inf for value in given):
        raise ExportError(
            f"`noise_variance=` is {listed(given)}. Give a finite number, 0 or above: one for all "
            f"targets, or one for each of the {targets}."
        )
    return tuple(given) * (targets // len(given))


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
