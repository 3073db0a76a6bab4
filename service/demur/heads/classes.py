"""What the heads that pick one class share: each member gives a probability for each class."""

import contextlib
import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.answer_view import AnswerText, AnswerView, OverrideForm, chance_and_limit, percent
from demur.core.answers import Answers
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import scaling, scores
from demur.core.maths.blocks import blocks_of, by_block
from demur.core.maths.conformal import conformal_quantile
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Figure, Intervals, percentiles
from demur.core.records import Calibration
from demur.core.replies import Prediction, Reason
from demur.core.results import Field, Values
from demur.core.subgroups import Numbers
from demur.core.words import Words
from demur.errors import DataError, ExportError, RequestError, listed, quoted
from demur.heads import label_maths, label_words
from demur.heads.class_names import class_positions
from demur.heads.estimate import Answerer, Estimate, RowFacts, average, finite_or_nan
from demur.heads.fields import VARIANCES, shown
from demur.heads.head import ExportChoices, FittingRows, Head, HeadSettings, Members, OutputNames
from demur.heads.label_maths import entropy_of, over_classes
from demur.heads.scoring import Facts, KnownAnswers, Scoring

_NUMBERS = (*VARIANCES, "entropy", "mutual_information")
_FEWEST_ERRORS = 5  # for a temperature that makes the model surer

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Distribution(Estimate):
    """Its variances are summed over the classes, and its disagreement is mutual information."""

    entropy: Floats

    @classmethod
    def of(cls, members: Floats) -> "Distribution":
        """Combines (members, rows, classes) of probabilities."""
        mean = average(members)
        squares = np.square(members - mean)
        aleatoric = over_classes(np.add, average(members * (1 - members)))
        epistemic = over_classes(np.add, average(squares))
        entropy = entropy_of(mean)
        # Rounding can push this below zero when members agree.
        information = np.maximum(entropy - average(entropy_of(members)), 0.0)
        return cls(
            members=members,
            mean=mean,
            aleatoric=aleatoric,
            epistemic=epistemic,
            total=aleatoric + epistemic,
            disagreement=information[:, None],
            risk=1 - over_classes(np.maximum, mean)[:, None],
            strays=over_classes(np.add, squares),
            entropy=entropy,
        )


