"""The journal under more than it can take, and beside writers that are stuck or frozen."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from demur.core.answers import new_id
from demur.errors import BusyError, JournalError, LimitError
from demur.journal import audit, halts, versions
from demur.journal.storage import postgres as storage
from demur.journal.storage import terms, write_lock
from demur.journal.storage.database import SLICE_ROWS
from demur.journal.storage.driver import driver_of
from demur.people import SERVER
from demur.server import journal_queue, recorder
from demur.server.journal_queue import LargeRoom, SmallAnswers, Weighed
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.metrics import RowMetrics
from demur.server.settings import Settings
from support.entries import entry_of
from support.journal import LocalJournal
from support.outcomes import SURE
from support.server import PATIENCE_S, until


@pytest.fixture
def journal(emptied_journal, models, monkeypatch):
    monkeypatch.setattr(recorder, "_PROBE_SECONDS", PATIENCE_S)
    url = emptied_journal()
    with LocalJournal(url) as journal:
        journal.url = url
        journal.promote(models / "sorter/2")
        yield journal


class Worker:
    """A worker's recorder, without the server around it."""

    def __init__(self, journal, **settings):
        self.ensemble = journal.ensemble
        self.recorder = recorder.Recorder(Settings(None, journal=journal.url, **settings))
        metrics = RowMetrics(Counters.alone(), self.ensemble, counts_decisions=False)
        self.way_in = recorder.VersionRecorder(
            self.recorder, self.ensemble, journal.version, metrics
        )

    def ask(self, rows=1, keys=0):
        """A future of the reply, or of the error."""
        table = np.array([SURE] * rows)
        contexts = [{f"key {key}": key for key in range(keys)}] * rows if keys else ()
        batch = self.ensemble.input.from_flat(table, contexts)
        gated = self.ensemble.predict(batch, with_gate_decisions=True)
        gated.id = new_id()
        end = asyncio.Future()
        weighed = self.way_in.entry_of(batch, gated, (), silent=False, may_be_retry=True)
        self.way_in.record(weighed, (np.empty((0, 0)), batch), end.set_result)
        return end

    def run(self, story):
        with contextlib.closing(self.recorder.database):
            asyncio.run(asyncio.wait_for(story(), PATIENCE_S))


@contextlib.contextmanager
def writers_held_up(journal):
    with journal.database.transaction() as connection:
        versions.lock(connection, journal.version.key)
        yield


def test_a_lone_row_a_halt_and_a_probe_pass_a_large_request_that_stands_still(journal):
    worker = Worker(journal, max_queue_ms=100)
    may_go_on = threading.Event()

    def stand_still(_):
        may_go_on.wait(PATIENCE_S)

    async def story():
        journal_recorder = worker.recorder
        held = [
            journal_recorder.write_aside(stand_still),
            *(journal_recorder.run(stand_still) for _ in range(8)),
        ]
        held = list(map(asyncio.ensure_future, held))
        await asyncio.sleep(0)
        large = [worker.ask(rows=400, keys=16) for _ in range(3)]
        assert isinstance(await large.pop(), BusyError), "only two may be under way"
        assert (await worker.ask()).predictions[0].decision == "trade"
        await journal_recorder.halt_or_resume(halts.halt, "sorter", {}, SERVER, "now")
        await journal_recorder.probe()
        may_go_on.set()
        for reply in await asyncio.gather(*large):
            assert {prediction.decision for prediction in reply.predictions} == {"abstain"}
        await asyncio.gather(*held)
        assert journal_recorder.healthy and journal_recorder.large_room.taken == 0

    worker.run(story)


def test_work_that_gets_no_thread_is_busy_and_a_write_that_is_stuck_is_not_ready(
    journal, monkeypatch
):
    worker = Worker(journal)
    may_go_on = threading.Event()

    async def story():
        journal_recorder = worker.recorder
        began = threading.Event()
        monkeypatch.setattr(recorder, "_WRITE_SECONDS", 0.5)
        stuck = asyncio.ensure_future(
            journal_recorder.write_aside(lambda _: (began.set(), may_go_on.wait()))
        )
        await asyncio.sleep(0)
        began.wait(PATIENCE_S)
        assert (await worker.ask(rows=400, keys=16)).code == "busy"
        assert journal_recorder.healthy
        with pytest.raises(JournalError):
            await stuck
        with pytest.raises(JournalError, match="has taken over"):
            await journal_recorder.probe()
        may_go_on.set()
        monkeypatch.setattr(recorder, "_WRITE_SECONDS", PATIENCE_S)
        await journal_recorder.write_aside(lambda _: None)
        await journal_recorder.probe()

    try:
        worker.run(story)
    finally:
        may_go_on.set()


