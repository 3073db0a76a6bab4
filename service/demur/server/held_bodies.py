"""The request bodies that a worker holds, whichever transport brought them."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from demur.errors import BusyError
from demur.server.budget import UNCOUNTED_BYTES, is_fair, most_for_one

TOO_MANY = "The server is receiving too many large requests. Retry."
# Past this, a request's steps would hold up the loop, and so its neighbours' deadlines.
BULKY_BYTES = 2**18

_LARGEST_AT_ONCE = 4  # there is room for so many bodies of the largest size


@dataclass(eq=False)
class HeldBody:
    """One request's body, from its first byte until it has been answered."""

    model: str
    give_up: Callable[[], None] | None = None  # ends the upload, for as long as it is arriving
    size: int = 0
    last_heard: float = 0.0  # when its latest bytes came

    @property
    def small(self) -> bool:
        return self.size <= BULKY_BYTES


class HeldBodies:
    """Limits the bytes of all the bodies in memory. One as small as a halt's is never refused.

    Only the event loop's thread may use it.
    """

    def __init__(self, max_body_bytes: int) -> None:
        self._limit = _LARGEST_AT_ONCE * max_body_bytes
        self._total = 0
        self._bodies: set[HeldBody] = set()

    @contextlib.contextmanager
    def holding(self, model: str, give_up: Callable[[], None] | None = None) -> Iterator[HeldBody]:
        """Counts a new, empty body for as long as the block runs."""
        body = HeldBody(model, give_up)
        self._bodies.add(body)
        try:
            yield body
        finally:
            self._drop(body)

    def grow(self, body: HeldBody, size: int) -> None:
        """Counts `size` more bytes of a body, or raises BusyError.

        To make room, it gives up on the uploads that have held the most in silence.
        """
        if body not in self._bodies:
            raise BusyError(TOO_MANY)
        body.size += size
        body.last_heard = time.monotonic()
        self._total += size
        while body.size > UNCOUNTED_BYTES and self._total > most_for_one(self._limit):
            alike = [
                other
                for other in self._bodies
                if (other.model, other.small) == (body.model, body.small)
            ]
            held = sum(other.size for other in alike)
            if is_fair(self._limit, self._total, held, body.small):
                return
            over_their_share = held > most_for_one(self._limit)
            self._give_up_on_one(body, among=alike if over_their_share else self._bodies)

    def assign(self, body: HeldBody, model: str) -> None:
        """Charges a body to a model, where only the body itself says which one it is for."""
        body.model = model
        self.grow(body, 0)

    def _give_up_on_one(self, spared: HeldBody, among: list[HeldBody] | set[HeldBody]) -> None:
        arriving = [
            other
            for other in among
            if other.give_up and other.size > UNCOUNTED_BYTES and other is not spared
        ]
        if not arriving:
            raise BusyError(TOO_MANY)
        stalled = max(
            arriving, key=lambda other: other.size * (spared.last_heard - other.last_heard)
        )
        self._drop(stalled)
        assert stalled.give_up
        stalled.give_up()

    def _drop(self, body: HeldBody) -> None:
        if body in self._bodies:
            self._bodies.remove(body)
            self._total -= body.size
