"""Fits the temperature or the variances, and then the conformal scores."""

import logging
import math
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import Manifest
from demur.errors import CalibrationError, quoted
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.request import Request
from demur.pipeline.maths import decompose, heads, scaling
from demur.pipeline.maths.conformal import conformal_quantile, rows_needed
from demur.pipeline.maths.decompose import Classification, Regression
from demur.pipeline.maths.heads import Head

log = logging.getLogger(__name__)


def fit_scaling(manifest: Manifest, outputs: Array, truth: Array) -> dict[str, Any]:
    """The manifest's fields that change the members' answers."""
    head = manifest.head
    if head.classifies:
        return {"temperature": _temperature(head, outputs, truth)}
    raw = decompose.regression(*heads.means_and_variances(head, outputs, np.zeros(1)))
    errors = (truth - raw.mean).T
    if head is Head.MEAN:
        return {"noise_variance": tuple(map(scaling.noise_variance, errors, raw.epistemic.T))}
    scales = tuple(map(scaling.variance_scale, errors, raw.aleatoric.T, raw.epistemic.T))
    if not all(0.01 < scale < 100 for scale in scales):
        log.warning("The variances were off over 100-fold. Check the head, and the target's unit.")
    return {"variance_scale": scales}


def _temperature(head: Head, outputs: Array, labels: Ints) -> float:
    if (heads.probabilities(head, outputs).mean(axis=0).argmax(axis=1) == labels).all():
        log.warning(
            "No row that fits the temperature has a wrong label, so any fit would claim "
            "certainty. T stays 1. Give more rows, or harder ones."
        )
        return 1.0
    temperature = scaling.temperature(head, outputs, labels)
    if temperature in scaling.TEMPERATURES:
        log.warning("The temperature stopped at its bound, %g. Check --target.", temperature)
    return temperature


def conformal_scores(
    estimate: Regression | Classification,
    truth: Array,
    dependence: Dependence,
    request: Request,
    manifest: Manifest,
) -> tuple[float, ...]:
    """By target, the error in units of risk that is covered. By class, the largest 1 - p."""
    coverage, count = request.coverage, dependence.effective
    if isinstance(estimate, Regression):
        errors = abs(truth - estimate.mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(errors > 0, errors / estimate.risk, 0)
        radii = tuple(conformal_quantile(column, coverage, count) for column in ratios.T)
        if math.inf in radii:
            raise CalibrationError(
                "The members claim a variance of 0 on rows where they are wrong, and no interval "
                "can be scaled from that. Export them with the right --head."
            )
        return radii
    scores: Floats = 1 - estimate.mean[np.arange(len(truth)), truth]
    classes = manifest.classes or ()
    if not request.per_class:
        return (conformal_quantile(scores, coverage, count),) * len(classes)
    limits = []
    for position, name in enumerate(classes):
        own = dependence.take(np.flatnonzero(truth == position)).effective
        limits.append(min(conformal_quantile(scores[truth == position], coverage, own), 1.0))
        if own < rows_needed(coverage):
            log.warning(
                "The class %s has too few rows (%d of the %d needed), so every label set holds it.",
                *(quoted(name), own, rows_needed(coverage)),
            )
    return tuple(limits)
