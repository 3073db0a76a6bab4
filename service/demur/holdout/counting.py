"""Decides which rows count together: by what the user stated, and then by what the rows show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.dependence import Dependence, labels_of, lies_within
from demur.core.maths.time_series import (
    SURELY_DEPENDENT,
    autocorrelations,
    centred_ranks,
    overlap_of,
)
from demur.errors import quoted
from demur.files.labelled import Labelled
from demur.files.sources import Source
from demur.heads.estimate import Estimate
from demur.holdout import unnamed_columns
from demur.holdout.answered_table import AnsweredTable
from demur.holdout.duplicates import find_copies
from demur.holdout.groups import blanks, dependence_of, group_labels, labels_by_meaning
from demur.holdout.unnamed_columns import UnnamedColumn
from demur.pipeline.predictor import Predictor
from demur.rules.rule import Rule

_BEYOND_STATED = 1.5  # times the stated overlap, since a measured one is rough
_SUCCESSIVE = 0.2  # the correlation of each line's errors with those of the next
_SORTED_RUNS = 10  # the most steps against the trend, in a file that is sorted by its target
_MOST_CUTS = 4
_FEWEST_IN_A_PART = 100
_LEAST_PART = 0.1  # of the lines


@dataclass(frozen=True)
class CountedRows:
    """Labelled rows, with all that makes some of them count together."""

    data: Labelled
    gap: int
    by: str | None = None  # the column of subgroups, each of which is judged alone
    notes: tuple[str, ...] = ()  # a sentence for each thing that the user didn't state

    @property
    def dependence(self) -> Dependence:
        return dependence_of(self.data, self.gap)

    @property
    def largest_subgroup(self) -> Bools:
        """The rows in which to measure dependence, since differences between subgroups are none."""
        if self.by is None or self.by not in self.data.context:
            return np.ones(len(self.data), bool)
        labels = labels_by_meaning(self.data.context[self.by])
        return np.asarray(labels == np.bincount(labels).argmax())

    def noting(self, note: str, data: Labelled) -> "CountedRows":
        """Returns these changed rows, with a note that tells the user of the change."""
        return replace(self, data=data, notes=(*self.notes, note))


class RowErrors(NamedTuple):
    """All that counting needs of the members' answers. Each array is (rows, any)."""

    series: Floats
    outcomes: Floats
    misses: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, predictor: Predictor, estimate: Estimate, truth: Array) -> "RowErrors":
        scoring = predictor.scoring
        of_rule = predictor.rule.error_series(estimate, truth)
        series = np.hstack([scoring.error_series(estimate, truth), *of_rule])
        outcomes = scoring.outcomes(truth)
        return cls(
            series=np.nan_to_num(series),
            outcomes=outcomes,
            misses=np.nan_to_num(outcomes - estimate.mean),
        )


def count_together(
    predictor: Predictor,
    row_errors: RowErrors,
    stated: CountedRows,
    source: Source | None = None,
    used_columns: Sequence[str] = (),
) -> CountedRows:
    """Adds the times, groups, copies and gap that the rows show to those that were stated.

    The rows must be in the file's order. The `used_columns` of `source` aren't searched.
    """
    data, errors = stated.data, row_errors.series
    counted = stated
    if source and data.places is not None:
        named = [*used_columns, *data.groups, *filter(None, [data.time_column])]
        features = predictor.manifest.input_schema.features or ()
        columns = unnamed_columns.read_columns(source, data.places, named, features)
        counted = _with_times(counted, source, columns, errors)
        counted = _with_groups(counted, columns, np.hstack([errors, abs(errors)]))
        del columns  # to make room for the search for copies
        if isinstance(source, AnsweredTable):
            counted = replace(counted, notes=(*source.notes, *counted.notes))
            counted = _with_requests(counted, source.requests[data.places], errors)
    counted = _with_copies(_noting_blanks(counted), row_errors.outcomes, row_errors.misses)
    if counted.data.times is None:
        telling = predictor.scoring.order_series(errors)
        counted = _in_file_order(counted, telling, predictor.rule)
    return _with_overlap(counted, errors)


def measured_gap(times: Floats, errors: Floats, stated: int) -> int:
    """Measures how many later times depend on each one. `errors` is (rows, any)."""
    overlap = max(overlap_of(times, series) for series in errors.T)
    return overlap - 1 if overlap > _BEYOND_STATED * (stated + 1) else stated


def _with_times(
    counted: CountedRows, source: Source, columns: list[UnnamedColumn], errors: Floats
) -> CountedRows:
    """Takes a column of dates for the times, and removes it from `columns`."""
    data = counted.data
    if data.times is not None or data.places is None:
        return counted
    dated = unnamed_columns.time_column(source, data.places, columns)
    if dated is None:
        return counted
    column, stamps = dated
    columns.remove(column)
    data = data.at_times(stamps)
    shared = len(np.unique(stamps.times)) < len(data) and (column.repeats or stamps.daily)
    if not (shared or measured_gap(stamps.times, errors, counted.gap)):
        return replace(counted, data=data)  # they order the rows, and live rows needn't name them
    note = f"The column {quoted(column.name)} is taken for the rows' times, as by `time_column=`."
    return counted.noting(note, replace(data, time_column=column.name))


