"""The checks of members' raw outputs that several heads make at export."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.errors import ExportError

INDEPENDENT_SIGMOIDS = (
    "Independent sigmoids answer separate questions, so return their logits, for the head "
    "multi-label. If exactly one class is true, divide them by their sum inside the member."
)

# Loose enough for a softmax in half precision, and for a forest's sum of many votes.
_ROUNDING = 2e-3
_NEAR = 0.02  # to 0 or 1
_CROWDING = 0.05  # the share of the values that lie so near

log = logging.getLogger(__name__)


class MemberOutputs(NamedTuple):
    """What one member answered to the rows on which the exporter tried it."""

    label: str
    values: Floats  # (rows, values), of those rows on which all are finite
    rows_are_real: bool  # and not made up
    # Says whether its last step is a sigmoid or a softmax, since small logits look the same.
    ends_in_probabilities: Callable[[], bool]

    def require_rare(self, fault: str, faulty: Bools, fix: str) -> None:
        """Refuses a fault that many rows show, and warns of one that a few do."""
        share = faulty.any(axis=1).mean()
        finding = f"{self.label} gives {fault} for {share:.0%} of the rows tried"
        if share > (0.1 if self.rows_are_real else 0.5):
            raise ExportError(f"{finding}. {fix}")
        if share:
            log.warning("%s; such rows abstain. %s", finding, fix)


def is_distribution(values: Array) -> Array:
    """Says whether the last axis is non-negative and sums to 1, but for rounding."""
    valid: Array = (values.min(axis=-1) >= -_ROUNDING) & (abs(values.sum(axis=-1) - 1) <= _ROUNDING)
    return valid


def are_shares(values: Floats) -> bool:
    """Says whether each value could be the probability of something."""
    return bool(is_distribution(np.stack([1 - values, values], axis=-1)).all())


def require_unbounded(head: str, outputs: Floats) -> None:
    """Refuses logits for real rows that crowd up to 0 or 1, and never pass them.

    A weak model's logits may all lie between 0 and 1, but they don't crowd up to an end.
    """
    near = np.mean((outputs < _NEAR) | (outputs > 1 - _NEAR))
    if are_shares(outputs) and np.ptp(outputs) > 10 * _NEAR and near > _CROWDING:
        raise ExportError(
            "The members' outputs reach 0 or 1 and never pass them, so they are probabilities, "
            f'which the head {head} would distort. Pass `head="probabilities"`, or return logits.'
        )
