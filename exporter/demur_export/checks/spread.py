"""Refuses an ensemble whose members never disagree."""

import logging
from collections.abc import Iterable
from itertools import chain, combinations

import numpy as np

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur.errors import ExportError
from demur_export.conversion.graphs import Conversion

_ROUNDING = 2 * float(np.finfo(np.float32).eps)

log = logging.getLogger(__name__)


def check_spread(
    head: Head,
    conversion: Conversion,
    answers: Floats,
    data: Iterable[Floats] | None,
    separate: bool,
) -> None:
    """Members with the same `answers` may differ on rare rows, so those go on through `data`.

    `separate` members were each given as such, and not made from one network.
    """
    originals = conversion.originals
    pairs = combinations(range(len(originals)), 2)
    twins = [(a, b) for a, b in pairs if _alike(head, answers[a], answers[b])]
    for rows in data or ():
        if not twins:
            break
        more = {at: originals[at](rows) for at in set(chain(*twins))}
        twins = [(a, b) for a, b in twins if _alike(head, more[a], more[b])]
    if sum(first == 0 for first, _ in twins) == len(originals) - 1:
        real_rows = " If they differ on real rows, give --data." if data is None else ""
        raise ExportError(
            "The members have no spread: they all give the same answers, so disagreement would "
            f"always be 0. Train each from its own seed, and name different checkpoints.{real_rows}"
        )
    for first, second in twins:
        if separate and conversion.graphs[first] == conversion.graphs[second]:
            raise ExportError(
                f"{originals[first].label} and {originals[second].label} are the same member, "
                "which would understate disagreement. Give it only once."
            )
    if twins:
        log.warning(
            "%s and %s give the same answers to these rows, so they add little to each other.",
            *(originals[at].label for at in twins[0]),
        )


@np.errstate(all="ignore")
def _alike(head: Head, first: Floats, second: Floats) -> bool:
    values = np.array([first, second])[..., : first.shape[1] // len(head.parts)]
    size = abs(values).max(axis=0)
    if head is Head.LOGITS and values.shape[2] > 1:
        # Adding a constant to every logit changes nothing.
        size = size.max(axis=1, keepdims=True)
        values = values - values.mean(axis=2, keepdims=True)
    return not (abs(values[0] - values[1]) > _ROUNDING * size).any()
