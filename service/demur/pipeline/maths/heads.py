"""What a member's outputs mean.

Outputs come as (members, rows, values). One that can't be what its head says becomes NaN, which
spreads to the row's signals and makes the gate abstain.
"""

from enum import StrEnum

import numpy as np

from demur.arrays import Array, Floats

# Loose enough for a softmax in half precision, and for a forest's sum of many votes.
_ROUNDING = 2e-3


class Head(StrEnum):
    MEAN = "mean"
    VARIANCE = "mean,variance"
    LOGVAR = "mean,logvar"
    STD = "mean,std"
    LOGITS = "logits"
    PROBABILITIES = "probabilities"

    @property
    def parts(self) -> list[str]:
        return self.value.split(",")

    @property
    def classifies(self) -> bool:
        return self in (Head.LOGITS, Head.PROBABILITIES)


def means_and_variances(head: Head, outputs: Array, noise: Floats | None) -> tuple[Floats, Floats]:
    """Each is (members, rows, targets). `noise` is the variance by target of a `mean` head."""
    values = _finite_or_nan(outputs)
    if head is Head.MEAN:
        return values, np.full_like(values, noise)
    targets = values.shape[2] // 2
    means, spread = values[..., :targets], values[..., targets:]
    if head is Head.LOGVAR:
        return means, np.exp(spread)
    spread[spread < 0] = np.nan
    return means, spread * spread if head is Head.STD else spread


def probabilities(head: Head, outputs: Array, temperature: float = 1.0) -> Floats:
    """(members, rows, classes). One logit or probability is that of the second of two classes."""
    values = _finite_or_nan(outputs)
    if values.shape[2] == 1:
        first = np.zeros_like(values) if head is Head.LOGITS else 1 - values
        values = np.concatenate([first, values], axis=2)
    if head is Head.LOGITS:
        values = np.exp((values - values.max(axis=2, keepdims=True)) / temperature)
    else:
        values[~is_distribution(values)] = np.nan
        values = np.maximum(values, 0) ** (1 / temperature)
    values /= values.sum(axis=2, keepdims=True)
    return values


def is_distribution(values: Array) -> Array:
    """Whether the last axis is non-negative and sums to 1, but for rounding."""
    valid: Array = (values.min(axis=-1) >= -_ROUNDING) & (abs(values.sum(axis=-1) - 1) <= _ROUNDING)
    return valid


def _finite_or_nan(outputs: Array) -> Floats:
    values = outputs.astype(np.float64)
    # A log-variance or logit of minus infinity would otherwise pass for certainty.
    values[np.isinf(values)] = np.nan
    return values
