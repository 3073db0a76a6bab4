"""Decides which answers may wait for the journal, and which of them are written together."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias

import msgspec

from demur.core.replies import Reply
from demur.errors import BusyError, DemurError
from demur.journal import answers, indexing
from demur.journal.answers import Answer
from demur.journal.feedback.drifts import Seen
from demur.journal.storage.database import SLICE_ROWS
from demur.journal.versions import Version

End: TypeAlias = Callable[[Reply | DemurError], None]

# What may join the oldest answer in a group. An answer of twice as much is stored by slices.
_GROUP_ROWS, _GROUP_BYTES = SLICE_ROWS, 2**21
_MOST_SMALL_BYTES = 2**25  # for each version
_LIGHT_BYTES = 2**14
_MOST_LARGE_BYTES = 2**28  # for each worker
_BYTES_OF_A_VALUE = 300  # of context, in memory, at its longest
_BYTES_OF_A_LONE_REPLY = 500  # as a rule. To measure it would slow the commonest request.


class Weighed(msgspec.Struct, gc=False):
    answer: Answer
    rows: int  # that it may write, over all tables
    size: int  # in bytes

    @property
    def is_large(self) -> bool:
        return self.rows > 2 * _GROUP_ROWS or self.size > 2 * _GROUP_BYTES


def weigh(version: Version, answer: Answer, most_bytes: int) -> Weighed:
    predictions, stored = answer.reply.predictions, len(answer.inputs)
    if len(predictions) > 1:
        # Only their reasons differ much in length.
        stored += len(predictions) * len(msgspec.json.encode(predictions[0]))
    else:
        stored += _BYTES_OF_A_LONE_REPLY
    if stored > most_bytes:
        raise answers.too_large_to_store(most_bytes)
    size = stored + _BYTES_OF_A_VALUE * sum(map(len, answer.contexts))
    return Weighed(answer, indexing.rows_to_write(version, answer), size)


def fallen_behind() -> BusyError:
    return BusyError("The journal has more answers waiting than it can store soon. Retry.")


class Waiting(msgspec.Struct):
    weighed: Weighed
    seen: Seen
    end: End
    since: float


class SmallAnswers:
    """One version's, in the order in which they came."""

    def __init__(self, queue_s: float) -> None:
        self._queue_s = queue_s
        self._waiting: list[Waiting] = []
        self.rows = self._size = 0
        self._moved_at = 0.0  # when a group was last taken, or a first answer came

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, weighed: Weighed, seen: Seen, end: End) -> None:
        now = time.monotonic()
        if not self._waiting:
            self._moved_at = now
        elif now - self._moved_at > self._queue_s:
            raise fallen_behind()
        # The last of the room is kept for the light ones.
        room = _MOST_SMALL_BYTES - (_GROUP_BYTES if weighed.size > _LIGHT_BYTES else 0)
        if self._size + weighed.size > room:
            raise fallen_behind()
        self._keep(Waiting(weighed, seen, end, now))

    def take_group(self) -> list[Waiting]:
        """The oldest, so that none starves, and then the lightest, so that lone rows never queue.

        One that is left out when it has waited too long is refused.
        """
        waiting, all_fit = self._waiting, self.rows <= _GROUP_ROWS and self._size <= _GROUP_BYTES
        self._waiting, self.rows, self._size = [], 0, 0
        self._moved_at = time.monotonic()
        if all_fit:
            return waiting
        group, left, rows, size = waiting[:1], [], 0, 0
        for one in sorted(waiting[1:], key=_share_of_a_group):
            rows, size = rows + one.weighed.rows, size + one.weighed.size
            if rows <= _GROUP_ROWS and size <= _GROUP_BYTES:
                group.append(one)
            else:
                left.append(one)
        for one in sorted(left, key=attrgetter("since")):
            if self._moved_at - one.since > self._queue_s:
                one.end(fallen_behind())
            else:
                self._keep(one)
        return group

    def _keep(self, one: Waiting) -> None:
        self._waiting.append(one)
        self.rows += one.weighed.rows
        self._size += one.weighed.size


def _share_of_a_group(one: Waiting) -> float:
    return max(one.weighed.rows / _GROUP_ROWS, one.weighed.size / _GROUP_BYTES)


@dataclass
class LargeRoom:
    """The bytes of a worker's large answers that wait or are being stored."""

    taken: int = 0

    def take(self, size: int, has_others: bool) -> None:
        """A version that `has_others` there leaves half of the room to the rest."""
        room = _MOST_LARGE_BYTES // 2 if has_others else _MOST_LARGE_BYTES
        if self.taken and self.taken + size > room:
            raise fallen_behind()
        self.taken += size

    def give_back(self, size: int) -> None:
        self.taken -= size
