"""Runs a candidate version on live rows after they were answered, and counts its decisions."""

import asyncio
import contextlib
import time

import numpy as np

from demur.arrays import Array
from demur.core.batch import Batch
from demur.core.replies import DECISIONS
from demur.errors import BundleError, DemurError
from demur.inputs.kind import InputKind
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import AnsweredBatch
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.series import Series

_GATHER_S = 0.1
_WORK_S = 0.05  # for one round; rows beyond it are skipped
_MOST_VALUES = 2**20
_REST = 4  # times as long as it worked, so that live traffic keeps most of the core
_CANDIDATE_DECISIONS = (*DECISIONS, "refused")
_REFUSED = _CANDIDATE_DECISIONS.index("refused")
_DIFFERING, _SKIPPED = -2, -1  # the last two cells


def require_same_inputs(live: InputKind, candidate: InputKind) -> None:
    """Refuses a candidate that couldn't be given the live version's rows."""
    if not candidate.takes_batches_of(live):
        raise BundleError("A version can shadow only one that takes the same features, in order.")


class Shadow:
    """Gathers the live version's batches, and runs them in rounds with a rest between."""

    def __init__(self, live: Ensemble, candidate: Ensemble, counters: Counters) -> None:
        require_same_inputs(live.input, candidate.input)
        self.candidate = candidate
        self._live_input = live.input
        self._loop = asyncio.get_running_loop()
        self._cells = counters.block(_series(live, candidate))
        self._most_rows = min(
            _WORK_S / candidate.engine.row_seconds, _MOST_VALUES / live.input.width
        )
        self._batches: list[Batch] = []
        self._live_decisions = bytearray()  # of the rows of those batches
        self._task: asyncio.Task[None] | None = None

    def offer(self, answered: AnsweredBatch, waited_s: float) -> None:
        """Keeps a live batch for the next round, if that has room."""
        batch = answered.batch
        if len(self._live_decisions) > self._most_rows:
            self._cells[_SKIPPED] += batch.row_count
            return
        # Without the rows as they were sent, which would outlive their request's claim on memory.
        self._batches.append(Batch(batch.columns, batch.row_count, batch.contexts))
        self._live_decisions += answered.decisions
        if self._task is None:
            self._task = self._loop.create_task(self._work())

    async def _work(self) -> None:
        spent_s = 0.0
        try:
            while self._batches:
                await asyncio.sleep(max(_GATHER_S, _REST * spent_s))
                batches, self._batches = self._batches, []
                live = np.array(self._live_decisions, int)
                self._live_decisions = bytearray()
                start = time.perf_counter()
                candidate = await asyncio.to_thread(self._decide, batches)
                spent_s = time.perf_counter() - start
                pairs = live * len(_CANDIDATE_DECISIONS) + candidate
                self._cells += np.bincount(pairs, minlength=len(self._cells))
                self._cells[_DIFFERING] += (live != candidate).sum()
        finally:
            self._task = None

    def _decide(self, batches: list[Batch]) -> Array:
        kind = self.candidate.input
        batch = kind.from_other_version(self._live_input.join(batches), self._live_input)
        batch.faults = {}
        kind.note_bad_values(batch)
        is_good = np.array([row not in batch.faults for row in range(batch.row_count)])
        decisions = np.full(batch.row_count, _REFUSED)
        with contextlib.suppress(DemurError):
            if is_good.any():
                decisions[is_good] = self.candidate.assess(batch.good_rows()).gate_result.decisions
        return decisions


def _series(live: Ensemble, candidate: Ensemble) -> list[Series]:
    labels = (("model", live.name), ("version", live.version), ("candidate", candidate.version))
    pairs = [
        Series(
            "demur_shadow_rows",
            "Live rows, by the gate's decision and the candidate's.",
            (*labels, ("decision", live_decision), ("candidate_decision", candidate_decision)),
        )
        for live_decision in DECISIONS
        for candidate_decision in _CANDIDATE_DECISIONS
    ]
    return [
        *pairs,
        Series("demur_shadow_differing", "Rows that the candidate decides otherwise.", labels),
        Series("demur_shadow_skipped", "Rows that there was no time to shadow.", labels),
    ]
