"""What calibration and evaluation ask about the quality of a head's estimates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from demur.arrays import Array, Bools, Floats
from demur.core.maths.intervals import Figure, Intervals
from demur.core.words import Words
from demur.heads.estimate import Answerer, Estimate

Facts: TypeAlias = dict[str, Any]


class KnownAnswers(Protocol):
    """A file's true answers, as far as a scoring needs to know them."""

    @property
    def name(self) -> str: ...

    @property
    def truth(self) -> Array: ...

    @property
    def numbered(self) -> bool:
        """Whether the file counted the classes, and didn't name them."""


class Scoring(ABC):
    """Scores one head's estimates, with a rule's answers. Every estimate has only valid rows."""

    def __init__(self, head: Any, answers: Answerer) -> None:
        self.head = head
        self.answers = answers

    # Scores

    @abstractmethod
    def scores(self, estimate: Any, truth: Array) -> Facts:
        """Gives each score by name. With several targets, each is a list by target."""

    @abstractmethod
    def figures(self, estimate: Any, truth: Array, intervals: Intervals) -> dict[str, list[Figure]]:
        """Gives the scores by target, each with its interval, beside a constant answer's."""

    @abstractmethod
    def advantage(self, estimate: Any, truth: Array) -> Floats:
        """Says by row and target how much less the squared error is than a constant answer's."""

    @abstractmethod
    def calibration_curve(
        self, estimates: Sequence[Any], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        """Sets what was claimed against what happened, pooled over the estimates and targets.

        With `intervals`, which go with a single estimate, each point has a `low` and a `high`.
        """

    @abstractmethod
    def loss(self, estimate: Any, truth: Array) -> Floats:
        """Gives each row's loss, for an attack to raise."""

    @abstractmethod
    def entropy(self, estimate: Any) -> Floats:
        """Gives each row's entropy, in nats."""

    def squared_errors(self, estimate: Any, truth: Array) -> Floats | None:
        """Gives them by row and target, where an answer has a distance from the truth."""
        return None

    @abstractmethod
    def fit_in_words(self, estimate: Any, truth: Array) -> str:
        """Sums the scores up in a clause, for the log of an export."""

    # Members

    @abstractmethod
    def of_members(self, estimate: Any, chosen: list[int]) -> Estimate:
        """Returns what only these members would say."""

    @abstractmethod
    def typical_error(self, estimate: Any, truth: Array) -> Floats:
        """Gives the unit in which members' answers are compared."""

    def diversity(self, estimate: Any) -> Facts:
        """Gives any measures of the members' diversity that only this head has."""
        return {}

    # Dependence between rows

    def outcomes(self, truth: Array) -> Floats:
        """Puts the truth in the form of an estimate's mean."""
        return truth.astype(float)

    @abstractmethod
    def error_series(self, estimate: Any, truth: Array) -> Floats:
        """Gives (rows, any) measures of each row's error, in which dependent rows are alike."""

    def order_series(self, errors: Floats) -> Floats:
        """Picks those of the error series that can show whether a file is in order of time."""
        return errors

    # Signs that the rows and the members don't belong together

    @abstractmethod
    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        """Gives a proper score by row and target. Probabilities get their best temperature."""

    @abstractmethod
    def constant_losses(self, truth: Array) -> Floats:
        """Gives the proper score of the best answer that ignores the row."""

    def wrong_order(self, estimate: Any, data: KnownAnswers, worth: float) -> str | None:
        """Says if another order of the outputs fits far better. `worth` is that of one row."""
        return None

    def wrong_scale(self, estimate: Any, data: KnownAnswers) -> str | None:
        """Says if the truth seems to be in another unit than that of training."""
        return None

    def misplaced(
        self, estimate: Any, data: KnownAnswers, worth: float, leeway: float
    ) -> str | None:
        """Says if the share of the truth below a stated quantile is off by over `leeway`."""
        return None

    def far_off(self, estimate: Any, data: KnownAnswers) -> str | None:
        """Says if most of the truth lies far outside what the model expects."""
        return None

    def coverage_warnings(self, estimate: Any, traded: Bools, words: Words) -> Iterator[str]:
        """Warns of trades whose intervals or label sets contradict the gate."""
        yield from ()


def curve_ends(figures: Sequence[Figure]) -> Facts:
    """Gives the `low` and the `high` of each point of a calibration curve."""
    return {"low": [point.low for point in figures], "high": [point.high for point in figures]}


def number_or_list(by_target: Floats) -> Any:
    """Gives a single target's score as a number, and those of several as a list."""
    return by_target.item() if by_target.size == 1 else by_target.tolist()
