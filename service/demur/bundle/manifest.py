"""manifest.json: all that a bundle says about itself."""

import datetime
import hashlib
import json
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur.bundle.schema import Record, Schema

_Values = TypeVar("_Values", float, Floats)

FORMAT_VERSION = 3
COST = "cost"  # the key of context that replaces `edge` for its row
NOVELTY_FILE = "novelty.npz"
SHARED_FILE = "shared.onnx"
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
    weights: str | None = Field(default=None, description="A hash that a new export keeps.")


class DataSource(Record):
    name: str
    rows: int


class Provenance(Record):
    created: str
    libraries: dict[str, str]
    data: DataSource | None = None
    export_error: float = Field(description="Largest difference from the original members.")


class Likeness(Record):
    """Each member returns one more value. For these, it is how like the training rows a row's
    features are, up to 1."""

    members: tuple[NonNegativeInt, ...] = Field(min_length=1)
    offset: float
    gain: PositiveFloat

    def least_novelty(self, distance: _Values) -> _Values:
        """`distance` is 1 less the members' mean likeness."""
        return self.offset + self.gain * distance


class Grouping(Record):
    """Rows with one value in `column` are one piece of evidence."""

    column: str | None
    largest: PositiveInt = Field(description="The rows of the largest group.")
    weight: PositiveFloat = Field(description="Below 1 where groups depend on each other too.")


class Tails(Record):
    """How many calibration rows had a signal above each cut, and then below each."""

    rows: int
    cuts: tuple[float, ...]
    beyond: tuple[int, ...]


class Cuts(Record):
    """On the positive class's probability. Rows from the first up to the second go to a person."""

    rule_out: NonNegativeFloat
    rule_in: NonNegativeFloat


class Curve(Record):
    """What one input adds to the logarithm of the noise variance. See `pipeline/tasks/noise`."""

    column: NonNegativeInt
    centre: float
    scale: PositiveFloat
    knots: tuple[float, ...]
    values: tuple[float, ...]


class Fit(Record):
    """What was learned from all of the calibration rows, or from those of one subgroup."""

    independent_rows: int
    scores: tuple[NonNegativeFloat, ...] = Field(
        description="By target, an interval's radius over risk. By class, a set's largest 1 - p."
    )
    groupings: tuple[Grouping, ...] = ()
    usual: dict[str, Tails] = Field(default_factory=dict, description="By signal, for drift.")
    why_no_skill: str | None = Field(default=None, description="Why an edge runs only on paper.")


class Subgroup(Fit):
    name: str
    rows: int
    trade_share: float | None = 0.0  # None after a change of thresholds
    gate: Thresholds = Field(default_factory=dict)
    cuts: Cuts | None = None
    why_held: str | None = Field(default=None, description="Why it has no gate, and never trades.")


class Repeats(Record):
    """How often a sound row may come again under a later time. Beyond that it is stale."""

    allowed: NonNegativeInt
    among: PositiveInt = Field(description="The latest rows, with which a row is compared.")


class Calibration(Fit):
    data: DataSource
    coverage: Share
    per_class: bool
    decisions: dict[str, float] = Field(description="Their shares, on the calibration rows.")
    disagreement: tuple[float, ...] = Field(description="Its mean by target, on those rows.")
    time_column: str | None = None
    daily: bool = Field(default=False, description="Whether a time stands for its own date.")
    repeats: Repeats | None = Field(default=None, description="None where no row is ever stale.")
    gap: int = 0
    stated_gap: int | None = Field(default=None, description="Where a larger one was measured.")
    given_gate: Thresholds | None = Field(default=None, description="That a promise narrowed.")
    group_columns: tuple[str, ...] = ()
    by: str | None = None
    subgroups: tuple[Subgroup, ...] = ()

    @property
    def gap_as_stated(self) -> int:
        return self.gap if self.stated_gap is None else self.stated_gap


class Promise(Record):
    max_error: Share | None
    confidence: Share
    tolerance: tuple[PositiveFloat, ...] | None
    max_miss: dict[str, Share]
    rows: int = Field(description="That certified it. Of those, `traded` traded, with `errors`.")
    traded: int
    errors: int
    on_training_rows: bool = False  # only in formats 1 and 2, and then the proof doesn't hold
    by: str | None = None  # it holds in each subgroup that trades
    positive: str | None = None
    sensitivity: Share | None = None
    specificity: Share | None = None
    edge: NonNegativeFloat | None = None


class Change(Record):
    """A person's change of thresholds, made without labelled rows."""

    who: str
    why: str
    of_version: str
    moves: tuple[str, ...]
    lost_promise: str | None


class Bound(NamedTuple):
    """One share that a promise limits: of all trades, or of the rows of one true class."""

    of_class: str | None
    limit: float
    counts_reduce: bool = False  # as an error, where otherwise only `trade` can be one


