"""Novelty: the Mahalanobis distance of a row from the training rows.

Rows are flat, (rows, width). Ids are no quantities, so each is first replaced from a table: a
token by how rare it was, and a category by 0, or by infinity if it was never seen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Floats, Ints

_FULL_WIDTH = 256  # wider rows keep only their leading axes
_LEADING_AXES = 64
_FOLDS = 5


@dataclass(frozen=True)
class IdColumns:
    """Columns that share the ids from `low` to `high`."""

    columns: range
    low: int
    high: int
    is_category: bool


@dataclass
class Reference:
    id_columns: Ints
    id_offsets: Ints  # added to a column's ids to index id_table
    id_table: Floats
    centre: Floats
    scale: Floats
    axes: Floats  # (width, kept): principal axes of the standardised rows
    variances: Floats  # along each axis, then along every direction that they leave out

    def __post_init__(self) -> None:
        self._whiten: Floats = self.axes / self.scale[:, None] / np.sqrt(self.variances[:-1])
        rest = 1 / self.variances[-1]
        self._gains = self.axes * (1 / self.variances[:-1] - rest)
        self._precisions = np.vecdot(self._gains, self.axes) + rest

    def arrays(self) -> dict[str, Array]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def distance(self, rows: Floats) -> Floats:
        """(rows,). Infinite for a row with a category never seen."""
        offsets = _replace_ids(rows, self.id_columns, self.id_offsets, self.id_table) - self.centre
        whitened = offsets @ self._whiten
        squared: Floats = np.vecdot(whitened, whitened)
        if self.axes.shape[1] < len(self.axes):
            standard = offsets / self.scale
            rest = np.vecdot(standard, standard) - (whitened * whitened) @ self.variances[:-1]
            squared += np.maximum(rest, 0) / self.variances[-1]
        if len(self.id_columns):
            squared[np.isnan(squared)] = np.inf
        return np.sqrt(squared)

    def distance_of_one(self, row: Floats) -> float:
        """`distance` for a single row, in fewer calls where its axes span everything."""
        if len(self.id_columns) or self.axes.shape[1] < len(self.axes):
            return float(self.distance(row)[0])
        return math.hypot(*(row[0] - self.centre).dot(self._whiten).tolist())

    def deviations(self, rows: Floats) -> Floats:
        """Each value's distance from its own column's centre. Infinite for a new category."""
        values = _replace_ids(rows, self.id_columns, self.id_offsets, self.id_table)
        return (values - self.centre) / self.scale

    def blame(self, rows: Floats) -> Ints:
        """For each row, the column whose correction alone would shorten the distance most."""
        standard = self.deviations(rows)
        unseen = np.isinf(standard)
        standard[unseen] = 0
        pull = standard @ self._gains @ self.axes.T + standard / self.variances[-1]
        blamed: Ints = np.where(unseen, np.inf, pull * pull / self._precisions).argmax(axis=1)
        return blamed


def fit(
    rows: Floats, ids: Sequence[IdColumns] = (), channels: Ints | None = None
) -> tuple[Reference, Floats]:
    """The reference, and the distances of some of the rows from a fit that left them out.

    Columns with one number in `channels` measure the same thing, as the pixels of an image do.
    """
    tables = _id_tables(rows, ids)
    values = _replace_ids(rows, *tables)
    centre = values.mean(axis=0)
    scale = _scale(values, centre, channels)
    limit = 20_000 if len(centre) <= _FULL_WIDTH else int(np.clip(2e7 // len(centre), 100, 1500))
    sample = np.random.default_rng(0).permutation(len(rows))[:limit]
    standard = (values[sample] - centre) / scale

    def reference(standard_rows: Floats) -> Reference:
        return Reference(*tables, centre, scale, *_principal_axes(standard_rows))

    # A fit flatters its own rows, and thresholds set on those would fire too often.
    folds = np.arange(len(sample)) % _FOLDS
    held_out = [
        reference(standard[folds != fold]).distance(rows[sample[folds == fold]])
        for fold in range(_FOLDS)
    ]
    return reference(standard), np.concatenate(held_out)


def _replace_ids(rows: Floats, columns: Ints, offsets: Ints, table: Floats) -> Floats:
    if not len(columns):
        return rows
    values = rows.copy()
    values[:, columns] = table[rows[:, columns].astype(np.int64) + offsets]
    return values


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
