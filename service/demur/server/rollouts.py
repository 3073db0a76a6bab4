"""Follows `demur promote`. A version takes over only once it is loaded, checked and warm."""

import asyncio
import contextlib
import errno
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from demur.bundle import repository, rollout
from demur.errors import BundleError, JournalError, NotReadyError, as_demur_error
from demur.pipeline.ensemble import Ensemble
from demur.server.notices import Notice, NoticeBoard
from demur.server.registry import Registry
from demur.server.served import Served
from demur.server.shadow import CountedShadow, ShadowMetrics, require_same_inputs
from demur.server.shared_state import SharedState

if TYPE_CHECKING:
    from demur.server.stored_shadow import StoredShadow

_POLL_S = 0.1
_RETRY_S = 1
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ESTALE)

log = logging.getLogger(__name__)


class Rollouts:
    """Polls each model's rollout file, switches versions, and reports how that went."""

    def __init__(self, root: Path, registry: Registry, shared: SharedState) -> None:
        self._root = root
        self._registry = registry
        self._counters = shared.counters
        self._roster = shared.roster
        self._board = NoticeBoard()
        self._notices: dict[Path, Notice] = {}  # by the directory of each model that is watched
        for name, path in registry.directories.items():
            if not registry.pinned(name):
                self._watch(path.parent)
        self._needs_posting = True
        self._stored_shadows: dict[str, StoredShadow] = {}  # by the model's name
        self.failures: dict[str, str] = {}  # why a model's last promotion failed, by its name

    async def follow(self) -> None:
        """Keeps up with promotions until it is cancelled."""
        try:
            while True:
                await asyncio.sleep(_POLL_S)
                with contextlib.suppress(NotReadyError):  # the supervisor has gone
                    await self.catch_up()
                    self._counters.close_dropped()
        finally:
            self.withdraw()

    async def catch_up(self) -> None:
        """Acts on every promotion that is new, including a new model's first."""
        with contextlib.suppress(OSError):
            for model in rollout.models_in(self._root):
                if repository.is_name(model.name) and model.name not in self._registry.directories:
                    self._watch(model)
        for model, notice in self._notices.items():
            try:
                await self._catch_up_model(model, notice)
                self._report(model, notice.failure)
            except Exception as error:  # no fault of the version's, so it is tried again
                if not _is_shortage(error):
                    self._report(model, str(as_demur_error(error)))
                if not isinstance(error, BundleError):
                    await asyncio.sleep(_RETRY_S)
        if self._needs_posting or not self._board.is_posted():
            self.post()

    def post(self) -> None:
        """Tells the supervisor and `demur promote` what is served."""
        current = self._registry.current
        directories = self._registry.directories
        names = [model.name for model in self._notices]
        versions = {name: current[name].ensemble.version for name in names if name in current}
        self._roster.note_serving(versions)
        for model, notice in self._notices.items():
            notice.version = versions.get(model.name)
            notice.silent = self._registry.is_silent(model.name)
        self._needs_posting = True
        with contextlib.suppress(OSError):  # a full disk must not end the rollouts
            self._board.hold([directories[name] for name in names if name in directories])
            root = Notice(model=str(self._root.resolve()), pid=os.getpid())
            self._board.post([root, *self._notices.values()])
            self._needs_posting = False

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            self._board.withdraw()

    def _watch(self, model: Path) -> None:
        self._notices.setdefault(model, Notice(model=str(model.resolve()), pid=os.getpid()))

    async def _catch_up_model(self, model: Path, notice: Notice) -> None:
        """Applies a new rollout. A fault of the version's goes in the notice; others are raised."""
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
        notice.request = wanted.request
        notice.failure = failure
        self._needs_posting = True

    async def _apply(self, model: Path, wanted: rollout.Rollout, notice: Notice) -> None:
        registry = self._registry
        if wanted.silent:  # at once, and whether or not its version loads
            registry.silence(model.name)
        notice.stopped_before = await _is_stopped(registry.current.get(model.name))
        live = await registry.promote(repository.promoted_version(model, wanted), wanted.silent)
        notice.has_journal = bool(live.journal)
        candidate = None
        if wanted.shadow:
            candidate = await registry.open_ensemble(model / str(wanted.shadow))
            require_same_inputs(live.ensemble.input, candidate.input)
        challenge = await live.journal.note_rollout(wanted, candidate) if live.journal else None
        self._set_shadow(live, candidate, challenge)
        notice.stopped_after = await _is_stopped(live)
        notice.held_by_limits = await live.journal.held_by_limits() if live.journal else []

    def _set_shadow(self, live: Served, candidate: Ensemble | None, challenge: int | None) -> None:
        """Ends a model's shadow, and starts the candidate's. A journal gives it a `challenge`."""
        name = live.ensemble.name
        if name in self._stored_shadows:
            self._stored_shadows.pop(name).close()
        if candidate is None:
            live.set_shadow(None)
            return
        metrics = ShadowMetrics(live.ensemble, candidate, self._counters)
        if live.journal is None:
            counted = CountedShadow(live.ensemble, candidate, metrics)
            live.set_shadow(candidate.version, counted.offer)
            return
        from demur.server.stored_shadow import StoredShadow  # SQLAlchemy is slow to import

        live.set_shadow(candidate.version)
        if challenge is not None:
            recorder = live.journal.recorder
            self._stored_shadows[name] = StoredShadow(recorder, challenge, candidate, metrics)

    def _report(self, model: Path, failure: str | None) -> None:
        """Remembers or clears a model's failure, and logs each failure once."""
        if failure is None:
            self.failures.pop(model.name, None)
        elif self.failures.get(model.name) != failure:
            log.error("The promotion of %s failed. %s", model.name, failure)
            self.failures[model.name] = failure


async def _is_stopped(served: Served | None) -> bool:
    return bool(served and served.journal and await served.journal.stopped())


def _is_shortage(error: BaseException | None) -> bool:
    """Returns whether an error comes from a passing lack of files, memory or the like."""
    while error and not isinstance(error, OSError):
        error = error.__cause__
    return isinstance(error, OSError) and error.errno in _SHORTAGES
