"""Recognises a file of rows that a model has seen, without telling of any one row.

A list of hashes would let anyone who knows a patient's row prove that it was there. So each row's
hash only picks one mark in a table. A tenth of the rows find theirs unset, and a third of all the
marks are set anyway. One match proves nothing, but many rows together show their share.

The hash is that of a row's cell in a grid, so that a file which was saved with fewer digits is
still recognised.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.anonymity import power_of_two, without_extremes

_OF_SEEN, _OF_OTHERS = 0.9, 1 / 3  # the chance that a row finds its mark set
_MARKS_A_ROW, _FEWEST_MARKS = 4, 4096
_SUSPICIOUS = 0.05  # of the rows, beyond those that match by having the same values
_BY_CHANCE = 1e-3
_GRID_COLUMNS, _SURVEYED_ROWS = 6, 500
_STEPS_IN_A_SPREAD = (16, 64, 256, 2048)
_FALSE_TWINS = 0.005  # of the rows
_OFF_ROUND_NUMBERS = 0.381966  # of a step, so that no cell ends at a value that many rows have
_LISTED = 2048  # formats 1 and 2 list so many hashes, the smallest


@dataclass(frozen=True)
class Grid:
    columns: Ints
    steps: Floats  # empty for a grid that tells all different values apart

    @classmethod
    def of(cls, rows: Floats) -> "Grid":
        """The coarsest in which hardly more rows meet than are equal."""
        some = np.nan_to_num(rows[:: len(rows) // _SURVEYED_ROWS + 1])
        variety = np.count_nonzero(np.diff(np.sort(some, axis=0), axis=0), axis=0)
        columns = np.sort(np.argsort(-variety, kind="stable")[:_GRID_COLUMNS])
        spreads = power_of_two(without_extremes(some[:, columns]).std(axis=0))
        allowed = _twinned(row_hashes(rows)) + _FALSE_TWINS
        grids = (cls(columns, spreads / steps) for steps in _STEPS_IN_A_SPREAD)
        exact = cls(np.empty(0, np.int64), np.empty(0))
        return next((grid for grid in grids if _twinned(grid.hashes(rows)) <= allowed), exact)

    def hashes(self, rows: Floats) -> Array:
        if not len(self.steps):
            return row_hashes(rows)
        cells = (part[:, self.columns] / self.steps + _OFF_ROUND_NUMBERS for part in _parts(rows))
        return np.concatenate([row_hashes(np.floor(part)) for part in cells])


@dataclass(frozen=True)
class SeenRows:
    grid: Grid
    marks: Bools
    repeated: float  # the share of the rows that have a twin, as new rows will too

    @classmethod
    def of(cls, rows: Floats) -> "SeenRows":
        grid = Grid.of(rows)
        of_rows = grid.hashes(rows)
        hashes = np.unique(of_rows)
        # Only someone who has all the rows can repeat these draws.
        random = np.random.default_rng(list(hashlib.sha256(hashes.tobytes()).digest()))
        marks = np.zeros(8 * (max(_MARKS_A_ROW * len(hashes), _FEWEST_MARKS) // 8), bool)
        kept = random.random(len(hashes)) < (_OF_SEEN - _OF_OTHERS) / (1 - _OF_OTHERS)
        marks[hashes[kept] % len(marks)] = True
        spare = round(_OF_OTHERS * len(marks)) - marks.sum()
        marks[random.choice(np.flatnonzero(~marks), spare, replace=False)] = True
        return cls(grid, marks, round(_twinned(of_rows), 2))

    def arrays(self) -> dict[str, Array]:
        return {
            "columns": self.grid.columns,
            "steps": self.grid.steps,
            "marks": np.packbits(self.marks),
            "repeated": np.array(self.repeated),
        }


def seen_share(rows: Floats, stored: dict[str, Array]) -> float:
    """The share of `rows` among the stored ones, or 0 if chance could explain it."""
    if "hashes" in stored:
        return _listed_share(np.unique(row_hashes(rows)), stored["hashes"])
    hashes = np.unique(Grid(stored["columns"], stored["steps"]).hashes(rows))
    marks = np.unpackbits(stored["marks"])
    # Rows that share a mark are one trial.
    found = marks[np.unique(hashes % len(marks))]
    innocent = min(float(stored["repeated"]) + _SUSPICIOUS, 1)
    chance = _OF_OTHERS + innocent * (_OF_SEEN - _OF_OTHERS)
    if not found.any() or bdtrc(int(found.sum()) - 1, len(found), chance) > _BY_CHANCE:
        return 0.0
    share = (marks[hashes % len(marks)].mean() - _OF_OTHERS) / (_OF_SEEN - _OF_OTHERS)
    return float(np.clip(share, _SUSPICIOUS, 1))


def _listed_share(hashes: Array, listed: Array) -> float:
    sample = hashes[hashes <= listed[-1]] if len(listed) == _LISTED else hashes
    share = float(np.isin(sample, listed).mean()) if len(sample) else 0.0
    return share if share > _twinned(listed) + 2 * _SUSPICIOUS else 0.0


def _twinned(hashes: Array) -> float:
    _, counts = np.unique(hashes, return_counts=True)
    return float(counts[counts > 1].sum() / len(hashes))


def row_hashes(rows: Floats) -> Array:
    """Part of the bundle's format, so it must never change."""
    hashes: Array = (whole_hashes(rows) >> np.uint64(32)).astype(np.uint32)
    return hashes


def whole_hashes(rows: Floats) -> Array:
    """Of 64 bits, so that even among millions of rows only equal ones share a hash."""
    salts = np.arange(rows.shape[1], dtype=np.uint64) << np.uint64(32)
    totals = []
    for part in _parts(rows):
        values = np.nan_to_num(part.astype(np.float32) + np.float32(0), nan=np.inf)
        totals.append(_mixed(values.view(np.uint32) + salts).sum(axis=1))
    return _mixed(np.concatenate(totals))


def _parts(rows: Floats) -> list[Floats]:
    return np.array_split(rows, rows.size // 2**18 + 1)


def _mixed(values: Array) -> Array:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
