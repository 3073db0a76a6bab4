"""The head for members that give a probability for each class."""

import math
from typing import ClassVar

import numpy as np

from demur.arrays import Floats
from demur.errors import ExportError
from demur.heads.classes import ClassHead
from demur.heads.output_checks import (
    INDEPENDENT_SIGMOIDS,
    MemberOutputs,
    are_shares,
    is_distribution,
)


class ProbabilitiesHead(ClassHead):
    name = "probabilities"
    parts = ("probabilities",)
    output_form = "shares"
    from_distribution: ClassVar = dict.fromkeys(
        ("Categorical", "Bernoulli"), lambda distribution: [distribution.probs]
    )
    coarsest_rounding = math.inf  # a sure class may lie next to 1 in every row

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        values = member.values
        by_class = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
        wrong = ~is_distribution(by_class)
        if not wrong.any():
            return
        total = np.median(by_class.sum(axis=1))
        if total > 0 and is_distribution(by_class / total).all():
            fix = f"They always sum to {total:.3g}, so divide them by that inside the member."
        elif are_shares(values):
            fix = INDEPENDENT_SIGMOIDS
        elif wrong.mean() < 0.1 and values.shape[1] > 1:
            fix = "Most of its rows are, so clip and rescale the others inside the member."
        else:
            fix = (
                'If it ends without a softmax or sigmoid, or in log_softmax, pass `head="logits"`.'
            )
        shown = ", ".join(f"{value:.3g}" for value in values[wrong][0, :5])
        raise ExportError(
            f"{member.label} returns [{shown}], which are no probabilities of classes: those lie "
            f"between 0 and 1 and sum to 1. {fix}"
        )

    @staticmethod
    def weights(values: Floats, temperature: float) -> Floats:
        if values.shape[2] == 1:
            values = np.concatenate([1 - values, values], axis=2)
        values[~is_distribution(values)] = np.nan
        return np.maximum(values, 0) ** (1 / temperature)
