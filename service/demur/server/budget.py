"""The memory that a worker spends on answering requests, shared out among its models."""

import asyncio
import contextlib
import ctypes
import platform
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from demur.errors import BusyError

# Tells a waiting request its fate: None if it has its memory, or else the refusal.
Resume: TypeAlias = Callable[[BusyError | None], None]

UNCOUNTED_BYTES = 2**16  # a request this small takes no more than its connection does
_SMALL_BYTES = 2**21
_MOST_WAITING = 64  # for each account
_BUSY = "The server has no memory free for a request of this size. Retry."
_WORTH_A_TRIM_BYTES = 2**24

_malloc_trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None


def return_to_system(freed_bytes: int) -> None:
    """Hands a large amount of freed memory back, on a thread, once the caller's frames have gone.

    glibc keeps what each thread frees for that thread alone, so the peaks of a worker's threads
    would add up, though they came one after another.
    """
    if _malloc_trim and freed_bytes > _WORTH_A_TRIM_BYTES:
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.run_in_executor, None, _malloc_trim, 0)


def most_for_one(limit: int) -> int:
    """Returns how much of a limit one request, or one model's requests of a size, may hold."""
    return limit * 3 // 4


def is_fair(limit: int, total: int, held: int, small: bool) -> bool:
    """Returns whether one model's requests of one size may hold `held` bytes out of `total`.

    Some is always left for the other models, and some for small requests.
    """
    return held <= most_for_one(limit) and total <= (limit if small else limit * 15 // 16)


class _Account(NamedTuple):
    """One model's small requests, or its large ones. Each account has its own queue."""

    model: str
    small: bool


@dataclass(eq=False, slots=True)
class MemoryClaim:
    """A request's claim to some bytes. It has `resume` and `timer` only while it waits."""

    account: _Account
    size: int
    granted: bool = False
    resume: Resume | None = None
    timer: asyncio.TimerHandle | None = None


class Budget:
    """Grants claims to memory within a limit, and queues the rest for up to `queue_s`.

    Only the event loop's thread may use it.
    """

    def __init__(self, limit: int, queue_s: float) -> None:
        self._limit = limit
        self._queue_s = queue_s
        self.most = most_for_one(limit)
        self._total = 0
        self._held: Counter[_Account] = Counter()
        self._waiting: dict[_Account, deque[MemoryClaim]] = {}

    def ask(self, model: str, size: int, resume: Resume) -> MemoryClaim:
        """Claims memory. If it isn't `granted` at once, `resume` is told later how it went."""
        claim = MemoryClaim(_Account(model, small=size <= _SMALL_BYTES), size)
        if claim.account not in self._waiting and self._fits(claim):
            self._grant(claim)
            return claim
        queue = self._waiting.setdefault(claim.account, deque())
        if len(queue) >= _MOST_WAITING:
            raise BusyError(_BUSY)
        claim.resume = resume
        claim.timer = asyncio.get_running_loop().call_later(self._queue_s, self._refuse, claim)
        queue.append(claim)
        return claim

    @contextlib.asynccontextmanager
    async def claimed(self, model: str, size: int) -> AsyncIterator[None]:
        """Holds memory for work other than a prediction, up to the most that a request may."""
        turn: asyncio.Future[BusyError | None] = asyncio.Future()
        claim = self.ask(model, min(size, self.most), turn.set_result)
        try:
            if not claim.granted:
                # Shielded, since a turn may be on its way when the caller stops waiting.
                refusal = await asyncio.shield(turn)
                if refusal:
                    raise refusal
            yield
        finally:
            self.release(claim)

    def count_unsent(self, size: int) -> MemoryClaim:
        """Counts a reply that its caller has yet to take. That memory is already spent."""
        claim = MemoryClaim(_Account(model="", small=False), size)
        self._grant(claim)
        return claim

    def lower(self, claim: MemoryClaim, size: int) -> None:
        """Shrinks a granted claim to `size`, and admits the requests that then fit."""
        freed = claim.size - size
        claim.size = size
        self._total -= freed
        self._held[claim.account] -= freed
        return_to_system(freed)
        self._admit()

    def release(self, claim: MemoryClaim) -> None:
        """Gives up a claim, whether it was granted or is still waiting."""
        if claim.granted:
            self.lower(claim, 0)
        elif claim.timer:
            self._dequeue(claim)
            self._admit()

    def _fits(self, claim: MemoryClaim) -> bool:
        held = self._held[claim.account] + claim.size
        return is_fair(self._limit, self._total + claim.size, held, claim.account.small)

    def _grant(self, claim: MemoryClaim) -> None:
        claim.granted = True
        self._total += claim.size
        self._held[claim.account] += claim.size

    def _admit(self) -> None:
        """Grants the waiting claims that fit.

        Each account's claims go in order, and the account that holds the least goes first.
        """
        while self._waiting:
            fitting = [queue[0] for queue in self._waiting.values() if self._fits(queue[0])]
            if not fitting:
                return
            claim = min(fitting, key=lambda waiting: self._held[waiting.account])
            resume = self._dequeue(claim)
            self._grant(claim)
            asyncio.get_running_loop().call_soon(resume, None)

    def _refuse(self, claim: MemoryClaim) -> None:
        resume = self._dequeue(claim)
        resume(BusyError(_BUSY))
        self._admit()

    def _dequeue(self, claim: MemoryClaim) -> Resume:
        timer, resume = claim.timer, claim.resume
        assert timer and resume
        timer.cancel()
        claim.timer = claim.resume = None
        self._waiting[claim.account].remove(claim)
        if not self._waiting[claim.account]:
            del self._waiting[claim.account]
        return resume
