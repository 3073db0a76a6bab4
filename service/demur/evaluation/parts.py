"""Errors and coverage in parts of the rows: by decision, by true class and by group."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from demur.arrays import Array, Ints
from demur.calibration.dependence import labels_by_meaning
from demur.calibration.sample import MAX_SUBGROUPS
from demur.core.replies import DECISIONS, REDUCE, TRADE
from demur.errors import DataError
from demur.heads.task import Tolerance
from demur.offline.intervals import Figure, Intervals, root
from demur.offline.tasks.scoring import Facts, Scoring
from demur.pipeline.predictor import Assessment


def groups_of(column: str, cells: Array) -> dict[str, Ints]:
    """Each value's rows. Numbers come first, in their order."""

    def place(name: str) -> tuple[float, str]:
        try:
            return float(np.nan_to_num(float(name.replace(",", ".")))), name
        except ValueError:
            return np.inf, name

    labels = labels_by_meaning(cells)
    count = int(labels.max(initial=-1)) + 1
    if count > MAX_SUBGROUPS:
        raise DataError(
            f"--by {column} gives {count:,} groups. Choose a column with {MAX_SUBGROUPS:,} at most."
        )
    places = (np.flatnonzero(labels == label) for label in range(count))
    groups = {min(cells[rows].tolist()): rows for rows in places}
    return {name: groups[name] for name in sorted(groups, key=place)}


class Parts:
    """Errors count only among rows with a valid output."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        scoring: Scoring,
        found: Assessment,
        truth: Array,
        tolerance: Tolerance,
        intervals: Intervals,
    ) -> None:
        task, estimate, self._intervals = scoring.task, found.estimate, intervals
        self._decisions, self._valid = found.verdict.decisions, estimate.valid
        self._truth, self._squares = truth, scoring.squared_errors(estimate, truth)
        wrong = task.errors(estimate, truth, tolerance)
        means = {"error": wrong, "coverage": task.covered(estimate, truth)}
        self._means = {name: it for name, it in means.items() if it is not None}

    def by_decision(self, rows: Array | None = None) -> dict[str, Facts]:
        rows = np.arange(len(self._valid)) if rows is None else rows
        found, share = dict[str, Facts](), self._intervals.take(rows).share
        for level, name in enumerate(DECISIONS):
            own = self._decisions[rows] == level
            facts = _facts({"share": [share(own)], **self._figures(rows[own])})
            found[name] = {"share": facts["share"], "rows": int(own.sum())} | facts
        return found

    def by_class(self, classes: Sequence[str]) -> dict[str, Facts]:
        return self.by_rows(
            {it: np.flatnonzero(self._truth == at) for at, it in enumerate(classes)}
        )

    def by_rows(self, parts: Mapping[str, Array]) -> dict[str, Facts]:
        return {name: self.of_rows(rows) for name, rows in parts.items() if len(rows)}

    def of_rows(self, rows: Array) -> Facts:
        figures = self._figures(rows)
        if "error" in self._means:
            wrong, decisions = self._means["error"][rows], self._decisions[rows]
            share = self._intervals.take(rows).share
            figures["traded_wrong"] = [share(wrong & (decisions == TRADE))]
            figures["acted_wrong"] = [share(wrong & (decisions <= REDUCE))]
        return {"rows": len(rows), **_facts(figures), "decisions": self.by_decision(rows)}

    def _figures(self, rows: Array) -> dict[str, list[Figure]]:
        known = rows[self._valid[rows]]
        intervals, figures = self._intervals.take(known), {}

        def by_target(measure: Callable[[Array], Figure], values: Array) -> list[Figure]:
            return list(map(measure, np.atleast_2d(values[known].T))) if len(known) else [Figure()]

        if self._squares is not None:
            figures["rmse"] = [it.through(root) for it in by_target(intervals.mean, self._squares)]
        return figures | {name: by_target(intervals.share, it) for name, it in self._means.items()}


def _facts(figures: Mapping[str, list[Figure]]) -> Facts:
    """Each value, and under `intervals` its two ends. With several targets, those are lists."""
    plain = {
        name: own[0] if len(own) == 1 else list(map(list, zip(*own, strict=True)))
        for name, own in figures.items()
    }
    ends = {name: list(it[1:3]) for name, it in plain.items()}
    return {name: it[0] for name, it in plain.items()} | {"intervals": ends}
