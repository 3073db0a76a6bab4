"""What every head offers. A head turns the members' outputs into an estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.answer_view import AnswerView, OverrideForm
from demur.core.answers import Answers
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.dependence import Dependence
from demur.core.reasons import Hold
from demur.core.records import Calibration, KindSettings
from demur.core.replies import Prediction, Reason
from demur.core.results import Field, Values
from demur.errors import CalibrationError, ExportError, listed
from demur.heads.estimate import Answerer, Estimate, RowEstimate, RowFacts
from demur.heads.fields import Truth, shown
from demur.heads.output_checks import MemberOutputs
from demur.heads.scoring import Scoring

E = TypeVar("E", bound=Estimate)
# What each member said of one row, as in a prediction's detail, if that is known.
Members: TypeAlias = Sequence[Mapping[str, Any]] | None


class HeadSettings(KindSettings):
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


class OutputNames(NamedTuple):
    """What the members' outputs are about."""

    targets: tuple[str, ...]
    classes: tuple[str, ...] = ()


class ExportChoices(NamedTuple):
    """Those of a user's choices at export that only some heads allow."""

    noise_variance: Sequence[float] = ()
    scales_targets: bool = False  # whether there is a `target_scaler`
    has_truth: bool = False  # whether there is `data` with a `target`
    levels: Sequence[float] = ()  # of quantiles, in the order of the members' outputs
    levels_axis: int | None = None


