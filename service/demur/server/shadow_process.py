"""The process that runs a shadow on what the journal has stored. `StoredShadow` starts it.

It reads its job as one line from standard input, and ends when that closes. For each slice that it
stores, it writes a line of `DecisionPairs` to standard output.
"""

import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import sqlalchemy as sa

from demur.engine.choices import EngineOptions, Provider
from demur.errors import JournalError, as_demur_error
from demur.journal import limits, versions
from demur.journal.shadows import challenges, reports
from demur.journal.shadows.answering import ShadowAnswerer
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.second_opinion import decision_pairs
from demur.server.monitoring.logs import configure_logs

_GATHER_S = 1.0
_RETRY_S = 5.0
# Each rest is so many times as long as the work before it.
_REST_AFTER_COMPUTING = 4  # since idle time counts towards a container's quota too
_REST_AFTER_WRITING = 200  # while live answers come, which wait for SQLite's one writer
_REST_AFTER_COMPARING = 20

log = logging.getLogger("demur")


class ShadowJob(msgspec.Struct):
    """What the process is told. The journal's URL may hold a password, so it is no argument."""

    journal: str
    journal_identity: tuple[int, int] | None
    challenge: int
    directory: str
    json_logs: bool


class _Follower:
    """Answers and compares on spare time, and writes at the usual priority.

    A thread that held the journal's lock on spare time would keep live answers waiting.
    """

    def __init__(self, job: ShadowJob) -> None:
        self._key = job.challenge
        self._database = Database(job.journal, job.journal_identity)
        self._spare_time = ThreadPoolExecutor(1, initializer=_give_way_to_all)
        on_one_core = EngineOptions(Provider.CPU, threads=1)
        ensemble = self._spare_time.submit(Ensemble, Path(job.directory), on_one_core).result()
        self._answerer = ShadowAnswerer(self._database, self._key, ensemble)
        with self._database.transaction() as connection:
            live_key = challenges.at(connection, self._key).live_key
            self._live = versions.version_at(connection, live_key)
        self._compared_on: object = None
        self._next_comparison = 0.0

    def follow(self) -> None:
        while True:
            try:
                began = time.process_time()
                rest_s = self._answer_a_slice()
                self._compare_if_due()
                time.sleep(max(rest_s, _REST_AFTER_COMPUTING * (time.process_time() - began)))
            except JournalError:  # which the workers report
                time.sleep(_RETRY_S)

    def _answer_a_slice(self) -> float:
        """Returns the seconds to rest."""
        answered = self._spare_time.submit(self._answerer.next_slice).result()
        if answered is None:
            return _GATHER_S
        pairs = self._spare_time.submit(
            decision_pairs, self._live.rule, answered.live, answered.shadow
        ).result()
        locked_s = self._answerer.store(answered)
        if locked_s is None:
            return _GATHER_S
        os.write(sys.stdout.fileno(), msgspec.json.encode(pairs) + b"\n")
        with self._database.transaction() as connection:
            is_quiet = challenges.at(connection, self._key).rows == answered.challenge.rows
        return 0.0 if is_quiet else max(_GATHER_S, _REST_AFTER_WRITING * locked_s)

    def _compare_if_due(self) -> None:
        if time.monotonic() < self._next_comparison:
            return
        with self._database.transaction() as connection:
            challenge = challenges.at(connection, self._key)
            news = _news(connection, challenge)
        if news == self._compared_on:
            return
        began = time.process_time()
        compared = self._spare_time.submit(reports.worked_out, self._database, challenge).result()
        rest_s = max(_GATHER_S, _REST_AFTER_COMPARING * (time.process_time() - began))
        challenges.save_comparison(self._database, self._key, compared)
        self._compared_on = news
        self._next_comparison = time.monotonic() + rest_s


def _news(connection: sa.Connection, challenge: challenges.Challenge) -> object:
    """Returns something that changes whenever the comparison may have."""
    outcomes = sql_tables.outcomes
    last_judged = sa.select(sa.func.max(outcomes.c.answer))
    queries = (
        sa.select(sql_tables.versions.c.outcomes).filter_by(key=challenge.live_key),
        sa.select(sa.func.max(sql_tables.amendments.c.key)),
        last_judged.where(outcomes.c.answer <= challenge.done_to),
    )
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
