"""The heads that can be trained: which suits a target, its loss, and how it is corrected.

The losses need torch, which serving must not import, so they stand here and not with the heads.
"""

import logging
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Array, Floats
from demur.core.maths import scaling, scores
from demur.errors import DataError, TrainingError, quoted
from demur.heads.gaussian import MeanHead, VarianceHead
from demur.heads.head import ExportChoices, HeadSettings, HeadType, OutputNames
from demur.heads.logits import LogitsHead
from demur_export.schema.table_columns import MAX_CATEGORIES
from demur_export.training.column_profiles import FEW, ColumnProfile
from demur_export.training.recipe import MC_DROPOUT

_LEAST_VARIANCE = 1e-6  # of the target's own; softplus alone reaches 0 in float32
_SCALES = np.geomspace(0.01, 1000, 48)
_FLOOR_SHARES = (0.0, 0.003, 0.03, 0.1, 0.3, 0.6, 0.9)
_TEMPERATURES = np.geomspace(0.5, 8, 17)
_COUNTED_CLASSES = 10  # the most values that are taken for classes, if they count from 0
_FEW_CLASSES = 20  # so many are allowed, however few the rows
_REPORT = "On held-out rows, a single network"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Correction:
    """A variance v becomes scale * v + floor, by target. Logits are divided by the temperature."""

    loss: float
    scale: Floats | None = None
    floor: Floats | None = None
    temperature: float = 1.0


class Objective(ABC):
    """Says what a network's raw outputs mean, for the true answers of one training set."""

    head: ClassVar[HeadType]

    def __init__(self, names: OutputNames, truth: Array) -> None:
        self.names = names
        self.truth = truth

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of a network's outputs."""

    @abstractmethod
    def learned_truth(self) -> Tensor:
        """Gives the true answers in the form that a network learns."""

    def standard_outputs(self, raw: Tensor) -> Tensor:
        """Puts raw outputs into the head's form, for the standardised target."""
        return raw

    def loss(self, raw: Tensor, truth: Tensor, beta: float) -> Tensor:
        """Averages the losses over rows and sums them over networks, so none affects another."""
        return self._losses(raw, truth, beta).sum() / raw.shape[1]

    @abstractmethod
    def _losses(self, raw: Tensor, truth: Tensor, beta: float) -> Tensor: ...

    def correction(self, outputs: Floats, truth: Array) -> Correction:
        """Fits the best correction of (draws, rows, values), with the loss that it leaves."""
        if not np.isfinite(outputs).all():
            return Correction(math.inf)
        return self._correction(outputs, truth)

    @abstractmethod
    def _correction(self, outputs: Floats, truth: Array) -> Correction: ...

    def unexplained(self, outputs: Floats, truth: Array) -> float:
        """Gives the squared error as a share of that of always answering the mean, at most 1."""
        answers, outcomes = self._side_by_side(outputs, truth)
        error = float(np.mean((answers - outcomes) ** 2))
        spread = float(outcomes.var(axis=0).mean())
        return error / spread if error < spread else 1.0

    @abstractmethod
    def _side_by_side(self, outputs: Floats, truth: Array) -> tuple[Floats, Array]:
        """Gives the answers and the truth in one form."""

    @abstractmethod
    def gain_and_offset(self, correction: Correction) -> tuple[list[float], list[float]]:
        """Gives what turns standard outputs into corrected ones in the target's own units."""

    def settings(self, correction: Correction) -> HeadSettings:
        """Returns the head's settings for the bundle."""
        return self.head.exported_settings(self.names, ExportChoices())

    @abstractmethod
    def report(self, answers: Floats, truth: Array) -> None:
        """Logs how well one scout answers its held-out rows, beside the best constant answer."""


