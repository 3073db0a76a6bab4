"""One request, from its checked form to its reply: read, run, record, render."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from demur.arrays import Floats
from demur.errors import DeadlineError, DemurError, as_demur_error
from demur.pipeline.replies import Reply
from demur.server.batcher import Outcome
from demur.server.served import Served

MAX_ID_LENGTH = 200
MAX_TIMEOUT_MS = 3_600_000
# Past any of these, a request's steps would hold up the loop, and so its neighbours' deadlines.
BULKY_BYTES = 2**18
_BULKY_VALUES, _BULKY_ROWS, _BULKY_DETAIL_ROWS = 2**15, 1024, 256

# The rows, and their values as they came, which alone hold the names of new categories.
Rows: TypeAlias = tuple[Floats, Sequence[Any]]
Rendered = TypeVar("Rendered")

# One thread, since each further one would take turns at the interpreter from the loop.
_BULK = ThreadPoolExecutor(1, "bulk")


@dataclass(slots=True, eq=False)
class Call(Generic[Rendered]):
    """It counts itself, and calls `respond` once, whatever fails.

    `arrived` is on time.perf_counter's clock.
    """

    served: Served
    id: str | None
    detail: bool
    timeout_ms: float | None
    arrived: float
    render: Callable[[Reply], Rendered]
    respond: Callable[[Rendered | DemurError], None]
    bulky: bool = False
    finished: bool = False
    rows: Floats = field(init=False)
    _given: Sequence[Any] = ()
    _reply: Reply = field(init=False)
    _timer: asyncio.Handle | None = None
    _work: asyncio.Future[Any] | None = None

    def start(self, read: Callable[[], Rows]) -> None:
        if self.timeout_ms is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds_left(), self._expire)
        self._step(self._queue, read)

    def finish(self, outcome: Outcome) -> None:
        """For the batcher."""
        if not isinstance(outcome, list):
            return self._fail(outcome)
        self._reply = self.served.ensemble.reply(outcome, self.id)
        if track := self.served.track:
            return self._step(self._record, track.inputs, self.rows, self._given)
        return self._step(self._send, self.render, self._reply)

    def _queue(self, read: Rows) -> None:
        self.rows, self._given = read
        most_rows = _BULKY_DETAIL_ROWS if self.detail else _BULKY_ROWS
        self.bulky = len(self.rows) > most_rows or self.rows.size > _BULKY_VALUES
        self.served.batcher.submit(self)

    def _record(self, inputs: bytes) -> None:
        assert self.served.track
        self.served.track.record(self._reply, inputs, self._recorded)

    def _recorded(self, outcome: Reply | DemurError) -> None:
        if isinstance(outcome, Reply):
            self._step(self._send, self.render, outcome)
        else:
            self._fail(outcome)

    def _step(self, then: Callable[[Any], None], work: Callable[..., Any], *arguments: Any) -> None:
        if self.finished:
            return None
        if not self.bulky:
            return self._advance(then, work, *arguments)
        self._work = asyncio.wrap_future(_BULK.submit(work, *arguments))
        return self._work.add_done_callback(
            lambda done: None if done.cancelled() else self._advance(then, done.result)
        )

    def _advance(self, then: Callable[[Any], None], work: Callable[..., Any], *given: Any) -> None:
        self._work = None
        try:
            result = work(*given)
            # A trader can't use a late answer, even when it is the timer that came late.
            if self._timer is not None and self._seconds_left() < 0:
                self._expire()
            if not self.finished:
                then(result)
        except Exception as error:
            self._fail(as_demur_error(error))

    def _send(self, rendered: Rendered) -> None:
        self.served.requests.answered(self._reply.id, self.arrived)
        self._end(rendered)

    def _fail(self, error: DemurError) -> None:
        if not self.finished:
            self.served.requests.failed(error, self.arrived, self.id)
            self._end(error)

    def _end(self, outcome: Rendered | DemurError) -> None:
        self.finished = True
        if self._timer is not None:
            self._timer.cancel()
        if self._work is not None:
            self._work.cancel()
        self.respond(outcome)

    def _seconds_left(self) -> float:
        return self.arrived + (self.timeout_ms or 0) / 1000 - time.perf_counter()

    def _expire(self) -> None:
        message = f"There was no answer within timeout_ms ({self.timeout_ms:g})."
        self._fail(DeadlineError(f"{message} Treat it as abstain."))


def awaited(future: asyncio.Future[Rendered]) -> Callable[[Rendered], None]:
    """A `respond` for a caller that may stop waiting."""
    return lambda outcome: None if future.done() else future.set_result(outcome)