def _with_groups(counted: CountedRows, columns: list[UnnamedColumn], errors: Floats) -> CountedRows:
    """Takes columns of ids for groups, widest first, so visits add nothing to their patients."""
    for column in sorted(columns, key=lambda column: column.count):
        data = counted.data
        known = [group_labels(cells, data.places) for cells in data.groups.values()]
        if data.times is not None:
            known.append(labels_of(data.times))
        if any(lies_within(column.labels, labels) for labels in known):
            continue
        if unnamed_columns.names_groups(column, errors, data.times):
            groups = {**data.groups, column.name: column.cells}
            counted = counted.noting(
                f"Rows with one value of {quoted(column.name)} count together, as by "
                f"`group_column=`: the {len(data):,} rows have {column.count:,} values. If new "
                "rows will have the same few values, use `by=` or remove the column.",
                replace(data, groups=groups),
            )
    return counted


def _with_requests(counted: CountedRows, requests: Ints, errors: Floats) -> CountedRows:
    """Takes each live request for a time, if its rows err together and nothing else says why."""
    data = counted.data
    known = (grouping.labels for grouping in counted.dependence.groupings)
    if data.times is not None or any(lies_within(labels_of(requests), labels) for labels in known):
        return counted
    if not unnamed_columns.requests_are_times(requests, np.hstack([errors, abs(errors)])):
        return counted
    note = "The rows of one request err together, so they count together."
    return counted.noting(note, replace(data, times=requests.astype(float)))


def _noting_blanks(counted: CountedRows) -> CountedRows:
    for column, cells in counted.data.groups.items():
        if count := int(blanks(cells).sum()):
            note = (
                f"{count:,} row(s) have no {quoted(column)}. A blank is no id, so each of them "
                "counts together with the nearest id above it. Fill them in to have them count."
            )
            counted = counted.noting(note, counted.data)
    return counted


def _with_copies(counted: CountedRows, outcomes: Floats, misses: Floats) -> CountedRows:
    data = counted.data
    copies = find_copies(data.identities, outcomes, misses)
    if copies is None or any(
        lies_within(copies, grouping.labels) for grouping in counted.dependence.groupings
    ):
        return counted
    note = (
        f"The {len(data):,} rows are copies or near copies of {copies.max() + 1:,} cases, and "
        "those of one case count together."
    )
    return counted.noting(note, replace(data, copies=copies))


def _in_file_order(counted: CountedRows, errors: Floats, rule: Rule) -> CountedRows:
    """Takes each line for a time, where that order means something."""
    data = counted.data
    steps = np.diff(data.truth.reshape(len(data), -1)[:, 0])
    is_sorted = min((steps < 0).sum(), (steps > 0).sum()) <= _SORTED_RUNS
    if not counted.gap:
        are_days = rule.takes_lines_for_times(counted.dependence)
        if is_sorted or not (are_days or _lines_go_together(counted, errors)):
            return counted
    return replace(counted, data=replace(data, times=np.arange(len(data), dtype=float)))


def _lines_go_together(counted: CountedRows, errors: Floats) -> bool:
    """Says whether successive lines err alike, beyond what their groups explain.

    A run of one group's lines is therefore heard only once.
    """
    groupings = counted.dependence.groupings
    heard = counted.largest_subgroup
    for grouping in groupings:
        heard = heard & (np.diff(grouping.labels, prepend=-1) != 0)
    errors = errors[heard]
    least_correlation = _SUCCESSIVE
    if groupings:
        # Few runs can seem to go together, and the gap would then count their groups over again.
        by_chance = SURELY_DEPENDENT / math.sqrt(max(len(errors), 1))
        if by_chance >= 1:
            return False
        least_correlation = max(least_correlation, by_chance)
    return _successive(errors) >= least_correlation and not _is_in_a_few_parts(errors)


def _successive(errors: Floats) -> float:
    """Gives the highest correlation of each line's errors with the next line's."""
    return float(max(autocorrelations(series)[1:2].sum() for series in centred_ranks(errors).T))


def _is_in_a_few_parts(errors: Floats) -> bool:
    """Says whether the lines only seem to go together, as where one site follows another."""
    part = errors
    for _ in range(_MOST_CUTS):
        cut = int(abs(centred_ranks(part).cumsum(axis=0)).max(axis=1).argmax()) + 1
        part = max(part[:cut], part[cut:], key=len)
        if len(part) < max(_LEAST_PART * len(errors), _FEWEST_IN_A_PART):
            return False
        if _successive(part) < _SUCCESSIVE / 2:
            return True
    return False


def _with_overlap(counted: CountedRows, errors: Floats) -> CountedRows:
    """Widens the gap if the errors of more successive times go together than was stated."""
    data = counted.data
    if data.times is None:
        return counted
    measured = counted.largest_subgroup
    gap = measured_gap(data.times[measured], errors[measured], counted.gap)
    if gap == counted.gap:
        return counted
    unit = "times" if data.time_column else "lines"
    note = f"The errors of about {gap + 1} successive {unit} go together, as by `gap={gap}`."
    return replace(counted, gap=gap).noting(note, data)
