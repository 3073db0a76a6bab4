"""The path of every request, whichever edge brought it. `Call._path` has the steps in order."""

import asyncio
import copy
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import msgspec

from demur.arrays import Floats
from demur.core.context import Contexts
from demur.core.replies import Reply
from demur.errors import DeadlineError, DemurError, LimitError, as_demur_error
from demur.inputs.kind import Faults
from demur.pipeline import bad_rows
from demur.pipeline.answers import Signals, Tensors
from demur.pipeline.stale import stopped_as_stale
from demur.server.budget import UNCOUNTED_BYTES, MemoryClaim
from demur.server.lanes import Lane
from demur.server.monitoring.requests import Requests
from demur.server.registry import Registry
from demur.server.served import Served

MAX_ID_LENGTH = 200
MAX_TIMEOUT_MS = 3_600_000
# Past any of these, a request's steps would hold up the loop, and so its neighbours' deadlines.
_BULKY_VALUES, _BULKY_ROWS, _BULKY_DETAIL_ROWS, _BULKY_MEMORY = 2**15, 1024, 256, 2**23
_BODY_COPIES = 3  # as it is parsed, kept and stored
_TEXT_COPIES = 8  # of a body that is mostly pictures or context, which a row's cost leaves out

# The rows, and the same as they were sent, where the input kind needs that.
Rows: TypeAlias = tuple[Floats, Sequence[Any]]


class Request(msgspec.Struct):
    """What an edge makes of its caller's bytes."""

    read: Callable[[], Rows]
    render: Callable[[Reply], Any]
    id: str | None = None
    detail: bool = False
    timeout_ms: float | None = None
    bulky: bool = False
    context: Any = None  # as it was sent
    faults: Faults | None = None  # where bad rows abstain, `read` notes them here
    # Spares making a prediction for each row. It is given a reply that has none.
    render_tensors: Callable[[Tensors, Reply], Any] | None = None
    size: int = 0  # of the body, in bytes
    rows: int = 1  # that `read` will give
    rows_are_a_bound: bool = False  # where only reading can count them
    # Refuses what would take too long to read, and gives the bytes that reading takes.
    weigh: Callable[[], int] | None = None


class CallerLeftError(Exception):
    """There is nobody to answer, so it isn't counted."""


class DataPlane:
    def __init__(self, registry: Registry, unrouted: Requests) -> None:
        self._registry, self._unrouted = registry, unrouted

    async def predict(
        self,
        name: str,
        version: str | None,
        arrived: float,
        receive: Callable[[Served], AbstractAsyncContextManager[Request]],
    ) -> Any:
        """The rendered reply, or else a DemurError that has been counted."""
        requests = self._unrouted
        try:
            served = await self._registry.find(name, version)
            requests = served.requests
            served.batcher.require_room()
            async with receive(served) as request:
                end: asyncio.Future[Any] = asyncio.Future()
                Call(served, arrived, partial(_settle, end), lambda: request)
                return await end
        except CallerLeftError:
            raise
        except Exception as fault:
            error = for_one_caller(fault)
        requests.failed(error, arrived)
        return error


def for_one_caller(fault: Exception) -> DemurError:
    """A copy, since a whole batch may share an error, and each gets its caller's id.

    It has no traceback, whose frames would keep the request's body until a collection.
    """
    return copy.copy(as_demur_error(fault))


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():  # its caller may have stopped waiting
        future.set_result(outcome)


