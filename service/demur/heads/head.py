"""What every head offers. A head turns the members' outputs into an estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from demur.arrays import Array, Bools, Floats
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.dependence import Dependence
from demur.core.records import Calibration, Settings
from demur.core.replies import Prediction
from demur.core.results import Field, Values
from demur.errors import CalibrationError
from demur.heads.estimate import Answerer, Estimate, RowEstimate, RowFacts
from demur.heads.fields import Truth, shown
from demur.heads.scoring import Scoring

E = TypeVar("E", bound=Estimate)


class HeadSettings(Settings):
    """What a bundle stores of its head. Each field that a head adds is a key of manifest.json."""

    def outcome_names(self) -> tuple[str, ...] | None:
        """Gives the values that an outcome may have, unless outcomes are numbers."""
        return None


class FittingRows(NamedTuple):
    """The held-out rows to which calibration scales the members' raw outputs."""

    outputs: Array  # (members, rows, values)
    truth: Array
    features: Callable[[], Floats]  # makes a table with its gaps filled
    id_columns: Collection[int]  # those of that table that hold categories


class Head(ABC, Generic[E]):
    """One meaning of the members' outputs, with one version's settings and conformal limits.

    A batch's truth is (rows, targets) of numbers, or (rows,) of positions among the classes.
    """

    name: ClassVar[str]  # as `head=` takes it
    parts: ClassVar[tuple[str, ...]]  # of a member's outputs, each with a value for each target
    task: ClassVar[str]  # what a model's description calls its job
    settings_type: ClassVar[type[HeadSettings]] = HeadSettings
    scoring_type: ClassVar[type[Scoring]]
    default_rule: ClassVar[str]
    outcome: ClassVar[type]  # float or str
    answer: ClassVar[str]  # the field of a prediction that a caller acts on
    # Calibration's options that mean nothing for this head, each with the refusal to give.
    refusals: ClassVar[Mapping[tuple[str, ...], str]] = {}

    fields: dict[str, Field]  # of a prediction. The rule gives the values of `answer`.
    table_order: Sequence[str]  # of those fields
    classes: Sequence[str] = ()
    has_quick_path = False

    def __init__(
        self, settings: HeadSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        """Raises ValueError if the settings don't fit the targets."""
        self.settings = settings
        self.targets = targets
        self.coverage = calibration.coverage if calibration else None
        self.interval_method = "conformal" if calibration else None

    def by_target(self, *names: str) -> list[str]:
        """Names the columns of fields that have a value for each target."""
        if len(self.targets) == 1:
            return list(names)
        return [f"{name}_{target}" for name in names for target in self.targets]

    # Serving

    @abstractmethod
    def estimate(self, outputs: Array, rows: RowFacts) -> E:
        """Combines (members, rows, values). Each member is scaled first, so variances add up."""

    def estimate_one(self, outputs: list[float], members: int, answers: Answerer) -> RowEstimate:
        """Takes the quick path, since on one row a numpy call costs more than its arithmetic.

        It leaves anything unusual to `estimate`, by NaN, ValueError or OverflowError.
        """
        raise NotImplementedError

    @abstractmethod
    def values(self, estimate: E) -> Values:
        """Gives each field that the rule doesn't, in its `Field`'s shape for each row."""

    @abstractmethod
    def detail(self, estimate: E, row: int, is_valid: bool, answers: Answerer) -> dict[str, Any]:
        """Gives the further fields of one row's prediction, such as what each member said."""

    @abstractmethod
    def by_member(self, estimate: E) -> dict[str, Floats]:
        """Gives the arrays that a bundle stores, to check itself at every load."""

    # Outcomes

    @abstractmethod
    def read_outcome(self, value: Any, whole: bool = False) -> Truth:
        """Reads an outcome or a verdict. Unless it must be `whole`, it may lack targets."""

    def as_answer(self, truth: Truth) -> Any:
        """Puts an outcome in the form of the field `answer`."""
        return shown(truth)

    @abstractmethod
    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        """Says how much of an outcome a valid prediction's interval or label set left out."""

    @abstractmethod
    def sent_disagreement(self, prediction: Prediction) -> float:
        """Reads the members' disagreement from a valid prediction."""

    # Calibration

    def check_request(self, request: CalibrationRequest) -> None:
        """Refuses options that make no sense for this head."""
        for options, refusal in self.refusals.items():
            if request.gives_any(*options):
                raise CalibrationError(refusal)

    def unfitted(self) -> HeadSettings:
        """Returns the settings from which a new calibration starts."""
        return self.settings

    def options(self, calibration: Calibration | None) -> dict[str, Any]:
        """Gives the options of calibration that would fit this head in the same way again."""
        return {}

    @abstractmethod
    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        """Returns settings that scale the members' raw outputs to their errors on these rows."""

    def overfits(self, request: CalibrationRequest) -> bool:
        """Says whether `fit` flatters its rows, so that each must be scored by a fit without it."""
        return False

    @abstractmethod
    def conformal_scores(self, estimate: E, truth: Array) -> Floats:
        """Scores each row. The higher its score, the wider the interval or set that covers it."""

    @abstractmethod
    def conformal_limits(
        self, scores: Floats, truth: Array, dependence: Dependence, request: CalibrationRequest
    ) -> list[float]:
        """Finds the largest score that is to be covered, by target or by class."""

    def covers_each_class(self, request: CalibrationRequest) -> bool:
        """Says whether those limits give each class or finding its own coverage."""
        return request.covers_each_class

    @abstractmethod
    def covered(self, estimate: E, truth: Array) -> Bools | None:
        """Says where the interval or label set holds the truth, if rows have such a thing."""

    # Words

    def described(self) -> dict[str, Any]:
        """Gives this head's entries in a model's description."""
        return self.settings.model_dump(exclude={"name"})

    def name_lists(self) -> dict[str, Sequence[str]]:
        """Gives any lists of names that `demur inspect` shows after the targets, by heading."""
        return {}

    def noise_facts(self) -> Iterator[tuple[str, str]]:
        """Gives the headed lines in which `demur inspect` tells of noise that no member states."""
        yield from ()

    def fitted_facts(self) -> Iterator[str]:
        """Gives the lines in which `demur inspect` tells what calibration fitted."""
        yield from ()
