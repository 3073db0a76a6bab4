"""The rows that a bundle stores with their answers, and the check of them at every load."""

import numpy as np

from demur.arrays import Array
from demur.core.batch import Batch
from demur.errors import BundleError
from demur.pipeline.predictor import Predictor

_TOLERANCE = 1e-3


def record(predictor: Predictor, batch: Batch) -> dict[str, Array]:
    """Returns what a bundle stores: these rows, and what each member says about them."""
    return predictor.input.as_arrays(batch) | _answers(predictor, batch)


def _answers(predictor: Predictor, batch: Batch) -> dict[str, Array]:
    assessed = predictor.assess(batch)
    # A signal that has a file of its own is checked too.
    signals = {
        name: assessed.signals[name] for name, signal in predictor.signals.items() if signal.file
    }
    return {**predictor.head.by_member(assessed.estimate), **signals}


def check(predictor: Predictor, stored: dict[str, Array], where: object) -> None:
    """Replays all the rows, then the first and the last alone, which shows a stale buffer."""
    batch = predictor.input.from_arrays(stored)
    for rows in (slice(None), slice(1), slice(-1, None)):
        replayed = _answers(predictor, batch.take(rows))
        for name in (stored.keys() | replayed.keys()) - {"rows"}:
            in_both = name in stored and name in replayed
            are_shares = name in predictor.head.stored_shares
            if not (in_both and _agrees(replayed[name], stored[name], rows, are_shares)):
                raise BundleError(
                    f"{where} gives other {name} for its stored rows than it did at export, on "
                    f"the provider {predictor.engine.provider}. If the manifest was edited, "
                    'restore it; otherwise try `provider="cpu"`.'
                )


def _agrees(replayed: Array, stored: Array, rows: slice, are_shares: bool) -> bool:
    expected = stored[..., rows, :]
    if replayed.shape != expected.shape:
        return False
    if are_shares:
        # A class that is always unlikely needs no precision of its own. Probabilities a rounding
        # below 0 may have been stored as invalid, and now have an answer.
        return bool(((abs(replayed - expected) <= _TOLERANCE) | np.isnan(expected)).all())
    sizes = np.where(np.isfinite(stored), abs(stored), 0)
    scale_by_target = sizes.reshape(-1, sizes.shape[-1]).max(axis=0)
    tolerance = _TOLERANCE * scale_by_target
    return bool(np.isclose(replayed, expected, rtol=0, atol=tolerance, equal_nan=True).all())
