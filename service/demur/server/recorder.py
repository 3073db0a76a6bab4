"""A worker's use of the journal. Each answer is held back until its group has been committed."""

import asyncio
import contextlib
import logging
import math
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from demur.bundle import rollout
from demur.core.answers import Answers
from demur.core.batch import Batch
from demur.errors import BusyError, DemurError, JournalError, as_demur_error
from demur.journal import (
    answers,
    drafts,
    large_answers,
    limits,
    registration,
    small_answers,
    stored_forms,
    stored_signals,
    versions,
)
from demur.journal.feedback import drifts, status
from demur.journal.stops import Guard
from demur.journal.storage.database import SLICE_ROWS, Database
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import SignalRows
from demur.pipeline.stale import sightings_of
from demur.server.drift_feed import DriftFeed
from demur.server.journal_queue import End, LargeRoom, SmallAnswers, Weighed, fallen_behind, weigh
from demur.server.monitoring.metrics import RowMetrics
from demur.server.settings import Settings

log = logging.getLogger("demur")
T = TypeVar("T")

_STILL_SECONDS = 0.01
_TRANSACTION_SECONDS = 8
_WRITE_SECONDS = 10
_WORK_SECONDS = 20
_GLANCE_SECONDS = 2
_PROBE_SECONDS = 3  # in which a frozen replica loses its locks
_PROOF_SECONDS = 1  # for which a commit shows that the next would succeed
_FULL_GROUP_ROWS = 128
_LARGE_AT_ONCE = 2  # for each version, so that a batch needn't wait out a far larger one
_LONG_AT_ONCE = 2
_OTHER_WORK = "The journal is busy with other work. Retry."


class NoThreadError(BusyError, JournalError):
    """The work never began, which says nothing of the journal's health."""


