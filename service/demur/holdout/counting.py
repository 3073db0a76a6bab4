"""From the groups and the gap that the user stated to those that the rows show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats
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
from demur.holdout.duplicates import find_copies
from demur.holdout.groups import blanks, dependence_of, group_labels, labels_by_meaning
from demur.holdout.unnamed_columns import Column
from demur.pipeline.predictor import Predictor
from demur.rules.rule import Rule

_BEYOND_STATED = 1.5  # times the stated overlap, since a measured one is rough
_SUCCESSIVE = 0.2  # the correlation of each line's errors with those of the next
_SORTED_RUNS = 10
_MOST_CUTS, _FEWEST_IN_A_PART = 4, 100
_LEAST_PART = 0.1  # of the lines


@dataclass(frozen=True)
class Counted:
    """Rows with all that makes them count together."""

    data: Labelled
    gap: int
    by: str | None = None  # the column of subgroups, each of which is judged alone
    notes: tuple[str, ...] = ()  # a sentence for each thing that the user didn't state

    @property
    def dependence(self) -> Dependence:
        return dependence_of(self.data, self.gap)

    @property
    def largest_subgroup(self) -> Bools:
        """Differences between subgroups are no dependence, so that is measured within one."""
        if self.by not in self.data.context:
            return np.ones(len(self.data), bool)
        labels = labels_by_meaning(self.data.context[self.by or ""])
        return np.asarray(labels == np.bincount(labels).argmax())

    def noting(self, note: str, data: Labelled) -> "Counted":
        return replace(self, data=data, notes=(*self.notes, note))


class Errors(NamedTuple):
    """All that counting needs of the members' answers. Each is (rows, any)."""

    series: Floats
    outcomes: Floats
    misses: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, predictor: Predictor, estimate: Estimate, truth: Array) -> "Errors":
        scoring, of_rule = predictor.scoring, predictor.rule.error_series(estimate, truth)
        series = np.hstack([scoring.error_series(estimate, truth), *of_rule])
        outcomes = scoring.outcomes(truth)
        return cls(np.nan_to_num(series), outcomes, np.nan_to_num(outcomes - estimate.mean))


def count_together(
    predictor: Predictor,
    found: Errors,
    stated: Counted,
    source: Source | None = None,
    taken: Sequence[str] = (),
) -> Counted:
    """The rows are in the file's order. `taken` are those columns of `source` that have a use."""
    data, counted, errors = stated.data, stated, found.series
    if source and data.places is not None:
        named = [*taken, *data.groups, *filter(None, [data.time_column])]
        features = predictor.manifest.input_schema.features or ()
        columns = unnamed_columns.read_columns(source, data.places, named, features)
        counted = _with_times(counted, source, columns, errors)
        counted = _with_groups(counted, columns, np.hstack([errors, abs(errors)]))
        del columns  # to make room for the search for copies
    counted = _with_copies(_noting_blanks(counted), found.outcomes, found.misses)
    if counted.data.times is None:
        telling = predictor.scoring.order_series(errors)
        counted = _in_file_order(counted, telling, predictor.rule)
    return _with_overlap(counted, errors)


def measured_gap(times: Floats, errors: Floats, stated: int) -> int:
    """How many later times depend on each one. `errors` is (rows, any)."""
    overlap = max(overlap_of(times, series) for series in errors.T)
    return overlap - 1 if overlap > _BEYOND_STATED * (stated + 1) else stated


def _with_times(counted: Counted, source: Source, columns: list[Column], errors: Floats) -> Counted:
    data = counted.data
    if data.times is not None or data.places is None:
        return counted
    if not (found := unnamed_columns.time_column(source, data.places, columns)):
        return counted
    column, stamps = found
    columns.remove(column)
    data = data.at_times(stamps)
    shared = len(np.unique(stamps.times)) < len(data) and (column.repeats or stamps.daily)
    if not (shared or measured_gap(stamps.times, errors, counted.gap)):
        return replace(counted, data=data)  # they order the rows, and live rows needn't name them
    note = f"The column {quoted(column.name)} is taken for the rows' times, as by --time-column."
    return counted.noting(note, replace(data, time_column=column.name))


