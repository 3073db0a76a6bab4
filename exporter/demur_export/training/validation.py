"""Picks the rows that the scouts hold out, and judges their answers on those rows.

Members train on every row, so nothing is left to tell them when to stop, or how sure to be. Scouts
are further networks, trained in step with them on all but some rows, and then thrown away.
"""

import math
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.heads import Head
from demur.core.maths import scaling, scores
from demur.errors import DataError
from demur.files.labelled import Labelled
from demur.heads import HEADS

_FOLDS = 5
_ENOUGH_ROWS = 1200
_MOST_ROWS = 4000  # for one scout
_SCALES = np.geomspace(0.01, 1000, 48)
_FLOOR_SHARES = (0.0, 0.003, 0.03, 0.1, 0.3, 0.6, 0.9)
_TEMPERATURES = np.geomspace(0.5, 8, 17)


@dataclass(frozen=True)
class Correction:
    """A variance v becomes scale * v + floor, by target. Logits are divided by the temperature."""

    loss: float
    scale: Floats | None = None
    floor: Floats | None = None
    temperature: float = 1.0


def held_out(data: Labelled, random: np.random.Generator) -> list[Ints]:
    """Returns the rows that each scout holds out. With times, all get the latest ones."""
    size = min(len(data) // _FOLDS, _MOST_ROWS)
    if data.times is None:
        scouts = int(np.clip(math.ceil(_ENOUGH_ROWS / size), 2, _FOLDS))
        return np.split(random.permutation(len(data))[: scouts * size], scouts)
    latest = np.flatnonzero(data.times > np.sort(data.times)[-size - 1])
    if len(latest) < size / 4:
        raise DataError(
            "Too many rows share the latest time to hold some out. Check `time_column=`."
        )
    return [latest, latest]


def correction(head: Head, outputs: Floats, truth: Array) -> Correction:
    """Fits the best correction, with the loss that it leaves.

    `outputs` is (draws, rows, values).
    """
    if not np.isfinite(outputs).all():
        return Correction(math.inf)
    if head is Head.LOGITS:
        losses = [
            scores.class_nll(HEADS[head].probabilities(outputs, value).mean(axis=0), truth).mean()
            for value in _TEMPERATURES
        ]
        return Correction(min(losses), temperature=float(_TEMPERATURES[np.argmin(losses)]))
    estimate = HEADS[head].combine(HEADS[head].split(outputs))
    errors = (truth - estimate.mean).T
    if head is Head.MEAN:
        noise = np.array(list(map(scaling.noise_variance, errors, estimate.epistemic.T)))
        return Correction(float(np.log(np.mean(errors**2, axis=1)).mean() / 2), floor=noise)
    fits = np.array(list(map(_variance_fit, errors, estimate.aleatoric.T, estimate.epistemic.T)))
    loss, scale, floor = fits.T
    return Correction(loss=float(loss.mean()), scale=scale, floor=floor)


def unexplained(head: Head, outputs: Floats, truth: Array) -> float:
    """Returns the squared error as a share of that of always answering the mean, at most 1."""
    if head is Head.LOGITS:
        answers = HEADS[head].probabilities(outputs)
        truth = truth[:, None] == np.arange(outputs.shape[2])
    else:
        answers = outputs[..., : truth.shape[1]]
    error = float(np.mean((answers - truth) ** 2))
    spread = float(truth.var(axis=0).mean())
    return error / spread if error < spread else 1.0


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
