"""What the user asks of a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from demur.errors import CalibrationError, DataError, listed, quoted
from demur.pipeline.tasks.class_names import class_positions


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
    by: str | None = None

    def __post_init__(self) -> None:
        shares = {"--coverage": self.coverage, "--confidence": self.confidence}
        shares |= {} if self.max_error is None else {"--max-error": self.max_error}
        shares |= {f"--max-miss {name}": value for name, value in self.max_miss.items()}
        for flag, value in shares.items():
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                given = f"{value:g}" if isinstance(value, Real) else quoted(value)
                raise CalibrationError(f"{flag} is {given}. Give a share between 0 and 1.")
        if not (isinstance(self.gap, Integral) and int(self.gap) >= 0):
            raise CalibrationError(f"--gap is {quoted(self.gap)}. Give a whole number, 0 or above.")
        if self.by is not None and not (isinstance(self.by, str) and self.by.strip()):
            raise CalibrationError(f"--by is {quoted(self.by)}. Name one column.")
        if (self.max_miss or self.tolerance) and self.max_error is None:
            raise CalibrationError("--max-miss and --tolerance need --max-error.")

    def missed_classes(self, classes: Sequence[str]) -> dict[int, float]:
        try:
            positions = class_positions(self.max_miss, classes)
        except DataError:
            raise CalibrationError(
                f"--max-miss names {listed([*self.max_miss])}. The classes are {listed(classes)}."
            ) from None
        return {positions[name]: limit for name, limit in self.max_miss.items()}
