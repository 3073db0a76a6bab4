"""Errors and coverage in parts of the rows: by decision, by true class and by group."""

from collections.abc import Mapping, Sequence

import numpy as np

from demur.arrays import Array
from demur.offline.tasks.scoring import Facts, Scoring, plain
from demur.pipeline.predictor import Assessment
from demur.pipeline.replies import DECISIONS, REDUCE, TRADE
from demur.pipeline.tasks.task import Tolerance


class Parts:
    """Errors count only among rows with a valid output."""

    @np.errstate(all="ignore")
    def __init__(
        self, scoring: Scoring, found: Assessment, truth: Array, tolerance: Tolerance
    ) -> None:
        task, estimate = scoring.task, found.estimate
        self._decisions, self._valid = found.verdict.decisions, estimate.valid
        self._squares = scoring.squared_errors(estimate, truth)
        wrong = task.wrong(task.answers(estimate.mean), truth, tolerance)
        means = {"error": wrong, "coverage": task.covered(estimate, truth)}
        self._means = {name: it for name, it in means.items() if it is not None}

    def by_decision(self, rows: Array | None = None) -> dict[str, Facts]:
        rows = np.arange(len(self._valid)) if rows is None else rows
        parts = [rows[self._decisions[rows] == level] for level in range(len(DECISIONS))]
        return {
            name: {"share": len(part) / len(rows)} | self._summary(part)
            for name, part in zip(DECISIONS, parts, strict=True)
        }

    def by_group(self, groups: Array, names: Sequence[str]) -> dict[str, Facts]:
        """`groups` holds positions in `names`."""
        return self.by_rows({name: np.flatnonzero(groups == at) for at, name in enumerate(names)})

    def by_rows(self, parts: Mapping[str, Array]) -> dict[str, Facts]:
        found = {}
        for name, rows in parts.items():
            if len(rows):
                found[name] = self._summary(rows) | {"decisions": self.by_decision(rows)}
                if "error" in self._means:
                    wrong, decisions = self._means["error"][rows], self._decisions[rows]
                    found[name]["traded_wrong"] = float((wrong & (decisions == TRADE)).mean())
                    found[name]["acted_wrong"] = float((wrong & (decisions <= REDUCE)).mean())
        return found

    def _summary(self, rows: Array) -> Facts:
        known = rows[self._valid[rows]]
        facts: Facts = {"rows": len(rows)}
        if self._squares is not None:
            squares = self._squares[known]
            facts["rmse"] = plain(np.sqrt(squares.mean(axis=0))) if len(known) else None
        for name, values in self._means.items():
            facts[name] = plain(values[known].mean(axis=0)) if len(known) else None
        return facts
