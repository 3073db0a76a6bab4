"""The scores and errors in brief. Calibration shows them too, before and after its work."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Intervals
from demur.core.words import Words
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import Breakdown, PartFigures, parts_json, rows_by_group
from demur.evaluation.diversity import Scores, mean_scores
from demur.evaluation.findings import Finding, finding_state
from demur.evaluation.formatting import (
    JsonObject,
    TextTable,
    figure_cell,
    format_value,
    format_with_interval,
    title_of,
)
from demur.files.labelled import Labelled
from demur.holdout import in_blocks
from demur.pipeline.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    """The ensemble's scores, and its errors by decision, by true class and by group."""

    rows: int
    refused_rows: int  # left out, since the server would refuse them
    unlabelled_rows: int  # left out, since their answer isn't known
    invalid_rows: int  # among `rows`, but in no score
    ensemble: Scores
    single_member: Scores  # the members' average. Empty if their own answers weren't kept.
    all_rows: PartFigures
    by_class: Mapping[str, PartFigures]  # empty for a model with no classes
    by_column: Mapping[str, Mapping[str, PartFigures]]  # the groups of each column in `by=`

    def as_json(self) -> JsonObject:
        content: JsonObject = {
            "rows": self.rows,
            "refused_rows": self.refused_rows,
            "unlabelled_rows": self.unlabelled_rows,
            "invalid_rows": self.invalid_rows,
            "ensemble": self.ensemble,
            "single_member": self.single_member,
            "all_rows": self.all_rows.as_json(),
        }
        if self.by_class:
            content["by_class"] = parts_json(self.by_class)
        if self.by_column:
            content["by"] = {
                column: parts_json(groups) for column, groups in self.by_column.items()
            }
        return content

    def gate_finding(self, words: Words) -> Finding:
        """Says whether the rows that the gate lets through err less than all rows do."""
        trades = self.all_rows.trades
        if not trades.rows:
            return Finding("unclear", f"There are no {words.trades}.")
        measure = trades.error_measure
        ungated = self.all_rows.measures[measure]
        # Several targets may point different ways, so they get no state.
        comparable = len(trades.errors) == 1
        state = finding_state(
            good=comparable and trades.errors[0].below(ungated[0].value),
            bad=comparable and trades.errors[0].above(ungated[0].value),
        )
        subject = "Their error rate" if measure == "error" else "Their RMSE"
        return Finding(
            state,
            f"{format_value('share', trades.share.value)} of rows are {words.traded}. {subject} is "
            f"{format_with_interval(measure, *trades.errors)}, against "
            f"{figure_cell(measure, *ungated)} with no gate.",
        )


def summarise(predictor: Predictor, data: Labelled) -> ScoreSummary:
    """Runs a model on labelled rows and sums them up, taking them all as independent."""
    outputs, _ = in_blocks.as_served(predictor, data, in_blocks.outputs_of(predictor, data))
    rows = AssessedRows(
        predictor=predictor,
        data=data,
        assessment=in_blocks.assess(predictor, data, outputs),
        intervals=Intervals(Dependence(len(data))),
    )
    valid = rows.only_valid(outputs)
    del outputs  # to make room for each row's scores
    return summarise_assessed(rows, valid)


def summarise_assessed(rows: AssessedRows, valid: AssessedRows) -> ScoreSummary:
    """Sums up rows that the model has answered. `valid` are those with a valid output."""
    data = rows.data
    ensemble = valid.scoring.scores(valid.estimate, valid.truth)
    each_alone = [[member] for member in range(len(valid.estimate.members))]
    single_member = mean_scores(valid, each_alone) if each_alone else {}
    breakdown = Breakdown(rows)
    rows_by_class = {
        name: np.flatnonzero(data.truth == position)
        for position, name in enumerate(rows.predictor.head.classes)
    }
    return ScoreSummary(
        rows=len(data),
        refused_rows=data.refused,
        unlabelled_rows=data.unlabelled,
        invalid_rows=len(data) - len(valid.data),
        ensemble=ensemble,
        single_member=single_member,
        all_rows=breakdown.of_rows(np.arange(len(data))),
        by_class=breakdown.of_parts(rows_by_class),
        by_column={
            column: breakdown.of_parts(rows_by_group(column, cells))
            for column, cells in data.groups.items()
        },
    )


def scores_table(summaries: Mapping[str, ScoreSummary]) -> TextTable:
    """Sets the scores of several summaries side by side, each under its name."""
    columns = [summary.ensemble for summary in summaries.values()]
    names = dict.fromkeys(name for scores in columns for name in scores)
    rows = [
        [title_of(name), *(format_value(name, scores.get(name)) for scores in columns)]
        for name in names
    ]
    return TextTable(["", *summaries], rows)
