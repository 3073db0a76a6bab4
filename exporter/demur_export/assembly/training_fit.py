"""Compares a new bundle's answers with the training rows' targets.

A wrong column order, head or class order, or a scaler left outside the module, converts perfectly
and then answers nonsense. Only the targets can show it.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from demur.engine.choices import ON_CPU
from demur.errors import DataError
from demur.files.labelled import Columns, read_labelled
from demur.files.sources import Source
from demur.offline.tasks import scoring_of
from demur.pipeline.ensemble import Ensemble
from demur_export.assembly.fitting import some_rows

log = logging.getLogger(__name__)


def report_fit(version: Path, source: Source, targets: Sequence[str]) -> None:
    ensemble = Ensemble(version, ON_CPU)
    try:
        data = read_labelled(source, ensemble.manifest, Columns(targets))
    except DataError as error:
        log.warning("The answers weren't compared with the target. %s", error)
        return
    data = data.take(some_rows(data.rows))
    outputs = ensemble.outputs(data.rows)
    valid = ensemble.judge(data.rows, outputs).estimate.valid
    if not valid.all():
        log.warning(
            "%d of %d training rows get an invalid output, such as a negative variance, and "
            "abstain. Check --head.",
            *((~valid).sum(), len(valid)),
        )
    if valid.any():
        estimate = ensemble.judge(data.rows[valid], outputs[:, valid]).estimate
        for doubt in scoring_of(ensemble.task).training_doubts(estimate, data.truth[valid]):
            log.warning("%s", doubt)
