"""Lets only a few gRPC messages arrive at once, since the size of one is unknown until it has.

Until a call's message is asked for, flow control keeps all but its start with the caller.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable

from demur.errors import BusyError
from demur.server.held_bodies import BULKY_BYTES, TOO_MANY

_AT_ONCE = 3  # besides a place that is kept for callers whose last message was small
_LONGEST_S = 60  # for one message to arrive
# While calls wait, the newest arrival gets only this long. Ticks let a busy loop catch up.
_TICK_S = 0.04
_TICKS = 4
_PEERS_KEPT = 4096
_HUGE_BYTES = 2**22
_HUGE_BYTES_A_SECOND = 2**27


class Intake:
    """Gives calls their turns to send a message. A call that waits past `queue_s` is refused."""

    def __init__(self, queue_s: float) -> None:
        self._queue_s = queue_s
        self._free_places = _AT_ONCE
        self._kept_place = asyncio.Lock()
        self._arriving: list[asyncio.Timeout] = []  # oldest first
        # Callers whose last message was small go first.
        self._usually_small: deque[asyncio.Future[None]] = deque()
        self._others: deque[asyncio.Future[None]] = deque()
        self._small_senders: OrderedDict[str, None] = OrderedDict()
        self._rested_at = 0.0  # when the pause after the latest huge message ends
        self._hurrying: asyncio.Task[None] | None = None

    async def message(self, peer: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """Reads a call's message, once it is that call's turn."""
        try:
            if peer in self._small_senders and not self._kept_place.locked():
                async with self._kept_place, asyncio.timeout(_LONGEST_S):
                    message = await read()
            else:
                message = await self._read_in_turn(peer, read)
        except TimeoutError:
            self._small_senders.pop(peer, None)
            raise BusyError(TOO_MANY) from None
        self._remember_size(peer, len(message))
        return message

    async def _read_in_turn(self, peer: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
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
        if self._free_places:
            self._free_places -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        queue = self._usually_small if peer in self._small_senders else self._others
        queue.append(turn)
        if self._hurrying is None:
            self._hurrying = asyncio.create_task(self._hurry())
        try:
            async with asyncio.timeout(self._queue_s):
                await turn
        except BaseException:
            turn.cancel()
            if not turn.cancelled():  # the turn came in the same moment
                self._pass_turn()
            raise

    def _pass_turn_after(self, size: int) -> None:
        """Passes the turn on, after a pause if the message was huge and others wait.

        gRPC copies a message on the event loop, so a queue of huge ones must be paced.
        """
        if size <= _HUGE_BYTES or not self._others:
            self._pass_turn()
            return
        loop = asyncio.get_running_loop()
        self._rested_at = max(self._rested_at, loop.time()) + size / _HUGE_BYTES_A_SECOND
        loop.call_at(self._rested_at, self._pass_turn)

    def _pass_turn(self) -> None:
        for queue in (self._usually_small, self._others):
            while queue:
                turn = queue.popleft()
                if not turn.done():
                    turn.set_result(None)
                    return
        self._free_places += 1

    async def _hurry(self) -> None:
        """Cuts off the newest upload if it is slow while calls wait.

        That way, slow uploads may fill all the places but one.
        """
        newest = None
        ticks = 0
        try:
            while self._usually_small or self._others:
                await asyncio.sleep(_TICK_S)
                if len(self._arriving) < _AT_ONCE or self._arriving[-1] is not newest:
                    newest = self._arriving[-1] if self._arriving else None
                    ticks = 0
                ticks += 1
                if newest and ticks == _TICKS and not newest.expired():
                    newest.reschedule(0)
        finally:
            self._hurrying = None

    def _remember_size(self, peer: str, size: int) -> None:
        self._small_senders.pop(peer, None)
        if size <= BULKY_BYTES:
            self._small_senders[peer] = None
            if len(self._small_senders) > _PEERS_KEPT:
                self._small_senders.popitem(last=False)
