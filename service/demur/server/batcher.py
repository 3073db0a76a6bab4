"""Lets concurrent requests to one model share a batch.

There is no timer: a batch is whatever arrived while the last one ran, so a lone request never
waits. A request that is too large for one batch goes in slices, and others get their turn between.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from demur.arrays import Floats
from demur.core.context import Contexts
from demur.core.replies import Prediction
from demur.engine.choices import Provider
from demur.errors import BusyError, DemurError, MemberLostError, as_demur_error
from demur.pipeline.answers import Answers, Signals, Tensors
from demur.pipeline.ensemble import Ensemble
from demur.server.costs import RowCosts
from demur.server.lanes import Lane

Outcome: TypeAlias = list[Prediction] | Tensors | DemurError

# Longer work would hold up health checks and other models, so it goes to a thread.
_ON_LOOP_S = 0.005
# More rows than this share little further cost, and only delay the first reply.
_FULL_BATCH_ROWS = 1024
_BATCH_S = 0.25
_QUEUE_VALUES = 2**24
_BUSY = "The model has more rows waiting than it can answer soon. Retry."
# A batch has hung once it has run for this long, beyond ten times what it should take.
HUNG_S = 8


class Job(Protocol):
    rows: Floats
    contexts: Contexts
    detail: bool
    takes_tensors: bool  # in place of predictions, where the batch has them
    arrived: float
    finished: bool  # true already in the queue, once a deadline has passed
    signals: Signals  # of its rows, which it is given if the batcher `keeps_signals`

    def resume(self, outcome: Outcome) -> None:
        """It doesn't raise."""


class _Slices:
    """A job that stands in the queue for one slice after another of a larger one."""

    def __init__(self, whole: Job, size: int, again: Callable[["_Slices"], None]) -> None:
        self._whole, self._size, self._again = whole, size, again
        self.detail, self.takes_tensors, self.finished = whole.detail, False, False
        self._predictions: list[Prediction] = []
        self._signals: list[Signals] = []
        self.signals: Signals = []
        self._slice(0)

    @property
    def rows_after(self) -> int:
        return 0 if self._whole.finished else max(len(self._whole.rows) - self._end, 0)

    def resume(self, outcome: Outcome) -> None:
        if isinstance(outcome, DemurError):
            self._whole.resume(outcome)
            return
        assert isinstance(outcome, list)
        self._predictions += outcome
        self._signals.append(self.signals)
        if self.rows_after:
            self._slice(self._end)
            self._again(self)
        elif not self._whole.finished:
            self._whole.signals = np.concatenate(self._signals)
            self._whole.resume(self._predictions)

    def _slice(self, start: int) -> None:
        self._end = start + self._size
        self.rows = self._whole.rows[start : self._end]
        self.contexts = self._whole.contexts[start : self._end]
        self.arrived = time.perf_counter() if start else self._whole.arrived


