"""Lets only a few gRPC messages arrive at once, since the size of one is unknown until it has.

Until a call's message is asked for, flow control keeps all but its start with the caller.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable

from demur.errors import BusyError
from demur.server.held_bodies import BULKY_BYTES, TOO_MANY

_AT_ONCE = 3  # besides a place that is kept for callers whose last message was small
_LONGEST_S = 60
# While calls wait, the newest arrival gets only this long. Ticks let a busy loop catch up.
_TICK_S, _TICKS = 0.04, 4
_PEERS_KEPT = 4096
_HUGE_BYTES, _HUGE_BYTES_A_SECOND = 2**22, 2**27


class Intake:
    def __init__(self, queue_s: float) -> None:
        self._queue_s = queue_s
        self._free, self._kept_place = _AT_ONCE, asyncio.Lock()
        self._arriving: list[asyncio.Timeout] = []  # oldest first
        # Callers whose last message was small go first.
        self._usually_small: deque[asyncio.Future[None]] = deque()
        self._others: deque[asyncio.Future[None]] = deque()
        self._small_senders: OrderedDict[str, None] = OrderedDict()
        self._rested_at = 0.0
        self._hurrying: asyncio.Task[None] | None = None

    async def message(self, peer: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        try:
            if peer in self._small_senders and not self._kept_place.locked():
                async with self._kept_place, asyncio.timeout(_LONGEST_S):
                    message = await read()
            else:
                message = await self._in_turn(peer, read)
        except TimeoutError:
            self._small_senders.pop(peer, None)
            raise BusyError(TOO_MANY) from None
        self._note(peer, len(message))
        return message

    async def _in_turn(self, peer: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        await self._take_turn(peer)
        message = b""
        try:
            async with asyncio.timeout(_LONGEST_S) as patience:
                self._arriving.append(patience)
                try:
                    message = await read()
                finally:
                    self._arriving.remove(patience)
        finally:
            self._pass_turn_after(len(message))
        return message

    async def _take_turn(self, peer: str) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._usually_small if peer in self._small_senders else self._others).append(turn)
        self._hurrying = self._hurrying or asyncio.create_task(self._hurry())
        try:
            async with asyncio.timeout(self._queue_s):
                await turn
        except BaseException:
            if not turn.cancel() and not turn.cancelled():  # it came in the same moment
                self._pass_turn()
            raise

    def _pass_turn_after(self, size: int) -> None:
        """gRPC copies a message on the event loop, so a queue of huge ones is paced."""
        if size <= _HUGE_BYTES or not self._others:
            self._pass_turn()
            return
        loop = asyncio.get_running_loop()
        self._rested_at = max(self._rested_at, loop.time()) + size / _HUGE_BYTES_A_SECOND
        loop.call_at(self._rested_at, self._pass_turn)

    def _pass_turn(self) -> None:
        for queue in (self._usually_small, self._others):
            while queue:
                if not (turn := queue.popleft()).done():
                    turn.set_result(None)
                    return
        self._free += 1

    async def _hurry(self) -> None:
        """Slow uploads may fill all the places but one."""
        newest, ticks = None, 0
        try:
            while self._usually_small or self._others:
                await asyncio.sleep(_TICK_S)
                if len(self._arriving) < _AT_ONCE or self._arriving[-1] is not newest:
                    newest, ticks = self._arriving[-1] if self._arriving else None, 0
                ticks += 1
                if newest and ticks == _TICKS and not newest.expired():
                    newest.reschedule(0)
        finally:
            self._hurrying = None

    def _note(self, peer: str, size: int) -> None:
        self._small_senders.pop(peer, None)
        if size <= BULKY_BYTES:
            self._small_senders[peer] = None
            if len(self._small_senders) > _PEERS_KEPT:
                self._small_senders.popitem(last=False)
