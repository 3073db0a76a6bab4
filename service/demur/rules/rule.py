"""What every rule offers. A rule turns an estimate into an answer, and says what an error is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from pydantic import ValidationError

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.calibration_request import CalibrationRequest
from demur.core.context import Context, Contexts
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Intervals
from demur.core.reasons import Hold
from demur.core.records import Bound, Calibration, KindSettings, Promise, Subgroup, Thresholds
from demur.core.replies import Decision, Prediction, Reason
from demur.core.results import Field, Values
from demur.core.subgroups import NONE, Numbers
from demur.core.words import Words
from demur.errors import CalibrationError
from demur.heads.estimate import Estimate
from demur.heads.head import HeadType

Tolerance: TypeAlias = tuple[float, ...] | None  # by target


class RuleSettings(KindSettings):
    """What a bundle stores of its rule. Each field that a rule adds is a key of manifest.json."""

    def subgroup_fields(self) -> dict[str, Any]:
        """Gives the fields in which a `Subgroup` stores settings that were fitted to it alone."""
        return {}

    def named_thresholds(self) -> dict[str, float]:
        """Gives the values that `demur thresholds` may set, by their names."""
        return {}

    def adjusted(self, values: Mapping[str, float | None]) -> Self:
        """Returns settings with these of the named thresholds, or raises GateError."""
        return self

    def claims_at_risk(self, old: Self) -> set[str]:
        """Names the rule's own claims in a promise that the change from `old` could break."""
        return set()

    def changes_answers(self, old: Self) -> bool:
        """Says whether any row could get another answer than under `old`."""
        return self != old


@dataclass(frozen=True)
class RuleCheck:
    """What one of a rule's holds compared in a stored row, whether or not it held that row."""

    code: str  # of the reason that it would give
    value: float
    thresholds: dict[str, float]
    text: str


@dataclass(frozen=True)
class HeldOutRows:
    """Labelled rows that a rule is fitted to or tested on: all of them, or one subgroup's."""

    make_estimate: Callable[[], Any]
    truth: Array
    times: Floats | None
    dependence: Dependence
    # Under `max_error`, the rows that test a promise fit nothing. Otherwise both are all rows.
    fitting: Ints
    testing: Ints

    @cached_property
    def estimate(self) -> Any:
        """The head's estimate, which is only made for a rule that reads it."""
        return self.make_estimate()


class ConstantAnswer(NamedTuple):
    """The best answer that ignores the row, in the words of a warning."""

    what: str  # follows "always"
    error: float
    rows: str  # on which that error was measured
    advice: str


class ClassRate(NamedTuple):
    """A share of one true class's rows that the journal follows, beside the live error."""

    name: str  # of the figure, as in live_sensitivity and promised_sensitivity
    of_class: str
    title: str
    meaning: str
    # Whether a row counts as right only if it reached a caller who could act, or a reviewer.
    must_reach_someone: bool = False


