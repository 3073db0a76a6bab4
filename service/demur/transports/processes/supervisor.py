"""Starts the workers, deals connections out to them in turn, and replaces any that dies or hangs.

Left to the kernel, a few long-lived connections often all land on one worker.
"""

import contextlib
import ctypes
import logging
import mmap
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import BinaryIO

from demur.errors import DemurError
from demur.pipeline.stale import RecentRows
from demur.server.monitoring.counters import MEMORY_BYTES, Ledger
from demur.server.settings import Settings
from demur.server.shared_state import Roster
from demur.transports.processes.child import Channels, run_child
from demur.transports.processes.rpc import answer_calls
from demur.transports.processes.worker import DRAIN_S, LoadReport

_RESTART_PAUSE_S = 1.0
_TICK_S = 0.1
# How long a worker's event loop may stand still, before it gets no connections, and then before
# it is killed.
_SPARED_AFTER_S = 0.3
_KILLED_AFTER_S = 10
_LOADING_KILLED_AFTER_S = 600  # reading a large model holds the interpreter
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

log = logging.getLogger(__name__)


class _WorkerProcess:
    """One worker, as the supervisor sees it."""

    def __init__(self, settings: Settings, directories: list[Path]) -> None:
        context = multiprocessing.get_context("spawn")
        # The worker's end stays open here too, to take back connections that it never picks up.
        self.handoff, self._worker_handoff = socket.socketpair()
        self.reports, worker_reports = context.Pipe(duplex=False)
        self.calls, worker_calls = context.Pipe()
        channels = Channels(
            handoff=self._worker_handoff, reports=worker_reports, calls=worker_calls
        )
        self.process = context.Process(target=run_child, args=(settings, directories, channels))
        with worker_reports, worker_calls:
            self.process.start()
        self.handoff.setblocking(False)
        self._worker_handoff.setblocking(False)
        self.started = time.monotonic()
        self.loaded: LoadReport | None = None
        self.silent_s = 0.0

    @property
    def alive(self) -> bool:
        return not self.reports.closed

    @property
    def hung(self) -> bool:
        return self.silent_s > (_KILLED_AFTER_S if self.loaded else _LOADING_KILLED_AFTER_S)

    def listen_for_heartbeats(self) -> None:
        """Notes a heartbeat, or one more tick of silence.

        Silence is counted in ticks, so that a pause of the whole machine condemns nobody.
        """
        try:
            self.handoff.recv(4096)
            self.silent_s = 0
        except BlockingIOError:
            self.silent_s += _TICK_S

    def take_back(self) -> list[socket.socket]:
        """Returns the connections that the worker was dealt, and hasn't picked up."""
        waiting = []
        with contextlib.suppress(OSError):
            while descriptors := socket.recv_fds(self._worker_handoff, 1, 1)[1]:
                waiting.append(socket.socket(fileno=descriptors[0]))
        return waiting

    def close(self) -> None:
        self.reports.close()
        self.handoff.close()
        self._worker_handoff.close()


