"""Counts how a candidate version decides on live rows, and runs it where there is no journal."""

import asyncio
import time

from demur.core.answers import Answers
from demur.core.batch import Batch
from demur.core.replies import DECISIONS
from demur.errors import BundleError, DemurError
from demur.inputs.kind import InputKind
from demur.inputs.weights import RowWeights
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import AnsweredBatch
from demur.pipeline.second_opinion import REFUSED, DecisionPairs, decision_pairs, second_opinion
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.series import Series

_GATHER_S = 0.1
_WORK_S = 0.05  # for one round; rows beyond it are skipped
_PYTHON_ROW_S = 5e-6  # to render and compare a row
_MOST_VALUES = 2**20
_REST = 4  # times as long as it worked, so that live traffic keeps most of the core
_PAIRS = [(live, candidate) for live in DECISIONS for candidate in (*DECISIONS, REFUSED)]
_CELLS: dict[tuple[str, str], int] = {pair: cell for cell, pair in enumerate(_PAIRS)}
_DIFFERING, _SKIPPED = -2, -1  # the last two cells


def require_same_inputs(live: InputKind, candidate: InputKind) -> None:
    """Refuses a candidate that couldn't be given the live version's rows."""
    if not candidate.takes_batches_of(live):
        raise BundleError(
            "A version can shadow only one that takes the same features, in order. Compare the two "
            "with `demur inspect`, and export it with the live one's inputs, or under another name."
        )


class ShadowMetrics:
    """The counters of one candidate beside one live version. Use them on the event loop."""

    def __init__(self, live: Ensemble, candidate: Ensemble, counters: Counters) -> None:
        self._cells = counters.block(_series(live, candidate))

    def count(self, pairs: DecisionPairs) -> None:
        for live, candidate, rows in pairs.counts:
            self._cells[_CELLS[live, candidate]] += rows
        self._cells[_DIFFERING] += pairs.differing

    def count_skipped(self, rows: int) -> None:
        self._cells[_SKIPPED] += rows


class CountedShadow:
    """Gathers the live version's batches, and runs them in rounds with a rest between."""

    def __init__(self, live: Ensemble, candidate: Ensemble, metrics: ShadowMetrics) -> None:
        self._live = live
        self._candidate = candidate
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        row_s = candidate.engine.row_seconds + _PYTHON_ROW_S
        self._weights = RowWeights(live.input, live.sample_batch)
        self._most_weight = min(_WORK_S / row_s, _MOST_VALUES / self._weights.usual_size)
        self._waiting: list[tuple[Batch, Answers]] = []
        self._waiting_weight = 0.0
        self._task: asyncio.Task[None] | None = None

    def offer(self, answered: AnsweredBatch, waited_s: float) -> None:
        """Keeps a live batch for the next round, if that has room."""
        batch = answered.batch
        if self._waiting_weight > self._most_weight:
            self._metrics.count_skipped(batch.row_count)
            return
        # Without the rows as they were sent, which would outlive their request's claim on memory.
        rows = Batch(batch.columns, batch.row_count, batch.contexts)
        self._waiting.append((rows, answered.answers))
        self._waiting_weight += self._weights.in_time(batch)
        if self._task is None:
            self._task = self._loop.create_task(self._work())

    async def _work(self) -> None:
        spent_s = 0.0
        try:
            while self._waiting:
                await asyncio.sleep(max(_GATHER_S, _REST * spent_s))
                taken, self._waiting = self._waiting, []
                self._waiting_weight = 0.0
                start = time.perf_counter()
                try:
                    self._metrics.count(await asyncio.to_thread(self._compare, taken))
                except DemurError:
                    self._metrics.count_skipped(sum(batch.row_count for batch, _ in taken))
                spent_s = time.perf_counter() - start
        finally:
            self._task = None

    def _compare(self, taken: list[tuple[Batch, Answers]]) -> DecisionPairs:
        joined = self._live.input.join([batch for batch, _ in taken])
        batch = self._candidate.input.from_other_version(joined, self._live.input)
        live = [prediction for _, answers in taken for prediction in answers.predictions]
        return decision_pairs(self._live.rule, live, second_opinion(self._candidate, batch))


def _series(live: Ensemble, candidate: Ensemble) -> list[Series]:
    labels = (("model", live.name), ("version", live.version), ("candidate", candidate.version))
    pairs = [
        Series(
            "demur_shadow_rows",
            "Live rows, by the gate's decision and the candidate's.",
            (*labels, ("decision", live_decision), ("candidate_decision", candidate_decision)),
        )
        for live_decision, candidate_decision in _PAIRS
    ]
    differing = "Rows on which the candidate decides otherwise, or takes another side."
    return [
        *pairs,
        Series("demur_shadow_differing", differing, labels),
        Series("demur_shadow_skipped", "Rows that there was no time to shadow.", labels),
    ]
