"""Fits the reference that novelty is measured from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Floats, Ints
from demur.pipeline.signals.reference import Reference, replace_ids
from demur_export.assembly.folds import held_out, shuffled

_FULL_WIDTH = 256  # wider rows keep only their leading axes
_LEADING_AXES = 64


@dataclass(frozen=True)
class IdColumns:
    """Columns that share the ids from `low` to `high`."""

    columns: range
    low: int
    high: int
    is_category: bool


def fit(
    rows: Floats, ids: Sequence[IdColumns] = (), channels: Ints | None = None
) -> tuple[Reference, Floats]:
    """The reference, and the distances of some of the rows from a fit that left them out.

    Columns with one number in `channels` measure the same thing, as the pixels of an image do.
    """
    tables = _id_tables(rows, ids)
    values = replace_ids(rows, *tables)
    centre = values.mean(axis=0)
    scale = _scale(values, centre, channels)
    limit = 20_000 if len(centre) <= _FULL_WIDTH else int(np.clip(2e7 // len(centre), 100, 1500))
    sample = shuffled(len(rows), limit)
    standard = (values[sample] - centre) / scale

    def reference(standard_rows: Floats) -> Reference:
        return Reference(*tables, centre, scale, *_principal_axes(standard_rows))

    distances = held_out(
        len(sample), lambda kept, left: reference(standard[kept]).distance(rows[sample[left]])
    )
    return reference(standard), distances


def _id_tables(rows: Floats, ids: Sequence[IdColumns]) -> tuple[Ints, Ints, Floats]:
    columns: list[int] = []
    offsets: list[int] = []
    table = np.empty(0)
    for group in ids:
        seen = rows[:, group.columns].astype(np.int64).ravel() - group.low
        counts = np.bincount(seen, minlength=group.high - group.low + 1)
        columns += group.columns
        offsets += [len(table) - group.low] * len(group.columns)
        rarity = -np.log((counts + 0.5) / len(seen))
        table = np.append(table, np.where(counts, 0, np.inf) if group.is_category else rarity)
    return np.array(columns, np.int64), np.array(offsets, np.int64), table


def _scale(values: Floats, centre: Floats, channels: Ints | None) -> Floats:
    variance = values.var(axis=0)
    if channels is not None:
        # A corner pixel that hardly varies must not outweigh the whole image.
        pooled = np.bincount(channels, variance) / np.maximum(np.bincount(channels), 1)
        variance = np.maximum(variance, pooled[channels] / 4)
    deviation = np.sqrt(variance)
    # In a constant column any other value is far away, but rounding to float32 is not.
    constant = deviation <= 1e-9 * abs(centre)
    return np.where(constant, 1e-6 * np.where(centre == 0, 1, abs(centre)), deviation)


def _principal_axes(standard: Floats) -> tuple[Floats, Floats]:
    count, width = standard.shape
    _, singular, directions = np.linalg.svd(standard, full_matrices=False)
    variances = singular**2 / count
    kept = min(len(variances), width if width <= _FULL_WIDTH else _LEADING_AXES)
    rest = variances[kept:].sum() / max(width - kept, 1)
    # Shrinking towards independence keeps collinear columns and few rows from blowing up.
    shrinkage = float(np.clip(width / (count + width), 0.01, 0.5))
    shrunk = (1 - shrinkage) * np.append(variances[:kept], rest) + shrinkage
    return directions[:kept].T.copy(), shrunk
