"""The rows that a bundle stores with their answers, and the check of them at every load."""

import numpy as np

from demur.arrays import Array
from demur.core.batch import Batch
from demur.errors import BundleError
from demur.pipeline.predictor import Predictor

_TOLERANCE = 1e-3
_OF_STUDENT = "student/"  # starts the names of its arrays


def record(predictor: Predictor, batch: Batch) -> dict[str, Array]:
    """Returns what a bundle stores: these rows, and what each member says about them."""
    return predictor.input.as_arrays(batch) | _answers(predictor, batch)


def _answers(predictor: Predictor, batch: Batch) -> dict[str, Array]:
    answers = _answers_from(predictor, batch, predictor.outputs(batch))
    if predictor.student:
        of_student = _answers_from(predictor, batch, predictor.student_outputs(batch))
        answers |= {_OF_STUDENT + name: values for name, values in of_student.items()}
    return answers


def _answers_from(predictor: Predictor, batch: Batch, outputs: Array) -> dict[str, Array]:
    assessed = predictor.judge(batch, outputs)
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
        names = (stored.keys() | replayed.keys()) - {"rows"}
        for name in sorted(names, key=lambda name: name.startswith(_OF_STUDENT)):
            in_both = name in stored and name in replayed
            are_shares = name.removeprefix(_OF_STUDENT) in predictor.head.stored_shares
            if not (in_both and _agrees(replayed[name], stored[name], rows, are_shares)):
                raise BundleError(_mismatch(predictor, name, where))


def _mismatch(predictor: Predictor, name: str, where: object) -> str:
    if name.startswith(_OF_STUDENT) and predictor.student:
        return (
            f"The student of {where} gives other answers here than where it was made, so its "
            "calibration doesn't hold here. Processors differ in their int8 and float16 "
            "arithmetic. Run `demur compress` and `demur calibrate` on this kind of machine, or "
            "serve a version without a student."
        )
    return (
        f"{where} gives other {name} for its stored rows than it did at export, on the provider "
        f"{predictor.engine.provider}. If the manifest was edited, restore it; otherwise try "
        '`provider="cpu"`.'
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
