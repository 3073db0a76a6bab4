"""What the user asks of a calibration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from demur.bundle.manifest import Manifest
from demur.errors import CalibrationError, DataError, listed
from demur.files.classes import class_positions


@dataclass(frozen=True)
class Request:
    coverage: float = 0.9
    per_class: bool = False
    gate: Mapping[str, Any] | None = None
    max_error: float | None = None
    confidence: float = 0.9
    tolerance: Sequence[float] = ()
    max_miss: Mapping[str, float] = field(default_factory=dict)
    gap: int = 0

    def check(self, manifest: Manifest) -> None:
        shares = {"--coverage": self.coverage, "--confidence": self.confidence}
        shares |= {} if self.max_error is None else {"--max-error": self.max_error}
        shares |= {f"--max-miss {name}": value for name, value in self.max_miss.items()}
        for flag, value in shares.items():
            if not 0 < value < 1:
                raise CalibrationError(
                    f"{flag} is {value:g}. Give a share between 0 and 1, as 0.1."
                )
        if (self.max_miss or self.tolerance) and self.max_error is None:
            raise CalibrationError("--max-miss and --tolerance need --max-error.")
        if not manifest.classes and (self.per_class or self.max_miss):
            raise CalibrationError("--per-class and --max-miss are for classifiers.")
        if not manifest.classes and self.max_error is not None and not self.tolerance:
            raise CalibrationError(
                "--max-error needs --tolerance X, the distance from the truth that is an error."
            )
        tolerances(self.tolerance, manifest)
        self.missed_classes(manifest)

    def missed_classes(self, manifest: Manifest) -> dict[int, float]:
        classes = manifest.classes or ()
        try:
            positions = class_positions(self.max_miss, classes)
        except DataError:
            raise CalibrationError(
                f"--max-miss names {listed([*self.max_miss])}. The classes are {listed(classes)}."
            ) from None
        return {positions[name]: limit for name, limit in self.max_miss.items()}


def tolerances(given: Sequence[float], manifest: Manifest) -> tuple[float, ...] | None:
    """One for each target."""
    if not given:
        return None
    if manifest.classes:
        raise CalibrationError("--tolerance is for regression. A classifier errs by a wrong label.")
    count = len(manifest.targets)
    if len(given) not in (1, count) or not all(0 < value < math.inf for value in given):
        raise CalibrationError(
            f"--tolerance is {listed(given)}. Give a number above 0, in the target's units: "
            "one for all targets, or one for each."
        )
    return tuple(given) * (count // len(given))