class Rule(ABC):
    """One way to answer from a head's estimate, with one version's settings.

    A new rule needs a `name`, a `head_type`, `answers`, `wrong` and `error_in_words`.
    """

    name: ClassVar[str]  # as `rule=` takes it
    head_type: ClassVar[HeadType]  # the base of the heads whose estimates it can read
    settings_type: ClassVar[type[RuleSettings]] = RuleSettings
    options: ClassVar[tuple[str, ...]] = ()  # those keywords of calibration that are its own
    # The one of those, also a key of manifest.json, that chooses this rule without its name.
    chosen_by: ClassVar[str | None] = None
    reasons: ClassVar[Sequence[str]] = ()  # the codes of its holds
    brief_reasons: ClassVar[Mapping[str, str]] = {}  # by code, a few words for the list of cases
    amounts: ClassVar[Sequence[str]] = ()  # the keys of context from which it reads numbers
    risk_signal: ClassVar[str] = "risk"  # the name under which the gate knows `risk`
    loosest_promise: ClassVar[float] = 0.45  # that is advised, since a coin keeps one near a half
    thin_margin: ClassVar[bool] = False  # whether the breaker must notice a small rise in errors
    # Rollouts store this name of what `max_error` limits, so it never changes.
    errors_promised: ClassVar[str] = "wrong trades"
    errors_verb: ClassVar[str] = "are wrong"  # follows "trades"
    # What the names of its thresholds start with, and the refusal for a model without them.
    threshold_sections: ClassVar[Mapping[str, str]] = {}

    fields: Mapping[str, Field] = {}  # that it adds to a prediction, which `acted` fills
    paper_hold: str | None = None  # the one of its holds that leaves readable what it held back
    tolerance: Tolerance = None
    class_rates: Sequence[ClassRate] = ()
    has_quick_path = False  # which takes a rule that never holds, and adds no field

    def __init__(self, settings: RuleSettings, head: Any, calibration: Calibration | None) -> None:
        """Raises ValueError if the settings don't fit the head."""
        self.settings = settings
        self.head = head

    # Serving

    def prepare(self, estimate: Any, contexts: Contexts) -> None:  # noqa: B027
        """Adds the rows' `amounts` to an estimate, and corrects its risk for this rule."""

    @abstractmethod
    def answers(self, mean: Floats, subgroups: Numbers = NONE) -> Array:
        """Gives what a caller acts on, in the form of the truth."""

    def values(self, estimate: Any) -> Values:
        """Gives the head's field `answer`, unless the head's own values hold that."""
        return {}

    def risk(self, estimate: Any) -> Floats:
        """Gives the (rows, targets) signal by which a promise ranks the rows."""
        risk: Floats = estimate.risk
        return risk

    def holds(self, estimate: Any) -> Sequence[Hold]:
        return ()

    def acted(self, estimate: Any, decisions: Array, sizes: Floats) -> Values:
        """Gives the fields that depend on the gate's decision."""
        return {}

    def side(self, prediction: Prediction) -> Hashable:
        """Gives what a valid prediction chose, if it chose among a few things, such as labels."""
        return None

    def margins(self, estimate: Any) -> Floats | None:
        """Gives (rows, lines): how far each row is past each line at which its answer changes.

        That includes any hold of the rule's. A student answers no row that is near a line.
        """
        return None

    def margin_of_one(self, prediction: Any) -> float:
        """Gives the distance to the nearest of those lines, on the quick path."""
        return math.inf

    def settings_of(self, subgroup: Subgroup) -> RuleSettings:
        """Returns the settings by which one subgroup's rows are answered."""
        return self.settings

    # Errors

    @property
    def tells_errors(self) -> bool:
        """Whether anything says what an error is."""
        return True

    @abstractmethod
    def wrong(self, answers: Any, truth: Any) -> Bools | None:
        """Judges a batch's answers or one row's. A target that isn't known counts as right.

        It gives None where nothing says what an error is, as do `errors` and `sent_error`.
        """

    def errors(self, estimate: Any, truth: Array) -> Bools | None:
        """Says which rows of a batch get a wrong answer."""
        return self.wrong(self.answers(estimate.mean, estimate.subgroups), truth)

    def sent_error(self, prediction: Prediction, truth: Any, context: Context) -> bool | None:
        """Says whether a valid prediction, as it was sent, was wrong."""
        wrong = self.wrong(getattr(prediction, self.head.answer), truth)
        return None if wrong is None else bool(wrong)

    def proved_profit(self, subgroup: int) -> bool:
        """Says whether calibration showed that positions in this subgroup make a profit."""
        return False

    def gate_position(self, prediction: Prediction, context: Context) -> float:
        """Gives the position that the gate chose for a stored row, before any stop or limit."""
        return 0.0

    def profit(self, position: float, truth: Any, context: Context) -> float:
        """Gives what a position made after its row's cost."""
        return 0.0

    def checked_tolerance(self, given: Sequence[float]) -> Tolerance:
        """Reads `tolerance=`, or refuses it if errors have no size."""
        if given:
            raise CalibrationError(f"The rule {self.name} takes no `tolerance=`.")
        return None

    def with_tolerance(self, tolerance: Tolerance) -> Self:
        """Returns the rule with another tolerance, if it has any use for one."""
        return self

    def counts_errors_as(self, promise: Promise) -> bool:
        """Says whether its errors are those that a promise is about."""
        return self.tolerance == promise.tolerance

    @classmethod
    def bounds(cls, promise: Promise, classes: Sequence[str]) -> list[Bound]:
        """Lists all that is promised. That about trades comes first, and no class has two."""
        bounds = [Bound(None, promise.max_error)] if promise.max_error else []
        return bounds + [Bound(name, limit) for name, limit in promise.max_miss.items()]

    def decisions_for_a_person(self, promise: Promise | None) -> tuple[Decision, ...]:
        """Names the decisions that open a case for review."""
        return ("human-review",)

    # Calibration

    @classmethod  # noqa: B027
    def check_options(cls, request: CalibrationRequest) -> None:
        """Refuses values of the rule's own options that are wrong for any model."""

    @classmethod
    def settings_for(cls, request: CalibrationRequest, head: Any) -> RuleSettings:
        """Returns the settings from which a calibration starts, or refuses the request."""
        try:
            return cls.settings_type.model_validate({**request.rule_setting, "name": cls.name})
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise CalibrationError(
                f"`rule_setting=` is wrong at {where} for the rule {cls.name}: {fault['msg']}."
            ) from None

    def kept_options(self, promise: Promise | None) -> dict[str, Any]:
        """Gives the options of calibration that would ask for this rule again."""
        if self.name == self.head.default_rule:
            return {}
        return {"rule": self.name, "rule_setting": self.settings.model_dump(exclude={"name"})}

    def still_kept(self, kept: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Removes those of the kept options that the newly given ones leave without a meaning."""
        return kept

    def check_rows(self, estimate: Any, name: str) -> None:  # noqa: B027
        """Refuses labelled rows whose errors can't be counted."""

    def error_series(self, estimate: Any, truth: Array) -> list[Floats]:
        """Gives (rows, 1) measures of error, beyond the head's, that may show dependent rows."""
        return []

    def takes_lines_for_times(self, dependence: Dependence) -> bool:
        """Says whether a file that has no times is in order of time, even with no sign of that."""
        return False

    def fit(self, rows: HeldOutRows, request: CalibrationRequest) -> RuleSettings:
        """Returns settings that are fitted to `rows.fitting`."""
        return self.settings

    def lack_of_skill(self, rows: HeldOutRows, request: CalibrationRequest) -> str | None:
        """Says why `rows.testing` show that the answers aren't worth acting on, if they do."""
        return None

    def lost_skill(self, rows: HeldOutRows, gap: int) -> str | None:
        """Says how the latest rows show that the answers have stopped working, if they do."""
        return None

    def usual_thresholds(
        self, signals: Mapping[str, Floats], request: CalibrationRequest
    ) -> Thresholds:
        """Gives thresholds, by signal, in place of those that calibration would fit."""
        return {}

    def risk_units(self) -> Sequence[float]:
        """Gives each target's unit of risk, in which a promise compares the targets."""
        return [1.0]

    def promise_fields(self, request: CalibrationRequest) -> dict[str, Any]:
        """Gives the fields in which a `Promise` states this rule's errors and claims."""
        return {}

    def constant_answer(
        self, estimate: Any, truth: Array, traded: Bools, promise: Promise
    ) -> ConstantAnswer | None:
        """Finds the best answer that ignores the row, unless the promise rules all such out."""
        return None

    def triviality_warnings(
        self,
        estimate: Estimate,
        truth: Array,
        traded: Bools,
        promise: Promise | None,
        intervals: Intervals,
    ) -> Iterator[str]:
        """Warns where the answers are not shown to beat ones that ignore the row."""
        if not (promise and promise.max_error and traded.any()):
            return
        constant = self.constant_answer(estimate, truth, traded, promise)
        if constant and constant.error <= promise.max_error:
            yield (
                f"A constant answer would keep this promise too: always {constant.what} is wrong "
                f"on only {constant.error:.1%} of {constant.rows}. {constant.advice}"
            )

    # Words

    @abstractmethod
    def error_in_words(self) -> str:
        """Says what wrong trades do, as in "have a wrong label"."""

    def error_definition(self) -> str:
        """Says in a report what an error is, unless that goes without saying."""
        return f"The errors are the rows that {self.error_in_words()}."

    def limits_in_words(self, promise: Promise, words: Words) -> Iterator[tuple[float, str]]:
        """Gives each share that a promise limits, with what it is a share of."""
        if promise.max_error:
            yield promise.max_error, f"{words.trades} {self.error_in_words()}"
        for name, limit in promise.max_miss.items():
            yield limit, f"true {name} rows are {words.traded} under a wrong label"

    def in_words(self) -> str | None:
        """Says what the rule does, unless it gives the answer that anyone would expect."""
        return None

    def subgroup_in_words(self, subgroup: Subgroup) -> str | None:
        """Says what the rule does in one subgroup, if that has settings of its own."""
        return None

    def explain(self, reason: Reason, subgroup: Subgroup | None) -> str | None:
        """Tells a reviewer what a reason means, if it is one of the rule's own."""
        return None

    def checks(
        self, prediction: Any, context: Context, subgroup: Subgroup | None
    ) -> list[RuleCheck]:
        """Puts a valid prediction beside the thresholds of the rule's own holds."""
        return []

    def answer_notes(self, prediction: Any) -> list[str]:
        """Gives remarks on a valid prediction, which a reviewer sees beneath its answer."""
        return []

    def described(self, subgroup: Subgroup | None = None) -> dict[str, Any]:
        """Gives this rule's entries in the description of a model, or of a subgroup's case."""
        if self.chosen_by is None:
            return self.kept_options(None)
        settings = self.settings_of(subgroup) if subgroup else self.settings
        return settings.model_dump(exclude={"name"})