def test_an_idle_worker_is_not_ready_while_it_could_read_and_not_write(journal, monkeypatch):
    worker = Worker(journal)

    async def story():
        monkeypatch.setattr(recorder, "_PROBE_SECONDS", 0.2)
        with writers_held_up(journal), pytest.raises(JournalError):
            await worker.recorder.probe()
        monkeypatch.setattr(recorder, "_PROBE_SECONDS", PATIENCE_S)
        await worker.recorder.probe()

    monkeypatch.setattr(storage, "_SUSPECT_SECONDS", PATIENCE_S)
    worker.run(story)


def test_each_model_has_one_long_turn_and_some_threads_stay_free(journal, monkeypatch):
    worker = Worker(journal)
    monkeypatch.setattr(recorder, "_WORK_SECONDS", 0.05)

    async def is_refused(model):
        with contextlib.suppress(BusyError):
            async with worker.recorder.long_turn(model):
                return False
        return True

    async def story():
        async with worker.recorder.long_turn("first"):
            assert await is_refused("first")
            async with worker.recorder.long_turn("second"):
                assert await is_refused("third")
            assert not await is_refused("third")
        assert not await is_refused("first")

    worker.run(story)


def light(rows=1, size=100):
    return Weighed(None, rows, size)


def test_a_group_is_bounded_and_takes_the_oldest_and_then_the_lightest():
    waiting = SmallAnswers(PATIENCE_S)
    for rows in (4000, 2000, 1900, 1, 3000, 2):
        waiting.add(light(rows), None, None)
    groups = [[one.weighed.rows for one in waiting.take_group()] for _ in range(3)]
    assert groups == [[4000, 1, 2, 1900], [2000], [3000]]
    assert not waiting


def test_the_queue_is_bounded_in_time(monkeypatch):
    waiting = SmallAnswers(2)
    refused = []
    now = 0
    monkeypatch.setattr(journal_queue, "time", SimpleNamespace(monotonic=lambda: now))
    for rows in (SLICE_ROWS, SLICE_ROWS, SLICE_ROWS, 1):
        waiting.add(light(rows), None, refused.append)
    now = 3
    with pytest.raises(BusyError):
        waiting.add(light(), None, None)
    assert [one.weighed.rows for one in waiting.take_group()] == [SLICE_ROWS, 1]
    assert [error.code for error in refused] == ["busy"] * 2
    assert not waiting


def test_the_queue_is_bounded_in_bytes_and_keeps_room_for_others():
    waiting = SmallAnswers(PATIENCE_S)
    room = LargeRoom()
    megabyte = 2**20
    for _ in range(30):
        waiting.add(light(size=megabyte), None, None)
    with pytest.raises(BusyError):
        waiting.add(light(size=megabyte), None, None)
    waiting.add(light(), None, None)

    room.take(100 * megabyte, has_others=False)
    with pytest.raises(BusyError):
        room.take(100 * megabyte, has_others=True)
    room.take(100 * megabyte, has_others=False)
    with pytest.raises(BusyError):
        room.take(100 * megabyte, has_others=False)


def test_a_reply_counts_towards_what_can_be_stored(journal):
    rows = np.array([SURE] * 100)
    answer = entry_of(journal.ensemble, rows)
    answer.inputs = b"[]"
    with pytest.raises(LimitError, match="in parts"):
        journal_queue.weigh(journal.version, answer, most_bytes=10_000)