class LogitsObjective(Objective):
    """Learns classes by cross-entropy."""

    head = LogitsHead

    @property
    def width(self) -> int:
        return len(self.names.classes)

    def learned_truth(self) -> Tensor:
        return torch.tensor(self.truth)

    def _losses(self, raw: Tensor, truth: Tensor, beta: float) -> Tensor:
        return nn.functional.cross_entropy(raw.flatten(0, 1), truth.flatten(), reduction="none")

    def _correction(self, outputs: Floats, truth: Array) -> Correction:
        losses = [
            scores.class_nll(LogitsHead.probabilities(outputs, value).mean(axis=0), truth).mean()
            for value in _TEMPERATURES
        ]
        return Correction(min(losses), temperature=float(_TEMPERATURES[np.argmin(losses)]))

    def _side_by_side(self, outputs: Floats, truth: Array) -> tuple[Floats, Array]:
        return LogitsHead.probabilities(outputs), truth[:, None] == np.arange(outputs.shape[2])

    def gain_and_offset(self, correction: Correction) -> tuple[list[float], list[float]]:
        return [1 / correction.temperature], [0.0]

    def report(self, answers: Floats, truth: Array) -> None:
        right = 100 * np.mean(answers.argmax(axis=1) == truth)
        guessed = 100 * np.bincount(truth).max() / len(truth)
        log.info("%s is %.1f%% right (the commonest class: %.1f%%).", _REPORT, right, guessed)


class _NumberObjective(Objective):
    """Learns targets that are standardised first."""

    def __init__(self, names: OutputNames, truth: Array) -> None:
        super().__init__(names, truth)
        self.centre = truth.mean(axis=0)
        self.scale = truth.std(axis=0)

    @property
    def width(self) -> int:
        return len(self.names.targets) * len(self.head.parts)

    def learned_truth(self) -> Tensor:
        return torch.tensor((self.truth - self.centre) / self.scale, dtype=torch.float32)

    def _side_by_side(self, outputs: Floats, truth: Array) -> tuple[Floats, Array]:
        return outputs[..., : truth.shape[1]], truth

    def gain_and_offset(self, correction: Correction) -> tuple[list[float], list[float]]:
        return list(self.scale), list(self.centre)

    def report(self, answers: Floats, truth: Array) -> None:
        errors = truth - (answers[:, : truth.shape[1]] * self.scale + self.centre)
        rmses = np.sqrt(np.mean(errors**2, axis=0))
        for name, rmse, spread in zip(self.names.targets, rmses, truth.std(axis=0), strict=True):
            log.info(
                "%s has RMSE %.4g for %s (its mean: %.4g).", _REPORT, rmse, quoted(name), spread
            )


class MeanObjective(_NumberObjective):
    """Learns a mean by its squared error, and measures the noise on the held-out rows."""

    head = MeanHead

    def _losses(self, raw: Tensor, truth: Tensor, beta: float) -> Tensor:
        return (raw - truth) ** 2

    def _correction(self, outputs: Floats, truth: Array) -> Correction:
        estimate = MeanHead.combine(MeanHead.split(outputs))
        errors = (truth - estimate.mean).T
        noise = np.array(list(map(scaling.noise_variance, errors, estimate.epistemic.T)))
        return Correction(float(np.log(np.mean(errors**2, axis=1)).mean() / 2), floor=noise)

    def settings(self, correction: Correction) -> HeadSettings:
        assert correction.floor is not None
        noise = (correction.floor * self.scale**2).tolist()
        return self.head.exported_settings(self.names, ExportChoices(noise_variance=noise))