@dataclass(slots=True, eq=False)
class Call:
    """It starts at once, counts itself, and calls `respond` exactly once, whatever is raised.

    Its path is a generator, since a task would cost as much as the answer to a small request.
    """

    served: Served
    arrived: float  # on time.perf_counter's clock
    respond: Callable[[Any], object]
    parse: Callable[[], Request]
    id: str | None = None
    finished: bool = False
    rows: Floats = field(init=False)
    contexts: Contexts = ()
    signals: Signals = field(init=False)
    detail: bool = field(init=False)
    takes_tensors: bool = False
    _timeout_ms: float | None = None
    _timer: asyncio.Handle | None = None
    _work: Future[Any] | None = None
    _claim: MemoryClaim | None = None
    _steps: Generator[object, Any, None] = field(init=False)

    def __post_init__(self) -> None:
        self._steps = self._path(self.served)
        self.resume(None)

    def _path(self, served: Served) -> Generator[object, Any, None]:
        """Each `yield` waits for `resume`. The steps of a bulky request run aside, on a thread."""
        # Check
        served.batcher.require_room()
        it = self.parse()
        self.id, self.detail, self._timeout_ms = it.id, it.detail, it.timeout_ms
        if it.timeout_ms is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds_left(), self._expire)
        reading = (yield self._wait_on(served.options_lane, it.weigh)) if it.weigh else 0
        memory = max(self._memory(it, it.rows), reading + it.size)
        if memory > UNCOUNTED_BYTES and not self._ask_for(memory, it.rows_are_a_bound):
            yield None
        rows, given = (yield self._wait_on(served.rows_lane, it.read)) if it.bulky else it.read()
        if self._claim and (reading or it.rows_are_a_bound):
            memory = self._memory(it, len(rows))
            self._require_affordable(memory)
            served.budget.lower(self._claim, min(memory, self._claim.size))
        most_rows = _BULKY_DETAIL_ROWS if it.detail else _BULKY_ROWS
        self.rows = rows
        bulky = len(rows) > most_rows or rows.size > _BULKY_VALUES or memory > _BULKY_MEMORY
        contexts: Contexts = ()
        if it.faults is not None or served.ensemble.input.may_have_context(it.context, given):
            sift = partial(self._sift, it, rows, given)
            contexts = (yield self._aside(sift)) if bulky or it.bulky else sift()
        self._require_time()

        # Batch, members and gate. The metrics and any shadow see the batch before it is answered.
        render = it.render
        if len(self.rows):
            as_gated = not (it.faults or served.journal or served.memory)
            self.takes_tensors = it.render_tensors is not None and as_gated
            if served.batcher.goes_in_slices(self):
                yield self._aside(served.ensemble.input.check, self.rows)
            served.batcher.submit(self)
            predictions = yield None
            if it.render_tensors and isinstance(predictions, dict):
                render, predictions = partial(it.render_tensors, predictions), []
        else:
            predictions, self.signals = [], []
        if it.faults:
            predictions = bad_rows.with_abstentions(served.ensemble.task, predictions, it.faults)
            served.metrics.count_bad_rows(len(it.faults))
        reply = served.ensemble.reply(predictions, it.id)

        # Stops and journal, in one transaction, so that no reply slips past a stop.
        if journal := served.journal:
            keep = partial(journal.answer, reply, rows, given, contexts, it.faults or ())
            answer = (yield self._aside(keep)) if bulky or it.bulky else keep()
            self._require_time()
            journal.record(answer, (self.signals, self.contexts), self.resume)
            reply = yield None
        elif served.memory:
            find = partial(
                stopped_as_stale, served.memory, served.ensemble, rows, contexts, it.faults or ()
            )
            stopped = (yield self._aside(find)) if bulky else find()
            stopped.hold_back(predictions)
            served.metrics.count_final(predictions, stale=len(stopped.stale))

        # Reply
        rendered = (yield self._aside(render, reply)) if bulky else render(reply)
        self._require_time()
        served.requests.answered(reply.id, self.arrived)
        self._end(rendered)

    def _sift(self, request: Request, rows: Floats, given: Sequence[Any]) -> Contexts:
        """Gives every row's context, and keeps for the batch only the rows that are good."""
        kind = self.served.ensemble.input
        self.contexts = contexts = kind.contexts(request.context, rows, given, request.faults)
        if request.faults is not None:
            good = bad_rows.good_rows(kind, rows, request.faults)
            if request.faults:
                self.rows, self.contexts = rows[good], bad_rows.only(contexts, good)
        return contexts

    def resume(self, outcome: object) -> None:
        """Goes on from the last `yield`, or fails if given an error. It doesn't raise."""
        if isinstance(outcome, Exception):
            self._fail(outcome)
        elif not self.finished:
            try:
                self._steps.send(outcome)
            except StopIteration:
                pass
            except Exception as error:
                self._fail(error)

    def _memory(self, request: Request, rows: int) -> int:
        of_rows = rows * self.served.costs.of(request.detail).bytes
        return max(of_rows + _BODY_COPIES * request.size, _TEXT_COPIES * request.size)

    def _ask_for(self, memory: int, is_a_bound: bool) -> bool:
        """Whether it is granted at once. Otherwise the call is resumed when it is."""
        budget = self.served.budget
        if not is_a_bound:
            self._require_affordable(memory)
        self._claim = budget.ask(self.served.ensemble.name, min(memory, budget.most), self.resume)
        return self._claim.granted

    def _require_affordable(self, memory: int) -> None:
        if memory > (most := self.served.budget.most):
            raise LimitError(
                f"This request would take about {memory >> 20:,} MiB of memory, and one may take "
                f"{most >> 20:,}, which is three quarters of --request-memory-mb. Send fewer rows "
                "at a time, or raise that option."
            )

    def _wait_on(self, lane: Lane, work: Callable[[], Any]) -> object:
        """For a first step, which is refused if it waits for too long."""
        return self._follow(lane.submit(work, queue_s=self.served.queue_s))

    def _aside(self, work: Callable[..., Any], *arguments: Any) -> object:
        return self._follow(self.served.rows_lane.submit(partial(work, *arguments)))

    def _follow(self, work: Future[Any]) -> object:
        self._work = work
        asyncio.wrap_future(work).add_done_callback(self._worked)
        return work

    def _worked(self, work: asyncio.Future[Any]) -> None:
        self._work = None
        if not work.cancelled():
            self.resume(work.exception() or work.result())
        if self.finished:
            self._release()

    def _fail(self, fault: Exception) -> None:
        error = for_one_caller(fault)
        self._steps.close()
        if not self.finished:
            self.served.requests.failed(error, self.arrived, self.id)
            self._end(error)

    def _end(self, outcome: object) -> None:
        self.finished = True
        if self._timer is not None:
            self._timer.cancel()
        try:
            self.respond(outcome)
        finally:
            if self._work is not None:
                self._work.cancel()  # work that has begun keeps its memory until `_worked`
            elif self._claim is not None:
                self._release()

    def _release(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            self.served.budget.release(claim)

    def _require_time(self) -> None:
        # A trader can't use a late answer, even when it is the timer that came late.
        if self._timer is not None and self._seconds_left() < 0:
            raise self._late()

    def _seconds_left(self) -> float:
        return self.arrived + (self._timeout_ms or 0) / 1000 - time.perf_counter()

    def _expire(self) -> None:
        self._fail(self._late())

    def _late(self) -> DemurError:
        message = f"There was no answer within timeout_ms ({self._timeout_ms:g})."
        return DeadlineError(f"{message} Treat it as abstain.")
