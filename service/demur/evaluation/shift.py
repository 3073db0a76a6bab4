"""What the live test for drift would say of the rows in `--shifted`."""

import numpy as np

from demur.bundle.manifest import Fit
from demur.offline.tasks.scoring import Facts
from demur.pipeline.drift import Drift, findings, signal_names, usual_tails
from demur.pipeline.predictor import Assessment, Predictor


def drift_of(predictor: Predictor, usual: Assessment, shifted: Assessment) -> Facts:
    """The labelled rows stand in for calibration rows that the bundle doesn't describe."""
    names = signal_names(predictor.gate.columns, predictor.task.targets)
    fits, against = predictor.manifest.fits, "calibration"
    if not (fits and fits[0].usual):
        tails = usual_tails(names, usual.matrix)
        fits, against = (Fit(independent_rows=len(usual.rows), scores=(), usual=tails),), "labelled"
    numbers = np.broadcast_to(np.arange(len(fits))[shifted.verdict.subgroups], len(shifted.rows))
    tests = {number: Drift() for number in np.unique(numbers).tolist()}
    for number, test in tests.items():
        own = shifted.matrix[numbers == number]
        own = own[np.lexsort(own.T)]  # so that the file's order doesn't matter
        test.observe(fits[number], dict(zip(names, own.T, strict=True)), len(fits))
    return {"against": against, **findings(predictor.manifest, tests)}
