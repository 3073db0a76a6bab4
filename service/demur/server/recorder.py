"""A worker's use of the journal. Each answer is held back until its group has been committed."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from demur.arrays import Floats
from demur.bundle import rollout
from demur.errors import BusyError, DemurError, JournalError, as_demur_error
from demur.journal import answers, registration, versions
from demur.journal.feedback import drifts, status
from demur.journal.stops import Guard
from demur.journal.storage.database import Database
from demur.pipeline.context import Contexts
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.replies import Reply
from demur.pipeline.stale import sightings_of
from demur.server.drift_feed import DriftFeed
from demur.server.monitoring.rows import RowMetrics
from demur.server.settings import Settings

log = logging.getLogger("demur")
T = TypeVar("T")
End: TypeAlias = Callable[[Reply | DemurError], None]

_STILL_SECONDS = 0.01
_TRANSACTION_SECONDS = 8
_WRITE_SECONDS = 10
_WORK_SECONDS = 20
_GLANCE_SECONDS = 2
# In requests of the greatest size. Each value of context weighs as much as a row.
_MOST_WAITING = 4
_FULL_GROUP_ROWS = 128


class Recorder:
    """Each kind of work has its own threads and its own timeout, and is given the database."""

    def __init__(self, settings: Settings) -> None:
        assert settings.journal
        self.database = Database(settings.journal, settings.journal_identity, _TRANSACTION_SECONDS)
        self.settings = settings
        self.healthy = True
        self._writer = ThreadPoolExecutor(1, "journal-write")
        self._workers = ThreadPoolExecutor(4, "journal-work")
        self._glances = ThreadPoolExecutor(2, "journal-glance")

    async def of_version(
        self, ensemble: Ensemble, metrics: RowMetrics, live: bool
    ) -> "VersionRecorder":
        return VersionRecorder(self, ensemble, await self.register(ensemble, live), metrics)

    async def register(self, ensemble: Ensemble, live: bool) -> versions.Version:
        promoted = rollout.chose(ensemble.directory.parent, ensemble.signature)
        return await self.run(
            registration.register, ensemble, live, promoted, self.settings.adaptive
        )

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await _within(_WORK_SECONDS, self._workers.submit(work, self.database, *arguments))

    async def glance(self, work: Callable[..., T], *arguments: Any) -> T:
        return await _within(_GLANCE_SECONDS, self._glances.submit(work, self.database, *arguments))

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        writing = self._writer.submit(work, self.database, *arguments)
        # The loop stands still for a quick commit. It would only fight the writer
        # for the interpreter, and what arrives meanwhile makes one batch and one group.
        with contextlib.suppress(TimeoutError):
            writing.exception(_STILL_SECONDS)
        with self._noting_health():
            return writing.result() if writing.done() else await _within(_WRITE_SECONDS, writing)

    async def write_aside(self, work: Callable[..., T], *arguments: Any) -> T:
        """In turn with answers. That it succeeds says nothing of whether theirs would."""
        return await _within(_WRITE_SECONDS, self._writer.submit(work, self.database, *arguments))

    async def probe(self) -> None:
        """A worker that isn't ready gets no requests, so it can't wait for one to show recovery."""
        with self._noting_health():
            await self.glance(versions.probe, not self.healthy)

    @contextlib.contextmanager
    def _noting_health(self) -> Iterator[None]:
        try:
            yield
        except JournalError as error:
            if self.healthy:
                log.error("%s Requests get 503 until it is back.", error)
            self.healthy = False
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
        self._waiting: list[tuple[answers.Answer, drifts.Seen, End]] = []
        self._drift = (
            DriftFeed(recorder.write_aside, version, ensemble)
            if drifts.is_tested(version)
            else None
        )
        self._rows_waiting = 0
        self._task: asyncio.Task[None] | None = None

    def answer(
        self,
        reply: Reply,
        rows: Floats,
        given: Sequence[Any],
        contexts: Contexts,
        bad: Collection[int],
    ) -> answers.Answer:
        """As it will be stored."""
        inputs = answers.stored_inputs(self._input, rows, given, bad)
        sightings = sightings_of(self.version.manifest, rows, contexts, bad)
        return answers.Answer(reply, inputs, contexts, sightings)

    def record(self, answer: answers.Answer, seen: drifts.Seen, end: End) -> None:
        """Calls `end` with what may be sent: this reply, an earlier one, or an error."""
        if self._rows_waiting > _MOST_WAITING * self.recorder.settings.max_rows:
            raise BusyError("The journal has fallen behind. Try again shortly.")
        self._waiting.append((answer, seen, end))
        self._rows_waiting += len(answer.reply.predictions) + sum(map(len, answer.contexts))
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

    async def note_rollout(self, wanted: rollout.Rollout) -> None:
        await self.recorder.run(registration.note_rollout, self.version, wanted)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._gather()
                group, self._waiting, self._rows_waiting = self._waiting, [], 0
                results = await self._commit([answer for answer, _, _ in group])
                new = []  # a retry is no further evidence
                for (answer, seen, end), result in zip(group, results, strict=True):
                    end(result)
                    if result is answer.reply:
                        new.append(seen)
                if self._drift:
                    self._drift.offer(new)
        finally:
            self._task = None

    async def _gather(self) -> None:
        """Lets in the requests that are already at the door, since a commit costs many answers."""
        before = 0
        while before < self._rows_waiting < _FULL_GROUP_ROWS:
            before = self._rows_waiting
            for _ in ("read", "run"):
                await asyncio.sleep(0)

    async def _commit(self, group: list[answers.Answer]) -> Sequence[Reply | DemurError]:
        try:
            stored = await self.recorder.write(answers.store, self._guard, group)
            self._metrics.decided(stored.decisions, stored.stops)
        except Exception as error:
            return [as_demur_error(error)] * len(group)
        return stored.results


async def _within(seconds: float, work: Future[T]) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(work)
    except TimeoutError:
        raise JournalError(f"The journal didn't answer within {seconds} seconds.") from None
