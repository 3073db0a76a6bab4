"""Whether a promise holds with a poor student. Run: python -m benchmarks.compression.promise"""

import argparse
import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import harness
from tests.support import labelled, students

import demur
from demur.core.replies import ACTED_ON

MAX_ERROR, TOLERANCE = 0.1, 1.5
_CALIBRATION_ROWS, _FRESH_ROWS = 3000, 200_000


def tolerance_outcome(version: Path, seed: int) -> tuple[float, float]:
    """Calibrates on new rows, and gives the true error among trades, and their share."""
    fresh = labelled.number_rows(_FRESH_ROWS, seed=0)
    rows = labelled.number_rows(_CALIBRATION_ROWS, seed)
    answers = _answers(version, rows, fresh, max_error=MAX_ERROR, tolerance=TOLERANCE)
    traded = answers.decision == "trade"
    return (abs(answers["mean"] - fresh.y) > TOLERANCE)[traded].mean(), traded.mean()


def sensitivity_outcome(version: Path, seed: int) -> tuple[float, float]:
    """Does the same for the share of positive rows that are acted on as negative."""
    fresh = labelled.class_rows(_FRESH_ROWS, seed=0)
    rows = labelled.class_rows(_CALIBRATION_ROWS, seed)
    answers = _answers(version, rows, fresh, positive="yes", sensitivity=1 - MAX_ERROR)
    missed = answers.decision.isin(ACTED_ON) & (answers.label == "no")
    return missed[fresh.y == "yes"].mean(), (answers.decision == "trade").mean()


def _answers(
    version: Path, rows: pd.DataFrame, fresh: pd.DataFrame, **promise: Any
) -> pd.DataFrame:
    written = demur.calibrate(version, rows, target="y", **promise)
    answers = demur.load(written).predict_frame(fresh)
    shutil.rmtree(written)
    return answers


def line(
    outcome: Callable[[Path, int], tuple[float, float]], version: Path, runs: int
) -> list[object]:
    found = []
    for seed in range(1, runs + 1):
        with contextlib.suppress(demur.DemurError):
            found.append(outcome(version, seed))
    errors, shares = np.transpose(found)
    counts = runs - len(found), np.count_nonzero(errors > MAX_ERROR)
    return [*counts, f"{errors.mean():.1%}", f"{shares.mean():.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    logging.disable(logging.WARNING)
    lines = []
    for promise, export, outcome in (
        ("Tolerance", labelled.regressor, tolerance_outcome),
        ("Sensitivity", labelled.classifier, sensitivity_outcome),
    ):
        with tempfile.TemporaryDirectory() as folder:
            plain = export(Path(folder, "m")) / "1"
            poor = students.add_student(plain, students.off_the_mean)
            for name, version in (("None", plain), ("A poor one", poor)):
                lines.append([promise, name, *line(outcome, version, runs)])
    print(harness.table(["Promise", "Student", "Refused", "Broken", "Mean error", "Traded"], lines))


if __name__ == "__main__":
    main()
