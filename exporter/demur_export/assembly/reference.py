"""Fits the reference that novelty is measured from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Bools, Floats, Ints
from demur.core.maths.anonymity import crowd, power_of_two, without_extremes
from demur.core.maths.folds import held_out, shuffled
from demur.signals.novelty import Reference, replace_ids

_FULL_WIDTH = 256  # wider rows keep only their leading axes
_LEADING_AXES = 64


@dataclass(frozen=True)
class IdColumns:
    """Columns that share the ids from `low` to `high`."""

    columns: range
    low: int
    high: int
    is_category: bool
    unknown: int | None = None  # the id that stands for any other category


def fit_reference(
    rows: Floats, ids: Sequence[IdColumns] = (), channels: Ints | None = None
) -> tuple[Reference, Floats]:
    """Returns the reference, and a sample's distances from fits that left each row out.

    Columns with one number in `channels` measure the same thing, as the pixels of an image do.
    """
    columns, offsets, table = _id_tables(rows, ids)
    # A rare category abstains, and says nothing of the other values in its row.
    values = replace_ids(rows, columns, offsets, np.where(np.isinf(table), 0, table))
    usual = without_extremes(values)
    centre = usual.mean(axis=0)
    limit = 20_000 if len(centre) <= _FULL_WIDTH else int(np.clip(2e7 // len(centre), 100, 1500))
    sample = shuffled(len(rows), limit)
    scale = _scale(values, usual, channels, _shrinkage(len(sample), len(centre)))
    standard = (usual[sample] - centre) / scale

    def fitted_to(sampled: Floats, id_tables: tuple[Ints, Ints, Floats]) -> Reference:
        id_columns, id_offsets, id_table = id_tables
        axes, variances = _principal_axes(sampled)
        return Reference(
            id_columns=id_columns,
            id_offsets=id_offsets,
            id_table=id_table,
            centre=centre,
            scale=scale,
            axes=axes,
            variances=variances,
        )

    def distance(kept: Bools, left_out: Bools) -> Floats:
        no_ids = _id_tables(rows, ())  # since `values` has them replaced already
        return fitted_to(standard[kept], no_ids).distance(values[sample[left_out]])

    reference = fitted_to(standard, (columns, offsets, table))
    return reference, held_out(len(sample), distance)


def _id_tables(rows: Floats, ids: Sequence[IdColumns]) -> tuple[Ints, Ints, Floats]:
    """Returns the columns of ids, each one's offset into a table, and that table of rarities."""
    columns: list[int] = []
    offsets: list[int] = []
    table = np.empty(0)
    for group in ids:
        seen = np.sort(rows[:, group.columns].astype(np.int64) - group.low, axis=1)
        size = group.high - group.low + 1
        once_a_row = seen[np.diff(seen, axis=1, prepend=-1) > 0]
        # An id that only a few rows hold would point to them, so it counts as never seen.
        is_common = np.bincount(once_a_row, minlength=size) >= crowd(len(rows))
        if group.unknown is not None:
            is_common[group.unknown - group.low] = False
        counts = np.bincount(seen.ravel(), minlength=size) * is_common
        columns += group.columns
        offsets += [len(table) - group.low] * len(group.columns)
        rarity = -np.log((counts + 0.5) / seen.size)
        table = np.append(table, np.where(counts, 0, np.inf) if group.is_category else rarity)
    return np.array(columns, np.int64), np.array(offsets, np.int64), table


def _scale(values: Floats, usual: Floats, channels: Ints | None, shrinkage: float) -> Floats:
    """Returns each column's unit of distance. `usual` are the `values` without extremes."""
    centre = usual.mean(axis=0)
    variance = usual.var(axis=0)
    if channels is not None:
        # A corner pixel that hardly varies must not outweigh the whole image.
        pooled = np.bincount(channels, variance) / np.maximum(np.bincount(channels), 1)
        variance = np.maximum(variance, pooled[channels] / 4)
    deviation = np.sqrt(variance)
    # Where only a few rows differ from the rest, a rough size is all that may be kept of them.
    few_differ = (deviation <= 1e-9 * abs(centre)) & (np.ptp(values, axis=0) > 0)
    # The axes see no variance there but the shrinkage, which would put those rows far too far out.
    rough = power_of_two(np.sqrt(2 * values.var(axis=0) / shrinkage))
    deviation = np.where(few_differ, rough, deviation)
    # In a constant column any other value is far away, but rounding to float32 is not.
    constant = deviation <= 1e-9 * abs(centre)
    return np.where(constant, 1e-6 * np.where(centre == 0, 1, abs(centre)), deviation)


def _principal_axes(standard: Floats) -> tuple[Floats, Floats]:
    """Returns the leading axes, and the shrunk variance along each and then of the rest."""
    count, width = standard.shape
    # One far row would get an axis of its own, which would be that row.
    lengths = np.linalg.norm(standard, axis=1, keepdims=True)
    standard = standard * np.minimum(without_extremes(lengths) / np.maximum(lengths, 1e-300), 1)
    _, singular, directions = np.linalg.svd(standard, full_matrices=False)
    variances = singular**2 / count
    kept = min(len(variances), width if width <= _FULL_WIDTH else _LEADING_AXES)
    kept = min(kept, max(count // crowd(count), 1))  # as many axes as rows would span those rows
    rest = variances[kept:].sum() / max(width - kept, 1)
    shrinkage = _shrinkage(count, width)
    shrunk = (1 - shrinkage) * np.append(variances[:kept], rest) + shrinkage
    return directions[:kept].T.copy(), shrunk


def _shrinkage(count: int, width: int) -> float:
    """Returns how far to shrink towards independence, for collinear columns and few rows."""
    return float(np.clip(width / (count + width), 0.01, 0.5))
