"""Follows `demur promote`. A version takes over only once it is loaded, checked and warm."""

import asyncio
import contextlib
import errno
import logging
import os
from pathlib import Path

from demur.bundle import repository, rollout
from demur.errors import BundleError, JournalError, as_demur_error
from demur.server import notices
from demur.server.monitoring.counters import Counters
from demur.server.notices import Notice
from demur.server.registry import Registry, Served
from demur.server.shadow import Shadow

_POLL_S = 0.1
_RETRY_S = 1
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ESTALE)

log = logging.getLogger(__name__)


class Rollouts:
    def __init__(
        self, root: Path, registry: Registry, counters: Counters, shared: Path | None
    ) -> None:
        self._root, self._registry, self._counters, self._shared = root, registry, counters, shared
        self._models: dict[Path, Notice] = {}
        for name, path in registry.directories.items():
            if not registry.pinned(name):
                self._watch(path.parent)
        self._unposted = True
        self.failures: dict[str, str] = {}

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self.catch_up()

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
        if self._unposted:
            self.post()

    def post(self) -> None:
        for model, notice in self._models.items():
            served = self._registry.current.get(model.name)
            notice.version = served.ensemble.version if served else None
        self._unposted = True
        with contextlib.suppress(OSError):  # a full disk must not end the rollouts
            if self._shared:
                root = Notice(str(self._root.resolve()), os.getpid())
                notices.post(self._shared, [root, *self._models.values()])
            self._unposted = False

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
