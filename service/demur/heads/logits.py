"""The head for members that give a logit for each class."""

from itertools import compress
from math import exp, log
from typing import ClassVar

import numpy as np

from demur.arrays import Floats
from demur.core.replies import Prediction
from demur.core.subgroups import NONE
from demur.errors import ExportError
from demur.heads import output_checks
from demur.heads.classes import ClassHead
from demur.heads.estimate import Answerer, RowEstimate
from demur.heads.label_maths import over_classes
from demur.heads.output_checks import MemberOutputs


class LogitsHead(ClassHead):
    name = "logits"
    problem_type = "single_label_classification"
    parts = ("logits",)
    output_form = "log-odds"
    from_distribution: ClassVar = dict.fromkeys(
        ("Categorical", "Bernoulli"), lambda distribution: [distribution.logits]
    )
    has_quick_path = True

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        values = member.values
        is_single = values.shape[1] == 1
        sum_to_one = not is_single and output_checks.is_distribution(values).all()
        if sum_to_one or (output_checks.are_shares(values) and member.ends_in_probabilities()):
            fix = output_checks.INDEPENDENT_SIGMOIDS
            if sum_to_one or is_single:
                fix = 'Pass `head="probabilities"`.'
            raise ExportError(
                f"{member.label} returns probabilities, and the head logits would distort them. "
                f"{fix}"
            )

    @classmethod
    def check_real_outputs(cls, outputs: Floats) -> None:
        output_checks.require_unbounded(cls.name, outputs)

    @classmethod
    def comparable(cls, outputs: Floats) -> tuple[Floats, Floats]:
        """Centres the logits, since adding a constant to all of them changes nothing."""
        logits, size = super().comparable(outputs)
        if logits.shape[2] == 1:
            return logits, size
        return logits - logits.mean(axis=2, keepdims=True), size.max(axis=1, keepdims=True)

    @staticmethod
    def weights(values: Floats, temperature: float) -> Floats:
        if values.shape[2] == 1:
            values = np.concatenate([np.zeros_like(values), values], axis=2)
        highest = over_classes(np.maximum, values)
        weights: Floats = np.exp((values - highest[..., None]) / temperature)
        return weights

    def estimate_one(self, outputs: list[float], members: int, answers: Answerer) -> RowEstimate:
        classes, width = self.classes, len(outputs) // members
        if width == 1:
            by_member = [self._softmax([0.0, logit]) for logit in outputs]
        else:
            starts = range(0, len(outputs), width)
            by_member = [self._softmax(outputs[start : start + width]) for start in starts]
        mean = [sum(column) / members for column in zip(*by_member, strict=True)]
        strays = [
            sum([(p - q) ** 2 for p, q in zip(member, mean, strict=True)]) for member in by_member
        ]
        every = [p for member in by_member for p in member]
        aleatoric = sum([p * (1 - p) for p in every]) / members
        epistemic = sum(strays) / members
        entropy = _entropy(mean)
        information = max(entropy - _entropy(every) / members, 0.0)
        lone_row = np.array([mean])
        sets = self.label_sets(lone_row, NONE)
        prediction = Prediction(
            mean=dict(zip(classes, mean, strict=True)),
            aleatoric_variance=aleatoric,
            epistemic_variance=epistemic,
            total_variance=aleatoric + epistemic,
            decision="trade",
            size=1.0,
            reasons=[],
            label=classes[answers(lone_row, NONE).item()],
            label_set=None if sets is None else list(compress(classes, sets.tolist()[0])),
            entropy=entropy,
            mutual_information=information,
        )
        signals = {"disagreement": information, "risk": 1 - max(mean)}
        return RowEstimate(prediction, signals, strays)

    def _softmax(self, logits: list[float]) -> list[float]:
        top, temperature = max(logits), self._temperature
        weights = [exp((logit - top) / temperature) for logit in logits]
        if self._offsets:
            pairs = zip(weights, self._offsets, strict=True)
            weights = [weight * exp(offset) for weight, offset in pairs]
        total = sum(weights)
        return [weight / total for weight in weights]


def _entropy(probabilities: list[float]) -> float:
    return 0.0 - sum([p * log(p) for p in probabilities if p])
