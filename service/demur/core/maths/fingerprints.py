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

# The chance that a row finds its mark set, if it was seen and if it wasn't.
_HIT_IF_SEEN = 0.9
_HIT_IF_NEW = 1 / 3
_MARKS_A_ROW = 4
_FEWEST_MARKS = 4096
_SUSPICIOUS = 0.05  # of the rows, beyond those that match by having the same values
_BY_CHANCE = 1e-3
_GRID_COLUMNS = 6
_SURVEYED_ROWS = 500
_STEPS_IN_A_SPREAD = (16, 64, 256, 2048)
_FALSE_TWINS = 0.005  # of the rows
_OFF_ROUND_NUMBERS = 0.381966  # of a step, so that no cell ends at a value that many rows have
_LISTED = 2048  # formats 1 and 2 list so many hashes, the smallest


@dataclass(frozen=True)
class HashGrid:
    """Rounds a few columns to cells, so that rows which differ only by rounding hash alike."""

    columns: Ints
    steps: Floats  # empty for a grid that tells all different values apart

    @classmethod
    def of(cls, rows: Floats) -> "HashGrid":
        """Returns the coarsest grid in which hardly more rows share a cell than are equal."""
        surveyed = np.nan_to_num(rows[:: len(rows) // _SURVEYED_ROWS + 1])
        variety = np.count_nonzero(np.diff(np.sort(surveyed, axis=0), axis=0), axis=0)
        columns = np.sort(np.argsort(-variety, kind="stable")[:_GRID_COLUMNS])
        spreads = power_of_two(without_extremes(surveyed[:, columns]).std(axis=0))
        allowed = _share_with_twin(row_hashes(rows)) + _FALSE_TWINS
        for steps in _STEPS_IN_A_SPREAD:
            grid = cls(columns=columns, steps=spreads / steps)
            if _share_with_twin(grid.hashes(rows)) <= allowed:
                return grid
        return cls(columns=np.empty(0, np.int64), steps=np.empty(0))

    def hashes(self, rows: Floats) -> Array:
        if not len(self.steps):
            return row_hashes(rows)
        cells = (part[:, self.columns] / self.steps + _OFF_ROUND_NUMBERS for part in _parts(rows))
        return np.concatenate([row_hashes(np.floor(part)) for part in cells])


@dataclass(frozen=True)
class SeenRows:
    """The table of marks that a bundle stores for the rows that it has seen."""

    grid: HashGrid
    marks: Bools
    repeated: float  # the share of the rows that have a twin, as new rows will too

    @classmethod
    def of(cls, rows: Floats) -> "SeenRows":
        grid = HashGrid.of(rows)
        all_hashes = grid.hashes(rows)
        hashes = np.unique(all_hashes)
        # Only someone who has all the rows can repeat these draws.
        random = np.random.default_rng(list(hashlib.sha256(hashes.tobytes()).digest()))
        marks = np.zeros(8 * (max(_MARKS_A_ROW * len(hashes), _FEWEST_MARKS) // 8), bool)
        kept = random.random(len(hashes)) < (_HIT_IF_SEEN - _HIT_IF_NEW) / (1 - _HIT_IF_NEW)
        marks[hashes[kept] % len(marks)] = True
        spare = round(_HIT_IF_NEW * len(marks)) - marks.sum()
        marks[random.choice(np.flatnonzero(~marks), spare, replace=False)] = True
        return cls(grid=grid, marks=marks, repeated=round(_share_with_twin(all_hashes), 2))

    def arrays(self) -> dict[str, Array]:
        """Returns the arrays to store, which `seen_share` reads."""
        return {
            "columns": self.grid.columns,
            "steps": self.grid.steps,
            "marks": np.packbits(self.marks),
            "repeated": np.array(self.repeated),
        }


def seen_share(rows: Floats, stored: dict[str, Array]) -> float:
    """Estimates the share of `rows` among the stored ones. It is 0 if chance could explain it."""
    if "hashes" in stored:
        return _listed_share(np.unique(row_hashes(rows)), stored["hashes"])
    hashes = np.unique(HashGrid(stored["columns"], stored["steps"]).hashes(rows))
    marks = np.unpackbits(stored["marks"])
    # Rows that share a mark are one trial.
    hits = marks[np.unique(hashes % len(marks))]
    innocent = min(float(stored["repeated"]) + _SUSPICIOUS, 1)
    chance = _HIT_IF_NEW + innocent * (_HIT_IF_SEEN - _HIT_IF_NEW)
    if not hits.any() or bdtrc(int(hits.sum()) - 1, len(hits), chance) > _BY_CHANCE:
        return 0.0
    share = (marks[hashes % len(marks)].mean() - _HIT_IF_NEW) / (_HIT_IF_SEEN - _HIT_IF_NEW)
    return float(np.clip(share, _SUSPICIOUS, 1))


def _listed_share(hashes: Array, listed: Array) -> float:
    """Estimates the same share for a bundle that stores a list of hashes."""
    sample = hashes[hashes <= listed[-1]] if len(listed) == _LISTED else hashes
    share = float(np.isin(sample, listed).mean()) if len(sample) else 0.0
    return share if share > _share_with_twin(listed) + 2 * _SUSPICIOUS else 0.0


def _share_with_twin(hashes: Array) -> float:
    """Returns the share of the hashes that occur more than once."""
    _, counts = np.unique(hashes, return_counts=True)
    return float(counts[counts > 1].sum() / len(hashes))


def row_hashes(rows: Floats) -> Array:
    """Returns each row's 32-bit hash. It is part of the bundle's format, and must never change."""
    hashes: Array = (whole_hashes(rows) >> np.uint64(32)).astype(np.uint32)
    return hashes


def whole_hashes(rows: Floats) -> Array:
    """Returns each row's 64-bit hash. Even among millions of rows, only equal ones share one."""
    salts = np.arange(rows.shape[1], dtype=np.uint64) << np.uint64(32)
    totals = []
    for part in _parts(rows):
        values = np.nan_to_num(part.astype(np.float32) + np.float32(0), nan=np.inf)
        totals.append(_mixed(values.view(np.uint32) + salts).sum(axis=1))
    return _mixed(np.concatenate(totals))


def _parts(rows: Floats) -> list[Floats]:
    return np.array_split(rows, rows.size // 2**18 + 1)


def _mixed(values: Array) -> Array:
    """Scrambles the bits of each value, with SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
