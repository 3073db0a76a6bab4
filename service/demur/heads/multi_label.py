"""Several findings, each a question of its own: a member gives a logit for each.

The findings are the model's targets. A row's answer is wrong if any of its labels is.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.core.replies import Prediction
from demur.core.subgroups import NONE, Numbers
from demur.errors import RequestError, listed, quoted
from demur.heads import task
from demur.heads.classification import entropy_of, floors_of
from demur.heads.task import VARIANCES, Batch, Estimate, Field, Task, Tolerance, Values

_NUMBERS = ("mean", *VARIANCES, "mutual_information")


@dataclass(slots=True)
class Chances(Estimate):
    """Its disagreement is mutual information, and its risk the chance that a label is wrong."""

    entropy: Floats


def sigmoid(logits: Floats) -> Floats:
    chances: Floats = np.exp(-np.logaddexp(0, -logits))
    return chances


def decompose(members: Floats) -> Chances:
    def entropy(chances: Floats) -> Floats:
        return entropy_of(np.stack([chances, 1 - chances], axis=-1))

    mean = task.average(members)
    squares, doubt = np.square(members - mean), entropy(mean)
    aleatoric, epistemic = task.average(members * (1 - members)), task.average(squares)
    signals = np.maximum(doubt - task.average(entropy(members)), 0.0), np.minimum(mean, 1 - mean)
    total = aleatoric + epistemic
    return Chances(members, mean, aleatoric, epistemic, total, *signals, squares.sum(2), doubt)


class MultiLabel(Task[Chances]):
    name, heads, outcome, answer = "multi-label", (Head.MULTI_LABEL,), float, "labels"
    has_quick_path = False

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._slopes, self._offsets = np.transpose(manifest.logit_scales or [(1.0, 0.0)])
        self._floors = floors_of(manifest)
        self.fields = dict.fromkeys(("labels", *_NUMBERS), Field(float, (len(self.targets),)))
        self.fields["label_set"] = Field(list)
        self.tabled = tuple(self.fields)
        by_finding = (f"{name}_{it}" for name in ("label", *_NUMBERS) for it in self.targets)
        self.columns = [*by_finding, "label_set"]

    def estimate(self, outputs: Array, batch: Batch) -> Chances:
        found = decompose(sigmoid(task.finite_or_nan(outputs) * self._slopes + self._offsets))
        found.subgroups = batch.subgroups
        return found

    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Bools:
        return mean >= 0.5

    def wrong(self, answers: Any, truth: Any, tolerance: Tolerance = None) -> Bools:
        return np.asarray((abs(np.asarray(truth, float) - task.in_order(answers)) > 0).any(-1))

    def conformal_scores(self, estimate: Chances, truth: Array) -> Floats:
        """Only those of findings that are present count."""
        return 1 - estimate.mean

    def label_sets(self, estimate: Chances) -> Bools | None:
        """The findings that can't be ruled out. One that has its label is always among them."""
        if self._floors is None:
            return None
        likely: Bools = estimate.mean >= self._floors[estimate.subgroups]
        return likely | self.answers(estimate.mean)

    def covered(self, estimate: Chances, truth: Array) -> None:
        """Coverage is a share of the findings that are present, and not of rows."""

    def values(self, estimate: Chances) -> Values:
        it = estimate
        numbers = it.mean, it.aleatoric, it.epistemic, it.total, it.disagreement
        labelled = {"labels": self.answers(it.mean), "label_set": self.label_sets(it)}
        return labelled | dict(zip(_NUMBERS, numbers, strict=True))

    def predictions(self, values: Values) -> list[Prediction]:
        sets = values["label_set"]
        columns = (map(self._named, values[name].tolist()) for name in (*_NUMBERS, "labels"))
        return [
            Prediction(
                *(mean, aleatoric, epistemic, total, "trade", 1.0, []),
                label_set=None if sets is None else [*compress(self.targets, sets[row])],
                mutual_information=information,
                labels=labels,
            )
            for row, (mean, aleatoric, epistemic, total, information, labels) in enumerate(
                zip(*columns, strict=True)
            )
        ]

    def _named(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.targets, values, strict=True))

    def add_detail(self, prediction: Prediction, estimate: Chances, row: int) -> None:
        prediction.members = [self._named(map(task.shown, it)) for it in estimate.members[:, row]]

    def by_member(self, estimate: Chances) -> dict[str, Floats]:
        return {"probabilities": estimate.members}

    def read_outcome(self, value: Any, whole: bool = False) -> list[float | None]:
        named = isinstance(value, Mapping) and value.keys() <= set(self.targets)
        values = list(map(value.get, self.targets)) if named else value
        values = values if isinstance(values, list) else [values]
        given = [it for it in values if whole or it is not None]
        if len(values) != len(self.targets) or not given or any(it not in (0, 1) for it in given):
            raise RequestError(
                f"The value must be true or false for each of {listed(self.targets)}, not "
                f"{quoted(value)}."
            )
        return [None if it is None else float(bool(it)) for it in values]

    def as_answer(self, truth: Any) -> dict[str, bool]:
        return self._named(map(bool, truth))

    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        present, kept = list(compress(self.targets, truth)), prediction.label_set
        if not (present and isinstance(kept, list)):
            return None
        return sum(it not in kept for it in present) / len(present)

    def sent_disagreement(self, prediction: Any) -> float:
        """Of the first finding."""
        return float(prediction.mutual_information[self.targets[0]])
