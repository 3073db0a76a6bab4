"""The Mahalanobis distance of a row from the training rows.

Rows are flat, (rows, width). Ids are no quantities, so each is first replaced from a table: a
token by how rare it was, and a category by 0, or by infinity if it was never seen.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.core.maths.products import product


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

    def without_ids(self, rows: Floats) -> Floats:
        return replace_ids(rows, self.id_columns, self.id_offsets, self.id_table)

    def distance(self, rows: Floats) -> Floats:
        """(rows,). Infinite for a row with a category never seen."""
        offsets = self.without_ids(rows) - self.centre
        whitened = product(offsets, self._whiten)
        squared: Floats = np.vecdot(whitened, whitened)
        if self.axes.shape[1] < len(self.axes):
            standard = offsets / self.scale
            rest = np.vecdot(standard, standard) - np.vecdot(whitened**2, self.variances[:-1])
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
        return (self.without_ids(rows) - self.centre) / self.scale

    def blame(self, rows: Floats) -> Ints:
        """For each row, the column whose correction alone would shorten the distance most."""
        standard = self.deviations(rows)
        unseen = np.isinf(standard)
        standard[unseen] = 0
        pull = product(product(standard, self._gains), self.axes.T) + standard / self.variances[-1]
        blamed: Ints = np.where(unseen, np.inf, pull * pull / self._precisions).argmax(axis=1)
        return blamed


def replace_ids(rows: Floats, columns: Ints, offsets: Ints, table: Floats) -> Floats:
    if not len(columns):
        return rows
    values = rows.copy()
    values[:, columns] = table[rows[:, columns].astype(np.int64) + offsets]
    return values
