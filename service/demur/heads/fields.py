"""The forms in which predictions and outcomes hold their values."""

import math
from typing import Any, TypeAlias

import numpy as np

# An outcome: a class, or a number for each target, with None for one that isn't known yet.
Truth: TypeAlias = str | list[float | None]

VARIANCES = ("aleatoric_variance", "epistemic_variance", "total_variance")


def in_order(values: Any) -> Any:
    """Drops the names from a reply's values, if they have any."""
    return list(values.values()) if isinstance(values, dict) else values


def shown(values: Any) -> Any:
    """Gives a class, a number or several as a reply does, with None for any that isn't finite."""
    if isinstance(values, str):
        return values
    plain = np.asarray(values, float).ravel().tolist()
    numbers = [number if math.isfinite(number) else None for number in plain]
    return numbers[0] if len(numbers) == 1 else numbers
