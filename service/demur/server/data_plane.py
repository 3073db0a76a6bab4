"""The path of every request, whichever transport brought it. `Call._path` has the steps."""

import asyncio
import copy
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

import msgspec

from demur.core.answers import Answers, new_id, with_bad_rows
from demur.core.batch import Batch
from demur.core.confinement import UNCONFINED, Confinement
from demur.core.replies import Prediction
from demur.errors import (
    ConflictError,
    DeadlineError,
    DemurError,
    LimitError,
    as_demur_error,
    quoted,
)
from demur.journal import stored_forms
from demur.pipeline.predictor import SignalRows
from demur.pipeline.stale import stopped_as_stale
from demur.server.budget import UNCOUNTED_BYTES, MemoryClaim
from demur.server.lanes import Lane
from demur.server.monitoring.metrics import RequestMetrics
from demur.server.registry import Registry
from demur.server.served import Served

MAX_ID_LENGTH = 200
MAX_TIMEOUT_MS = 3_600_000

# Past any of these, a request's steps would hold up the loop, and so its neighbours' deadlines.
_BULKY_VALUES = 2**15
_BULKY_ROWS = 1024
_BULKY_DETAIL_ROWS = 256
_BULKY_MEMORY = 2**23
_BODY_COPIES = 3  # as it is parsed, kept and stored
_TEXT_COPIES = 8  # of a body that is mostly pictures or context, which a row's cost leaves out

T = TypeVar("T")
# A part of a call's path. It yields whenever it has to wait, until `Call.resume` sends a result.
_Steps: TypeAlias = Generator[object, Any, T]


class Request(msgspec.Struct):
    """What a transport makes of its caller's bytes.

    Attributes:
        read: Turns the rows into a batch. It is called once their memory has been granted.
        render: Turns the answers into whatever the transport sends.
        wants_tensors: Says that `render` has no use for predictions.
        context: As the caller sent it.
        bulky: Says that `read` is too slow for the event loop.
        weigh: Refuses what would take too long to read, and returns the bytes that reading takes.
    """

    read: Callable[[], Batch]
    render: Callable[[Answers], Any]
    wants_tensors: bool = False
    id: str | None = None
    detail: bool = False
    timeout_ms: float | None = None
    context: Any = None
    body_bytes: int = 0
    row_count: int = 1
    row_count_is_a_bound: bool = False  # where only reading can count the rows
    bulky: bool = False
    weigh: Callable[[], int] | None = None


class CallerLeftError(Exception):
    """There is nobody to answer, so the request isn't counted."""


class DataPlane:
    """The way in for transports that await their answer."""

    def __init__(self, registry: Registry, unrouted: RequestMetrics) -> None:
        self._registry = registry
        self._unrouted = unrouted

    async def predict(
        self,
        name: str,
        version: str | None,
        arrived: float,
        receive: Callable[[Served], AbstractAsyncContextManager[Request]],
        confinement: Confinement = UNCONFINED,
    ) -> Any:
        """Returns the rendered reply, or else a DemurError that has been counted."""
        requests = self._unrouted
        try:
            self._registry.require_within(confinement, name)
            served = await self._registry.find(name, version)
            requests = served.requests
            served.batcher.require_room()
            async with receive(served) as request:
                reply: asyncio.Future[Any] = asyncio.Future()
                Call(served, arrived, partial(_settle, reply), lambda: request, confinement)
                return await reply
        except CallerLeftError:
            raise
        except Exception as fault:
            error = for_one_caller(fault)
        requests.failed(error, arrived)
        return error


def for_one_caller(fault: Exception) -> DemurError:
    """Copies an error, since a whole batch may share one, and each caller gets its own id.

    The copy has no traceback, whose frames would keep the request's body until a collection.
    """
    return copy.copy(as_demur_error(fault))


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():  # its caller may have stopped waiting
        future.set_result(outcome)