def _with_groups(counted: Counted, columns: list[Column], errors: Floats) -> Counted:
    """The widest first, so that visits add nothing to their patients."""
    for column in sorted(columns, key=lambda column: column.count):
        data = counted.data
        known = [group_labels(cells, data.places) for cells in data.groups.values()]
        known += [] if data.times is None else [labels_of(data.times)]
        if any(lies_within(column.labels, labels) for labels in known):
            continue
        if unnamed_columns.names_groups(column, errors, data.times):
            groups = {**data.groups, column.name: column.cells}
            counted = counted.noting(
                f"Rows with one value of {quoted(column.name)} count together, as by "
                f"--group-column: the {len(data):,} rows have {column.count:,} values. If new rows "
                "will have the same few values, use --by or remove the column.",
                replace(data, groups=groups),
            )
    return counted


def _noting_blanks(counted: Counted) -> Counted:
    for column, cells in counted.data.groups.items():
        if count := int(blanks(cells).sum()):
            note = (
                f"{count:,} row(s) have no {quoted(column)}. A blank is no id, so each of them "
                "counts together with the nearest id above it. Fill them in to have them count."
            )
            counted = counted.noting(note, counted.data)
    return counted


def _with_copies(counted: Counted, outcomes: Floats, misses: Floats) -> Counted:
    data = counted.data
    copies = find_copies(data.rows, outcomes, misses)
    if copies is None or any(
        lies_within(copies, grouping.labels) for grouping in counted.dependence.groupings
    ):
        return counted
    note = (
        f"The {len(data):,} rows are copies or near copies of {copies.max() + 1:,} cases, and "
        "those of one case count together."
    )
    return counted.noting(note, replace(data, copies=copies))


def _in_file_order(counted: Counted, errors: Floats, rule: Rule) -> Counted:
    """Takes each line for a time, where that order means something."""
    data = counted.data
    steps = np.diff(data.truth.reshape(len(data), -1)[:, 0])
    is_sorted = min((steps < 0).sum(), (steps > 0).sum()) <= _SORTED_RUNS
    if not counted.gap:
        are_days = rule.takes_lines_for_times(counted.dependence)
        if is_sorted or not (are_days or _lines_go_together(counted, errors)):
            return counted
    return replace(counted, data=replace(data, times=np.arange(len(data), dtype=float)))


def _lines_go_together(counted: Counted, errors: Floats) -> bool:
    """Beyond what their groups explain, so a run of one group's lines is heard once."""
    heard, groupings = counted.largest_subgroup, counted.dependence.groupings
    for grouping in groupings:
        heard = heard & (np.diff(grouping.labels, prepend=-1) != 0)
    own, least_correlation = errors[heard], _SUCCESSIVE
    if groupings:
        # Few runs can seem to go together, and the gap would then count their groups over again.
        by_chance = SURELY_DEPENDENT / math.sqrt(max(len(own), 1))
        if by_chance >= 1:
            return False
        least_correlation = max(least_correlation, by_chance)
    return _successive(own) >= least_correlation and not _is_in_a_few_parts(own)


def _successive(errors: Floats) -> float:
    return float(max(autocorrelations(series)[1:2].sum() for series in centred_ranks(errors).T))


def _is_in_a_few_parts(errors: Floats) -> bool:
    """Whether the lines only seem to go together, as they do where one site follows another."""
    part = errors
    for _ in range(_MOST_CUTS):
        cut = int(abs(centred_ranks(part).cumsum(axis=0)).max(axis=1).argmax()) + 1
        part = max(part[:cut], part[cut:], key=len)
        if len(part) < max(_LEAST_PART * len(errors), _FEWEST_IN_A_PART):
            return False
        if _successive(part) < _SUCCESSIVE / 2:
            return True
    return False


def _with_overlap(counted: Counted, errors: Floats) -> Counted:
    data, own = counted.data, counted.largest_subgroup
    if data.times is None:
        return counted
    gap = measured_gap(data.times[own], errors[own], counted.gap)
    if gap == counted.gap:
        return counted
    unit = "times" if data.time_column else "lines"
    note = f"The errors of about {gap + 1} successive {unit} go together, as by --gap {gap}."
    return replace(counted, gap=gap).noting(note, data)