class ClassScoring(Scoring):
    """The constant answer that it compares with is each class's share of the rows."""

    head: "ClassHead"

    def scores(self, estimate: Distribution, truth: Array) -> Facts:
        means = {name: float(rows.mean()) for name, rows in self._by_row(estimate, truth).items()}
        first = {name: means[name] for name in ("accuracy", "nll", "brier")}
        return first | {"ece": scores.ece(*_likeliest(estimate, truth))} | means

    def _by_row(self, estimate: Distribution, truth: Array) -> dict[str, Array]:
        by_row: dict[str, Array] = {
            "accuracy": self.answers(estimate.mean, estimate.subgroups) == truth,
            "nll": scores.class_nll(estimate.mean, truth),
            "brier": scores.brier(estimate.mean, truth),
        }
        sets = self.head.label_sets(estimate.mean, estimate.subgroups)
        if sets is not None:
            by_row["coverage"] = sets[np.arange(len(truth)), truth]
            by_row["set_size"] = sets.sum(axis=1)
        return by_row

    def figures(
        self, estimate: Distribution, truth: Array, intervals: Intervals
    ) -> dict[str, list[Figure]]:
        shares = self._shares(truth)
        covered = np.cumsum(np.sort(shares)[::-1])
        size = min(int(covered.searchsorted(self.head.coverage or 0)) + 1, len(shares))
        constant = np.broadcast_to(shares, estimate.mean.shape)
        baselines = {
            "accuracy": shares.max(),
            "nll": scores.class_nll(constant, truth).mean(),
            "brier": scores.brier(constant, truth).mean(),
            "coverage": covered[size - 1],
            "set_size": size,
        }
        figures = {}
        for name, values in self._by_row(estimate, truth).items():
            measure = intervals.share if values.dtype == bool else intervals.mean
            figures[name] = [measure(values).beside(baselines[name])]
        sure, right = _likeliest(estimate, truth)
        drawn = intervals.resampled(lambda weights: scores.ece(sure, right, weights))
        figures["ece"] = [percentiles(scores.ece(sure, right), drawn).beside(0)]
        return figures

    def advantage(self, estimate: Distribution, truth: Array) -> Floats:
        constant = np.broadcast_to(self._shares(truth), estimate.mean.shape)
        return (scores.brier(constant, truth) - scores.brier(estimate.mean, truth))[:, None]

    def _shares(self, truth: Array) -> Floats:
        return np.bincount(truth, minlength=len(self.head.classes)) / len(truth)

    def calibration_curve(
        self, estimates: Sequence[Distribution], truth: Array, intervals: Intervals | None = None
    ) -> Facts:
        pairs = [_likeliest(estimate, truth) for estimate in estimates]
        confidence, right = map(np.concatenate, zip(*pairs, strict=True))
        return label_maths.curve_of_labels(confidence, right, len(truth), len(estimates), intervals)

    def loss(self, estimate: Distribution, truth: Array) -> Floats:
        """Gives the log-odds of a wrong label, which rise with the NLL but don't round to 0."""
        others = np.where(self.outcomes(truth), 0, estimate.mean)
        return np.asarray(np.log(others.sum(axis=1)) + scores.class_nll(estimate.mean, truth))

    def entropy(self, estimate: Distribution) -> Floats:
        return estimate.entropy

    def fit_in_words(self, estimate: Distribution, truth: Array) -> str:
        accuracy = np.mean(estimate.mean.argmax(axis=1) == truth)
        return (
            f"accuracy is {accuracy:.1%} (always guessing the commonest class: "
            f"{self._shares(truth).max():.1%})"
        )

    def of_members(self, estimate: Distribution, chosen: list[int]) -> Distribution:
        return replace(Distribution.of(estimate.members[chosen]), subgroups=estimate.subgroups)

    def typical_error(self, estimate: Distribution, truth: Array) -> Floats:
        return np.asarray(np.sqrt(np.mean((self.outcomes(truth) - estimate.mean) ** 2)))

    def diversity(self, estimate: Distribution) -> Facts:
        pairs = combinations(self.answers(estimate.members, estimate.subgroups), 2)
        differing = [np.mean(one != other) for one, other in pairs]
        return {"label_disagreement": float(np.mean(differing))}

    def outcomes(self, truth: Array) -> Floats:
        return np.asarray(truth[:, None] == np.arange(len(self.head.classes)), float)

    def error_series(self, estimate: Distribution, truth: Array) -> Floats:
        """Gives the surprise in the commonest class, and whether the likeliest class is wrong."""
        commonest = np.bincount(truth).argmax()
        surprise = (truth == commonest) - estimate.mean[:, commonest]
        return np.column_stack([surprise, estimate.mean.argmax(axis=1) != truth])

    def order_series(self, errors: Floats) -> Floats:
        """Keeps only the wrong labels, since files are often sorted by class in places."""
        return errors[:, -1:]

    def proper_losses(self, mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
        return label_maths.lenient_nll(mean, truth, temperatures)[:, None]

    def constant_losses(self, truth: Array) -> Floats:
        return label_maths.constant_nll(truth, len(self.head.classes))[:, None]

    def wrong_order(self, estimate: Distribution, data: KnownAnswers, worth: float) -> str | None:
        order = label_maths.better_order(estimate.mean, self.outcomes(data.truth) == 1, worth)
        if order is None:
            return None
        classes = self.head.classes
        advice = "Export again with `classes=` in that order, or correct the labels."
        if data.numbered:
            advice = f"Write the classes' names in the file. {advice}"
        return (
            f"The labels in {data.name} fit the members' outputs far better in the order "
            f"{listed([classes[position] for position in order])} than as {listed(classes)}. "
            f"{advice}"
        )

    def coverage_warnings(
        self, estimate: Distribution, traded: Bools, words: Words
    ) -> Iterator[str]:
        sets = self.head.label_sets(estimate.mean, estimate.subgroups)
        empty = 0 if sets is None else np.count_nonzero(traded & ~sets.any(axis=1))
        if empty:
            yield (
                f"{empty:,} of the {traded.sum():,} {words.trades} have an empty "
                "label set: no class is likely enough to be covered, and yet the gate acts. To "
                "mend that, calibrate with a higher `coverage=`, or with a stricter gate."
            )


def _likeliest(estimate: Distribution, truth: Array) -> tuple[Floats, Bools]:
    """Gives each row's highest probability, and whether that class is the true one."""
    return estimate.mean.max(axis=1), estimate.mean.argmax(axis=1) == truth


class ClassSettings(HeadSettings):
    classes: tuple[str, ...]
    temperature: PositiveFloat = 1.0
    class_offsets: tuple[float, ...] | None = None  # added to the logits, after the temperature

    def outcome_names(self) -> tuple[str, ...]:
        return self.classes


class ClassHead(Head[Distribution]):
    """The base of such heads. A member's single value is that of the second of two classes."""

    task = "classification"
    settings_type = ClassSettings
    scoring_type = ClassScoring
    default_rule = "likeliest-class"
    outcome = str
    answer = "label"
    stored_shares = ("probabilities",)
    refusals: ClassVar[Mapping[tuple[str, ...], str]] = {
        ("edge", "fit_noise"): "`edge=` and `fit_noise=True` are for regression."
    }

    settings: ClassSettings

    def __init__(
        self, settings: ClassSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        self.classes = settings.classes
        self._temperature, self._offsets = settings.temperature, settings.class_offsets
        if not self.classes:
            raise ValueError("the heads logits and probabilities need classes")
        if self._offsets and len(self._offsets) != len(self.classes):
            raise ValueError("class_offsets needs a number for each class")
        self._floors = label_maths.floors_of(calibration)
        classes = self.classes
        headings = [f"mean_{name}" for name in classes]
        self.fields = {
            "mean": Field(float, (len(classes),), names=classes, headings=headings),
            **dict.fromkeys(VARIANCES, Field(float)),
            "label": Field(str),
            "label_set": Field(list, names=classes),
            "entropy": Field(float),
            "mutual_information": Field(float),
        }
        self.table_order = ("label", "label_set", "mean", *_NUMBERS)

    # Export

    @classmethod
    def check_shape(cls, shape: Sequence[int], returned: str) -> None:
        if prod(shape) not in (1, *shape):
            raise ExportError(
                f"{returned}, and the head {cls.name} needs one value for each class."
            )

    @classmethod
    def class_count(cls, width: int) -> int:
        return max(width, 2)

    @classmethod
    def class_chances(cls, outputs: Array) -> Floats:
        return cls.probabilities(outputs)

    @classmethod
    def names_from_folders(cls, given: OutputNames, of_folders: OutputNames) -> OutputNames:
        return OutputNames(of_folders.targets, given.classes or of_folders.classes)

    @classmethod
    def name_outputs(cls, width: int, given: OutputNames) -> OutputNames:
        count = cls.class_count(width)
        if given.classes and len(given.classes) != count:
            raise ExportError(
                f"The members tell {count} classes apart, and `classes=` names "
                f"{len(given.classes)}: {listed(given.classes)}. Name each, in the order of the "
                "outputs."
            )
        if len(given.targets) > 1:
            raise ExportError(f"A classifier has one target, not {listed(given.targets)}.")
        numbers = tuple(map(str, range(count)))
        return OutputNames(given.targets or ("label",), given.classes or numbers)

    @classmethod
    def check_truth_width(cls, width: int, columns: Sequence[str], names: OutputNames) -> None:
        """Leaves that to the reading of the labels."""

    @classmethod
    def exported_settings(cls, names: OutputNames, choices: ExportChoices) -> HeadSettings:
        return ClassSettings(name=cls.name, classes=names.classes)

    # Serving

    @staticmethod
    @abstractmethod
    def weights(values: Floats, temperature: float) -> Floats:
        """Gives each member's weight for each class, in proportion to its probability."""

    @classmethod
    def probabilities(
        cls, outputs: Array, temperature: float = 1.0, offsets: Sequence[float] | None = None
    ) -> Floats:
        """Turns the members' outputs into (members, rows, classes) of probabilities."""
        weights = cls.weights(finite_or_nan(outputs), temperature)
        if offsets:
            weights *= np.exp(offsets)
        weights /= over_classes(np.add, weights)[..., None]
        return weights

    def estimate(self, outputs: Array, rows: RowFacts) -> Distribution:
        return Distribution.of(self.probabilities(outputs, self._temperature, self._offsets))

    def label_sets(self, mean: Floats, subgroups: Numbers) -> Bools | None:
        """Flags the classes that can't be ruled out. Only a calibrated model has label sets."""
        return None if self._floors is None else mean >= self._floors[subgroups]

    def values(self, estimate: Distribution) -> Values:
        return {
            "mean": estimate.mean,
            "label_set": self.label_sets(estimate.mean, estimate.subgroups),
            "aleatoric_variance": estimate.aleatoric,
            "epistemic_variance": estimate.epistemic,
            "total_variance": estimate.total,
            "entropy": estimate.entropy,
            "mutual_information": estimate.disagreement[:, 0],
        }

    def detail(
        self, estimate: Distribution, row: int, is_valid: bool, answers: Answerer
    ) -> dict[str, Any]:
        members = estimate.members[:, row]
        kl_disagreement = variation_ratio = None
        if is_valid:
            subgroups = estimate.subgroups
            subgroup = subgroups if isinstance(subgroups, slice) else subgroups[row]
            votes = np.bincount(answers(members, subgroup))
            kl_disagreement = len(members) * float(estimate.disagreement[row, 0])
            variation_ratio = 1 - int(votes.max()) / len(members)
        return {
            "members": [dict(zip(self.classes, shown(member), strict=True)) for member in members],
            "kl_disagreement": kl_disagreement,
            "variation_ratio": variation_ratio,
        }

    def by_member(self, estimate: Distribution) -> dict[str, Floats]:
        return {"probabilities": estimate.members}

    # Outcomes

    def read_outcome(self, value: Any, whole: bool = False) -> str:
        classes = self.classes
        with contextlib.suppress(DataError):
            if isinstance(value, str | int | float):
                # One value can't show which way a caller counts.
                return classes[class_positions([str(value)], classes, by_order=False)[str(value)]]
        raise RequestError(f"The value must be one of {listed(classes)}, not {quoted(value)}.")

    def outcome_in_cells(self, cells: list[Any]) -> Any:
        return cells[0]

    def sent_miss(self, prediction: Prediction, truth: Any) -> float | None:
        labels = prediction.label_set
        return float(truth not in labels) if isinstance(labels, list) else None

    def sent_disagreements(self, answers: Answers) -> Iterable[float]:
        return answers.first_numbers("mutual_information")

    # Calibration

    def unfitted(self) -> HeadSettings:
        return self.settings.model_copy(update={"class_offsets": None})

    def options(self, calibration: Calibration | None) -> dict[str, Any]:
        return {"per_class": True} if calibration and calibration.per_class else {}

    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        """Fits a temperature, and an offset for each class if their shares are off."""
        outputs, truth = rows.outputs, rows.truth

        def members(block: slice, temperature: float = 1.0) -> Floats:
            return self.probabilities(outputs[:, block], temperature)

        def mean(temperature: float) -> Floats:
            return by_block(outputs, lambda block: members(block, temperature).mean(axis=0))

        def parts() -> Iterator[tuple[Floats, Ints]]:
            return ((members(block), truth[block]) for block in blocks_of(outputs))

        errors = np.count_nonzero(mean(1.0).argmax(axis=1) != truth)
        if not errors:
            log.warning(
                "No row that fits the temperature has a wrong label, so any fit would claim "
                "certainty. T stays 1. Give more rows, or harder ones."
            )
            return self.settings.model_copy(update={"temperature": 1.0})
        lowest = 1.0 if errors < _FEWEST_ERRORS else scaling.TEMPERATURES[0]
        temperature = scaling.temperature(mean, truth)
        if temperature < lowest:
            log.warning(
                "Only %d row(s) that fit the temperature have a wrong label, which is too few to "
                "make the model surer. T stays 1. Give more rows, or harder ones.",
                errors,
            )
            temperature = lowest
        if not scaling.shares_differ(mean(temperature), truth):
            return self.settings.model_copy(update={"temperature": temperature})
        # As after training with class weights, or on rows that were drawn evenly from the classes.
        count = len(self.classes)
        temperature, offsets = scaling.temperature_and_offsets(parts, count, temperature, lowest)
        return self.settings.model_copy(
            update={"temperature": temperature, "class_offsets": tuple(offsets.tolist())}
        )

    def conformal_scores(self, estimate: Distribution, truth: Array) -> Floats:
        scores: Floats = 1 - estimate.mean[np.arange(len(truth)), truth]
        return scores

    def conformal_limits(
        self, scores: Floats, truth: Array, dependence: Dependence, request: CalibrationRequest
    ) -> list[float]:
        if not request.covers_each_class:
            limit = conformal_quantile(scores, request.coverage, dependence.effective)
            return [limit] * len(self.classes)
        return [
            label_maths.limit_of_class(
                name, scores, truth == position, dependence, request.coverage
            )
            for position, name in enumerate(self.classes)
        ]

    def covered(self, estimate: Distribution, truth: Array) -> Bools | None:
        sets = self.label_sets(estimate.mean, estimate.subgroups)
        return None if sets is None else sets[np.arange(len(truth)), truth]

    # Words

    def name_lists(self) -> dict[str, Sequence[str]]:
        return {"classes": self.classes}

    def fitted_facts(self) -> Iterator[str]:
        yield f"temperature {self._temperature:.4f}"
        if self._offsets:
            yield "offsets " + ", ".join(f"{offset:.4f}" for offset in self._offsets)

    def answer_view(self, prediction: Any, members: Members) -> AnswerView:
        label, mean = prediction.label, prediction.mean
        # With two classes, one chart says it all.
        drawn = [label] if len(mean) == 2 else sorted(mean, key=lambda name: -mean[name])
        headline = AnswerText(f"{label}, {percent(mean[label])}", style="answer")
        return AnswerView([headline], charts=label_words.chance_charts(drawn, mean, members))

    def override_form(self, prediction: Any) -> OverrideForm:
        chosen = [prediction.label] if prediction.label else []
        return OverrideForm("choice", names=self.classes, chosen=chosen)

    def explain_risk(self, reason: Reason, prediction: Any) -> str:
        chance = chance_and_limit(reason.value, reason.threshold)
        return f"It puts the chance that “{prediction.label}” is wrong at {chance}"

    def explain_disagreement(self, reason: Reason, prediction: Any, members: Members) -> list[str]:
        return label_words.disagreement_on(prediction.label, reason, members)