@dataclass(slots=True, eq=False)
class Call:
    """One request on its way. It starts at once, and calls `respond` exactly once, come what may.

    Its path is a generator, since a task would cost as much as the answer to a small request.
    """

    served: Served
    arrived: float  # on time.perf_counter's clock
    respond: Callable[[Any], object]
    parse: Callable[[], Request]
    confinement: Confinement = UNCONFINED
    id: str | None = None
    finished: bool = False

    # As a job of the batcher
    batch: Batch = field(init=False)  # the good rows
    detail: bool = False
    wants_predictions: bool = True
    signals: SignalRows = ()

    _is_bulky: bool = False  # then its slow steps run aside, on a thread
    _timeout_ms: float | None = None
    _timer: asyncio.Handle | None = None
    _work: Future[Any] | None = None
    _claim: MemoryClaim | None = None
    _steps: _Steps[None] = field(init=False)

    def __post_init__(self) -> None:
        self._steps = self._path()
        self.resume(None)

    def _path(self) -> _Steps[None]:
        served = self.served
        served.batcher.require_room()
        request = self.parse()
        self.id = request.id
        self.detail = request.detail
        if request.timeout_ms is not None:
            self._start_timer(request.timeout_ms)

        batch = yield from self._read(request)
        if request.wants_tensors:
            self.wants_predictions = self._needs_predictions(batch.row_count)
        answers = yield from self._predict(batch)
        answers.id = request.id or new_id()
        silent = served.silent
        if served.journal:
            answers = yield from self._record(batch, answers, request.bulky, silent)
        elif silent:
            served.metrics.count_silent(batch.row_count)
        elif served.recent_rows:
            answers = yield from self._hold_back_stale(batch, answers)
        if silent:
            answers = (yield self._aside(answers.blanked)) if self._is_bulky else answers.blanked()

        if self._is_bulky and self._has_bulky_reply(batch.row_count):
            rendered = yield self._aside(request.render, answers)
        else:
            rendered = request.render(answers)
        self._require_time()
        served.requests.answered(answers.id, self.arrived)
        self._end(rendered)

    def _read(self, request: Request) -> _Steps[Batch]:
        """Claims the request's memory, and then reads its rows and their context."""
        served = self.served
        reading_bytes = 0
        if request.weigh:
            reading_bytes = yield self._in_turn(served.options_lane, request.weigh)
        memory = self._memory(request, request.row_count)
        if reading_bytes:
            memory = max(memory, reading_bytes + request.body_bytes)
        if memory > UNCOUNTED_BYTES and not self._ask_for(memory, request.row_count_is_a_bound):
            yield None

        batch: Batch
        if request.bulky:
            batch = yield self._in_turn(served.rows_lane, request.read)
        else:
            batch = request.read()
        weights = served.batcher.weights
        usual_rows = weights.in_memory(batch)
        if self._claim and (reading_bytes or request.row_count_is_a_bound):
            memory = self._memory(request, usual_rows)
            self._require_affordable(memory)
            served.budget.lower(self._claim, min(memory, self._claim.size))

        kind = served.ensemble.input
        self._is_bulky = (
            batch.row_count > (_BULKY_DETAIL_ROWS if request.detail else _BULKY_ROWS)
            or usual_rows * weights.usual_size > _BULKY_VALUES
            or memory > _BULKY_MEMORY
        )
        self.batch = batch
        must_sift = self.confinement.where or batch.faults is not None
        if must_sift or kind.may_have_context(batch, request.context):
            if self._is_bulky or request.bulky:
                yield self._aside(self._sift, batch, request.context)
            else:
                self._sift(batch, request.context)
        self._require_time()
        return batch

    def _needs_predictions(self, row_count: int) -> bool:
        """Says whether a step before the reply reads the answers as predictions."""
        if self.served.journal:
            return not stored_forms.goes_by_column(row_count)
        return bool(self.served.recent_rows)

    def _has_bulky_reply(self, row_count: int) -> bool:
        """Says no where only the rows are large, as pictures are."""
        if self.detail:
            return True
        answer_bytes = row_count * self.served.costs.plain.answer_bytes
        return row_count > _BULKY_ROWS or answer_bytes > _BULKY_MEMORY

    def _sift(self, batch: Batch, sent_context: Any) -> None:
        """Gives every row its context, and keeps for the members only the rows that are good."""
        kind = self.served.ensemble.input
        kind.add_context(batch, sent_context)
        if self.confinement.where:
            self.confinement.require_rows(batch.contexts, batch.row_count)
        if batch.faults is not None:
            kind.note_bad_values(batch)
            self.batch = batch.good_rows()

    def _predict(self, batch: Batch) -> _Steps[Answers]:
        """Joins a batch for the members and the gate, which the metrics and any shadow see."""
        served = self.served
        answers: Answers | None = None
        if self.batch.row_count:
            if self.batch.row_count > 1 and served.batcher.goes_in_slices(self):
                # A slice would misnumber a faulty row.
                yield self._aside(served.ensemble.input.check, self.batch)
            served.batcher.submit(self)
            answers = yield None
        if batch.faults:
            served.metrics.count_bad_rows(len(batch.faults))
            merge = partial(
                with_bad_rows,
                served.ensemble.layout,
                answers,
                batch.faults,
                with_gate_decisions=bool(served.journal),
            )
            answers = (yield self._aside(merge)) if self._is_bulky else merge()
        assert answers
        return answers

    def _record(
        self, batch: Batch, answers: Answers, has_large_body: bool, silent: bool
    ) -> _Steps[Answers]:
        """Applies the stops and stores the answers in one transaction, so that none slips past."""
        journal = self.served.journal
        assert journal
        may_be_retry = bool(self.id)  # otherwise the id was made just now
        parts = (batch, answers, self.signals, silent, may_be_retry)
        if self._is_bulky or has_large_body:
            entry = yield self._aside(journal.entry_of, *parts)
        else:
            entry = journal.entry_of(*parts)
        self._require_time()
        journal.record(entry, (self.signals, self.batch), self.resume)
        final: Answers = yield None
        return final

    def _hold_back_stale(self, batch: Batch, answers: Answers) -> _Steps[Answers]:
        """Applies the only stop that a server without a journal has."""
        served = self.served

        def hold_back() -> tuple[Answers, list[Prediction], int]:
            assert served.recent_rows
            stopped = stopped_as_stale(served.recent_rows, served.ensemble, batch)
            final = answers.held_back(stopped)
            return final, final.predictions, len(stopped.stale)

        final, predictions, stale = (
            (yield self._aside(hold_back)) if self._is_bulky else hold_back()
        )
        served.metrics.count_final(predictions, stale)
        return final

    # Going on, and ending

    def resume(self, outcome: object) -> None:
        """Goes on from the last `yield`, or fails if it is given an error. It never raises."""
        if isinstance(outcome, Exception):
            self._fail(outcome)
        elif not self.finished:
            try:
                self._steps.send(outcome)
            except StopIteration:
                pass
            except Exception as error:
                self._fail(error)

    def _fail(self, fault: Exception) -> None:
        error = for_one_caller(fault)
        if self.confinement.where and isinstance(error, ConflictError):
            # How it differs would let a site test its guesses at another's rows.
            error = ConflictError(f"The id {quoted(self.id)} is taken. Use another.")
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

    # Work on other threads

    def _in_turn(self, lane: Lane, work: Callable[[], Any]) -> object:
        """Starts a first step, which is refused if it has to wait for too long."""
        return self._follow(lane.submit(work, queue_s=self.served.queue_s))

    def _aside(self, work: Callable[..., Any], *arguments: Any) -> object:
        """Starts a later step, which waits for as long as it must."""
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

    # Memory

    def _memory(self, request: Request, row_count: int) -> int:
        costs = self.served.costs
        row_bytes = costs.detailed.bytes if request.detail else costs.plain.bytes
        of_rows = row_count * row_bytes + _BODY_COPIES * request.body_bytes
        of_text = _TEXT_COPIES * request.body_bytes
        return of_rows if of_rows > of_text else of_text

    def _ask_for(self, memory: int, is_a_bound: bool) -> bool:
        """Says whether the memory is granted at once. Otherwise the call is resumed when it is."""
        budget = self.served.budget
        if not is_a_bound:
            self._require_affordable(memory)
        self._claim = budget.ask(self.served.ensemble.name, min(memory, budget.most), self.resume)
        return self._claim.granted

    def _require_affordable(self, memory: int) -> None:
        most = self.served.budget.most
        if memory > most:
            raise LimitError(
                f"This request would take about {memory >> 20:,} MiB of memory, and one may take "
                f"{most >> 20:,}, which is three quarters of --request-memory-mb. Send fewer rows "
                "at a time, or raise that option."
            )

    def _release(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            self.served.budget.release(claim)

    # The deadline

    def _start_timer(self, timeout_ms: float) -> None:
        self._timeout_ms = timeout_ms
        self._timer = asyncio.get_running_loop().call_later(self._seconds_left(), self._expire)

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
