"""Writes figures as text, and holds the tables that the terminal and the report both show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from demur.core.maths.intervals import Figure

JsonObject = dict[str, Any]  # only `as_json` methods make these, and nothing here reads them

# The name of a table's last line. A group's name is stripped, so no group has this one.
ALL_ROWS = "all rows "

_TITLES = {
    "sensitivity": "label sensitivity",
    "specificity": "label specificity",
    "sensitivity_with_review": "sensitivity with review",
    "specificity_with_review": "specificity with review",
    "nll": "NLL",
    "brier": "Brier score",
    "ece": "ECE",
    "rmse": "RMSE",
    "crps": "CRPS",
    "pinball": "pinball loss",
    "width": "interval width",
    "set_size": "labels in a set",
    "acted_wrong": "acted on and wrong",
    "mean_probability": "mean probability",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "missed": "positives acted on as negative",
    "false_alarms": "negatives acted on as positive",
    "auroc": "area under the ROC curve",
    "average_precision": "average precision",
}
_PERCENTAGES = {
    "accuracy",
    "acted_wrong",
    "coverage",
    "error",
    "false_alarms",
    "mean_probability",
    "missed",
    "npv",
    "ppv",
    "prevalence",
    "sensitivity",
    "sensitivity_with_review",
    "share",
    "specificity",
    "specificity_with_review",
    "traded_wrong",
}


@dataclass(frozen=True)
class FigureCell:
    """A figure in a table. The report prints its interval beneath it, and the terminal doesn't."""

    text: str
    interval: str

    def __str__(self) -> str:
        return self.text


TableRow = Sequence[str | FigureCell]


@dataclass(frozen=True)
class TextTable:
    """A table that is ready to print. The first cell of each row names the row."""

    header: Sequence[str]
    rows: Sequence[TableRow]


def title_of(measure: str) -> str:
    """Returns what people read for a measure, given its key in the JSON."""
    return _TITLES.get(measure, measure)


def group_title(name: str) -> str:
    """Returns a name for a group even where its rows left the column empty."""
    return name or "(empty)"


def format_value(measure: str, value: float | Sequence[float | None] | None) -> str:
    """Writes a number, or one for each target, in the form that suits its measure.

    >>> format_value("error", 0.125), format_value("rmse", [54590.2, 0.98432])
    ('12.5%', '54,590 / 0.9843')
    """
    if isinstance(value, Sequence):
        return " / ".join(format_value(measure, of_target) for of_target in value)
    if value is None or math.isnan(value):
        return "-"
    if measure in _PERCENTAGES:
        return f"{value:.1%}"
    if measure == "rows" or 999.95 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if measure == "sharpe":
        return f"{value:.2f}"
    return f"{value:.4g}"


def format_range(measure: str, low: float | None, high: float | None) -> str:
    """Writes the ends of an interval, or nothing where the rows give none."""
    if low is None:
        return ""
    return f"{format_value(measure, low)} to {format_value(measure, high)}"


def figure_cell(measure: str, *by_target: Figure) -> FigureCell:
    """Writes a figure, or one for each target, as a cell of a table."""
    ranges = [format_range(measure, figure.low, figure.high) for figure in by_target]
    return FigureCell(
        text=format_value(measure, [figure.value for figure in by_target]),
        interval=" / ".join(ranges),
    )


def format_with_interval(measure: str, *by_target: Figure) -> str:
    """Writes a figure for a sentence, with its interval in brackets.

    >>> format_with_interval("error", Figure(value=0.1, low=0.08, high=0.13))
    '10.0% (8.0% to 13.0%)'
    """
    cell = figure_cell(measure, *by_target)
    return f"{cell.text} ({cell.interval})" if cell.interval else cell.text


def baseline_row(measure: str, figure: Figure) -> list[str]:
    """Lists a measure's title, its value, its interval and the baseline that it should beat."""
    return [
        title_of(measure),
        format_value(measure, figure.value),
        format_range(measure, figure.low, figure.high) or "-",
        format_value(measure, figure.baseline),
    ]


def figure_json(figure: Figure) -> JsonObject:
    """Gives a figure as an object with `value`, `low`, `high` and `baseline`."""
    return figure._asdict()


def figures_json(figures: Mapping[str, Figure]) -> JsonObject:
    """Gives each named figure as an object."""
    return {name: figure_json(figure) for name, figure in figures.items()}


def values_json(figures: Mapping[str, Sequence[Figure]]) -> JsonObject:
    """Gives each measure's value: a number for one target, and a list for several."""
    return {
        measure: _one_or_list([figure.value for figure in by_target])
        for measure, by_target in figures.items()
    }


def intervals_json(figures: Mapping[str, Sequence[Figure]]) -> JsonObject:
    """Gives each measure's `[low, high]`. With several targets, each end is a list."""
    return {
        measure: [
            _one_or_list([figure.low for figure in by_target]),
            _one_or_list([figure.high for figure in by_target]),
        ]
        for measure, by_target in figures.items()
    }


def _one_or_list(values: list[float | None]) -> float | list[float | None] | None:
    return values[0] if len(values) == 1 else values