class Head(ABC, Generic[E]):
    """One meaning of the members' outputs, with one version's settings and conformal limits.

    A batch's truth is (rows, targets) of numbers, or (rows,) of positions among the classes.
    """

    name: ClassVar[str]  # as `head=` takes it
    parts: ClassVar[tuple[str, ...]]  # of a member's outputs, each with a value for each target
    task: ClassVar[str]  # what a model's description calls its job
    problem_type: ClassVar[str | None] = None  # of a Hugging Face model whose outputs it can read
    settings_type: ClassVar[type[HeadSettings]] = HeadSettings
    scoring_type: ClassVar[type[Scoring]]
    default_rule: ClassVar[str]
    outcome: ClassVar[type]  # float or str
    answer: ClassVar[str]  # the field of a prediction that a caller acts on
    # Calibration's options that mean nothing for this head, each with the refusal to give.
    refusals: ClassVar[Mapping[tuple[str, ...], str]] = {}
    # What a student must know to learn the outputs: whether they are plain numbers, the classes'
    # log-odds or the classes' shares, and which parts can't be negative.
    output_form: ClassVar[Literal["numbers", "log-odds", "shares"]] = "numbers"
    positive_parts: ClassVar[tuple[str, ...]] = ()
    stored_shares: ClassVar[Collection[str]] = ()  # the arrays in `by_member` that lie in 0 to 1
    # The usual meanings of an output's name, such as "std", that stand for a part of another name.
    part_aliases: ClassVar[Mapping[str, str]] = {}
    # By the name of its class, how a torch distribution gives the parts.
    from_distribution: ClassVar[Mapping[str, Callable[[Any], list[Any]]]] = {}
    # The share of an answer's standard deviation that rounding to float32 may lose.
    coarsest_rounding: ClassVar[float] = 0.1
    brief_reasons: ClassVar[Mapping[str, str]] = {}  # by the code of each of its holds, a few words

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
        limits = len(settings.outcome_names() or targets)
        if calibration and any(len(fit.scores) != limits for fit in calibration.fits):
            raise ValueError("calibration needs a score for each class or target")
        self.coverage = calibration.coverage if calibration else None
        self.interval_method = "conformal" if calibration else None

    def by_target(self, *names: str) -> list[str]:
        """Names the columns of fields that have a value for each target."""
        if len(self.targets) == 1:
            return list(names)
        return [f"{name}_{target}" for name in names for target in self.targets]

    # Export, which has no version yet, and so asks the class

    @classmethod
    def check_export(cls, choices: ExportChoices) -> None:
        """Refuses choices that make no sense for this head."""
        if choices.scales_targets:
            raise ExportError(f"`target_scaler=` is for regression, and the head is {cls.name}.")
        if choices.noise_variance:
            raise ExportError(
                f"`noise_variance=` is for the head mean, and this head is {cls.name}."
            )
        if choices.levels or choices.levels_axis is not None:
            raise ExportError(
                "`levels=` and `levels_axis=` are for the head quantiles, and this head is "
                f"{cls.name}."
            )

    @classmethod
    def for_export(cls, choices: ExportChoices) -> type[Self]:
        """Gives the class for the later steps to ask, whose `parts` may depend on the choices."""
        return cls

    @classmethod
    def needs_truth(cls, choices: ExportChoices) -> bool:
        """Says whether `fit_at_export` must be given the training rows' targets."""
        return False

    @classmethod
    def check_shape(cls, shape: Sequence[int], returned: str) -> None:
        """Refuses the shape of one row of a member's first output. `returned` opens the refusal."""

    @classmethod
    def output_order(cls, shapes: Sequence[tuple[int, ...]], returned: str) -> Ints | None:
        """Finds each value of its parts among a member's outputs, unless they lie as is usual."""
        return None

    @classmethod
    def class_count(cls, width: int) -> int:
        """Says how many classes so many outputs tell apart, which a member's file may name."""
        return 0

    @classmethod
    def class_chances(cls, outputs: Array) -> Floats | None:
        """Gives (members, rows, classes), to compare with any labels that a member gives too."""
        return None

    @classmethod
    def names_from_folders(cls, given: OutputNames, of_folders: OutputNames) -> OutputNames:
        """Adds to the names that were given what a folder of pictures for each class shows."""
        return given

    @classmethod
    def name_outputs(cls, width: int, given: OutputNames) -> OutputNames:
        """Completes and checks the names, for members that return `width` numbers a row."""
        if given.classes:
            raise ExportError(f"`classes=` needs the head logits or probabilities, not {cls.name}.")
        targets, count = given.targets, width // len(cls.parts)
        if len(targets) == count:
            return given
        if len(targets) > 1:
            raise ExportError(
                f"With the head {cls.name} the members predict {count} target(s), and `target=` "
                f"names {len(targets)}: {listed(targets)}. Check both."
            )
        stem = targets[0] if targets else "y"
        if count == 1:
            return OutputNames((stem,))
        return OutputNames(tuple(f"{stem}[{index}]" for index in range(count)))

    @classmethod
    def check_truth_width(cls, width: int, columns: Sequence[str], names: OutputNames) -> None:
        """Refuses data whose `columns` hold more or fewer targets than the members predict."""
        if width != len(names.targets):
            raise ExportError(
                f"With the head {cls.name} the members predict {len(names.targets)} target(s), and "
                f"the data holds {width} in {listed(columns)}. Check `head=`, and name each in "
                "`target=`."
            )

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        """Gives each part's gain and offset, for members that learned (target - mean) / scale."""
        raise NotImplementedError

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        """Refuses one member's outputs if this head can't mean them."""

    @classmethod
    def check_real_outputs(cls, outputs: Floats) -> None:
        """Refuses all the members' outputs for real rows, if this head can't mean them."""

    @classmethod
    def comparable(cls, outputs: Floats) -> tuple[Floats, Floats]:
        """Gives what tells members apart, and the size against which rounding counts."""
        first_part = outputs[..., : outputs.shape[2] // len(cls.parts)]
        return first_part, abs(first_part).max(axis=0)

    @classmethod
    def exported_settings(cls, names: OutputNames, choices: ExportChoices) -> HeadSettings:
        """Returns the settings of a new export."""
        return cls.settings_type(name=cls.name)

    @classmethod
    def fit_at_export(
        cls, settings: HeadSettings, outputs: Callable[[], Array], truth: Floats
    ) -> HeadSettings:
        """Completes those settings from the members' outputs for some training rows."""
        return settings

    def is_too_sure(self, estimate: E, truth: Array) -> bool:
        """Says whether the members are far too sure even of their training rows."""
        return False

    # Serving

    @abstractmethod
    def estimate(self, outputs: Array, rows: RowFacts) -> E:
        """Combines (members, rows, values). Each member is scaled first, so variances add up."""

    def estimate_one(self, outputs: list[float], members: int, answers: Answerer) -> RowEstimate:
        """Takes the quick path, since on one row a numpy call costs more than its arithmetic.

        It leaves anything unusual to `estimate`, by NaN, ValueError or OverflowError.
        """
        raise NotImplementedError

    def holds(self, estimate: E) -> Sequence[Hold]:
        """Gives the rows whose outputs are valid numbers, and yet are not to be acted on."""
        return ()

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

    @classmethod
    def check_truth(cls, truth: Array, targets: Sequence[str], file: str) -> None:
        """Refuses a file's true answers if they can't be outcomes of this head."""

    def shares_outcomes_with(self, other: "Head[Any]") -> bool:
        """Says whether the outcomes of another version's rows are outcomes for this one too."""
        own, others = set(self.targets), set(other.targets)
        # An export that wasn't told its one target's name gives it one of these.
        is_unnamed = len(own) == len(others) == 1 and bool((own | others) & {"label", "y"})
        has_same_classes = set(self.classes) == set(other.classes)
        return self.task == other.task and has_same_classes and (is_unnamed or own == others)

    def outcome_in_cells(self, cells: list[Any]) -> Any:
        """Makes a value for `read_outcome` from a file's cell for each target."""
        return cells

    def as_answer(self, truth: Truth) -> Any:
        """Puts an outcome in the form of the field `answer`."""
        return shown(truth)

    @abstractmethod
    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        """Says how much of an outcome a valid prediction's interval or label set left out."""

    @abstractmethod
    def sent_disagreements(self, answers: Answers) -> Iterable[float]:
        """Reads the members' disagreement on each valid row of some answers."""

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
        """Gives any lists of names that describe the outputs beside the targets, by heading."""
        return {}

    def noise_facts(self) -> Iterator[tuple[str, str]]:
        """Gives the headed lines in which `demur inspect` tells of noise that no member states."""
        yield from ()

    def fitted_facts(self) -> Iterator[str]:
        """Gives the lines in which `demur inspect` tells what calibration fitted."""
        yield from ()

    @abstractmethod
    def answer_view(self, prediction: Any, members: Members) -> AnswerView:
        """Says what the review page shows of a valid prediction."""

    @abstractmethod
    def override_form(self, prediction: Any) -> OverrideForm:
        """Says how a reviewer gives another answer, whether or not the model gave one."""

    def explain(self, reason: Reason) -> str | None:
        """Tells a reviewer what a reason means, if it is one of this head's holds."""
        return None

    @abstractmethod
    def explain_risk(self, reason: Reason, prediction: Any) -> str:
        """Tells a reviewer in a sentence or two what a reason's risk means."""

    @abstractmethod
    def explain_disagreement(self, reason: Reason, prediction: Any, members: Members) -> list[str]:
        """Gives the sentences that tell a reviewer how far the members disagree."""


HeadType: TypeAlias = type[Head[Any]]
