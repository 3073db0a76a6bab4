"""Whether the members differ, and what each further member buys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.charts import BLUE, Chart, ChartAxis, ChartLine, Pen
from demur.evaluation.formatting import JsonObject, TextTable, format_value, title_of

# By a score's name: its value, or for several targets a list of values.
Scores = Mapping[str, float | list[float]]

_SUBSETS = 10  # of the members, for each size of ensemble
_SIZES = (*range(1, 11), 15, 20, 30, 50, 100)
_SCORES_IN_TABLE = ("accuracy", "rmse", "nll", "ece", "crps", "pinball")
_SCORES_IN_CHARTS = ("accuracy", "rmse", "nll", "pinball")
_MOST_TARGETS_IN_CHARTS = 6


@dataclass(frozen=True)
class ScoresBySize:
    """The scores that smaller ensembles of the same members would get."""

    scores: Mapping[int, Scores]  # by the number of members, from 1 up

    def as_json(self) -> list[JsonObject]:
        return [{"members": size, **scores} for size, scores in self.scores.items()]

    def table(self) -> TextTable:
        names = [name for name in _SCORES_IN_TABLE if name in self.scores[1]]
        rows = [
            [str(size), *(format_value(name, scores[name]) for name in names)]
            for size, scores in self.scores.items()
        ]
        return TextTable(["members", *map(title_of, names)], rows)

    def charts(self, targets: Sequence[str]) -> list[Chart]:
        """Plots the main scores. Targets differ in scale, so each has charts of its own."""
        charts = []
        for name in _SCORES_IN_CHARTS:
            if name not in self.scores[1]:
                continue
            by_size = np.array([np.atleast_1d(scores[name]) for scores in self.scores.values()])
            for target, values in zip(targets[:_MOST_TARGETS_IN_CHARTS], by_size.T, strict=False):
                title = f"{title_of(name)} of {target}" if len(targets) > 1 else title_of(name)
                charts.append(self._chart(title, name, values.tolist()))
        return charts

    def _chart(self, title: str, score: str, values: Sequence[float]) -> Chart:
        if score == "accuracy":
            y_axis = ChartAxis("accuracy", percent=True)
        else:
            y_axis = ChartAxis(f"{title_of(score)} (lower is better)")
        first = format_value(score, values[0])
        last = format_value(score, values[-1])
        return Chart(
            title=title,
            description=f"It goes from {first} to {last}.",
            x=ChartAxis("members", whole_steps=10),
            y=y_axis,
            marks=[ChartLine(x=list(self.scores), y=values, pen=Pen(BLUE, marker="o"))],
        )


def ensemble_sizes(members: int) -> list[int]:
    """Lists the sizes of ensemble that are worth comparing, up to the whole."""
    return [*(size for size in _SIZES if size < members), members]


def mean_scores(rows: AssessedRows, subsets: Sequence[Sequence[int]]) -> Scores:
    """Averages the scores of the ensembles that these subsets of the members would make."""
    scoring = rows.scoring
    by_subset = [
        scoring.scores(scoring.of_members(rows.of_members.estimate, list(subset)), rows.truth)
        for subset in subsets
    ]
    return {
        name: np.mean([scores[name] for scores in by_subset], axis=0).tolist()
        for name in by_subset[0]
    }


def score_by_size(rows: AssessedRows) -> ScoresBySize:
    """Scores each size of ensemble on all its subsets of the members, or on a seeded sample."""
    members = len(rows.estimate.members)
    random = np.random.default_rng(0)
    scores = {}
    for size in ensemble_sizes(members):
        if size == 1 or math.comb(members, size) <= _SUBSETS:
            subsets = list(combinations(range(members), size))
        else:
            subsets = [tuple(random.permutation(members)[:size]) for _ in range(_SUBSETS)]
        scores[size] = mean_scores(rows, subsets)
    return ScoresBySize(scores)


@dataclass(frozen=True, kw_only=True)
class Diversity:
    """How far the members' answers lie apart."""

    spread_over_error: float  # their standard deviation, over the ensemble's typical error
    epistemic_share: float  # of the predicted variance, the part that their spread makes
    label_disagreement: float | None  # the share of labels on which two members differ
    collapsed: bool  # they all give almost the same answers
    twins: tuple[int, int] | None  # two members that are far more alike than the rest

    def as_json(self) -> JsonObject:
        content: JsonObject = {
            "spread_over_error": self.spread_over_error,
            "epistemic_share": self.epistemic_share,
        }
        if self.label_disagreement is not None:
            content["label_disagreement"] = self.label_disagreement
        content["collapsed"] = self.collapsed
        return content

    def text(self) -> str:
        text = (
            f"The members' spread is {self.spread_over_error:.1%} of the ensemble's error, and "
            f"makes {self.epistemic_share:.2%} of its variance."
        )
        if self.label_disagreement is not None:
            text += f" Two members differ on {self.label_disagreement:.1%} of labels."
        return text

    def warnings(self) -> list[str]:
        if self.collapsed:
            return [
                "The members have collapsed onto each other: they give almost the same answers, so "
                "their agreement is no evidence. Train each from its own seed."
            ]
        if self.twins:
            first, second = self.twins
            return [
                f"Members {first} and {second} have collapsed onto each other, and count twice."
            ]
        return []


def measure_diversity(rows: AssessedRows, *, rows_fit_model: bool) -> Diversity:
    """Measures the members' spread, and looks for members that are copies of each other."""
    estimate = rows.of_members.estimate
    answers = estimate.members
    # In units of the ensemble's own error, so that targets of any scale count alike.
    unit = np.maximum(rows.scoring.typical_error(estimate, rows.truth), 1e-150)
    spread = float(np.sqrt(np.mean(answers.var(axis=0) / unit**2)))
    movement = float(np.sqrt(np.mean(estimate.mean.var(axis=0) / unit**2)))
    if rows_fit_model:
        # Small beside the error alone would accuse every model of a noisy target.
        collapsed = spread < 0.001 or (spread < 0.03 and spread < 0.03 * movement)
    else:
        # On such rows the errors dwarf any spread.
        collapsed = spread < 1e-6 * movement

    pairs = list(combinations(range(len(answers)), 2))
    distances = np.sqrt(
        [np.mean(((answers[first] - answers[second]) / unit) ** 2) for first, second in pairs]
    )
    has_twins = distances.min() < 0.02 * np.median(distances)
    return Diversity(
        spread_over_error=spread,
        epistemic_share=float(np.mean(estimate.epistemic / np.maximum(estimate.total, 1e-300))),
        label_disagreement=rows.scoring.diversity(estimate).get("label_disagreement"),
        collapsed=collapsed,
        twins=pairs[int(distances.argmin())] if has_twins else None,
    )
