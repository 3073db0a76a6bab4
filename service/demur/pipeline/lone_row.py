"""The pipeline for a single ordinary row, in plain Python.

On one row, each numpy call costs more than all of its arithmetic, and the general path makes some
fifty. This one hands back anything unusual, and tests hold the two to the same answers.
"""

from collections.abc import Sequence
from math import exp, hypot, isfinite, log, sqrt
from typing import Any, NamedTuple

from demur.arrays import Floats
from demur.pipeline.gate import DECISIONS, TRADE
from demur.pipeline.inputs.tensor import FLOAT32_MAX
from demur.pipeline.maths.heads import Head
from demur.pipeline.predictions import Narrator
from demur.pipeline.predictor import Assessor
from demur.pipeline.replies import Prediction

_MOST_VALUES = 256  # in a row, and again in all members' outputs; past that numpy is quicker


class LoneRow(NamedTuple):
    prediction: Prediction
    rows: Floats
    decision: int
    levels: list[int]
    signals: list[float]
    strays: list[float]  # each member's squared distance from the mean

    @property
    def epistemic_share(self) -> float:
        it: Any = self.prediction
        share: float = it.total_variance and it.epistemic_variance / it.total_variance
        return share


class LoneRowPath:
    def __init__(self, assessor: Assessor, narrator: Narrator) -> None:
        manifest, self._assessor, self._narrator = assessor.manifest, assessor, narrator
        self._head, self._classes = manifest.head, manifest.classes or ()
        self._temperature = manifest.temperature
        self._noise = (manifest.noise_variance or (0.0,))[0]
        self._scale = (manifest.variance_scale or (1.0,))[0]
        self._radius = float(assessor.radius[0])
        self._floors = None if assessor.set_floors is None else assessor.set_floors.tolist()
        outputs = len(manifest.members) * max(len(self._classes), 2)
        self.applies = (
            len(manifest.targets) == 1
            and manifest.head is not Head.PROBABILITIES
            and assessor.gate.is_set
            and not (manifest.input_schema.whole_numbers or manifest.input_schema.imputation)
            and max(outputs, manifest.input_schema.width) <= _MOST_VALUES
        )

    def answer(self, rows: Floats) -> LoneRow | None:
        """None leaves the row to the general path, which also words every fault."""
        assessor = self._assessor
        if not hypot(*rows.tolist()[0]) <= FLOAT32_MAX:
            return None
        outputs = assessor.outputs(rows).ravel().tolist()
        if not isfinite(sum(outputs)):
            return None
        try:
            found = self._classify(outputs) if self._classes else self._regress(outputs)
        except (OverflowError, ValueError):
            return None
        prediction, signals, strays = found
        if not isfinite(signals[1]):
            return None
        if assessor.novelty:
            signals.append(assessor.novelty.distance_of_one(rows))
        levels = assessor.gate.levels(signals)
        decision = max(levels)
        if decision != TRADE:
            prediction.decision = DECISIONS[decision]
            prediction.size = assessor.gate.size(decision, signals)
            prediction.reasons = self._narrator.reasons(rows, levels, signals)
        return LoneRow(prediction, rows, decision, levels, signals, strays)

    def _regress(self, outputs: list[float]) -> tuple[Prediction, list[float], list[float]]:
        head = self._head
        means, spreads = (outputs, []) if head is Head.MEAN else (outputs[::2], outputs[1::2])
        count = len(means)
        if head is Head.MEAN:
            aleatoric = self._noise
        elif head is Head.LOGVAR:
            aleatoric = sum(map(exp, spreads)) / count
        elif min(spreads) < 0:
            raise ValueError
        else:
            aleatoric = (hypot(*spreads) ** 2 if head is Head.STD else sum(spreads)) / count
        aleatoric *= self._scale
        mean = sum(means) / count
        strays = [(value - mean) ** 2 for value in means]
        epistemic = sum(strays) / count
        total = aleatoric + epistemic
        radius = self._radius * sqrt(total)
        prediction = Prediction(
            mean, aleatoric, epistemic, total, "trade", 1.0, [], [mean - radius, mean + radius]
        )
        return prediction, [sqrt(epistemic), sqrt(total)], strays

    def _classify(self, outputs: list[float]) -> tuple[Prediction, list[float], list[float]]:
        classes, count = self._classes, self._assessor.engine.members
        width = len(outputs) // count
        logits = [outputs[at : at + width] for at in range(0, len(outputs), width)]
        members = [self._softmax(own if width > 1 else [0.0, *own]) for own in logits]
        mean = [sum(column) / count for column in zip(*members, strict=True)]
        strays = [sum([(p - q) ** 2 for p, q in zip(own, mean, strict=True)]) for own in members]
        every = [p for own in members for p in own]
        aleatoric, epistemic = sum([p * (1 - p) for p in every]) / count, sum(strays) / count
        entropy = _entropy(mean)
        information = max(entropy - _entropy(every) / count, 0.0)
        prediction = Prediction(
            dict(zip(classes, mean, strict=True)),
            aleatoric,
            epistemic,
            aleatoric + epistemic,
            "trade",
            1.0,
            [],
            label=classes[mean.index(max(mean))],
            label_set=self._floors
            and [
                name for name, p, low in zip(classes, mean, self._floors, strict=True) if p >= low
            ],
            entropy=entropy,
            mutual_information=information,
        )
        return prediction, [information, 1 - max(mean)], strays

    def _softmax(self, logits: list[float]) -> list[float]:
        top, temperature = max(logits), self._temperature
        weights = [exp((logit - top) / temperature) for logit in logits]
        total = sum(weights)
        return [weight / total for weight in weights]


def _entropy(probabilities: Sequence[float]) -> float:
    return 0.0 - sum([p * log(p) for p in probabilities if p])
