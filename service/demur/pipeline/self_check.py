"""The rows that a bundle stores with their answers, and the check of them at every load."""

import numpy as np

from demur.arrays import Array, Floats
from demur.errors import BundleError
from demur.pipeline.predictor import Predictor

_TOLERANCE = 1e-3


def record(predictor: Predictor, rows: Floats) -> dict[str, Array]:
    found = predictor.assess(rows)
    # A signal that has a file of its own is checked too.
    filed = {name: found.signals[name] for name, it in predictor.signals.items() if it.file}
    return {"rows": rows, **predictor.task.by_member(found.estimate), **filed}


def check(predictor: Predictor, stored: dict[str, Array], where: object) -> None:
    """Replays all the rows, then the first and the last alone, which shows a stale buffer."""
    for part in (slice(None), slice(1), slice(-1, None)):
        answers = record(predictor, stored["rows"][part])
        for name in stored.keys() | answers.keys():
            if not (name in stored and name in answers and _agree(name, answers, stored, part)):
                raise BundleError(
                    f"{where} gives other {name} for its stored rows than it did at export, on "
                    f"the provider {predictor.engine.provider}. If the manifest was edited, "
                    "restore it; otherwise try --provider cpu."
                )


def _agree(name: str, answers: dict[str, Array], stored: dict[str, Array], part: slice) -> bool:
    expected, got = stored[name][..., part, :], answers[name]
    finite = np.where(np.isfinite(stored[name]), abs(stored[name]), 0)
    # Targets differ in scale, but a class that is always unlikely needs no precision of its own.
    scale = 1.0 if name == "probabilities" else finite.reshape(-1, finite.shape[-1]).max(axis=0)
    if got.shape != expected.shape:
        return False
    close = np.isclose(got, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    # Probabilities a rounding below 0 may have been stored as invalid, and now have an answer.
    return bool((close | (np.isnan(expected) & (name == "probabilities"))).all())
