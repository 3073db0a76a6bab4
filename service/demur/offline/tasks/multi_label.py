"""How several findings are fitted and scored. Each score has a value for each finding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from demur.arrays import Array, Bools, Floats
from demur.bundle.manifest import Manifest
from demur.calibration.dependence import Dependence
from demur.calibration.request import Request
from demur.core.maths import scaling
from demur.errors import CalibrationError, listed
from demur.files.labelled import Labelled
from demur.heads.multi_label import Chances, MultiLabel, decompose, sigmoid
from demur.heads.task import TINY, Tolerance
from demur.offline.intervals import Figure, Intervals
from demur.offline.tasks.classification import (
    better_outputs,
    constant_nll,
    curve_of_labels,
    lenient_nll,
    limit_of_class,
)
from demur.offline.tasks.scoring import Constant, Facts, Scoring, log, plain

_FEWEST = 5  # rows with a finding, and rows without it, for its probability to be fitted


class MultiLabelScoring(Scoring):
    task: MultiLabel

    def check(self, request: Request) -> None:
        asked = request.max_miss or request.positive is not None or request.edge is not None
        if asked or request.fit_noise:
            raise CalibrationError(
                "--max-miss, --positive, --edge and --fit-noise aren't for the head multi-label. "
                "--coverage bounds how often each finding is missing from the label set."
            )

    def tolerance(self, given: Sequence[float]) -> None:
        if given:
            raise CalibrationError("--tolerance is for regression. Here any wrong label errs.")

    def fit(self, outputs: Array, data: Labelled, request: Request) -> dict[str, Any]:
        """An offset too, since rare findings are usually trained with extra weight."""
        enough = np.minimum(data.truth.sum(axis=0), (1 - data.truth).sum(axis=0)) >= _FEWEST
        if few := [it for it, own in zip(self.task.targets, enough, strict=True) if not own]:
            log.warning(
                "The probabilities of %s stay as the members give them: fitting one needs %d rows "
                "with the finding and %d without. Give more rows.",
                *(listed(few), _FEWEST, _FEWEST),
            )
        fits = (
            _slope_and_offset(outputs[..., at].astype(float), truth) if enough[at] else (1.0, 0.0)
            for at, truth in enumerate(data.truth.T)
        )
        return {"logit_scales": tuple(fits)}

    def limits(
        self, scores: Floats, truth: Array, rows: Dependence, request: Request
    ) -> list[float]:
        return [
            limit_of_class(name, scores[:, at], truth[:, at] == 1, rows, request.coverage)
            for at, name in enumerate(self.task.targets)
        ]

    def of_members(self, estimate: Chances, chosen: list[int]) -> Chances:
        return replace(decompose(estimate.members[chosen]), subgroups=estimate.subgroups)

    @np.errstate(invalid="ignore")
    def scores(self, estimate: Chances, truth: Array) -> Facts:
        return {
            name: plain((values * among).sum(axis=0) / among.sum(axis=0))
            for name, (values, among) in self._by_row(estimate, truth).items()
        }

    def _by_row(self, estimate: Chances, truth: Array) -> dict[str, tuple[Array, Bools]]:
        """Each score's values, and where they count."""
        labels, present = self.task.answers(estimate.mean), truth == 1
        every = np.ones_like(present)
        found: dict[str, tuple[Array, Bools]] = {
            "accuracy": (labels == present, every),
            "sensitivity": (labels, present),
            "specificity": (~labels, ~present),
            "nll": (_nll(estimate.mean, truth), every),
            "brier": ((estimate.mean - truth) ** 2, every),
        }
        sets = self.task.label_sets(estimate)
        return found if sets is None else found | {"coverage": (sets, present)}

    def figures(
        self, estimate: Chances, truth: Array, intervals: Intervals
    ) -> dict[str, list[Figure]]:
        """The constant answer is each finding's share of these rows."""
        shares = np.broadcast_to(truth.mean(axis=0), (1, *truth.shape))
        naive = self.scores(replace(decompose(shares), subgroups=estimate.subgroups), truth)

        def figure(values: Array, among: Bools) -> Figure:
            return (
                intervals.among(values, among) if values.dtype == bool else intervals.mean(values)
            )

        return {
            name: list(
                map(Figure.beside, map(figure, values.T, among.T), np.ravel(naive[name]).tolist())
            )
            for name, (values, among) in self._by_row(estimate, truth).items()
        }

    def advantage(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray((truth.mean(axis=0) - truth) ** 2 - (estimate.mean - truth) ** 2)

    def constant_answer(
        self, estimate: Chances, truth: Array, traded: Bools, manifest: Manifest
    ) -> Constant:
        _, counts = np.unique(truth, axis=0, return_counts=True)
        advice = "For a rare finding, act on the label set, which holds it with --coverage."
        return Constant(
            "giving the commonest labels", 1 - counts.max() / len(truth), "all rows", advice
        )

    def calibration_curve(
        self, estimates: Sequence[Chances], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        sure = np.array([1 - it.risk for it in estimates])
        right = np.array([self.task.answers(it.mean) == truth for it in estimates])
        if intervals:
            intervals = intervals.take(np.repeat(np.arange(len(truth)), truth.shape[1]))
        return curve_of_labels(sure.ravel(), right.ravel(), len(truth), len(estimates), intervals)

    def loss(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray(_nll(estimate.mean, truth).sum(axis=1))

    def entropy(self, estimate: Chances) -> Floats:
        return np.asarray(estimate.entropy.sum(axis=1))

    def typical_error(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray(np.sqrt(np.mean((truth - estimate.mean) ** 2, axis=0)))

    def error_series(self, estimate: Chances, truth: Array, tolerance: Tolerance) -> Floats:
        wrong = self.task.errors(estimate, truth, None)
        return np.column_stack([truth - estimate.mean, np.asarray(wrong)])

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        both = np.stack([1 - mean.T, mean.T], axis=-1)
        pairs = zip(both, truth.T.astype(int), strict=True)
        return np.transpose([lenient_nll(own, present, temperatures) for own, present in pairs])

    def constant_losses(self, truth: Array) -> Floats:
        return np.transpose([constant_nll(present, 2) for present in truth.T.astype(int)])

    def wrong_order(self, estimate: Chances, data: Labelled, worth: float) -> str | None:
        if (outputs := better_outputs(estimate.mean, data.truth == 1, worth)) is None:
            return None
        order = [self.task.targets[position] for position in np.argsort(outputs)]
        return (
            f"The findings in {data.name} fit the members' outputs far better in the order "
            f"{listed(order)}. Give --target in the order of the outputs."
        )

    def fit_in_words(self, estimate: Chances, truth: Array) -> str:
        return f"{np.mean(self.task.answers(estimate.mean) == truth):.1%} of the labels are right"


def _nll(chances: Floats, truth: Array) -> Floats:
    nats: Floats = -np.log(np.maximum(np.where(truth == 1, chances, 1 - chances), TINY))
    return nats


def _slope_and_offset(logits: Floats, truth: Array) -> tuple[float, float]:
    """Platt's scaling. Its softened targets keep a finding with no errors from claiming 100%."""
    present, absent = truth.sum(), (1 - truth).sum()
    soft = np.where(truth == 1, (present + 1) / (present + 2), 1 / (absent + 2))

    def loss(fit: Floats) -> float:
        scaled = np.exp(fit[0]) * logits + fit[1]
        yes, no = (np.log(sigmoid(it).mean(axis=0) + TINY) for it in (scaled, -scaled))
        return float(-(soft * yes + (1 - soft) * no).mean())

    found = minimize(loss, [0.0, 0.0], bounds=[np.log(scaling.TEMPERATURES), (None, None)]).x
    return float(np.exp(found[0])), float(found[1])
