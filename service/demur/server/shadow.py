"""Runs a candidate version on live rows after they were answered, and counts its decisions."""

import asyncio
import contextlib
import time
from itertools import compress
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.context import Context, Contexts
from demur.core.replies import DECISIONS
from demur.errors import BundleError, DemurError
from demur.pipeline.answers import Answers
from demur.pipeline.ensemble import Ensemble
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.series import Series

_GATHER_S = 0.1
_WORK_S = 0.05  # for one round; rows beyond it are skipped
_MOST_VALUES = 2**20
_REST = 4  # times as long as it worked, so that live traffic keeps most of the core
_VERDICTS = (*DECISIONS, "refused")


def require_same_inputs(live: Schema, candidate: Schema) -> None:
    if (
        any(getattr(live, it) != getattr(candidate, it) for it in ("inputs", "features", "image"))
        or live.categories.keys() != candidate.categories.keys()
    ):
        raise BundleError("A version can shadow only one that takes the same features, in order.")


class Shadow:
    def __init__(self, live: Ensemble, candidate: Ensemble, counters: Counters) -> None:
        schema = live.input.schema
        require_same_inputs(schema, candidate.input.schema)
        self.candidate, self._loop = candidate, asyncio.get_running_loop()
        self._codes: dict[int, Array] = {}  # the candidate's, for each of the live version's
        for column, own in candidate.input.categories.items():
            names = schema.categories[schema.column_name(column)]
            self._codes[column] = np.array([*map(own.code, names), own.unknown])
        labels = (("model", live.name), ("version", live.version), ("candidate", candidate.version))
        pairs = [
            Series(
                "demur_shadow_rows",
                "Live rows, by the gate's decision and the candidate's.",
                (*labels, ("decision", ours), ("candidate_decision", theirs)),
            )
            for ours in DECISIONS
            for theirs in _VERDICTS
        ]
        others = [
            Series("demur_shadow_differing", "Rows that the candidate decides otherwise.", labels),
            Series("demur_shadow_skipped", "Rows that there was no time to shadow.", labels),
        ]
        self._cells = counters.block([*pairs, *others])
        self._most = min(_WORK_S / candidate.engine.row_seconds, _MOST_VALUES / schema.width)
        self._waiting: list[tuple[Floats, list[int]]] = []
        self._contexts: list[Context] = []  # of the waiting rows
        self._rows = 0
        self._task: asyncio.Task[None] | None = None

    def offer(self, answers: Answers, waited: float) -> None:
        if self._rows > self._most:
            self._cells[-1] += len(answers.rows)
            return
        self._waiting.append((answers.rows, list(answers.decisions)))
        self._contexts += answers.contexts or [{}] * len(answers.rows)
        self._rows += len(answers.rows)
        self._task = self._task or self._loop.create_task(self._work())

    async def _work(self) -> None:
        spent = 0.0
        try:
            while self._waiting:
                await asyncio.sleep(max(_GATHER_S, _REST * spent))
                rows, ours = map(np.concatenate, zip(*self._waiting, strict=True))
                self._waiting, self._rows, start = [], 0, time.perf_counter()
                contexts, self._contexts = self._contexts, []
                theirs = await asyncio.to_thread(self._decide, rows, contexts)
                spent = time.perf_counter() - start
                cells = ours.astype(int) * len(_VERDICTS) + theirs
                self._cells += np.bincount(cells, minlength=len(self._cells))
                self._cells[-2] += (ours != theirs).sum()
        finally:
            self._task = None

    def _decide(self, rows: Floats, contexts: Contexts) -> Array:
        for column, codes in self._codes.items():
            known = ~np.isnan(rows[:, column])
            rows[known, column] = codes[rows[known, column].astype(int)]
        decisions = np.full(len(rows), _VERDICTS.index("refused"))
        whole: Any = ~np.isnan(self.candidate.input.schema.filled(rows)).any(axis=1)
        with contextlib.suppress(DemurError):
            if whole.any():
                self.candidate.input.check(rows[whole])
                found = self.candidate.assess(rows[whole], list(compress(contexts, whole)))
                decisions[whole] = found.verdict.decisions
        return decisions
