"""Starts the workers, deals connections out to them in turn, and replaces any that dies or hangs.

Left to the kernel, a few long-lived connections often all land on one worker.
"""

import contextlib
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
from demur.pipeline.stale import LocalMemory
from demur.server.monitoring.counters import MEMORY_BYTES, Ledger
from demur.server.settings import Settings
from demur.server.shared_state import Roster
from demur.transports.processes.calls import answer_calls
from demur.transports.processes.child import Lines, run_child
from demur.transports.processes.worker import DRAIN_S, Loaded

_RESTART_PAUSE_S = 1.0
_TICK_S = 0.1
# How long a worker's event loop may stand still, before it gets no connections and is killed.
_SPARED_AFTER_S, _KILLED_AFTER_S = 0.3, 10
_LOADING_KILLED_AFTER_S = 600  # reading a large model holds the interpreter

log = logging.getLogger(__name__)


class _Slot:
    """One worker, as the supervisor sees it."""

    def __init__(self, settings: Settings, directories: list[Path]) -> None:
        context = multiprocessing.get_context("spawn")
        # Their end stays open here too, to take back the connections that it never picks up.
        self.handoff, self._their_handoff = socket.socketpair()
        self.reports, their_reports = context.Pipe(duplex=False)
        self.calls, their_calls = context.Pipe()
        lines = Lines(self._their_handoff, their_reports, their_calls)
        self.process = context.Process(target=run_child, args=(settings, directories, lines))
        with their_reports, their_calls:
            self.process.start()
        self.handoff.setblocking(False)
        self._their_handoff.setblocking(False)
        self.started = time.monotonic()
        self.loaded: Loaded | None = None
        self.silent_s = 0.0

    @property
    def alive(self) -> bool:
        return not self.reports.closed

    @property
    def hung(self) -> bool:
        return self.silent_s > (_KILLED_AFTER_S if self.loaded else _LOADING_KILLED_AFTER_S)

    def listen_for_heartbeats(self) -> None:
        """Silence is counted in ticks, so that a pause of the whole machine condemns nobody."""
        try:
            self.handoff.recv(4096)
            self.silent_s = 0
        except BlockingIOError:
            self.silent_s += _TICK_S

    def take_back(self) -> list[socket.socket]:
        """The connections that still wait for it."""
        waiting = []
        with contextlib.suppress(OSError):
            while descriptors := socket.recv_fds(self._their_handoff, 1, 1)[1]:
                waiting.append(socket.socket(fileno=descriptors[0]))
        return waiting

    def close(self) -> None:
        self.reports.close()
        self.handoff.close()
        self._their_handoff.close()


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        directories: list[Path],
        roster: Roster,
        on_loaded: Callable[[Loaded], None],
    ) -> None:
        """`on_loaded` is to tell the `roster` that the server has started."""
        self._settings, self._directories, self._on_loaded = settings, directories, on_loaded
        self._roster, self._ledger, self._recent_rows = roster, Ledger(), LocalMemory()
        self._slots: list[_Slot] = []
        self._turn = 0
        self._next_tick = 0.0
        self._stopping = False

    def work(self, listener: socket.socket) -> None:
        """Until a signal. Raises if the models can't be served."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        listener.setblocking(False)
        try:
            while not self._stopping:
                self._fill()
                self._attend(listener)
                if time.monotonic() >= self._next_tick:
                    self._next_tick = time.monotonic() + _TICK_S
                    self._tick()
        finally:
            listener.close()
            self._stop()

    @property
    def _alive(self) -> list[_Slot]:
        return [slot for slot in self._slots if slot.alive]

    def _fill(self) -> None:
        for slot in list(self._slots):
            if not slot.alive and time.monotonic() > slot.started + _RESTART_PAUSE_S:
                slot.process.kill()
                slot.process.join(_TICK_S)  # one that is stuck in a driver lingers
                self._slots.remove(slot)
        while len(self._slots) < (self._settings.workers or 1):
            slot = _Slot(self._settings, self._roster.as_served(self._directories))
            self._slots.append(slot)
            threading.Thread(
                target=self._serve_shared, args=(slot.process.pid, slot.calls), daemon=True
            ).start()

    def _serve_shared(self, pid: int, calls: Connection) -> None:
        with calls:
            with _nameless_file() as file:
                file.truncate(MEMORY_BYTES)
                self._ledger.join(pid, mmap.mmap(file.fileno(), MEMORY_BYTES))
                with contextlib.suppress(OSError):  # it has died already
                    send_handle(calls, file.fileno(), pid)
            answer_calls(calls, self._roster, self._ledger, self._recent_rows)
            self._ledger.leave(pid)

    def _attend(self, listener: socket.socket) -> None:
        alive = self._alive
        awaited: list[Connection | socket.socket] = [
            *(slot.reports for slot in alive),
            *([listener] if alive else []),
        ]
        ready = wait(awaited, max(self._next_tick - time.monotonic(), 0))
        for slot in alive:
            if slot.reports in ready:
                self._hear(slot)
        if listener in ready:
            try:
                self._deal(listener.accept()[0])
            except OSError:  # the caller left, or descriptors have run out for now
                time.sleep(0.005)

    def _tick(self) -> None:
        for slot in self._alive:
            slot.listen_for_heartbeats()
        for slot in self._alive:
            if slot.hung:
                slot.process.kill()
                hang = (
                    f"A worker hung for {slot.silent_s:.0f} seconds (process {slot.process.pid})."
                )
                self._dismiss(slot, DemurError(hang))
            elif slot not in self._fittest():
                for connection in slot.take_back():
                    self._deal(connection)

    def _hear(self, slot: _Slot) -> None:
        try:
            report = slot.reports.recv()
        except EOFError:
            report = DemurError("A worker stopped unasked. It may have run out of memory.")
        if isinstance(report, Loaded):
            slot.loaded, slot.silent_s = report, 0
            if self._roster.is_starting() and all(other.loaded for other in self._slots):
                self._on_loaded(report)
        elif not self._stopping:
            self._dismiss(slot, report)

    def _dismiss(self, slot: _Slot, why: DemurError) -> None:
        waiting = slot.take_back()
        slot.close()
        if self._roster.is_starting():
            raise why
        log.error("%s Starting another.", why)
        for connection in waiting:
            self._deal(connection)

    def _fittest(self) -> list[_Slot]:
        """At start-up the slowest worker speaks for all. Later, a warming one is spared."""
        alive, started = self._alive, not self._roster.is_starting()
        fit = [slot for slot in alive if bool(slot.loaded) == started] or alive
        return [slot for slot in fit if slot.silent_s <= _SPARED_AFTER_S] or fit

    def _deal(self, connection: socket.socket) -> None:
        with connection:
            fit = self._fittest()
            for _ in fit:
                self._turn += 1
                with contextlib.suppress(OSError):
                    handoff = fit[self._turn % len(fit)].handoff
                    socket.send_fds(handoff, [b"."], [connection.fileno()])
                    return

    def _stop(self) -> None:
        for slot in self._slots:
            slot.handoff.close()
        deadline = time.monotonic() + DRAIN_S + 1
        for slot in self._slots:
            slot.process.join(max(deadline - time.monotonic(), 0) if slot.loaded else 0)
            slot.process.kill()


def _nameless_file() -> BinaryIO:
    """On Linux it is on no disk, so it can't be full."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("demur-counters"), "r+b")
    return tempfile.TemporaryFile()
