"""Whether a promise holds with a poor student. Run: python -m benchmarks.compression.promise"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
from benchmarks import harness
from tests.support import labelled, students

import demur

MAX_ERROR, TOLERANCE = 0.1, 1.5
_CALIBRATION_ROWS, _FRESH_ROWS = 3000, 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    logging.disable(logging.WARNING)
    fresh = labelled.number_rows(_FRESH_ROWS, seed=0)

    def outcome(version: Path, seed: int) -> tuple[float, float]:
        """Calibrates on new rows, and gives the true error among trades, and their share."""
        rows = labelled.number_rows(_CALIBRATION_ROWS, seed)
        try:
            written = demur.calibrate(
                version, rows, target="y", max_error=MAX_ERROR, tolerance=TOLERANCE
            )
        except demur.DemurError:
            return np.nan, 0
        answers = demur.load(written).predict_frame(fresh)
        shutil.rmtree(written)
        traded = answers.decision == "trade"
        return (abs(answers["mean"] - fresh.y) > TOLERANCE)[traded].mean(), traded.mean()

    lines = []
    with tempfile.TemporaryDirectory() as folder:
        plain = labelled.regressor(Path(folder, "m")) / "1"
        versions = {
            "None": plain,
            "Nearly the members": students.add_student(plain),
            "Off the mean": students.add_student(plain, students.off_the_mean),
        }
        for name, version in versions.items():
            errors, shares = np.transpose([outcome(version, seed) for seed in range(1, runs + 1)])
            counts = np.count_nonzero(np.isnan(errors)), np.count_nonzero(errors > MAX_ERROR)
            lines.append([name, *counts, f"{np.nanmean(errors):.1%}", f"{shares.mean():.1%}"])
    print(harness.table(["Student", "Refused", "Broken", "Mean error", "Traded"], lines))


if __name__ == "__main__":
    main()
