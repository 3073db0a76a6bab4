"""The process that runs a shadow on what the journal has stored. `StoredShadow` starts it.

It reads its job as one line from standard input, and ends when that closes. For each slice that it
stores, it writes a line of `DecisionPairs` to standard output.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from demur.engine.choices import EngineOptions, Provider
from demur.errors import JournalError, as_demur_error
from demur.journal import limits
from demur.journal.shadows import challenges, reports
from demur.journal.shadows.answering import ShadowAnswerer
from demur.journal.shadows.challenges import Challenge
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.second_opinion import decision_pairs
from demur.server.monitoring.logs import configure_logs

_POLL_S = 1.0
_RETRY_S = 5.0
# After any work it rests so many times as long, since even spare time counts towards a container's
# quota. While live answers keep coming, it stays well under the 1% that would show in their tail.
_REST = 4
_REST_WHILE_BUSY = 400

T = TypeVar("T")

log = logging.getLogger("demur")


class ShadowJob(msgspec.Struct):
    """What the process is told. The journal's URL may hold a password, so it is no argument."""

    journal: str
    journal_identity: tuple[int, int] | None
    challenge: int
    directory: str
    json_logs: bool


class _Follower:
    """Answers and compares at the lowest priority, and writes at the usual priority.

    A thread that had to give way while it held the journal's lock would keep live answers waiting.
    """

    def __init__(self, job: ShadowJob) -> None:
        self._key = job.challenge
        self._database = Database(job.journal, job.journal_identity)
        self._database.commit_lazily()  # what a crash loses is simply answered again
        self._spare_time = ThreadPoolExecutor(1, initializer=_give_way_to_all)
        on_one_core = EngineOptions(Provider.CPU, threads=1)
        ensemble = self._in_spare_time(Ensemble, Path(job.directory), on_one_core)
        self._answerer = ShadowAnswerer(self._database, self._key, ensemble)
        self._is_busy = False  # whether live answers came while the last slice was worked on
        self._compared_on: object = None
        self._next_comparison = 0.0

    def follow(self) -> None:
        while True:
            try:
                rest_s = self._answer_a_slice()
                self._compare_if_due()
            except JournalError:  # which the workers report
                rest_s = _RETRY_S
            time.sleep(rest_s)

    def _in_spare_time(self, work: Callable[..., T], *arguments: Any) -> T:
        return self._spare_time.submit(work, *arguments).result()

    def _answer_a_slice(self) -> float:
        """Returns the seconds to rest."""
        began = time.process_time()
        answered = self._in_spare_time(self._answerer.next_slice)
        if answered is None or not self._answerer.store(answered):
            self._is_busy = False
            return _POLL_S
        rule = self._answerer.live.rule
        pairs = self._in_spare_time(decision_pairs, rule, answered.live, answered.shadow)
        os.write(sys.stdout.fileno(), msgspec.json.encode(pairs) + b"\n")
        self._is_busy = self._in_spare_time(self._challenge).rows > answered.challenge.rows
        return self._rest_after(began)

    def _compare_if_due(self) -> None:
        if time.monotonic() < self._next_comparison:
            return
        challenge = self._in_spare_time(self._challenge)
        news = self._in_spare_time(self._news, challenge)
        if news == self._compared_on:
            return
        began = time.process_time()
        compared = self._in_spare_time(reports.worked_out, self._database, challenge)
        challenges.save_comparison(self._database, self._key, compared)
        self._compared_on = news
        self._next_comparison = time.monotonic() + max(_POLL_S, self._rest_after(began))

    def _rest_after(self, began: float) -> float:
        return (_REST_WHILE_BUSY if self._is_busy else _REST) * (time.process_time() - began)

    def _challenge(self) -> Challenge:
        with self._database.transaction() as connection:
            return challenges.at(connection, self._key)

    def _news(self, challenge: Challenge) -> object:
        """Returns something that changes whenever the comparison may have."""
        outcomes = sql_tables.outcomes
        last_judged = sa.select(sa.func.max(outcomes.c.answer))
        queries = (
            sa.select(sql_tables.versions.c.outcomes).filter_by(key=challenge.live_key),
            sa.select(sa.func.max(sql_tables.amendments.c.key)),
            last_judged.where(outcomes.c.answer <= challenge.done_to),
        )
        with self._database.transaction() as connection:
            largest_position = limits.standing(connection, challenge.model).position
            return [largest_position, *map(connection.scalar, queries)]


def _give_way_to_all() -> None:
    """Lets this thread run only when nothing else would. Linux alone can do that for a thread."""
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _end_with_the_worker() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=ShadowJob)
    configure_logs(job.json_logs)
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    try:
        _Follower(job).follow()
    except Exception as error:
        log.error("The shadow %s has stopped for now. %s", job.directory, as_demur_error(error))
        os._exit(1)


if __name__ == "__main__":
    main()
