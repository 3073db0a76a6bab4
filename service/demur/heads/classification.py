"""Classification: each member gives a probability for each class."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from math import exp, log
from typing import Any

import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.core.replies import Prediction
from demur.core.subgroups import NONE, Numbers
from demur.errors import DataError, RequestError, listed, quoted
from demur.heads import task
from demur.heads.class_names import class_positions
from demur.heads.task import (
    TINY,
    VARIANCES,
    Batch,
    Estimate,
    Field,
    RowEstimate,
    Task,
    Tolerance,
    Values,
)

# Loose enough for a softmax in half precision, and for a forest's sum of many votes.
_ROUNDING = 2e-3
_NUMBERS = (*VARIANCES, "entropy", "mutual_information")
_TIE = 1e-8  # keeps a label whose score ties with the limit in its set
_FEW_CLASSES, _MANY_VALUES = 7, 1000


def over_classes(operation: np.ufunc, values: Floats) -> Floats:
    """Reduces the last axis. numpy would take many short rows one by one, which is slow."""
    reduced: Floats
    if values.shape[-1] <= _FEW_CLASSES and values.size >= _MANY_VALUES:
        reduced = np.asarray(functools.reduce(operation, np.moveaxis(values, -1, 0)))
    else:
        reduced = operation.reduce(values, axis=-1)
    return reduced


def is_distribution(values: Array) -> Array:
    """Whether the last axis is non-negative and sums to 1, but for rounding."""
    valid: Array = (values.min(axis=-1) >= -_ROUNDING) & (abs(values.sum(axis=-1) - 1) <= _ROUNDING)
    return valid


def _from_logits(values: Floats, temperature: float) -> Floats:
    if values.shape[2] == 1:
        values = np.concatenate([np.zeros_like(values), values], axis=2)
    highest = over_classes(np.maximum, values)
    weights: Floats = np.exp((values - highest[..., None]) / temperature)
    return weights


def _from_probabilities(values: Floats, temperature: float) -> Floats:
    if values.shape[2] == 1:
        values = np.concatenate([1 - values, values], axis=2)
    values[~is_distribution(values)] = np.nan
    return np.maximum(values, 0) ** (1 / temperature)


# A member's weight for each class. A single value is that of the second of two classes.
HEADS: dict[Head, Callable[[Floats, float], Floats]] = {
    Head.LOGITS: _from_logits,
    Head.PROBABILITIES: _from_probabilities,
}


def probabilities(
    head: Head, outputs: Array, temperature: float = 1.0, offsets: Sequence[float] | None = None
) -> Floats:
    weights = HEADS[head](task.finite_or_nan(outputs), temperature)
    if offsets:
        weights *= np.exp(offsets)
    weights /= over_classes(np.add, weights)[..., None]
    return weights


@dataclass(slots=True)
class Distribution(Estimate):
    """Its variances are summed over the classes, and its disagreement is mutual information."""

    entropy: Floats


def decompose(members: Floats) -> Distribution:
    mean = task.average(members)
    squares, entropy = np.square(members - mean), entropy_of(mean)
    aleatoric = over_classes(np.add, task.average(members * (1 - members)))
    epistemic = over_classes(np.add, task.average(squares))
    # Rounding can push this below zero when members agree.
    information = np.maximum(entropy - task.average(entropy_of(members)), 0.0)
    signals = information[:, None], 1 - over_classes(np.maximum, mean)[:, None]
    total, strays = aleatoric + epistemic, over_classes(np.add, squares)
    return Distribution(members, mean, aleatoric, epistemic, total, *signals, strays, entropy)


def floors_of(manifest: Manifest) -> Floats | None:
    """The least probability that puts each label in the set, by subgroup."""
    scores = [it.scores for it in manifest.fits]
    return 1 - np.array(scores) - _TIE if scores else None


class Classification(Task[Distribution]):
    name, heads, outcome, answer = "classification", HEADS, str, "label"

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.classes = manifest.classes or ()
        self._names = np.array(self.classes, object)
        self.temperature: float = manifest.temperature
        self._offsets = manifest.class_offsets
        self._members, self._floors = len(manifest.members), floors_of(manifest)
        self.fields = {"mean": Field(float, (len(self.classes),))}
        self.fields |= dict.fromkeys(VARIANCES, Field(float))
        self.fields |= {"label": Field(str), "label_set": Field(list)}
        self.fields |= dict.fromkeys(("entropy", "mutual_information"), Field(float))
        means = (f"mean_{name}" for name in self.classes)
        self.tabled = ("label", "label_set", "mean", *_NUMBERS)
        self.columns = ["label", "label_set", *means, *_NUMBERS]
        self.has_quick_path = self.head is Head.LOGITS

    def estimate(self, outputs: Array, batch: Batch) -> Distribution:
        found = decompose(probabilities(self.head, outputs, self.temperature, self._offsets))
        found.subgroups = batch.subgroups
        return found

    def estimate_one(self, outputs: list[float]) -> RowEstimate:
        width = len(self.classes) if len(outputs) > self._members else 1
        logits = [outputs[at : at + width] for at in range(0, len(outputs), width)]
        members = [self._softmax(it if width > 1 else [0.0, *it]) for it in logits]
        count = len(members)
        mean = [sum(column) / count for column in zip(*members, strict=True)]
        strays = [sum([(p - q) ** 2 for p, q in zip(own, mean, strict=True)]) for own in members]
        every = [p for own in members for p in own]
        aleatoric, epistemic = sum([p * (1 - p) for p in every]) / count, sum(strays) / count
        entropy, summed = (0.0 - sum([p * log(p) for p in it if p]) for it in (mean, every))
        information = max(entropy - summed / count, 0.0)
        numbers = [[aleatoric], [epistemic], [aleatoric + epistemic], [entropy], [information]]
        (prediction,) = self._predictions(self._labelled(np.array([mean]), NONE), numbers)
        return RowEstimate(prediction, information, 1 - max(mean), strays)

    def _softmax(self, logits: list[float]) -> list[float]:
        top, temperature = max(logits), self.temperature
        weights = [exp((logit - top) / temperature) for logit in logits]
        if self._offsets:
            weights = [own * exp(by) for own, by in zip(weights, self._offsets, strict=True)]
        total = sum(weights)
        return [weight / total for weight in weights]

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Ints:
        """The label rule."""
        labels: Ints = mean.argmax(axis=-1)
        return labels

    def wrong(self, answers: Any, truth: Any, tolerance: Tolerance = None) -> Bools:
        return np.asarray(answers != truth)

    def conformal_scores(self, estimate: Distribution, truth: Array) -> Floats:
        scores: Floats = 1 - estimate.mean[np.arange(len(truth)), truth]
        return scores

    def label_sets(self, mean: Floats, subgroups: Numbers) -> Bools | None:
        return None if self._floors is None else mean >= self._floors[subgroups]

    def covered(self, estimate: Distribution, truth: Array) -> Bools | None:
        sets = self.label_sets(estimate.mean, estimate.subgroups)
        return None if sets is None else sets[np.arange(len(truth)), truth]

    def values(self, estimate: Distribution) -> Values:
        it = estimate
        numbers = it.aleatoric, it.epistemic, it.total, it.entropy, it.disagreement[:, 0]
        return self._labelled(it.mean, it.subgroups) | dict(zip(_NUMBERS, numbers, strict=True))

    def _labelled(self, mean: Floats, subgroups: Numbers) -> Values:
        labels = self._names[self.answers(mean, subgroups)]
        return {"mean": mean, "label": labels, "label_set": self.label_sets(mean, subgroups)}

    def predictions(self, values: Values) -> list[Prediction]:
        return self._predictions(values, [values[name].tolist() for name in _NUMBERS])

    def _predictions(self, labelled: Values, numbers: list[list[float]]) -> list[Prediction]:
        classes, sets = self.classes, labelled["label_set"]
        columns: list[Any] = [
            [dict(zip(classes, own, strict=True)) for own in labelled["mean"].tolist()],
            *numbers[:3],
            *(repeat("trade"), repeat(1.0), [[] for _ in numbers[0]], repeat(UNSET)),
            labelled["label"].tolist(),
            repeat(None) if sets is None else [[*compress(classes, it)] for it in sets.tolist()],
            *numbers[3:],
        ]
        return list(map(Prediction, *columns))

    def add_detail(self, prediction: Prediction, estimate: Distribution, row: int) -> None:
        members, classes = estimate.members[:, row], self.classes
        prediction.members = [dict(zip(classes, task.shown(it), strict=True)) for it in members]
        prediction.kl_disagreement = prediction.variation_ratio = None
        if prediction.mean is not None:
            own = estimate.subgroups
            votes = np.bincount(self.answers(members, own if isinstance(own, slice) else own[row]))
            prediction.kl_disagreement = len(members) * self.sent_disagreement(prediction)
            prediction.variation_ratio = 1 - int(votes.max()) / len(members)

    def by_member(self, estimate: Distribution) -> dict[str, Floats]:
        return {"probabilities": estimate.members}

    def read_outcome(self, value: Any, whole: bool = False) -> str:
        classes = self.classes
        with contextlib.suppress(DataError):
            if isinstance(value, str | int | float):
                # One value can't show which way a caller counts.
                return classes[class_positions([str(value)], classes, by_order=False)[str(value)]]
        raise RequestError(f"The value must be one of {listed(classes)}, not {quoted(value)}.")

    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        labels = prediction.label_set
        return float(truth not in labels) if isinstance(labels, list) else None

    def sent_disagreement(self, prediction: Any) -> float:
        return float(prediction.mutual_information)


def entropy_of(probabilities: Floats) -> Floats:
    """In nats, over the last axis, with 0 log 0 = 0."""
    return 0.0 - over_classes(np.add, probabilities * np.log(np.maximum(probabilities, TINY)))
