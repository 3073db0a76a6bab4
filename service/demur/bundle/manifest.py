"""manifest.json: all that a bundle says about itself."""

import datetime
import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from demur.bundle.heads import Head
from demur.bundle.schema import Record, Schema

FORMAT_VERSION = 1
NOVELTY_FILE = "novelty.npz"
REPLAY_FILE = "replay.npz"
TRAINING_ROWS_FILE = "training_hashes.npz"
CALIBRATION_ROWS_FILE = "calibration_hashes.npz"

# No separators, so that a manifest can't point outside its directory.
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Share = Annotated[float, Field(gt=0, lt=1)]
# signal -> decision -> one threshold, or one for each target
Thresholds = dict[str, dict[str, float | dict[str, float]]]


class MemberFile(Record):
    file: FileName
    source: str


class DataSource(Record):
    name: str
    rows: int


class Provenance(Record):
    created: str
    libraries: dict[str, str]
    data: DataSource | None = None
    export_error: float = Field(description="Largest difference from the original members.")


class Calibration(Record):
    data: DataSource
    independent_rows: int
    coverage: Share
    per_class: bool
    scores: tuple[NonNegativeFloat, ...] = Field(
        description="By target, an interval's radius over risk. By class, a set's largest 1 - p."
    )
    decisions: dict[str, float] = Field(description="Their shares, on the calibration rows.")
    disagreement: tuple[float, ...] = Field(description="Its mean by target, on those rows.")


class Promise(Record):
    max_error: Share
    confidence: Share
    tolerance: tuple[PositiveFloat, ...] | None
    max_miss: dict[str, Share]
    rows: int = Field(description="That certified it. Of those, `traded` traded, with `errors`.")
    traded: int
    errors: int
    on_training_rows: bool = False  # some of them, so that the proof doesn't hold


class Manifest(Record):
    format_version: Literal[1] = 1
    method: str = "ensemble"
    head: Head
    input_schema: Schema
    targets: tuple[str, ...] = Field(min_length=1)
    classes: tuple[str, ...] | None = None
    noise_variance: tuple[NonNegativeFloat, ...] | None = None
    temperature: PositiveFloat = 1.0
    variance_scale: tuple[PositiveFloat, ...] | None = None
    calibration: Calibration | None = None
    promise: Promise | None = None
    gate: Thresholds = Field(default_factory=dict)
    gate_source: Literal["none", "given", "provisional", "calibrated", "certified"] = "none"
    members: tuple[MemberFile, ...] = Field(min_length=2)
    sha256: dict[FileName, str] = Field(default_factory=dict)
    provenance: Provenance

    @model_validator(mode="after")
    def _fits_head(self) -> Self:
        if self.head.classifies != bool(self.classes):
            raise ValueError("classes belong to the heads logits and probabilities, and only those")
        if len(self.noise_variance or ()) != (len(self.targets) if self.head is Head.MEAN else 0):
            raise ValueError("the head mean, and no other, has a noise_variance for each target")
        if self.calibration and len(self.calibration.scores) != len(self.classes or self.targets):
            raise ValueError("calibration needs a score for each class or target")
        return self

    @property
    def fingerprint(self) -> str:
        """A hash of what it says, which holds the hashes of all else, however it was saved."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


def now() -> str:
    """For `Provenance.created`."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
