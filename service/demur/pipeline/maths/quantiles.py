"""Thresholds that hold back set shares of rows like the given ones."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from demur.arrays import Floats
from demur.pipeline.gate import SIGNALS, Thresholds

# The share of rows at or below each threshold. High risk alone is a hard case, which a person
# should see; high disagreement or novelty means that the model doesn't know.
PROVISIONAL: Mapping[str, Mapping[str, float]] = {
    "disagreement": {"reduce": 0.9, "human-review": 0.97, "abstain": 0.995},
    "risk": {"reduce": 0.8, "human-review": 0.95},
    "novelty": {"human-review": 0.98, "abstain": 0.99},
}


def quantile_thresholds(
    signals: Floats,
    distances: Floats | None,
    targets: Sequence[str],
    shares: Mapping[str, Mapping[str, float]] = PROVISIONAL,
) -> Thresholds:
    """`signals` is (rows, disagreement by target + risk by target), and `distances` is novelty."""
    thresholds: Thresholds = {}
    for signal, columns in zip(SIGNALS, np.hsplit(signals, 2), strict=False):
        thresholds[signal] = {}
        for decision, share in shares[signal].items():
            # The worst target decides, so each gets its part of the rows to hold back.
            limits = [quantile(column, 1 - (1 - share) / len(targets)) for column in columns.T]
            by_target = dict(zip(targets, limits, strict=True))
            thresholds[signal][decision] = limits[0] if len(limits) == 1 else by_target
    if distances is not None:
        thresholds["novelty"] = {
            decision: quantile(distances, share) for decision, share in shares["novelty"].items()
        }
    return thresholds


def quantile(values: Floats, share: float) -> float:
    """Rounded up to four digits, so that rounding alone can't lift a tied row over it."""
    value = float(np.quantile(values[np.isfinite(values)], share, method="higher"))
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return float(f"{(math.floor(value / step + 0.5) + 1) * step:.4g}")
