"""Lets concurrent requests to one model share a batch.

There is no timer: a batch is whatever arrived while the last one ran, so a lone request never
waits. A request that is too large for one batch goes in slices, and others get their turn between.
Under load a second batch starts before the first has ended, so that the members needn't wait while
rows are prepared and answers are made.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.core.answers import Answers
from demur.core.batch import Batch
from demur.engine.choices import Provider
from demur.errors import BusyError, DemurError, MemberLostError, as_demur_error
from demur.inputs.weights import RowWeights
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import AnsweredBatch, SignalRows
from demur.server.costs import RowCosts
from demur.server.lanes import Lane

# A batch has hung once it has run for this long, beyond ten times what it should take.
HUNG_S = 8
# Longer work would hold up health checks and other models, so it goes to a thread.
_ON_LOOP_S = 0.005
# More rows than this share little further cost, and only delay the first reply.
_FULL_BATCH_ROWS = 1024
_BATCH_S = 0.25
_IN_FLIGHT = 2
# Fewer rows than this gain more by waiting for company than by starting beside another batch.
_SECOND_BATCH_ROWS = 256
_QUEUE_VALUES = 2**24
_BUSY = "The model has more rows waiting than it can answer soon. Retry."

# It is given a batch, and the seconds that the oldest request in it waited.
Observer: TypeAlias = Callable[[AnsweredBatch, float], None]


class Job(Protocol):
    """One request's rows, as the batcher sees them."""

    batch: Batch
    detail: bool
    wants_predictions: bool  # then they are rendered with the batch, off the loop if that is
    arrived: float
    finished: bool  # true already in the queue, once a deadline has passed
    signals: SignalRows  # of its rows, which the batcher sets where there is a journal

    def resume(self, outcome: Answers | DemurError) -> None:
        """Takes the job's answers, or its error. It never raises."""


class _Queued(msgspec.Struct, gc=False):
    job: Job
    weight: float  # its cost, in rows without detail
    since: float


class _Computed(msgspec.Struct, gc=False):
    outcomes: Sequence[Answers | DemurError]  # one for each job
    batches: list[AnsweredBatch]  # that ran without an error


class _Slices:
    """A job that stands in the queue for one slice after another of a larger one."""

    def __init__(
        self, whole: Job, weights: Floats, most: float, enqueue: Callable[[Job], None]
    ) -> None:
        """`weights` has each row's, and a slice weighs at `most` so much, unless it is one row."""
        self.detail = whole.detail
        self.wants_predictions = whole.wants_predictions
        self.finished = False
        self.signals: SignalRows = ()
        self._whole = whole
        self._weight_before = np.append(0, weights.cumsum())
        self._most = most
        self._enqueue = enqueue
        self._answers: list[Answers] = []
        self._signals: list[SignalRows] = []
        self._move_to(0)

    @property
    def weight_to_come(self) -> float:
        """That of the rows after the present slice."""
        if self._whole.finished:
            return 0
        return float(self._weight_before[-1] - self._weight_before[self._end])

    def resume(self, outcome: Answers | DemurError) -> None:
        if isinstance(outcome, DemurError):
            self._whole.resume(outcome)
            return
        self._answers.append(outcome)
        self._signals.append(self.signals)
        if self.weight_to_come:
            self._move_to(self._end)
            self._enqueue(self)
        elif not self._whole.finished:
            self._whole.signals = np.concatenate(self._signals)
            self._whole.resume(Answers.join(self._answers))

    def _move_to(self, start: int) -> None:
        fitting = self._weight_before.searchsorted(self._weight_before[start] + self._most, "right")
        self._end = max(int(fitting) - 1, start + 1)
        self.batch = self._whole.batch.take(slice(start, self._end))
        self.arrived = time.perf_counter() if start else self._whole.arrived


