"""Finds the quantiles among a member's outputs at export, and checks their order."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats, Ints
from demur.errors import ExportError, quoted

MOST_LEVELS = 200
GROSS_CROSSING = 0.5  # of the quantiles' range
_LEAST_TAIL = 1e-6
_BOTH_SIDES = (0.4, 0.6)
_NEARLY_ALL = 0.9  # of the rows

log = logging.getLogger(__name__)


def level_name(level: float) -> str:
    """Spells a level, as the keys of a prediction's `quantiles` do."""
    return np.format_float_positional(level)


def why_unusable(levels: Sequence[float]) -> str | None:
    """Says what is wrong with some levels, in any order, if anything is."""
    if not all(_LEAST_TAIL <= level <= 1 - _LEAST_TAIL for level in levels):
        return "Give shares between 0 and 1, such as 0.05 for the 5% quantile."
    if not 2 <= len(levels) <= MOST_LEVELS:
        return f"Give from 2 to {MOST_LEVELS} levels, since one quantile says nothing of a spread."
    if np.diff(sorted(levels)).min() < _LEAST_TAIL / 2:
        return "Give each level once."
    lower, upper = _BOTH_SIDES
    if min(levels) > lower or max(levels) < upper:
        lacking = "0.1" if min(levels) > lower else "0.9"
        return (
            f"They must reach down to {lower} and up to {upper}, or else one tail would be a "
            "guess, and with it the mean and the interval. Train the members with a level such as "
            f"{lacking} too."
        )
    return None


def checked_axis(axis: object) -> int | None:
    """Reads `levels_axis=`, as 1 where the levels come before the targets, and else -1."""
    if axis is None:
        return None
    if isinstance(axis, bool) or axis not in (1, 2, -1):
        raise ExportError(
            f"`levels_axis=` is {quoted(axis)}. Give 1 for (rows, levels, targets), or 2 for "
            "(rows, targets, levels)."
        )
    return 1 if axis == 1 else -1


def places_by_level(
    shapes: Sequence[tuple[int, ...]], count: int, axis: int | None, returned: str
) -> Ints:
    """Gives (levels, targets) of places in a member's outputs, flattened and joined.

    `shapes` are those of one row of each output. `returned` opens a refusal.
    """
    places = np.arange(sum(map(math.prod, shapes)))
    if len(shapes) == count:
        return places.reshape(count, -1)
    sizes = [size for size in shapes[0] if size != 1]
    if sizes == [count]:
        return places[:, None]
    if len(sizes) == 1 and sizes[0] % count == 0:
        possible = [1, -1]
    else:
        ends = {1: sizes[:1], -1: sizes[-1:]}
        possible = [end for end, size in ends.items() if size == [count]]
    if not possible:
        raise ExportError(
            f"{returned}, and `levels=` names {count}. Give the level of each quantile, and return "
            "them as (rows, levels), as (rows, targets, levels), or as one output for each level."
        )
    if axis is None and len(possible) > 1:
        raise ExportError(
            f"{returned}, and it is unclear which of those are one target's {count} quantiles. "
            "Give `levels_axis=` as 2 if a target's quantiles stand together, as in (rows, "
            "targets, levels), or as 1 for (rows, levels, targets)."
        )
    if axis is not None and axis not in possible:
        raise ExportError(f"{returned}, which doesn't have {count} levels on `levels_axis=`.")
    if (axis or possible[0]) == 1:
        return places.reshape(count, -1)
    return places.reshape(-1, count).T


@np.errstate(invalid="ignore")
def crossing(quantiles: Floats) -> Floats:
    """Measures how far (members, rows, targets, levels) are out of order, by row and target.

    It is the furthest that a quantile lies below that of a lower level, over their whole range,
    each summed over the members. So it runs from 0 for rising quantiles to 1 for falling ones.
    """
    falls = (np.maximum.accumulate(quantiles, axis=-1) - quantiles).max(axis=-1).sum(axis=0)
    ranges = np.ptp(quantiles, axis=-1).sum(axis=0)
    return np.asarray(np.where(falls > 0, falls / ranges, falls))


def check_order(quantiles: Floats, given: Sequence[float]) -> None:
    """Refuses (members, rows, targets, levels) that keep to another order than `given` says.

    Quantiles that cross by chance do so in no steady way, and only their rows are held back.
    """
    crossed = crossing(quantiles) > GROSS_CROSSING
    for of_target, rows in zip(np.moveaxis(quantiles, 2, 0), crossed.T, strict=True):
        order = np.argsort(np.nanmedian(of_target, axis=(0, 1)), kind="stable")
        rising = (np.diff(of_target[..., order]) >= 0).all(axis=(0, 2))
        if min(rows.mean(), rising.mean()) < _NEARLY_ALL:
            continue
        finding = f"The members' quantiles don't rise with `levels=`, in {rows.mean():.0%} of rows."
        if quantiles.shape[2] > 1:
            raise ExportError(
                f"{finding} Give the levels in their order, and check `levels_axis=`."
            )
        by_output = np.sort(given)[order.argsort()][np.argsort(np.argsort(given))]
        raise ExportError(
            f"{finding} Give the levels in the order of the outputs, which seems to be "
            f"{','.join(map(level_name, by_output))}. If they are no quantiles, check `head=`."
        )
    if share := crossed.any(axis=1).mean():
        log.warning(
            "The members' quantiles are far out of order for %.2g%% of the rows tried; such rows "
            "go to a person.",
            100 * share,
        )
