"""Names the ensemble's targets or classes, and checks them against what the members return."""

import math
from collections.abc import Sequence

from demur.bundle.heads import Head
from demur.errors import ExportError, listed


def name_outputs(
    head: Head, values: int, targets: Sequence[str], classes: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """The targets and the classes, for members that return `values` numbers a row."""
    for flag, names in (("--target", targets), ("--classes", classes)):
        if len(set(names)) < len(names) or not all(names):
            raise ExportError(f"{flag} has an empty or repeated name: {listed(names)}.")
    if head.classifies:
        count = max(values, 2)
        if classes and len(classes) != count:
            raise ExportError(
                f"The members tell {count} classes apart, and --classes names {len(classes)}: "
                f"{listed(classes)}. Name each, in the order of the outputs."
            )
        if len(targets) > 1:
            raise ExportError(f"A classifier has one target, not {listed(targets)}.")
        return tuple(targets or ["label"]), tuple(classes or map(str, range(count)))
    if head is Head.MULTI_LABEL and classes:
        if len(targets) > 1 and list(targets) != list(classes):
            raise ExportError("--target names the findings, in output order. Leave out --classes.")
        targets = classes
    elif classes:
        raise ExportError(f"--classes needs the head logits or probabilities, not {head}.")
    count = values // len(head.parts)
    if len(targets) == count:
        return tuple(targets), None
    if len(targets) > 1:
        raise ExportError(
            f"With the head {head} the members predict {count} target(s), and --target names "
            f"{len(targets)}: {listed(targets)}. Check both."
        )
    stem = targets[0] if targets else "y"
    return ((stem,) if count == 1 else tuple(f"{stem}[{at}]" for at in range(count))), None


def stated_noise(head: Head, given: Sequence[float], targets: int) -> tuple[float, ...] | None:
    if not given:
        return None
    if head is not Head.MEAN:
        raise ExportError(f"--noise-variance is for the head mean, and this head is {head}.")
    if len(given) not in (1, targets) or not all(0 <= value < math.inf for value in given):
        raise ExportError(
            f"--noise-variance is {listed(given)}. Give a finite number, 0 or above: one for all "
            f"targets, or one for each of the {targets}."
        )
    return tuple(given) * (targets // len(given))
