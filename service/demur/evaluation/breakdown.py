"""Errors and coverage in parts of the rows: by decision, by true class, by group and by period."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Ints
from demur.core.maths.intervals import Figure, root
from demur.core.replies import DECISIONS, REDUCE, TRADE
from demur.core.words import Words
from demur.errors import DataError
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.formatting import (
    ALL_ROWS,
    FigureCell,
    JsonObject,
    TableRow,
    TextTable,
    figure_cell,
    format_value,
    group_title,
    intervals_json,
    title_of,
    values_json,
)
from demur.holdout.groups import MAX_SUBGROUPS, labels_by_meaning

# By measure, such as `rmse`, `error` or `coverage`: one figure, or one for each target.
Measures = Mapping[str, Sequence[Figure]]


@dataclass(frozen=True, kw_only=True)
class DecisionFigures:
    """How the rows that got one decision fared."""

    share: Figure  # of the rows in their part
    rows: int
    measures: Measures

    @property
    def error_measure(self) -> str:
        """The name of the error rate where an error is defined, and otherwise of the RMSE."""
        return "error" if "error" in self.measures else "rmse"

    @property
    def errors(self) -> Sequence[Figure]:
        """The figures of `error_measure`."""
        return self.measures[self.error_measure]

    def as_json(self) -> JsonObject:
        return {
            "share": self.share.value,
            "rows": self.rows,
            **values_json(self.measures),
            "intervals": intervals_json({"share": [self.share], **self.measures}),
        }


@dataclass(frozen=True, kw_only=True)
class PartFigures:
    """How some of the rows fared, such as those of one group, in all and by decision."""

    rows: int
    measures: Measures
    decisions: Mapping[str, DecisionFigures]

    @property
    def trades(self) -> DecisionFigures:
        return self.decisions["trade"]

    def as_json(self) -> JsonObject:
        return {
            "rows": self.rows,
            **values_json(self.measures),
            "intervals": intervals_json(self.measures),
            "decisions": parts_json(self.decisions),
        }


def parts_json(parts: Mapping[str, PartFigures | DecisionFigures]) -> JsonObject:
    return {name: part.as_json() for name, part in parts.items()}


def rows_by_group(column: str, cells: Array) -> dict[str, Ints]:
    """Finds the rows of each value in a column. Numbers come first, in their order."""
    labels = labels_by_meaning(cells)
    count = int(labels.max(initial=-1)) + 1
    if count > MAX_SUBGROUPS:
        raise DataError(
            f'`by="{column}"` gives {count:,} groups. '
            f"Choose a column with {MAX_SUBGROUPS:,} at most."
        )
    groups = {}
    for label in range(count):
        rows = np.flatnonzero(labels == label)
        groups[min(cells[rows].tolist())] = rows
    return {name: groups[name] for name in sorted(groups, key=_numbers_first)}


def _numbers_first(name: str) -> tuple[float, str]:
    try:
        return float(np.nan_to_num(float(name.replace(",", ".")))), name
    except ValueError:
        return np.inf, name


class Breakdown:
    """Measures any part of some rows. Errors count only among the rows with a valid output."""

    @np.errstate(all="ignore")
    def __init__(self, rows: AssessedRows) -> None:
        self._intervals = rows.intervals
        self._decisions = rows.decisions
        self._valid = rows.estimate.valid
        self._squared_errors = rows.scoring.squared_errors(rows.estimate, rows.truth)
        self._wrong = rows.wrong()
        self._covered = rows.predictor.head.covered(rows.estimate, rows.truth)

    def of_parts(self, parts: Mapping[str, Ints]) -> dict[str, PartFigures]:
        """Measures each named part that has any rows."""
        return {name: self.of_rows(rows) for name, rows in parts.items() if len(rows)}

    def of_rows(self, rows: Ints) -> PartFigures:
        """Measures the rows at these positions."""
        measures = self._measures(rows)
        decisions = self._decisions[rows]
        share_of = self._intervals.take(rows).share
        if self._wrong is not None:
            wrong = self._wrong[rows]
            measures["traded_wrong"] = [share_of(wrong & (decisions == TRADE))]
            measures["acted_wrong"] = [share_of(wrong & (decisions <= REDUCE))]

        by_decision: dict[str, DecisionFigures] = {}
        for level, name in enumerate(DECISIONS):
            chosen = decisions == level
            by_decision[name] = DecisionFigures(
                share=share_of(chosen),
                rows=int(chosen.sum()),
                measures=self._measures(rows[chosen]),
            )
        return PartFigures(rows=len(rows), measures=measures, decisions=by_decision)

    def _measures(self, rows: Ints) -> dict[str, list[Figure]]:
        valid_rows = rows[self._valid[rows]]
        intervals = self._intervals.take(valid_rows)

        def by_target(measure: Callable[[Array], Figure], values: Array) -> list[Figure]:
            if not len(valid_rows):
                return [Figure()]
            return [measure(of_target) for of_target in np.atleast_2d(values[valid_rows].T)]

        measures = {}
        if self._squared_errors is not None:
            mean_squares = by_target(intervals.mean, self._squared_errors)
            measures["rmse"] = [figure.through(root) for figure in mean_squares]
        if self._wrong is not None:
            measures["error"] = by_target(intervals.share, self._wrong)
        if self._covered is not None:
            measures["coverage"] = by_target(intervals.share, self._covered)
        return measures


def decisions_table(
    title: str, part: PartFigures, words: Words, *, with_total: bool = False
) -> TextTable:
    """Lists the share and the errors of each decision, and with `with_total` those of all rows."""
    measures = list(part.trades.measures)
    rows: list[TableRow] = [
        [words[name], figure_cell("share", decided.share), *_cells(decided, measures)]
        for name, decided in part.decisions.items()
    ]
    if with_total:
        rows.append([ALL_ROWS, format_value("share", 1.0), *_cells(part, measures)])
    return TextTable([title, "share", "rows", *map(title_of, measures)], rows)


def errors_table(title: str, parts: Mapping[str, PartFigures], words: Words) -> TextTable:
    """Lists the errors of each part."""
    measures = list(next(iter(parts.values())).measures)
    titles = [
        f"{words.traded} and wrong" if measure == "traded_wrong" else title_of(measure)
        for measure in measures
    ]
    rows: list[TableRow] = [
        [group_title(name), *_cells(part, measures)] for name, part in parts.items()
    ]
    return TextTable([title, "rows", *titles], rows)


def group_tables(
    title: str, groups: Mapping[str, PartFigures], all_rows: PartFigures, words: Words
) -> list[TextTable]:
    """Lists each group's errors, and then its share of each decision and its trades' error."""
    parts = {**groups, ALL_ROWS: all_rows}
    measure = all_rows.trades.error_measure
    decisions = [words[name] for name in all_rows.decisions]
    rows: list[TableRow] = []
    for name, part in parts.items():
        shares = [figure_cell("share", decided.share) for decided in part.decisions.values()]
        rows.append([group_title(name), *shares, figure_cell(measure, *part.trades.errors)])
    header = [title, *decisions, f"{title_of(measure)} in {words.trades}"]
    return [errors_table(title, parts, words), TextTable(header, rows)]


def _cells(part: PartFigures | DecisionFigures, measures: Sequence[str]) -> list[str | FigureCell]:
    figures = [figure_cell(measure, *part.measures[measure]) for measure in measures]
    return [format_value("rows", part.rows), *figures]