class Supervisor:
    """Keeps a server's workers running, and holds the state that they share.

    `on_loaded` is called once the first workers have all loaded. It must tell the `roster` that the
    server has started.
    """

    def __init__(
        self,
        settings: Settings,
        directories: list[Path],
        roster: Roster,
        on_loaded: Callable[[LoadReport], None],
    ) -> None:
        self._settings = settings
        self._directories = directories
        self._on_loaded = on_loaded
        self._roster = roster
        self._ledger = Ledger()
        self._recent_rows = RecentRows()
        self._workers: list[_WorkerProcess] = []
        self._turn = 0
        self._next_tick = 0.0
        self._stopping = False

    def work(self, listener: socket.socket) -> None:
        """Supervises until a signal comes. Raises if the models can't be served."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        listener.setblocking(False)
        try:
            while not self._stopping:
                self._replace_dead_workers()
                self._wait_for_events(listener)
                if time.monotonic() >= self._next_tick:
                    self._next_tick = time.monotonic() + _TICK_S
                    self._tick()
        finally:
            listener.close()
            self._stop()

    def _on_signal(self, *_: object) -> None:
        self._stopping = True

    @property
    def _alive(self) -> list[_WorkerProcess]:
        return [worker for worker in self._workers if worker.alive]

    def _replace_dead_workers(self) -> None:
        for worker in list(self._workers):
            if not worker.alive and time.monotonic() > worker.started + _RESTART_PAUSE_S:
                worker.process.kill()
                worker.process.join(_TICK_S)  # one that is stuck in a driver lingers
                self._workers.remove(worker)
        while len(self._workers) < (self._settings.workers or 1):
            worker = _WorkerProcess(self._settings, self._roster.as_served(self._directories))
            self._workers.append(worker)
            threading.Thread(
                target=self._serve_shared_state,
                args=(worker.process.pid, worker.calls),
                daemon=True,
            ).start()

    def _serve_shared_state(self, pid: int, calls: Connection) -> None:
        """Gives a worker the memory for its counters, and answers its calls until it has gone."""
        with calls:
            with _nameless_file() as file:
                file.truncate(MEMORY_BYTES)
                self._ledger.join(pid, mmap.mmap(file.fileno(), MEMORY_BYTES))
                with contextlib.suppress(OSError):  # it has died already
                    send_handle(calls, file.fileno(), pid)
            answer_calls(calls, self._roster, self._ledger, self._recent_rows)
            self._ledger.leave(pid)

    def _wait_for_events(self, listener: socket.socket) -> None:
        """Waits until the next tick for a worker's report or a new connection, and handles it."""
        alive = self._alive
        awaited: list[Connection | socket.socket] = [worker.reports for worker in alive]
        if alive:
            awaited.append(listener)
        ready = wait(awaited, max(self._next_tick - time.monotonic(), 0))
        for worker in alive:
            if worker.reports in ready:
                self._read_report(worker)
        if listener in ready:
            try:
                self._deal(listener.accept()[0])
            except OSError:  # the caller left, or descriptors have run out for now
                time.sleep(0.005)

    def _tick(self) -> None:
        """Kills the workers that have hung, and moves waiting connections off slow ones."""
        for worker in self._alive:
            worker.listen_for_heartbeats()
        for worker in self._alive:
            if worker.hung:
                worker.process.kill()
                pid = worker.process.pid
                hang = f"A worker hung for {worker.silent_s:.0f} seconds (process {pid})."
                self._dismiss(worker, DemurError(hang))
            elif worker not in self._fittest():
                for connection in worker.take_back():
                    self._deal(connection)

    def _read_report(self, worker: _WorkerProcess) -> None:
        try:
            report = worker.reports.recv()
        except EOFError:
            report = DemurError("A worker stopped unasked. It may have run out of memory.")
        if isinstance(report, LoadReport):
            worker.loaded = report
            worker.silent_s = 0
            if self._roster.is_starting() and all(other.loaded for other in self._workers):
                self._on_loaded(report)
        elif not self._stopping:
            self._dismiss(worker, report)

    def _dismiss(self, worker: _WorkerProcess, why: DemurError) -> None:
        """Gives up on a worker. During start-up, that stops the whole server."""
        waiting = worker.take_back()
        worker.close()
        if self._roster.is_starting():
            raise why
        log.error("%s Starting another.", why)
        for connection in waiting:
            self._deal(connection)

    def _fittest(self) -> list[_WorkerProcess]:
        """Returns the workers that should get new connections.

        At start-up those are the ones still loading, so that the slowest speaks for all. Later, a
        worker that is loading or silent is spared, unless all are.
        """
        alive = self._alive
        started = not self._roster.is_starting()
        candidates = [worker for worker in alive if bool(worker.loaded) == started]
        if not candidates:
            candidates = alive
        responsive = [worker for worker in candidates if worker.silent_s <= _SPARED_AFTER_S]
        return responsive or candidates

    def _deal(self, connection: socket.socket) -> None:
        """Passes a connection to the next fit worker that can take it."""
        with connection:
            fit = self._fittest()
            for _ in fit:
                self._turn += 1
                with contextlib.suppress(OSError):
                    handoff = fit[self._turn % len(fit)].handoff
                    socket.send_fds(handoff, [b"."], [connection.fileno()])
                    return

    def _stop(self) -> None:
        """Tells the workers to stop, lets those that have loaded drain, and kills what is left."""
        for worker in self._workers:
            worker.handoff.close()
        deadline = time.monotonic() + DRAIN_S + 1
        for worker in self._workers:
            worker.process.join(max(deadline - time.monotonic(), 0) if worker.loaded else 0)
            worker.process.kill()


def _nameless_file() -> BinaryIO:
    """Opens a file to share as memory. On Linux it is on no disk, so it can't be full."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # From the C library, since conda's builds of Python lack os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"demur-counters", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "r+b")
