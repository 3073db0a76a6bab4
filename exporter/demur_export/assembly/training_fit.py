"""Compares a new bundle's answers with the training rows' targets.

A wrong column order, head or class order, or a scaler left outside the module, converts perfectly
and then answers nonsense. Only the targets can show it.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from demur.arrays import Array
from demur.engine.choices import ON_CPU
from demur.errors import DataError, listed, quoted
from demur.files.labelled import read_labelled
from demur.files.sources import Source
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.maths.decompose import Classification, Regression
from demur_export.assembly.fitting import some_rows

_INPUTS = "Check that --features are in training order, and that any scaling is inside the module."

log = logging.getLogger(__name__)


def report_fit(version: Path, source: Source, targets: Sequence[str]) -> None:
    ensemble = Ensemble(version, ON_CPU)
    try:
        data = read_labelled(source, ensemble.manifest, targets)
    except DataError as error:
        log.warning("The answers weren't compared with the target. %s", error)
        return
    data = data.take(some_rows(data.rows))
    assessment = ensemble.assess(data.rows)
    estimate, valid = assessment.estimate, assessment.valid
    if not valid.all():
        log.warning(
            "%d of %d training rows get an invalid output, such as a negative variance, and "
            "abstain. Check --head.",
            (~valid).sum(),
            len(valid),
        )
    if not valid.any():
        return
    if isinstance(estimate, Regression):
        doubts = _regression(estimate, data.truth, valid, ensemble.manifest.targets)
    else:
        doubts = _classes(estimate, data.truth, valid, ensemble.manifest.classes or ())
    for doubt in doubts:
        log.warning("%s", doubt)


def _regression(it: Regression, truth: Array, valid: Array, names: Sequence[str]) -> Iterator[str]:
    errors, spreads = (truth - it.mean)[valid].T, it.risk[valid].T
    for name, error, spread, values in zip(names, errors, spreads, truth.T, strict=True):
        rmse, covered = np.sqrt(np.mean(error**2)), np.mean(abs(error) <= 1.645 * spread)
        log.info(
            "On the training rows, %s has RMSE %.4g (always guessing its mean: %.4g), and 90%% "
            "intervals cover %.0f%%.",
            *(quoted(name), rmse, values.std(), 100 * covered),
        )
        if rmse > 1.2 * values.std() > 0:
            yield f"The members predict {quoted(name)} worse than its mean would. {_INPUTS}"
        elif len(error) >= 100 and (covered < 0.8 or np.median(spread) > 3 * rmse):
            advice = "Check --head, or run `demur calibrate`."
            yield f"The variances of {quoted(name)} don't fit its errors. {advice}"


def _classes(it: Classification, truth: Array, valid: Array, names: Sequence[str]) -> Iterator[str]:
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (it.mean[valid].argmax(axis=1), truth[valid]), 1 / valid.sum())
    accuracy, commonest = counts.trace(), counts.sum(axis=0).max()
    log.info(
        "On the training rows, accuracy is %.1f%% (always guessing the commonest class: %.1f%%).",
        *(100 * accuracy, 100 * commonest),
    )
    order = counts.argmax(axis=1)
    if len(set(order)) == len(order) and counts.max(axis=1).sum() > accuracy + 0.1:
        yield (
            f"The outputs fit the target better as {listed([names[at] for at in order])}. "
            "Give --classes in the order of the members' outputs."
        )
    elif accuracy < commonest - 0.1:
        yield f"The members are less accurate than a guess. Check --classes. {_INPUTS}"