class Manifest(Record):
    format_version: Literal[1, 2, 3] = 1
    method: str = "ensemble"
    head: Head
    input_schema: Schema
    targets: tuple[str, ...] = Field(min_length=1)
    classes: tuple[str, ...] | None = None
    noise_variance: tuple[NonNegativeFloat, ...] | None = None
    noise_curves: tuple[tuple[Curve, ...], ...] | None = None  # by target
    likeness: Likeness | None = None
    temperature: PositiveFloat = 1.0
    class_offsets: tuple[float, ...] | None = None  # added to the logits, after the temperature
    logit_scales: tuple[tuple[PositiveFloat, float], ...] | None = None  # slope and offset
    variance_scale: tuple[PositiveFloat, ...] | None = None
    positive: str | None = None
    cuts: Cuts | None = None
    edge: NonNegativeFloat | None = Field(default=None, description="The cost of a trade.")
    words: dict[str, str] = Field(default_factory=dict, description="For people, by decision.")
    intended_use: str | None = None
    calibration: Calibration | None = None
    promise: Promise | None = None
    gate: Thresholds = Field(default_factory=dict)
    gate_source: Literal["none", "given", "provisional", "calibrated", "certified"] = "none"
    change: Change | None = None
    members: tuple[MemberFile, ...] = Field(min_length=2)
    sha256: dict[FileName, str] = Field(default_factory=dict)
    provenance: Provenance

    @model_validator(mode="after")
    def _fits_head(self) -> Self:
        if self.head.classifies != bool(self.classes):
            raise ValueError("classes belong to the heads logits and probabilities, and only those")
        if len(self.noise_variance or ()) != (len(self.targets) if self.head is Head.MEAN else 0):
            raise ValueError("the head mean, and no other, has a noise_variance for each target")
        if any(len(it.scores) != len(self.classes or self.targets) for it in self.fits):
            raise ValueError("calibration needs a score for each class or target")
        if self.logit_scales and len(self.logit_scales) != len(self.targets):
            raise ValueError("logit_scales needs a slope and an offset for each finding")
        if self.class_offsets and len(self.class_offsets) != len(self.classes or ()):
            raise ValueError("class_offsets needs a number for each class")
        two_classes = len(self.classes or ()) == 2 and self.positive in (self.classes or ())
        if (self.positive is not None or self.cuts) and not (two_classes and self.cuts):
            raise ValueError("positive and cuts go together, and name one of two classes")
        if self.edge is not None and (not self.head.regresses or len(self.targets) > 1):
            raise ValueError("edge belongs to a single number")
        return self

    @property
    def bounds(self) -> list[Bound]:
        """All that is promised. That about trades comes first, and no class has two."""
        if not (it := self.promise):
            return []
        found = [Bound(None, it.max_error)] if it.max_error else []
        found += [Bound(name, limit) for name, limit in it.max_miss.items()]
        others = (name for name in self.classes or () if name != it.positive)
        for name, share in ((it.positive, it.sensitivity), (next(others, None), it.specificity)):
            found += [Bound(name, round(1 - share, 12), True)] if share else []
        return found

    @property
    def subgroups(self) -> tuple[Subgroup, ...]:
        return self.calibration.subgroups if self.calibration else ()

    @property
    def fits(self) -> tuple[Fit, ...]:
        """By a subgroup's number: 0 is that of all rows, and stands for a row in no subgroup."""
        return (self.calibration, *self.subgroups) if self.calibration else ()

    @property
    def on_paper(self) -> bool:
        """Whether any of its rows abstain for lack of skill."""
        return any(fit.why_no_skill for fit in self.fits)

    @property
    def by(self) -> str | None:
        return self.calibration.by if self.calibration else None

    @property
    def time_column(self) -> str | None:
        return self.calibration.time_column if self.calibration else None

    @property
    def repeats(self) -> Repeats | None:
        return self.calibration.repeats if self.calibration else None

    @property
    def member_marks(self) -> frozenset[str]:
        """Two versions have a member in common if they share one of these. Stops store them."""
        shared = self.sha256.get(SHARED_FILE, "")[:16]
        files = (self.sha256[member.file][:16] + shared for member in self.members)
        return frozenset([*files, *(member.weights for member in self.members if member.weights)])

    @property
    def context_columns(self) -> list[str]:
        """Those that `calibrate` was given, which live rows should carry, and any `amounts`."""
        it = self.calibration
        named = [it.by, it.time_column, *it.group_columns] if it else []
        return list(dict.fromkeys([*filter(None, named), *self.amounts]))

    @property
    def amounts(self) -> list[str]:
        """The columns of context that hold numbers, and that a row may lack."""
        return [] if self.edge is None else [COST]

    @property
    def fingerprint(self) -> str:
        """A hash of what it says, which holds the hashes of all else, however it was saved."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


def now() -> str:
    """For `Provenance.created`."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
