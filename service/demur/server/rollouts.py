"""Follows `demur promote`. A version takes over only once it is loaded, checked and warm."""

import asyncio
import contextlib
import errno
import logging
import os
from pathlib import Path

from demur.bundle import repository, rollout
from demur.errors import BundleError, JournalError, NotReadyError, as_demur_error
from demur.server.notices import Board, Notice
from demur.server.registry import Registry
from demur.server.served import Served
from demur.server.shadow import Shadow
from demur.server.shared_state import SharedState

_POLL_S = 0.1
_RETRY_S = 1
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ESTALE)

log = logging.getLogger(__name__)


class Rollouts:
    def __init__(self, root: Path, registry: Registry, shared: SharedState) -> None:
        self._root, self._registry = root, registry
        self._counters, self._roster, self._board = shared.counters, shared.roster, Board()
        self._models: dict[Path, Notice] = {}
        for name, path in registry.directories.items():
            if not registry.pinned(name):
                self._watch(path.parent)
        self._unposted = True
        self.failures: dict[str, str] = {}

    async def follow(self) -> None:
        try:
            while True:
                await asyncio.sleep(_POLL_S)
                with contextlib.suppress(NotReadyError):  # the supervisor has gone
                    await self.catch_up()
                    self._counters.close_dropped()
        finally:
            self.withdraw()

    async def catch_up(self) -> None:
        with contextlib.suppress(OSError):
            for model in rollout.models_in(self._root):
                if repository.is_name(model.name) and model.name not in self._registry.directories:
                    self._watch(model)
        for model, notice in self._models.items():
            try:
                await self._follow(model, notice)
                self._report(model, notice.failure)
            except Exception as error:  # no fault of the version's, so it is tried again
                if not _is_shortage(error):
                    self._report(model, str(as_demur_error(error)))
                if not isinstance(error, BundleError):
                    await asyncio.sleep(_RETRY_S)
        if self._unposted or not self._board.is_posted():
            self.post()

    def post(self) -> None:
        """Tells the supervisor and `demur promote` what is served."""
        current, directories = self._registry.current, self._registry.directories
        names = [model.name for model in self._models]
        versions = {name: current[name].ensemble.version for name in names if name in current}
        self._roster.note_serving(versions)
        for model, notice in self._models.items():
            notice.version = versions.get(model.name)
        self._unposted = True
        with contextlib.suppress(OSError):  # a full disk must not end the rollouts
            self._board.hold([directories[name] for name in names if name in directories])
            root = Notice(str(self._root.resolve()), os.getpid())
            self._board.post([root, *self._models.values()])
            self._unposted = False

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            self._board.withdraw()

    def _watch(self, model: Path) -> None:
        self._models.setdefault(model, Notice(str(model.resolve()), os.getpid()))

    async def _follow(self, model: Path, notice: Notice) -> None:
        wanted = rollout.read(model)
        if wanted is None or wanted.request == notice.request:
            return
        failure = None
        try:
            await self._apply(model, wanted, notice)
        except Exception as error:
            if isinstance(error, JournalError) or _is_shortage(error):
                raise
            failure = str(as_demur_error(error))
        notice.request, notice.failure, self._unposted = wanted.request, failure, True

    async def _apply(self, model: Path, wanted: rollout.Rollout, notice: Notice) -> None:
        registry = self._registry
        notice.stopped_before = await _stopped(registry.current.get(model.name))
        live = await registry.promote(repository.promoted_version(model, wanted))
        shadow = None
        if wanted.shadow:
            candidate = await registry.open_ensemble(model / str(wanted.shadow))
            shadow = Shadow(live.ensemble, candidate, self._counters)
        live.set_shadow(shadow)
        if live.journal:
            await live.journal.note_rollout(wanted)
        notice.stopped_after = await _stopped(live)

    def _report(self, model: Path, failure: str | None) -> None:
        if failure is None:
            self.failures.pop(model.name, None)
        elif self.failures.get(model.name) != failure:
            log.error("The promotion of %s failed. %s", model.name, failure)
            self.failures[model.name] = failure


async def _stopped(served: Served | None) -> bool:
    return bool(served and served.journal and await served.journal.stopped())


def _is_shortage(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__cause__
    return isinstance(error, OSError) and error.errno in _SHORTAGES
