"""Recognises rows that a model has seen, from a sample of their hashes."""

import numpy as np

from demur.arrays import Array, Floats

_KEPT = 2048
_SUSPICIOUS = 0.1


def sketch(rows: Floats) -> Array:
    """The smallest hashes, repeats included. Any set of rows can be sampled by the same rule."""
    return np.sort(row_hashes(rows))[:_KEPT]


def seen_share(rows: Floats, stored: Array) -> float:
    """The share of `rows` among the sketched ones, or 0 if chance could explain it."""
    hashes = row_hashes(rows)
    sample = hashes[hashes <= stored[-1]] if len(stored) == _KEPT else hashes
    share = float(np.isin(sample, stored).mean()) if len(sample) else 0.0
    # With few possible values, new rows match old ones as often as old ones match each other.
    _, counts = np.unique(stored, return_counts=True)
    return share if share > 1 - (counts == 1).sum() / len(stored) + _SUSPICIOUS else 0.0


def row_hashes(rows: Floats) -> Array:
    """Part of the bundle's format, so it must never change."""
    salts = np.arange(rows.shape[1], dtype=np.uint64) << np.uint64(32)
    totals = []
    for part in np.array_split(rows, rows.size // 2**20 + 1):
        values = np.nan_to_num(part.astype(np.float32) + np.float32(0), nan=np.inf)
        totals.append(_mixed(values.view(np.uint32) + salts).sum(axis=1))
    hashes: Array = (_mixed(np.concatenate(totals)) >> np.uint64(32)).astype(np.uint32)
    return hashes


def _mixed(values: Array) -> Array:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