class Batcher:
    """Lives on the event loop. Its `observers` get every batch before its requests are answered."""

    def __init__(self, ensemble: Ensemble, costs: RowCosts, queue_s: float) -> None:
        self._ensemble = ensemble
        self.observers: list[Callable[[Answers, float], None]] = []  # with the longest wait
        self.keeps_signals = False
        self.lane = Lane("batches")
        self._loop = asyncio.get_running_loop()
        # Each with its weight, which is its cost in plain rows, and the time that it joined.
        self._waiting: deque[tuple[Job, float, float]] = deque()
        self._waiting_weight = 0.0
        self._running: Sequence[Job] = ()  # on the lane
        self._busy = False
        self._queue_s, self._waited = queue_s, 0.0
        engine = ensemble.engine
        self._row_s = row_s = costs.plain.seconds
        self._detail_weight = costs.detailed.seconds / row_s
        self._loop_rows = min(int(_ON_LOOP_S / row_s), engine.quick_rows)
        self._has_gpu = engine.provider is not Provider.CPU
        self._batch_rows = int(_BATCH_S / row_s)
        self._queue_rows = min(int(queue_s / row_s), _QUEUE_VALUES // ensemble.sample.shape[1])

    def require_room(self) -> None:
        """By the cost measured at load, and by the real wait, since load slows everything."""
        if self._waiting and (
            self._waiting_weight > self._queue_rows
            or time.perf_counter() - self._waiting[0][2] > self._queue_s
        ):
            raise BusyError(_BUSY)

    def goes_in_slices(self, job: Job) -> bool:
        """Then its rows must have been checked, since a slice would miscount a faulty one."""
        return len(job.rows) > 1 and self._weight(job, len(job.rows)) > self._batch_rows

    def submit(self, job: Job) -> None:
        self.require_room()
        if self.goes_in_slices(job):
            job = self._sliced(job)
        self._enqueue(job)

    def give_up(self, error: DemurError) -> None:
        """Fails the jobs that wait for a batch that has hung."""
        for job in [*self._running, *(job for job, _, _ in self._waiting)]:
            job.resume(error)

    def _sliced(self, job: Job) -> _Slices:
        """The slices that are still to come keep out only other large jobs."""
        under_way = [*self._running, *(other for other, _, _ in self._waiting)]
        to_come = sum(
            self._weight(other, other.rows_after)
            for other in under_way
            if isinstance(other, _Slices)
        )
        if self._waiting_weight + to_come > self._queue_rows:
            raise BusyError(_BUSY)
        size = max(int(self._batch_rows / self._weight(job, 1)), 1)
        return _Slices(job, size, again=self._enqueue)

    def _weight(self, job: Job, rows: int) -> float:
        return rows * self._detail_weight if job.detail else rows

    def _enqueue(self, job: Job) -> None:
        weight = self._weight(job, len(job.rows))
        self._waiting.append((job, weight, time.perf_counter()))
        self._waiting_weight += weight
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._next_batch)

    def _next_batch(self) -> None:
        self._waited = time.perf_counter() - self._waiting[0][0].arrived
        jobs, weight = self._take()
        if weight <= self._loop_rows:
            self._deliver(jobs, self._compute(jobs))
        else:
            self._running = jobs
            patience_s = HUNG_S + 10 * weight * self._row_s
            work = self.lane.submit(functools.partial(self._compute, jobs), patience_s=patience_s)
            future = asyncio.wrap_future(work)
            future.add_done_callback(lambda done: self._deliver(jobs, done.result()))

    def _take(self) -> tuple[list[Job], float]:
        """The next jobs, and their weight."""
        waiting = self._waiting
        # Quick jobs stay quick: they aren't gathered into a batch that would need a thread,
        # unless that would be a batch for a GPU.
        quick = (self._waiting_weight if self._has_gpu else waiting[0][1]) <= self._loop_rows
        limit = min(self._loop_rows, _FULL_BATCH_ROWS) if quick else self._batch_rows
        jobs: list[Job] = []
        taken = 0.0
        while waiting and (not jobs or taken + waiting[0][1] <= limit):
            job, weight, _ = waiting.popleft()
            self._waiting_weight -= weight
            if not job.finished:
                jobs.append(job)
                taken += weight
        return jobs, taken

    def _compute(self, jobs: Sequence[Job]) -> tuple[list[Outcome], list[Answers]]:
        try:
            return self._together(jobs) if jobs else ([], [])
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, MemberLostError):
                return [as_demur_error(error)] * len(jobs), []
        # One request's fault must not fail its neighbours, so each gets a run of its own.
        apart = [self._compute([job]) for job in jobs]
        return [outcomes[0] for outcomes, _ in apart], [it for _, seen in apart for it in seen]

    def _together(self, jobs: Sequence[Job]) -> tuple[list[Outcome], list[Answers]]:
        if len(jobs) == 1:
            (job,) = jobs
            wanted = range(len(job.rows)) if job.detail else ()
            answers = self._ensemble.answer(job.rows, wanted, job.contexts)
            job.signals = answers.signals
            return [(job.takes_tensors and answers.tensors()) or answers.predictions], [answers]
        detailed: list[int] = []
        spans, start = [], 0
        for job in jobs:
            spans.append(slice(start, start := start + len(job.rows)))
            if job.detail:
                detailed += range(spans[-1].start, start)
        contexts: Contexts = ()
        if any([job.contexts for job in jobs]):  # noqa: C419, since a generator is slower
            contexts = [it for job in jobs for it in job.contexts or [{}] * len(job.rows)]
        rows = np.concatenate([job.rows for job in jobs])
        answers = self._ensemble.answer(rows, detailed, contexts)
        if self.keeps_signals:
            for job, span in zip(jobs, spans, strict=True):
                job.signals = answers.signals[span]
        if all([job.takes_tensors for job in jobs]) and (whole := answers.tensors()):  # noqa: C419
            return [{name: it[span] for name, it in whole.items()} for span in spans], [answers]
        return list(map(answers.predictions.__getitem__, spans)), [answers]

    def _deliver(self, jobs: Sequence[Job], done: tuple[list[Outcome], list[Answers]]) -> None:
        outcomes, batches = done
        self._running, self._busy = (), bool(self._waiting)
        if self._busy:
            self._loop.call_soon(self._next_batch)
        try:
            for answers in batches:
                for observe in self.observers:
                    observe(answers, self._waited)
        except Exception as error:  # an answer that nothing watched isn't sent
            outcomes = [as_demur_error(error)] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.resume(outcome)