class Batcher:
    """The queue of one loaded version. It lives on the event loop.

    Its `observers` get every batch before that batch's requests are answered.
    """

    def __init__(
        self, ensemble: Ensemble, costs: RowCosts, queue_s: float, *, for_journal: bool = False
    ) -> None:
        self.observers: list[Observer] = []
        self.lanes = [Lane("batches") for _ in range(_IN_FLIGHT)]
        self._ensemble = ensemble
        self._for_journal = for_journal
        self._loop = asyncio.get_running_loop()

        self._queue: deque[_Queued] = deque()
        self._queued_weight = 0.0
        self._running: dict[Lane, Sequence[Job]] = {}
        self._is_scheduled = False  # whether the loop is about to start a batch

        self._queue_s = queue_s
        self._row_s = costs.plain.seconds
        self.weights = RowWeights(ensemble.input, ensemble.sample_batch)
        self._detail_weight = costs.detailed.seconds / self._row_s
        self._has_gpu = ensemble.engine.provider is not Provider.CPU
        self._loop_rows = min(int(_ON_LOOP_S / self._row_s), ensemble.engine.quick_rows)
        self._batch_rows = int(_BATCH_S / self._row_s)
        self._queue_rows = min(int(queue_s / self._row_s), _QUEUE_VALUES // self.weights.usual_size)
        # Costly rows need less company. On a CPU they would only take cores from the first batch,
        # so there they wait until they fill one.
        enough_s = _ON_LOOP_S if self._has_gpu else _BATCH_S
        self._second_batch_rows = min(_SECOND_BATCH_ROWS, int(enough_s / self._row_s))

    @property
    def hung(self) -> bool:
        return any(lane.hung for lane in self.lanes)

    def require_room(self) -> None:
        """Refuses by the cost measured at load, and by the real wait, since load slows all."""
        if self._queue and (
            self._queued_weight > self._queue_rows
            or time.perf_counter() - self._queue[0].since > self._queue_s
        ):
            raise BusyError(_BUSY)

    def goes_in_slices(self, job: Job) -> bool:
        """Says whether a job of several rows is too large for one batch."""
        return self._weight(job) > self._batch_rows

    def submit(self, job: Job) -> None:
        """Queues a job, which is resumed with its answers, or raises BusyError."""
        self.require_room()
        if job.batch.row_count > 1 and self.goes_in_slices(job):
            job = self._sliced(job)
        self._enqueue(job)

    def give_up(self, error: DemurError) -> None:
        """Fails the jobs that wait for a batch that has hung."""
        for job in self._under_way():
            job.resume(error)

    def _under_way(self) -> list[Job]:
        running = [job for jobs in self._running.values() for job in jobs]
        return [*running, *(queued.job for queued in self._queue)]

    def _sliced(self, job: Job) -> _Slices:
        # The slices that are still to come keep out only other large jobs.
        weight_to_come = sum(
            other.weight_to_come for other in self._under_way() if isinstance(other, _Slices)
        )
        if self._queued_weight + weight_to_come > self._queue_rows:
            raise BusyError(_BUSY)
        weights = self.weights.each_in_time(job.batch) * (self._detail_weight if job.detail else 1)
        return _Slices(job, weights, self._batch_rows, self._enqueue)

    def _weight(self, job: Job) -> float:
        rows = self.weights.in_time(job.batch)
        return rows * self._detail_weight if job.detail else rows

    def _enqueue(self, job: Job) -> None:
        weight = self._weight(job)
        self._queue.append(_Queued(job, weight, time.perf_counter()))
        self._queued_weight += weight
        if not self._is_scheduled:
            self._schedule()

    def _schedule(self) -> None:
        """Has the loop start the next batch, if one may start."""
        if self._is_scheduled or not self._queue or len(self._running) == _IN_FLIGHT:
            return
        if self._running and self._queued_weight < self._second_batch_rows:
            return
        self._is_scheduled = True
        self._loop.call_soon(self._gather)

    def _gather(self) -> None:
        if self._queued_weight > 1:
            # One more turn of the loop lets in the requests that came while these were being read.
            self._loop.call_soon(self._run_next_batch)
        else:
            self._run_next_batch()

    def _run_next_batch(self) -> None:
        waited_s = time.perf_counter() - self._queue[0].job.arrived
        jobs, weight = self._take()
        self._is_scheduled = False
        if weight <= self._loop_rows:
            self._deliver(jobs, self._compute(jobs), waited_s)
        else:
            self._start_on_a_lane(jobs, weight, waited_s)

    def _start_on_a_lane(self, jobs: Sequence[Job], weight: float, waited_s: float) -> None:
        lane = next(lane for lane in self.lanes if lane not in self._running)
        # The members may have another batch to finish first.
        ahead = sum(self._weight(job) for others in self._running.values() for job in others)
        patience_s = HUNG_S + 10 * (ahead + weight) * self._row_s
        self._running[lane] = jobs

        def deliver(done: asyncio.Future[_Computed]) -> None:
            del self._running[lane]
            self._deliver(jobs, done.result(), waited_s)

        work = lane.submit(functools.partial(self._compute, jobs), patience_s=patience_s)
        asyncio.wrap_future(work).add_done_callback(deliver)
        self._schedule()

    def _take(self) -> tuple[list[Job], float]:
        """Takes the next jobs off the queue, and returns them with their weight."""
        queue = self._queue
        # Quick jobs stay quick: they aren't gathered into a batch that would need a thread,
        # unless that would be a batch for a GPU.
        is_quick = (self._queued_weight if self._has_gpu else queue[0].weight) <= self._loop_rows
        limit = min(self._loop_rows, _FULL_BATCH_ROWS) if is_quick else self._batch_rows
        jobs: list[Job] = []
        weight = 0.0
        while queue and (not jobs or weight + queue[0].weight <= limit):
            queued = queue.popleft()
            self._queued_weight -= queued.weight
            if not queued.job.finished:
                jobs.append(queued.job)
                weight += queued.weight
        return jobs, weight

    def _compute(self, jobs: Sequence[Job]) -> _Computed:
        if not jobs:
            return _Computed(outcomes=[], batches=[])
        try:
            return self._alone(jobs[0]) if len(jobs) == 1 else self._together(jobs)
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, MemberLostError):
                return _Computed(outcomes=[as_demur_error(error)] * len(jobs), batches=[])
        # One request's fault must not fail its neighbours, so each gets a run of its own.
        apart = [self._compute([job]) for job in jobs]
        return _Computed(
            outcomes=[computed.outcomes[0] for computed in apart],
            batches=[batch for computed in apart for batch in computed.batches],
        )

    def _alone(self, job: Job) -> _Computed:
        detailed = range(job.batch.row_count) if job.detail else ()
        answered = self._ensemble.answer(job.batch, detailed, self._for_journal)
        job.signals = answered.signals
        if job.wants_predictions and answered.answers.rendered is None:
            answered.answers.render()
        return _Computed([answered.answers], [answered])

    def _together(self, jobs: Sequence[Job]) -> _Computed:
        spans: list[slice] = []
        detailed: list[int] = []
        start = 0
        for job in jobs:
            stop = start + job.batch.row_count
            spans.append(slice(start, stop))
            if job.detail:
                detailed += range(start, stop)
            start = stop
        batch = self._ensemble.input.join([job.batch for job in jobs])
        answered = self._ensemble.answer(batch, detailed, self._for_journal)
        if self._for_journal:
            for job, span in zip(jobs, spans, strict=True):
                job.signals = answered.signals[span]
        if any(job.wants_predictions for job in jobs):
            answered.answers.render()
        else:
            answered.answers.tensors()  # which its requests then share
        return _Computed(answered.answers.split(spans), [answered])

    def _deliver(self, jobs: Sequence[Job], computed: _Computed, waited_s: float) -> None:
        self._schedule()
        outcomes = computed.outcomes
        try:
            for answered in computed.batches:
                for observe in self.observers:
                    observe(answered, waited_s)
        except Exception as error:  # an answer that nothing watched isn't sent
            outcomes = [as_demur_error(error)] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.resume(outcome)
