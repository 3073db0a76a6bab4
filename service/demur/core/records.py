"""What a calibration learned and promised, as manifest.json stores it."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Share = Annotated[float, Field(gt=0, lt=1)]
# signal -> decision -> one threshold, or one for each target
Thresholds = dict[str, dict[str, float | dict[str, float]]]


class Record(BaseModel):
    """A stored record. An unknown field may change its meaning, so it is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class KindSettings(Record):
    """One choice among several kinds, such as a head. The kind's own record adds its fields."""

    name: str  # of the kind

    @classmethod
    def from_stored(cls, name: str, stored: Mapping[str, Any]) -> Self:
        """Picks the kind's own keys out of those of manifest.json."""
        own_keys = {key: stored[key] for key in cls.stored_keys() if key in stored}
        return cls.model_validate({**own_keys, "name": name})

    @classmethod
    def stored_keys(cls) -> set[str]:
        """Names the fields that are keys of manifest.json."""
        return {key for key, field in cls.model_fields.items() if not field.exclude} - {"name"}


class DataSource(Record):
    name: str
    rows: int


class GroupWeight(Record):
    """Rows with one value in `column` are one piece of evidence, which has this weight."""

    column: str | None
    largest: PositiveInt = Field(description="The rows of the largest group.")
    weight: PositiveFloat = Field(description="Below 1 where groups depend on each other too.")


class Tails(Record):
    """How many calibration rows had a signal above each cut, and then below each."""

    rows: int
    cuts: tuple[float, ...]
    beyond: tuple[int, ...]


class Cuts(Record):
    """Two probabilities of the positive class. The rows between them go to a person."""

    rule_out: NonNegativeFloat
    rule_in: NonNegativeFloat


class Fit(Record):
    """What was learned from all of the calibration rows, or from those of one subgroup."""

    independent_rows: int
    scores: tuple[NonNegativeFloat, ...] = Field(
        description="By target, an interval's radius over risk. By class, a set's largest 1 - p."
    )
    groupings: tuple[GroupWeight, ...] = ()
    usual: dict[str, Tails] = Field(default_factory=dict, description="By signal, for drift.")
    why_no_skill: str | None = Field(default=None, description="Why it runs only on paper.")

    @property
    def row_weight(self) -> float:
        """What a live row is worth as evidence. The largest group's are together worth one."""
        return min((group.weight / group.largest for group in self.groupings), default=1.0)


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
    """The fit to all of the rows, with how they were counted and each subgroup's own fit."""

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

    @property
    def fits(self) -> tuple[Fit, ...]:
        """The fits by subgroup number. 0 is that of all rows, and serves a row in no subgroup."""
        return (self, *self.subgroups)


class Promise(Record):
    """The limits that were certified. Each rule fills the fields that state its own errors."""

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


class Window(Record):
    """How far a row must lie from each line, for a student's answer to it to stand."""

    signals: dict[str, PositiveFloat] = Field(description="From each signal's thresholds.")
    rule: PositiveFloat = Field(description="From the rule's own lines, such as a cut.")
    rows: int = Field(description="To which it was fitted. The figures that follow are of those.")
    answered: float = Field(description="The share that the student answers.")
    same: float = Field(description="The share that gets the decision of the members alone.")
    distance: float = Field(description="Of its means from theirs, in their standard deviations.")


class Student(Record):
    """A quick network that answers in the members' place wherever it would decide as they do."""

    way: str = Field(description="How it was made, in words.")
    provider: str | None = Field(description="The only one that it runs on, unless any will do.")
    agreement: Share = Field(description="The least share of decisions that is to stay the same.")
    cost: PositiveFloat = Field(description="Its time for a row, over that of all the members.")
    of_version: str = Field(default="", description="Whose options its first calibration keeps.")
    windows: tuple[Window | None, ...] = Field(
        default=(), description="By subgroup number. Without one, the members answer every row."
    )

    def speed_up(self, window: Window) -> float:
        """Estimates how many times as fast as the members alone it is, with them behind it."""
        return 1 / (self.cost + 1 - window.answered)


class Bound(NamedTuple):
    """One share that a promise limits: of all trades, or of the rows of one true class."""

    of_class: str | None
    limit: float
    counts_reduce: bool = False  # as an error, where otherwise only `trade` can be one