class VarianceObjective(_NumberObjective):
    """Learns a mean and a variance by their Gaussian NLL."""

    head = VarianceHead

    def standard_outputs(self, raw: Tensor) -> Tensor:
        # chunk() exports steps that can't be stacked.
        means, spreads = torch.split(raw, len(self.names.targets), -1)
        return torch.cat([means, nn.functional.softplus(spreads) + _LEAST_VARIANCE], -1)

    def _losses(self, raw: Tensor, truth: Tensor, beta: float) -> Tensor:
        """Weights the NLL by the variance to the power `beta` (Seitzer and others, 2022).

        That keeps a network from giving up on hard rows by calling them noisy.
        """
        means, variances = self.standard_outputs(raw).chunk(2, -1)
        losses = (variances.log() + (means - truth) ** 2 / variances) / 2
        weighted: Tensor = losses * variances.detach() ** beta
        return weighted

    def _correction(self, outputs: Floats, truth: Array) -> Correction:
        estimate = VarianceHead.combine(VarianceHead.split(outputs))
        errors = (truth - estimate.mean).T
        fits = map(_variance_fit, errors, estimate.aleatoric.T, estimate.epistemic.T)
        loss, scale, floor = np.array(list(fits)).T
        return Correction(loss=float(loss.mean()), scale=scale, floor=floor)

    def gain_and_offset(self, correction: Correction) -> tuple[list[float], list[float]]:
        assert correction.scale is not None and correction.floor is not None
        gain, offset = super().gain_and_offset(correction)
        gain += list(correction.scale * self.scale**2)
        offset += list(correction.floor * self.scale**2)
        return gain, offset


def check_task(task: str | None) -> None:
    """Refuses a `task=` that no head is trained for."""
    if task not in (None, "regression", "classification"):
        raise TrainingError(f"`task=` is {quoted(task)}. Give regression or classification.")


def classes_of(column: ColumnProfile, several: bool, task: str | None) -> tuple[str, ...] | None:
    """Returns the target's classes, or None if the task is regression."""
    if task == "regression" or (task is None and several):
        return None
    if several:
        raise TrainingError("A classifier has one target. Train a model for each.")
    names = column.categories(gaps={"?"})
    amounts = column.with_unit or column.mostly_numbers
    if task is None and amounts and len(names) > FEW:
        return None  # reading it names the first cell that is no number
    if task is None and column.holds_numbers:
        counted = names == tuple(map(str, range(min(len(names), _COUNTED_CLASSES))))
        classifies = len(names) == 2 or (counted and len(names) > 2)
        if 2 < len(names) <= 2 * _COUNTED_CLASSES:
            taken = "classification" if classifies else "regression"
            other = "regression" if classifies else "classification"
            log.warning(
                "%s holds only %d different numbers, and is taken for %s. If not, pass "
                '`task="%s"`.',
                quoted(column.name),
                len(names),
                taken,
                other,
            )
        if not classifies:
            return None
    if len(names) > min(MAX_CATEGORIES, max(_FEW_CLASSES, column.cells.total() / 2)):
        raise DataError(
            f"The target {quoted(column.name)} has {len(names):,} different values, too many for "
            "classes. Check `target=` and `task=`."
        )
    return names or None


def objective_for(names: OutputNames, truth: Array, method: str) -> Objective:
    """Chooses what the networks learn, and so the bundle's head."""
    if names.classes:
        return LogitsObjective(names, truth)
    if method == MC_DROPOUT:
        return MeanObjective(names, truth)
    return VarianceObjective(names, truth)


class Decoder(nn.Module):
    """Turns raw outputs into corrected answers in the target's own units."""

    gain: Tensor
    offset: Tensor

    def __init__(self, objective: Objective, correction: Correction) -> None:
        super().__init__()
        self.objective = objective
        gain, offset = objective.gain_and_offset(correction)
        self.register_buffer("gain", torch.tensor(gain, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))

    def forward(self, raw: Tensor) -> Tensor:
        return self.objective.standard_outputs(raw) * self.gain + self.offset


def _variance_fit(
    errors: Floats, aleatoric: Floats, epistemic: Floats
) -> tuple[float, float, float]:
    """Returns the least loss for one target, with the scale and the floor that give it.

    A network grows too sure of its training rows well before its mean stops improving.
    """
    fits = []
    for share in _FLOOR_SHARES:
        variances = (
            np.outer(_SCALES, (1 - share) * aleatoric + share * aleatoric.mean()) + epistemic
        )
        losses = scores.gaussian_nll(errors, variances).mean(axis=1)
        best = _SCALES[losses.argmin()]
        fits.append((losses.min(), best * (1 - share), best * share * aleatoric.mean()))
    return min(fits)
