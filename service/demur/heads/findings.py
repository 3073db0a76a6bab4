"""The head for several findings, each a question of its own: a member gives a logit for each.

The findings are the model's targets.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from demur.arrays import Array, Bools, Floats
from demur.core.answer_view import (
    AnswerTable,
    AnswerText,
    AnswerView,
    OverrideForm,
    chance_and_limit,
    percent,
)
from demur.core.answers import Answers
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scaling
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Figure, Intervals
from demur.core.records import Calibration
from demur.core.replies import Prediction, Reason
from demur.core.results import Field, Values
from demur.errors import DataError, ExportError, RequestError, listed, quoted
from demur.heads import label_maths, label_words
from demur.heads.estimate import TINY, Answerer, Estimate, RowFacts, average, finite_or_nan
from demur.heads.fields import VARIANCES, shown
from demur.heads.head import FittingRows, Head, HeadSettings, Members, OutputNames
from demur.heads.output_checks import MemberOutputs, are_shares, require_unbounded
from demur.heads.scoring import Facts, KnownAnswers, Scoring, number_or_list

_NUMBERS = ("mean", *VARIANCES, "mutual_information")
_FEWEST = 5  # rows with a finding, and rows without it, for its probability to be fitted
_UNSCALED = (1.0, 0.0)  # a slope and an offset

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Chances(Estimate):
    """Its disagreement is mutual information, and its risk the chance that a label is wrong."""

    entropy: Floats

    @classmethod
    def of(cls, members: Floats) -> "Chances":
        """Combines (members, rows, findings) of probabilities."""
        mean = average(members)
        squares = np.square(members - mean)
        aleatoric, epistemic = average(members * (1 - members)), average(squares)
        entropy = _entropy(mean)
        return cls(
            members=members,
            mean=mean,
            aleatoric=aleatoric,
            epistemic=epistemic,
            total=aleatoric + epistemic,
            disagreement=np.maximum(entropy - average(_entropy(members)), 0.0),
            risk=np.minimum(mean, 1 - mean),
            strays=squares.sum(axis=2),
            entropy=entropy,
        )


class FindingScoring(Scoring):
    """Scores each finding apart. The constant answer is each finding's share of the rows."""

    head: "FindingsHead"

    @np.errstate(invalid="ignore")
    def scores(self, estimate: Chances, truth: Array) -> Facts:
        return {
            name: number_or_list((values * among).sum(axis=0) / among.sum(axis=0))
            for name, (values, among) in self._by_row(estimate, truth).items()
        }

    def _by_row(self, estimate: Chances, truth: Array) -> dict[str, tuple[Array, Bools]]:
        """Gives each score's values, and where they count."""
        labels = self.answers(estimate.mean, estimate.subgroups)
        present = truth == 1
        everywhere = np.ones_like(present)
        by_row: dict[str, tuple[Array, Bools]] = {
            "accuracy": (labels == present, everywhere),
            "sensitivity": (labels, present),
            "specificity": (~labels, ~present),
            "nll": (_nll(estimate.mean, truth), everywhere),
            "brier": ((estimate.mean - truth) ** 2, everywhere),
        }
        sets = self.head.label_sets(estimate, labels)
        if sets is not None:
            by_row["coverage"] = (sets, present)
        return by_row

    def figures(
        self, estimate: Chances, truth: Array, intervals: Intervals
    ) -> dict[str, list[Figure]]:
        shares = np.broadcast_to(truth.mean(axis=0), (1, *truth.shape))
        baselines = self.scores(replace(Chances.of(shares), subgroups=estimate.subgroups), truth)

        def figure(values: Array, among: Bools, baseline: float) -> Figure:
            if values.dtype == bool:
                return intervals.among(values, among).beside(baseline)
            return intervals.mean(values).beside(baseline)

        return {
            name: list(map(figure, values.T, among.T, np.ravel(baselines[name]).tolist()))
            for name, (values, among) in self._by_row(estimate, truth).items()
        }

    def advantage(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray((truth.mean(axis=0) - truth) ** 2 - (estimate.mean - truth) ** 2)

    def calibration_curve(
        self, estimates: Sequence[Chances], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        sure = np.array([1 - estimate.risk for estimate in estimates]).ravel()
        right = np.array([self._right(estimate, truth) for estimate in estimates]).ravel()
        if intervals:
            intervals = intervals.take(np.repeat(np.arange(len(truth)), truth.shape[1]))
        return label_maths.curve_of_labels(sure, right, len(truth), len(estimates), intervals)

    def _right(self, estimate: Chances, truth: Array) -> Bools:
        return np.asarray(self.answers(estimate.mean, estimate.subgroups) == truth)

    def loss(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray(_nll(estimate.mean, truth).sum(axis=1))

    def entropy(self, estimate: Chances) -> Floats:
        return np.asarray(estimate.entropy.sum(axis=1))

    def fit_in_words(self, estimate: Chances, truth: Array) -> str:
        return f"{self._right(estimate, truth).mean():.1%} of the labels are right"

    def of_members(self, estimate: Chances, chosen: list[int]) -> Chances:
        return replace(Chances.of(estimate.members[chosen]), subgroups=estimate.subgroups)

    def typical_error(self, estimate: Chances, truth: Array) -> Floats:
        return np.asarray(np.sqrt(np.mean((truth - estimate.mean) ** 2, axis=0)))

    def error_series(self, estimate: Chances, truth: Array) -> Floats:
        """Gives the surprise in each finding, and whether any label is wrong."""
        return np.column_stack([truth - estimate.mean, ~self._right(estimate, truth).all(axis=1)])

    def order_series(self, errors: Floats) -> Floats:
        """Keeps only the wrong labels, since files are often sorted by finding in places."""
        return errors[:, -1:]

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        as_two_classes = np.stack([1 - mean.T, mean.T], axis=-1)
        by_finding = [
            label_maths.lenient_nll(chances, present, temperatures)
            for chances, present in zip(as_two_classes, truth.T.astype(int), strict=True)
        ]
        return np.transpose(by_finding)

    def constant_losses(self, truth: Array) -> Floats:
        return np.transpose(
            [label_maths.constant_nll(present, 2) for present in truth.T.astype(int)]
        )

    def wrong_order(self, estimate: Chances, data: KnownAnswers, worth: float) -> str | None:
        order = label_maths.better_order(estimate.mean, data.truth == 1, worth)
        if order is None:
            return None
        return (
            f"The findings in {data.name} fit the members' outputs far better in the order "
            f"{listed([self.head.targets[position] for position in order])}. "
            "Give `target=` in the order of the outputs."
        )


class FindingSettings(HeadSettings):
    logit_scales: tuple[tuple[PositiveFloat, float], ...] | None = None  # slopes and offsets


class FindingsHead(Head[Chances]):
    name = task = "multi-label"
    problem_type = "multi_label_classification"
    parts = ("multi-label",)
    settings_type = FindingSettings
    scoring_type = FindingScoring
    default_rule = "likely-findings"
    outcome = float
    answer = "labels"
    stored_shares = ("probabilities",)
    refusals: ClassVar[Mapping[tuple[str, ...], str]] = {
        ("max_miss", "positive", "edge", "fit_noise"): (
            "`max_miss=`, `positive=`, `edge=` and `fit_noise=True` aren't for the head "
            "multi-label. `coverage=` bounds how often each finding is missing from the label set."
        )
    }
    part_aliases: ClassVar = {"logits": "multi-label"}
    from_distribution: ClassVar = {"Bernoulli": lambda bernoulli: [bernoulli.logits]}

    def __init__(
        self, settings: FindingSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        if settings.logit_scales and len(settings.logit_scales) != len(targets):
            raise ValueError("logit_scales needs a slope and an offset for each finding")
        self._slopes, self._offsets = np.transpose(settings.logit_scales or [_UNSCALED])
        self._floors = label_maths.floors_of(calibration)

        def by_finding(kind: type, heading: str) -> Field:
            headings = [f"{heading}_{finding}" for finding in targets]
            return Field(kind, (len(targets),), names=targets, headings=headings)

        self.fields = {
            "labels": by_finding(bool, "label"),
            **{name: by_finding(float, name) for name in _NUMBERS},
            "label_set": Field(list, names=targets),
        }
        self.table_order = tuple(self.fields)

    # Export

    @classmethod
    def name_outputs(cls, width: int, given: OutputNames) -> OutputNames:
        """Takes any `classes` for the findings' names."""
        if given.classes and len(given.targets) > 1 and given.targets != given.classes:
            raise ExportError(
                "`target=` names the findings, in output order. Leave out `classes=`."
            )
        return super().name_outputs(width, OutputNames(given.classes or given.targets))

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        if are_shares(member.values) and member.ends_in_probabilities():
            raise ExportError(
                f"{member.label} returns probabilities, and the head multi-label takes a logit for "
                "each finding. Leave out its last sigmoid."
            )

    @classmethod
    def check_real_outputs(cls, outputs: Floats) -> None:
        require_unbounded(cls.name, outputs)

    # Serving

    def estimate(self, outputs: Array, rows: RowFacts) -> Chances:
        return Chances.of(_sigmoid(finite_or_nan(outputs) * self._slopes + self._offsets))

    def label_sets(self, estimate: Chances, labels: Array) -> Bools | None:
        """Flags the findings that can't be ruled out. One with its label is always among them."""
        if self._floors is None:
            return None
        likely: Bools = estimate.mean >= self._floors[estimate.subgroups]
        return likely | labels

    def values(self, estimate: Chances) -> Values:
        """Leaves the label set to the rule, since it depends on the labels."""
        return {
            "mean": estimate.mean,
            "aleatoric_variance": estimate.aleatoric,
            "epistemic_variance": estimate.epistemic,
            "total_variance": estimate.total,
            "mutual_information": estimate.disagreement,
        }

    def _named(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.targets, values, strict=True))

    def detail(
        self, estimate: Chances, row: int, is_valid: bool, answers: Answerer
    ) -> dict[str, Any]:
        return {"members": [self._named(map(shown, member)) for member in estimate.members[:, row]]}

    def by_member(self, estimate: Chances) -> dict[str, Floats]:
        return {"probabilities": estimate.members}

    # Outcomes

    def read_outcome(self, value: Any, whole: bool = False) -> list[float | None]:
        if isinstance(value, Mapping) and value.keys() <= set(self.targets):
            flags = [value.get(finding) for finding in self.targets]
        else:
            flags = value if isinstance(value, list) else [value]
        given = [flag for flag in flags if whole or flag is not None]
        are_flags = all(flag in (0, 1) for flag in given)
        if len(flags) != len(self.targets) or not given or not are_flags:
            raise RequestError(
                f"The value must be true or false for each of {listed(self.targets)}, not "
                f"{quoted(value)}."
            )
        return [None if flag is None else float(bool(flag)) for flag in flags]

    @classmethod
    def check_truth(cls, truth: Array, targets: Sequence[str], file: str) -> None:
        for row, column in np.argwhere((truth != 0) & (truth != 1))[:1]:
            raise DataError(
                f"{file} has {truth[row, column]:g} for the finding {quoted(targets[column])}. "
                "Write 1 or 0, or nothing where it is unknown."
            )

    def as_answer(self, truth: Any) -> dict[str, bool]:
        return self._named(map(bool, truth))

    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        """Gives the share of the findings that were present which the label set left out."""
        present = list(compress(self.targets, truth))
        kept = prediction.label_set
        if not (present and isinstance(kept, list)):
            return None
        return sum(finding not in kept for finding in present) / len(present)

    def sent_disagreements(self, answers: Answers) -> Iterable[float]:
        """Reads those of the first finding."""
        return answers.first_numbers("mutual_information")

    # Calibration

    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        """Fits an offset beside each slope, since rare findings are often trained with weights."""
        scales, too_rare = [], []
        for position, truth in enumerate(rows.truth.T):
            if min(truth.sum(), (1 - truth).sum()) >= _FEWEST:
                scales.append(_slope_and_offset(rows.outputs[..., position].astype(float), truth))
            else:
                scales.append(_UNSCALED)
                too_rare.append(self.targets[position])
        if too_rare:
            log.warning(
                "The probabilities of %s stay as the members give them: fitting one needs %d rows "
                "with the finding and %d without. Give more rows.",
                listed(too_rare),
                _FEWEST,
                _FEWEST,
            )
        return self.settings.model_copy(update={"logit_scales": tuple(scales)})

    def conformal_scores(self, estimate: Chances, truth: Array) -> Floats:
        """Scores every finding, though only the scores of those that are present count."""
        return 1 - estimate.mean

    def conformal_limits(
        self, scores: Floats, truth: Array, dependence: Dependence, request: CalibrationRequest
    ) -> list[float]:
        return [
            label_maths.limit_of_class(
                finding, of_finding, present == 1, dependence, request.coverage
            )
            for finding, of_finding, present in zip(self.targets, scores.T, truth.T, strict=True)
        ]

    def covers_each_class(self, request: CalibrationRequest) -> bool:
        return True

    def covered(self, estimate: Chances, truth: Array) -> None:
        """Gives nothing, since coverage is a share of the findings present, and not of rows."""

    # Words

    def described(self) -> dict[str, Any]:
        return {}

    def answer_view(self, prediction: Any, members: Members) -> AnswerView:
        labels, mean = prediction.labels, prediction.mean
        present = self.override_form(prediction).chosen
        paragraphs = [AnswerText(", ".join(present) or "no finding", style="answer")]
        if undecided := [name for name in prediction.label_set or () if not labels[name]]:
            paragraphs.append(AnswerText(f"Not ruled out: {', '.join(undecided)}.", style="plain"))
        rows = [
            [name, percent(chance), "present" if labels[name] else "absent"]
            for name, chance in mean.items()
        ]
        most_doubtful = sorted(mean, key=lambda name: abs(mean[name] - 0.5))
        return AnswerView(
            paragraphs,
            table=AnswerTable("Findings", header=["Finding", "Chance", "Label"], rows=rows),
            charts=label_words.chance_charts(most_doubtful, mean, members),
        )

    def override_form(self, prediction: Any) -> OverrideForm:
        labels = prediction.labels or {}
        present = [name for name in self.targets if labels.get(name)]
        return OverrideForm("checkbox", names=self.targets, chosen=present)

    def explain_risk(self, reason: Reason, prediction: Any) -> str:
        finding = reason.target or self.targets[0]
        chance = chance_and_limit(reason.value, reason.threshold)
        return f"It puts the chance that its label for “{finding}” is wrong at {chance}"

    def explain_disagreement(self, reason: Reason, prediction: Any, members: Members) -> list[str]:
        return label_words.disagreement_on(reason.target or self.targets[0], reason, members)


def _sigmoid(logits: Floats) -> Floats:
    chances: Floats = np.exp(-np.logaddexp(0, -logits))
    return chances


def _entropy(chances: Floats) -> Floats:
    return label_maths.entropy_of(np.stack([chances, 1 - chances], axis=-1))


def _nll(chances: Floats, truth: Array) -> Floats:
    nats: Floats = -np.log(np.maximum(np.where(truth == 1, chances, 1 - chances), TINY))
    return nats


def _slope_and_offset(logits: Floats, truth: Array) -> tuple[float, float]:
    """Fits Platt's scaling. Its softened targets keep a faultless finding from claiming 100%."""
    present, absent = truth.sum(), (1 - truth).sum()
    soft = np.where(truth == 1, (present + 1) / (present + 2), 1 / (absent + 2))

    def loss(fit: Floats) -> float:
        scaled = np.exp(fit[0]) * logits + fit[1]
        log_present = np.log(_sigmoid(scaled).mean(axis=0) + TINY)
        log_absent = np.log(_sigmoid(-scaled).mean(axis=0) + TINY)
        return float(-(soft * log_present + (1 - soft) * log_absent).mean())

    bounds = [np.log(scaling.TEMPERATURES), (None, None)]
    log_slope, offset = scipy.optimize.minimize(loss, [0.0, 0.0], bounds=bounds).x
    return float(np.exp(log_slope)), float(offset)