class Recorder:
    """Runs journal work off the event loop. Each kind has its own threads and its own timeout."""

    def __init__(self, settings: Settings) -> None:
        assert settings.journal
        self.database = Database(settings.journal, settings.journal_identity, _TRANSACTION_SECONDS)
        self.settings = settings
        self.healthy = True
        self.large_room = LargeRoom()
        # Together they are fewer than the database's connections, so none waits for one.
        # A version has one group at a time among the writers, and so versions take turns.
        self._writers = ThreadPoolExecutor(3, "journal-write")
        self._slicer = ThreadPoolExecutor(1, "journal-slice")
        self._halters = ThreadPoolExecutor(2, "journal-halt")
        self._workers = ThreadPoolExecutor(4, "journal-work")
        self._glances = ThreadPoolExecutor(2, "journal-glance")
        self._prober = ThreadPoolExecutor(1, "journal-probe")
        self._long_turns = weakref.WeakValueDictionary[str, asyncio.Lock]()  # by model
        self._long_runs = asyncio.Semaphore(_LONG_AT_ONCE)
        self._probing: asyncio.Task[JournalError | None] | None = None
        self._stuck: set[Future[Any]] = set()  # writes that are still running past their time
        self._committed_at = -math.inf
        self._last_failed: int | None = None  # the key of a version

    async def of_version(
        self, ensemble: Ensemble, metrics: RowMetrics, live: bool, silent: bool
    ) -> "VersionRecorder":
        return VersionRecorder(self, ensemble, await self.register(ensemble, live, silent), metrics)

    async def register(self, ensemble: Ensemble, live: bool, silent: bool) -> versions.Version:
        promoted = rollout.chose(ensemble.directory.parent, ensemble.signature)
        port = self.settings.port if self.settings.uses_journal_notes else None
        return await self.run(
            registration.register, ensemble, live, promoted, self.settings.adaptive, silent, port
        )

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls `work` with the database and these arguments."""
        return await _within(_WORK_SECONDS, self._workers.submit(work, self.database, *arguments))

    @contextlib.asynccontextmanager
    async def long_turn(self, model: str) -> AsyncIterator[None]:
        """Waits for a turn at a `run` of seconds, so that no model can take all of the threads."""
        model_turn = self._long_turns.setdefault(model, asyncio.Lock())
        async with contextlib.AsyncExitStack() as turns:
            try:
                async with asyncio.timeout(_WORK_SECONDS):
                    await turns.enter_async_context(model_turn)
                    await turns.enter_async_context(self._long_runs)
            except TimeoutError:
                raise NoThreadError(_OTHER_WORK) from None
            yield

    async def glance(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs a short read, which no slow work can hold up."""
        return await _within(_GLANCE_SECONDS, self._glances.submit(work, self.database, *arguments))

    async def halt_or_resume(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs work on threads where no answer, search or batch of outcomes can hold it up."""
        return await _within(_WRITE_SECONDS, self._halters.submit(work, self.database, *arguments))

    async def write_aside(self, work: Callable[..., T], *arguments: Any) -> T:
        """Writes in turn with slices. Its success says nothing of whether answers can be stored."""
        return await self._written(self._slicer.submit(work, self.database, *arguments))

    async def store(
        self, guard: Guard, group: Sequence[answers.Entry], gives_way: bool
    ) -> answers.Stored:
        """Stores a group of small entries in one transaction."""
        writing = self._writers.submit(small_answers.store, self.database, guard, group, gives_way)
        # The loop stands still for a quick commit. It would only fight the writer
        # for the interpreter, and what arrives meanwhile makes one batch and one group.
        with contextlib.suppress(TimeoutError):
            writing.exception(_STILL_SECONDS)
        with self._noting_health(guard.version.key):
            stored = writing.result() if writing.done() else await self._written(writing)
        self._committed_at = time.monotonic()
        return stored

    async def store_large(self, guard: Guard, entry: answers.Entry) -> answers.Stored:
        """Stores a large entry a step at a time, so that all of them share one thread evenly."""
        steps = large_answers.store(self.database, guard, entry)
        with self._noting_health(guard.version.key):
            while True:
                if stored := await self._written(self._slicer.submit(drafts.advance, steps)):
                    return stored

    async def probe(self) -> None:
        """Raises unless an answer could be stored now.

        A worker that isn't ready gets no requests, so it can't wait for one to show recovery.
        """
        # Callers share one, so that no number of them makes a queue.
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._trouble())
        if error := await asyncio.shield(self._probing):
            raise error

    async def _trouble(self) -> JournalError | None:
        key = self._last_failed
        is_proven = self.healthy and time.monotonic() - self._committed_at < _PROOF_SECONDS
        try:
            with self._noting_health(key):
                if any(not writing.done() for writing in self._stuck):
                    raise JournalError(f"A write to the journal has taken over {_WRITE_SECONDS} s.")
                probing = self._prober.submit(versions.probe, self.database, not is_proven, key)
                await _within(_PROBE_SECONDS, probing)
        except JournalError as error:
            return error
        if not is_proven:
            self._committed_at = time.monotonic()
        return None

    async def _written(self, writing: Future[T]) -> T:
        try:
            return await _within(_WRITE_SECONDS, writing)
        except JournalError:
            self._stuck = {write for write in (*self._stuck, writing) if not write.done()}
            raise

    @contextlib.contextmanager
    def _noting_health(self, version_key: int | None) -> Iterator[None]:
        try:
            yield
        except NoThreadError:
            raise
        except JournalError as error:
            if self.healthy:
                log.error("%s Requests get 503 until it is back.", error)
            self.healthy, self._last_failed = False, version_key
            raise
        if not self.healthy:
            log.info("The journal is back.")
        self.healthy = True


class VersionRecorder:
    """One version's way into the journal."""

    def __init__(
        self, recorder: Recorder, ensemble: Ensemble, version: versions.Version, metrics: RowMetrics
    ) -> None:
        self.recorder, self.version = recorder, version
        self._guard = Guard(version)
        self._input, self._metrics = ensemble.input, metrics
        self._signals_heading = stored_signals.heading(ensemble.signals)
        self._drift = (
            DriftFeed(recorder.write_aside, version, ensemble)
            if drifts.is_tested(version)
            else None
        )
        self._queue_s = recorder.settings.max_queue_ms / 1000
        self._most_bytes = max(answers.MOST_BYTES, 2 * recorder.settings.max_body_bytes)
        self._small = SmallAnswers(self._queue_s)
        self._task: asyncio.Task[None] | None = None
        self._large: set[asyncio.Task[None]] = set()
        self._large_turns = asyncio.Semaphore(_LARGE_AT_ONCE)

    def entry_of(
        self, batch: Batch, gated: Answers, signals: SignalRows, silent: bool, may_be_retry: bool
    ) -> Weighed:
        """Prepares a request for `record`. For a large one, call it off the event loop."""
        entry = answers.Entry(
            answers=gated,
            inputs=stored_forms.encode_inputs(self._input, batch, self._most_bytes),
            signals=stored_signals.encoded(self._signals_heading, signals, batch),
            contexts=batch.contexts,
            sightings=sightings_of(self.version.manifest, self._input, batch),
            silent=silent,
            may_be_retry=may_be_retry,
        )
        return weigh(self.version, entry, self._most_bytes)

    def record(self, weighed: Weighed, seen: drifts.Seen, end: End) -> None:
        """Calls `end` with what may be sent: this reply, an earlier one, or an error."""
        if weighed.is_large:
            self.recorder.large_room.take(weighed.size, has_others=bool(self._large))
            task = asyncio.create_task(self._record_large(weighed, seen, end))
            self._large.add(task)
            task.add_done_callback(self._large.discard)
            return
        self._small.add(weighed, seen, end)
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    async def status(self) -> dict[str, Any]:
        await self.catch_up()
        return await self.recorder.glance(status.of_version, self.version)

    async def catch_up(self) -> None:
        if self._drift:
            await self._drift.catch_up()

    async def stopped(self) -> bool:
        return await self.recorder.run(status.is_tripped, self.version)

    async def held_by_limits(self) -> list[str]:
        return await self.recorder.run(limits.holding, self.version)

    async def note_rollout(self, wanted: rollout.Rollout, candidate: Ensemble | None) -> int | None:
        """Records a rollout, and returns the key of the challenge by its shadow, if it has one."""
        shadow = None
        if candidate:
            shadow = await self.recorder.register(candidate, live=False, silent=False)
        return await self.recorder.run(registration.note_rollout, self.version, wanted, shadow)

    async def _drain(self) -> None:
        try:
            while self._small:
                await self._gather()
                group = self._small.take_group()
                is_heavy = sum([queued.weighed.rows for queued in group]) > SLICE_ROWS
                entries = [queued.weighed.entry for queued in group]
                try:
                    results = self._counted(
                        await self.recorder.store(self._guard, entries, is_heavy)
                    )
                except Exception as error:
                    results = [as_demur_error(error)] * len(group)
                new = []  # a retry is no further evidence
                for queued, result in zip(group, results, strict=True):
                    queued.end(result)
                    if result is queued.weighed.entry.answers:
                        new.append(queued.seen)
                if self._drift:
                    self._drift.offer(new)
        finally:
            self._task = None

    async def _gather(self) -> None:
        """Lets in the requests that are already at the door, since a commit costs many answers."""
        before = 0
        while before < self._small.rows < _FULL_GROUP_ROWS:
            before = self._small.rows
            for _ in ("read", "run"):
                await asyncio.sleep(0)

    async def _record_large(self, weighed: Weighed, seen: drifts.Seen, end: End) -> None:
        try:
            (result,) = self._counted(await self._store_in_turn(weighed.entry))
        except Exception as error:
            result = as_demur_error(error)
        finally:
            self.recorder.large_room.give_back(weighed.size)
        end(result)
        if self._drift and result is weighed.entry.answers:
            self._drift.offer([seen])

    async def _store_in_turn(self, entry: answers.Entry) -> answers.Stored:
        try:
            async with asyncio.timeout(self._queue_s):
                await self._large_turns.acquire()
        except TimeoutError:
            raise fallen_behind() from None
        try:
            return await self.recorder.store_large(self._guard, entry)
        finally:
            self._large_turns.release()

    def _counted(self, stored: answers.Stored) -> list[Answers | DemurError]:
        self._metrics.count_decided(stored.decisions, stored.stops)
        return stored.to_send


async def _within(seconds: float, work: Future[T]) -> T:
    """Waits for work for so long. If it hasn't begun by then, it is dropped."""
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(work)
    except TimeoutError:
        if work.cancel():
            raise NoThreadError(_OTHER_WORK) from None
        raise JournalError(f"The journal didn't answer within {seconds} seconds.") from None
