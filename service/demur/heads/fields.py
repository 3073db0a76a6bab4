"""The fields that heads and rules fill in a prediction, and the forms of their values."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# An outcome: a class, or a number for each target, with None for one that isn't known yet.
Truth: TypeAlias = str | list[float | None]
# A batch's fields: numbers and text as arrays, and for `label_set` None or a flag for each label.
Values: TypeAlias = dict[str, Any]

VARIANCES = ("aleatoric_variance", "epistemic_variance", "total_variance")


class Field(NamedTuple):
    """The type of a field's values, and their shape in one row."""

    kind: type  # float, str or list
    shape: tuple[int, ...] = ()


def in_order(values: Any) -> Any:
    """Drops the names from a reply's values, if they have any."""
    return list(values.values()) if isinstance(values, dict) else values


def joined(labels: Iterable[str] | None) -> str:
    """Writes a label set for one cell of a table."""
    return "|".join(labels or ())


def shown(values: Any) -> Any:
    """Gives a class, a number or several as a reply does, with None for any that isn't finite."""
    if isinstance(values, str):
        return values
    plain = np.asarray(values, float).ravel().tolist()
    numbers = [number if math.isfinite(number) else None for number in plain]
    return numbers[0] if len(numbers) == 1 else numbers
