"""What calibration and evaluation ask of a task. Every estimate here has only valid rows."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import Manifest
from demur.calibration.dependence import Dependence
from demur.calibration.request import Request
from demur.files.labelled import Labelled
from demur.heads.task import Estimate, Tolerance
from demur.offline.intervals import Figure, Intervals

Facts = dict[str, Any]


log = logging.getLogger("demur.offline")


def plain(by_target: Floats) -> Any:
    return by_target.item() if by_target.size == 1 else by_target.tolist()


class Constant(NamedTuple):
    """The best answer that ignores the row, in the words of a warning."""

    what: str
    error: float
    rows: str
    advice: str


class Scoring(ABC):
    def __init__(self, task: Any) -> None:
        self.task = task

    @abstractmethod
    def check(self, request: Request) -> None:
        """Refuses options that make no sense for the task."""

    @abstractmethod
    def tolerance(self, given: Sequence[float]) -> tuple[float, ...] | None: ...

    @abstractmethod
    def fit(self, outputs: Array, data: Labelled, request: Request) -> dict[str, Any]:
        """The manifest's fields that scale the members' raw outputs."""

    @abstractmethod
    def limits(
        self, scores: Floats, truth: Array, rows: Dependence, request: Request
    ) -> list[float]:
        """The largest conformal score that is covered, by target or by class."""

    @abstractmethod
    def of_members(self, estimate: Any, chosen: list[int]) -> Estimate:
        """What only these members would say."""

    @abstractmethod
    def scores(self, estimate: Any, truth: Array) -> Facts: ...

    @abstractmethod
    def figures(self, estimate: Any, truth: Array, intervals: Intervals) -> dict[str, list[Figure]]:
        """The scores by target, each with its interval, beside that of a constant answer."""

    @abstractmethod
    def advantage(self, estimate: Any, truth: Array) -> Floats:
        """By row and target, how much less its squared error is than that constant answer's."""

    @abstractmethod
    def constant_answer(
        self, estimate: Any, truth: Array, traded: Bools, manifest: Manifest
    ) -> Constant | None:
        """None if another part of the promise rules every constant out."""

    @abstractmethod
    def calibration_curve(
        self, estimates: Sequence[Any], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        """What was claimed against what happened, pooled over the estimates and the targets.

        With `intervals`, of a single estimate, it has a `low` and a `high` for each point.
        """

    @abstractmethod
    def loss(self, estimate: Any, truth: Array) -> Floats:
        """By row, for an attack to raise."""

    @abstractmethod
    def entropy(self, estimate: Any) -> Floats: ...

    @abstractmethod
    def typical_error(self, estimate: Any, truth: Array) -> Floats:
        """The unit in which members' answers are compared."""

    @abstractmethod
    def error_series(self, estimate: Any, truth: Array, tolerance: Tolerance) -> Floats:
        """(rows, any): measures of each row's error, in which dependent rows are alike.

        For labels, the last is whether the row is wrong.
        """

    @abstractmethod
    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        """(rows, targets) of a proper score. Probabilities get the best of the `temperatures`."""

    @abstractmethod
    def constant_losses(self, truth: Array) -> Floats:
        """The same for the best answer that ignores the row."""

    @abstractmethod
    def fit_in_words(self, estimate: Any, truth: Array) -> str: ...

    def outcomes(self, truth: Array) -> Floats:
        """The truth in the form of an estimate's mean."""
        return truth.astype(float)

    def squared_errors(self, estimate: Any, truth: Array) -> Floats | None:
        return None

    def diversity(self, estimate: Any) -> Facts:
        return {}

    def wrong_order(self, estimate: Any, data: Labelled, worth: float) -> str | None:
        """This and the next two are signs that the rows and the members don't belong together.

        `worth` is that of a row, in independent ones.
        """
        return None

    def wrong_scale(self, estimate: Any, data: Labelled) -> str | None:
        return None

    def far_off(self, estimate: Any, data: Labelled) -> str | None:
        return None


def ends(figures: Sequence[Figure]) -> Facts:
    return {"low": [it.low for it in figures], "high": [it.high for it in figures]}
