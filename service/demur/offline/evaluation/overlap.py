"""Warns when rows that should be new are ones that the bundle was fitted to."""

from collections.abc import Iterator

from demur.bundle.manifest import CALIBRATION_ROWS_FILE, TRAINING_ROWS_FILE
from demur.bundle.store import Bundle
from demur.files.labelled import Labelled
from demur.pipeline.maths.fingerprints import seen_share

_USES = {TRAINING_ROWS_FILE: "exported or trained", CALIBRATION_ROWS_FILE: "calibrated"}


def seen_rows(bundle: Bundle, data: Labelled, training_only: bool = False) -> Iterator[str]:
    for file in [TRAINING_ROWS_FILE] if training_only else _USES:
        if file in bundle.files and (share := seen_share(data.rows, bundle.arrays(file)["hashes"])):
            yield (
                f"About {share:.0%} of {data.name} is rows that this bundle was {_USES[file]} "
                "with. They flatter it, and no coverage or promise follows from them. "
                "Use held-out rows."
            )
