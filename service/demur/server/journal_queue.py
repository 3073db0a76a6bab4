"""Decides which answers may wait for the journal, and which of them are written together."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias

import msgspec

from demur.core.answers import Answers
from demur.errors import BusyError, DemurError
from demur.journal import answers, indexing
from demur.journal.answers import Entry
from demur.journal.feedback.drifts import Seen
from demur.journal.storage.database import SLICE_ROWS
from demur.journal.versions import Version

End: TypeAlias = Callable[[Answers | DemurError], None]

# What may join the oldest answer in a group. An answer of twice as much is stored by slices.
_GROUP_ROWS = SLICE_ROWS
_GROUP_BYTES = 2**21
_MOST_SMALL_BYTES = 2**25  # for each version
_LIGHT_BYTES = 2**14
_MOST_LARGE_BYTES = 2**28  # for each worker
_BYTES_OF_A_VALUE = 300  # of context, in memory, at its longest
_BYTES_OF_A_LONE_REPLY = 500  # as a rule. To measure it would slow the commonest request.


class Weighed(msgspec.Struct, gc=False):
    """An entry, with what storing it will cost."""

    entry: Entry
    rows: int  # that it may write, over all tables
    size: int  # in bytes

    @property
    def is_large(self) -> bool:
        return self.rows > 2 * _GROUP_ROWS or self.size > 2 * _GROUP_BYTES


def weigh(version: Version, entry: Entry, most_bytes: int) -> Weighed:
    """Estimates an entry's cost, and refuses one that is too large to store."""
    row_count, stored = entry.answers.row_count, len(entry.inputs) + len(entry.signals)
    if row_count > 1:
        # A reply counts as JSON in either stored form, since that is what reading it takes.
        # Only the rows' reasons differ much in length.
        stored += row_count * len(msgspec.json.encode(entry.answers.first_prediction()))
    else:
        stored += _BYTES_OF_A_LONE_REPLY
    if stored > most_bytes:
        raise answers.too_large_to_store(most_bytes)
    size = stored + _BYTES_OF_A_VALUE * sum(map(len, entry.contexts))
    return Weighed(entry=entry, rows=indexing.rows_to_write(version, entry), size=size)


def fallen_behind() -> BusyError:
    return BusyError("The journal has more answers waiting than it can store soon. Retry.")


class Waiting(msgspec.Struct):
    """An entry in the queue. `end` is called with what may be sent."""

    weighed: Weighed
    seen: Seen
    end: End
    since: float


class SmallAnswers:
    """The small entries of one version that wait to be stored, oldest first."""

    def __init__(self, queue_s: float) -> None:
        self._queue_s = queue_s
        self._waiting: list[Waiting] = []
        self.rows = self._size = 0
        self._moved_at = 0.0  # when a group was last taken, or a first entry came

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
        self._keep(Waiting(weighed=weighed, seen=seen, end=end, since=now))

    def take_group(self) -> list[Waiting]:
        """Takes the oldest, so that none starves, and then the lightest, so lone rows never queue.

        One that is left out when it has waited too long is refused.
        """
        all_fit = self.rows <= _GROUP_ROWS and self._size <= _GROUP_BYTES
        waiting, self._waiting = self._waiting, []
        self.rows = self._size = 0
        self._moved_at = time.monotonic()
        if all_fit:
            return waiting
        group, left = waiting[:1], []
        rows = size = 0
        for queued in sorted(waiting[1:], key=_share_of_a_group):
            rows += queued.weighed.rows
            size += queued.weighed.size
            if rows <= _GROUP_ROWS and size <= _GROUP_BYTES:
                group.append(queued)
            else:
                left.append(queued)
        for queued in sorted(left, key=attrgetter("since")):
            if self._moved_at - queued.since > self._queue_s:
                queued.end(fallen_behind())
            else:
                self._keep(queued)
        return group

    def _keep(self, queued: Waiting) -> None:
        self._waiting.append(queued)
        self.rows += queued.weighed.rows
        self._size += queued.weighed.size


def _share_of_a_group(queued: Waiting) -> float:
    return max(queued.weighed.rows / _GROUP_ROWS, queued.weighed.size / _GROUP_BYTES)


@dataclass
class LargeRoom:
    """The bytes of a worker's large answers that wait or are being stored."""

    taken: int = 0

    def take(self, size: int, has_others: bool) -> None:
        """Claims room. A version that `has_others` there leaves half of it to the rest."""
        room = _MOST_LARGE_BYTES // 2 if has_others else _MOST_LARGE_BYTES
        if self.taken and self.taken + size > room:
            raise fallen_behind()
        self.taken += size

    def give_back(self, size: int) -> None:
        self.taken -= size
