"""Lets concurrent requests to one model share a batch.

There is no timer: a batch is whatever arrived while the last one ran, so a lone request never
waits.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from demur.arrays import Floats
from demur.engine.choices import Provider
from demur.errors import BusyError, DemurError, MemberLostError, as_demur_error
from demur.pipeline.answers import Answers, Signals, Tensors
from demur.pipeline.context import Contexts
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.replies import Prediction

Outcome: TypeAlias = list[Prediction] | Tensors | DemurError

# Longer work would hold up health checks and other models, so it goes to a thread.
_ON_LOOP_S = 0.005
# More rows than this share little further cost, and only delay the first reply.
_FULL_BATCH_ROWS = 1024
_BATCH_S = 0.25
_QUEUE_VALUES = 2**24
_ROW_S, _DETAIL_ROW_S = 2e-6, 50e-6  # what follows the members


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


class Batcher:
    """Lives on the event loop. Its `observers` get every batch before its requests are answered."""

    def __init__(self, ensemble: Ensemble, queue_s: float) -> None:
        self._ensemble = ensemble
        self.observers: list[Callable[[Answers, float], None]] = []  # with the longest wait
        self.keeps_signals = False
        self._loop = asyncio.get_running_loop()
        # Each with its weight, which is its cost in plain rows, and the time that it joined.
        self._waiting: deque[tuple[Job, float, float]] = deque()
        self._waiting_weight = 0.0
        self._busy = False
        self._queue_s, self._waited = queue_s, 0.0
        engine = ensemble.engine
        row_s = engine.row_seconds + _ROW_S
        self._detail_weight = 1 + _DETAIL_ROW_S / row_s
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
            raise BusyError("The model has more rows waiting than it can answer soon. Retry.")

    def submit(self, job: Job) -> None:
        self.require_room()
        weight = len(job.rows) * (self._detail_weight if job.detail else 1)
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
            future = self._loop.run_in_executor(None, self._compute, jobs)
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
        self._busy = bool(self._waiting)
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
