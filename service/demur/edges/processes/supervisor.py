"""Starts the workers, deals connections out to them in turn, and replaces any that dies.

Left to the kernel, a few long-lived connections often all land on one worker.
"""

import contextlib
import logging
import multiprocessing
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path

from demur.edges.processes.child import run_child
from demur.edges.processes.worker import DRAIN_S, Loaded
from demur.errors import DemurError
from demur.server.settings import Settings

_RESTART_PAUSE_S = 1.0

log = logging.getLogger(__name__)


class _Slot:
    def __init__(self, settings: Settings, directories: list[Path], shared: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.handoff, theirs = socket.socketpair()
        self.reports, sender = context.Pipe(duplex=False)
        self.process = context.Process(
            target=run_child, args=(settings, directories, shared, theirs, sender)
        )
        self.process.start()
        theirs.close()
        sender.close()
        self.handoff.setblocking(False)
        self.started = time.monotonic()
        self.loaded: Loaded | None = None


class Supervisor:
    def __init__(
        self, settings: Settings, directories: list[Path], on_loaded: Callable[[Loaded], None]
    ) -> None:
        self._settings, self._directories, self._on_loaded = settings, directories, on_loaded
        self._slots: list[_Slot] = []
        self._turn = 0
        self._announced = self._stopping = False

    def work(self, listener: socket.socket, shared: Path) -> None:
        """Until a signal. Raises if the models can't be served."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        listener.setblocking(False)
        try:
            while not self._stopping:
                self._fill(shared)
                self._attend(listener)
        finally:
            listener.close()
            self._stop()

    def _fill(self, shared: Path) -> None:
        for slot in [slot for slot in self._slots if slot.reports.closed]:
            if time.monotonic() > slot.started + _RESTART_PAUSE_S:
                slot.process.kill()
                slot.process.join()
                self._slots.remove(slot)
        while len(self._slots) < (self._settings.workers or 1):
            self._slots.append(_Slot(self._settings, self._directories, shared))

    def _attend(self, listener: socket.socket) -> None:
        alive = [slot for slot in self._slots if not slot.reports.closed]
        ready = wait([*(slot.reports for slot in alive), *([listener] if alive else [])], 0.1)
        for slot in alive:
            if slot.reports in ready:
                self._hear(slot)
        if listener in ready:
            try:
                with listener.accept()[0] as connection:
                    self._deal(connection)
            except OSError:  # the caller left, or descriptors have run out for now
                time.sleep(0.005)

    def _hear(self, slot: _Slot) -> None:
        try:
            report = slot.reports.recv()
        except EOFError:
            report = DemurError("A worker stopped unasked. It may have run out of memory.")
        if isinstance(report, Loaded):
            slot.loaded = report
            if not self._announced and all(slot.loaded for slot in self._slots):
                self._announced = True
                self._on_loaded(report)
        elif not self._stopping:
            slot.reports.close()
            slot.handoff.close()
            if not self._announced:
                raise report
            log.error("%s Starting another.", report)

    def _deal(self, connection: socket.socket) -> None:
        alive = [slot for slot in self._slots if not slot.reports.closed]
        # At start-up the slowest worker speaks for all. Later, a warming one is spared.
        fit = [slot for slot in alive if bool(slot.loaded) == self._announced] or alive
        for _ in fit:
            self._turn += 1
            with contextlib.suppress(OSError):
                socket.send_fds(fit[self._turn % len(fit)].handoff, [b"."], [connection.fileno()])
                return

    def _stop(self) -> None:
        for slot in self._slots:
            slot.handoff.close()
        deadline = time.monotonic() + DRAIN_S + 1
        for slot in self._slots:
            slot.process.join(max(deadline - time.monotonic(), 0) if slot.loaded else 0)
            slot.process.kill()