def test_a_waiting_halt_takes_sqlites_lock_ahead_of_a_slice(models, tmp_path, monkeypatch):
    def pause(seconds):
        """Time passes for the slice only once the halt has had as many tries as would fit."""
        with clock:
            if threading.current_thread() is threading.main_thread():
                goal = len(tries) + seconds // tries[-1]
                clock.wait_for(lambda: len(tries) >= goal or halting.done(), PATIENCE_S)
            else:
                tries.append(seconds)
                clock.notify()
        time.sleep(0.001)

    def wake(_):
        with clock:
            clock.notify()

    clock = threading.Condition()
    tries = []
    with LocalJournal(f"sqlite:///{tmp_path}/j.db") as journal, ThreadPoolExecutor(1) as pool:
        journal.promote(models / "sorter/2")
        monkeypatch.setattr(write_lock, "time", SimpleNamespace(sleep=pause, monotonic=lambda: 0))
        with writers_held_up(journal):
            halting = pool.submit(halts.halt, journal.database, "sorter", {}, SERVER, "now")
            halting.add_done_callback(wake)
            until(lambda: tries)
        with journal.database.slice() as connection:
            assert halts.standing(connection, "sorter")


def test_a_halt_that_cannot_have_the_lock_fails(models, tmp_path, monkeypatch):
    with LocalJournal(f"sqlite:///{tmp_path}/j.db") as journal:
        journal.promote(models / "sorter/2")
        monkeypatch.setattr(write_lock, "LOCK_SECONDS", 0.05)
        for change in (halts.halt, halts.resume):
            with writers_held_up(journal), pytest.raises(JournalError, match="kept it locked"):
                change(journal.database, "sorter", {}, SERVER, "now")


def test_rows_are_not_compared_with_each_halt(journal):
    class Counted(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return int(self) == other

    comparisons = []
    count = 300
    manifest = journal.version.manifest
    fitted = manifest.calibration.model_copy(update={"time_column": "date"})
    version = replace(journal.version, manifest=manifest.model_copy(update={"calibration": fitted}))
    date = terms.of_pair("sorter", "date", "2024-03-04")
    symbols = [
        Counted(terms.of_pair("sorter", "symbol", 2 + 2 * number)) for number in range(count)
    ]
    halted = {("date", "symbol"): frozenset((date, symbol) for symbol in symbols)}
    undated = [{"symbol": 2 + row} for row in range(count)]
    assert halts.rows_under(halted, version, undated, count) == set(range(0, count, 2))
    assert len(comparisons) <= count


@pytest.fixture
def replicas(postgres, models, monkeypatch):
    monkeypatch.setattr(storage, "_SUSPECT_SECONDS", 0)
    url = postgres.new_database()
    with LocalJournal(url) as first, LocalJournal(url) as second:
        for replica in (first, second):
            replica.promote(models / "sorter/2")
        yield first, second


@pytest.mark.parametrize("in_a_statement", [False, True])
def test_a_frozen_replica_loses_its_locks_and_commits_nothing(
    replicas, in_a_statement, monkeypatch
):
    monkeypatch.setattr(storage, "_SILENT_SECONDS", 0.1)
    frozen, healthy = replicas
    with pytest.raises(JournalError), frozen.database.transaction() as connection:
        versions.lock(connection, frozen.version.key, rows=100)
        audit.take_turn(frozen.database, connection)
        with contextlib.ExitStack() as stack:
            if in_a_statement:  # where PostgreSQL's own timeout stands still
                stack.enter_context(driver_of(connection).pipeline())
                driver_of(connection).execute("SELECT 1").fetchall()
                assert healthy.ask(np.array([SURE]), ()).predictions
            else:
                halts.halt(healthy.database, "sorter", {}, SERVER, "now")
    with healthy.database.transaction() as connection:
        assert connection.exec_driver_sql('SELECT "rows" FROM versions').scalar() == in_a_statement


def test_a_replica_that_is_slow_or_in_nobodys_way_keeps_its_transaction(replicas):
    slow, waiting = replicas
    with ThreadPoolExecutor(1) as pool, slow.database.transaction() as idle:
        with slow.database.transaction() as connection:
            versions.lock(connection, slow.version.key)
            asked = pool.submit(waiting.ask, np.array([SURE]), ())
            connection.exec_driver_sql("SELECT pg_sleep(2.6)")
        assert asked.result().predictions
        assert idle.exec_driver_sql("SELECT 1").scalar()
