"""The models that a worker has loaded."""

import asyncio
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from demur.bundle import repository, rollout, store
from demur.bundle.manifest_file import read_manifest
from demur.core.confinement import Confinement
from demur.engine.engine import Opener
from demur.errors import (
    BundleError,
    BusyError,
    DemurError,
    NotFoundError,
    NotReadyError,
    listed,
    quoted,
)
from demur.pipeline.ensemble import Ensemble
from demur.server.budget import Budget
from demur.server.costs import RowCosts
from demur.server.journal_notes import JournalNotes
from demur.server.served import Served
from demur.server.settings import Settings
from demur.server.shared_state import SharedState

if TYPE_CHECKING:
    from demur.server.recorder import Recorder

_OTHER_VERSIONS = 8  # kept loaded, beside each model's current one
_OTHERS_LOADING = 2  # at once, so that a promotion always finds a thread

log = logging.getLogger(__name__)


class Registry:
    """Loads and finds versions: each model's current one, and others that callers ask for.

    `directories` are the versions to serve, chosen once so that all workers agree.
    """

    def __init__(
        self,
        directories: list[Path],
        settings: Settings,
        shared: SharedState,
        recorder: "Recorder | None",
        opener: Opener,
    ) -> None:
        self._settings = settings
        self._shared = shared
        self._recorder = recorder
        self._opener = opener
        self._journal_notes = JournalNotes(settings, recorder)
        self.budget = Budget(settings.request_memory_bytes, settings.queue_s)
        self.directories = {repository.identity(path)[0]: path for path in directories}
        self.current: dict[str, Served] = {}
        self.failures: dict[str, DemurError] = {}
        self._silent: set[str] = set()  # the names of the models in a silent trial
        self._others: dict[tuple[Path, object], asyncio.Task[Served]] = {}
        self._others_loading = asyncio.Semaphore(_OTHERS_LOADING)

    def require_ready(self) -> None:
        """Raises NotReadyError unless every model has loaded."""
        if waiting := [name for name in self.directories if name not in self.current]:
            raise self.why_not_ready(next(iter(self.failures), waiting[0]))

    async def load(self) -> None:
        """Loads every model. A damaged bundle spares the others.

        Raises if the provider fails, or if no model loads.
        """
        loaded = {}
        for name, directory in self.directories.items():
            # A worker that starts late may still be given the version of a trial that has ended.
            is_left_over = not self.pinned(name) and rollout.was_only_tried(directory)
            if is_left_over or rollout.in_silent_trial(directory):
                self.silence(name)
            try:
                if not self.pinned(name):
                    await asyncio.to_thread(repository.require_fit_to_go_live, directory)
                loaded[name] = await self.open(directory, live=True, silent=self.is_silent(name))
            except BundleError as error:
                self.failures[name] = error
        if not loaded:
            raise BundleError(" ".join(map(str, self.failures.values())))
        self.current.update(loaded)

    async def keep_journal_notes(self) -> None:
        """Keeps the notes in the folders of the models that are served, until it is cancelled."""
        await self._journal_notes.keep()

    def require_within(self, confinement: Confinement, name: str) -> None:
        """Lets a key that is confined to models name only one of them, and one that is served.

        Call it before anything looks the name up, since that would list the other models.
        """
        if not confinement.models:
            return
        if name not in confinement.own_models(self.directories):
            raise confinement.no_model(name)
        if name not in self.current:
            raise self.why_not_ready(name)

    async def find(self, name: str, version: str | None = None) -> Served:
        """Returns a model's current version, or the one that is named, loading it if need be."""
        if name not in self.directories:
            known = listed(list(self.directories))
            raise NotFoundError(f"There is no model {quoted(name)}. This server has {known}.")
        served = self.current.get(name)
        if served and version in (None, served.ensemble.version):
            return served
        # What was refused under the model's name isn't served under its number either.
        if version is not None and version != self.directories[name].name and self.current:
            other = await self._other_version(name, version)
            other.set_silent(self.is_silent(name))
            return other
        raise self.why_not_ready(name)

    def loaded(self) -> list[Served]:
        """Returns every version that is in memory, current or not."""
        others = [
            task.result()
            for task in self._others.values()
            if task.done() and not task.cancelled() and not task.exception()
        ]
        return [*self.current.values(), *others]

    def why_not_ready(self, name: str) -> NotReadyError:
        if name in self.failures:
            return NotReadyError(f"The model {quoted(name)} didn't load. {self.failures[name]}")
        return NotReadyError(f"The model {quoted(name)} is still loading. Retry shortly.")

    def pinned(self, name: str) -> bool:
        """Returns whether the server was given this one version, not a model with versions."""
        directory = self.directories[name]
        return directory == self._settings.repository or not directory.name.isdigit()

    def versions(self, name: str) -> list[str]:
        directory = self.directories[name]
        if self.pinned(name):
            return [repository.identity(directory)[1]]
        return [str(version) for version in repository.versions(directory.parent)]

    def is_silent(self, name: str) -> bool:
        return name in self._silent

    def silence(self, name: str) -> None:
        """Silences every version of a model, until `promote` makes one of them live aloud."""
        if name not in self._silent and not self._recorder:
            log.warning("%s is in a silent trial, but with no --journal nothing is kept.", name)
        self._silent.add(name)
        if served := self.current.get(name):
            served.set_silent(True)

    async def promote(self, directory: Path, silent: bool) -> Served:
        """Makes a version its model's current one. Requests under way finish on the old one."""
        name, version = repository.identity(directory)
        # By content, since a version can be deleted and its number used again.
        stored = await asyncio.to_thread(read_manifest, directory)
        served = self.current.get(name)
        wanted = rollout.signature(name, version, stored.fingerprint)
        if served and served.ensemble.signature == wanted:
            if self._recorder:  # it may have been served unchosen, under another's stop
                await self._recorder.register(served.ensemble, live=True, silent=silent)
            served.set_silent(silent)
        else:
            served = self.current[name] = await self.open(directory, live=True, silent=silent)
            self.directories[name] = directory
            self.failures.pop(name, None)
            log.info("Promoted %s to version %s.", name, version)
        if not silent:
            self._silent.discard(name)
        return served

    async def _other_version(self, name: str, version: str) -> Served:
        known = self.versions(name)
        if version not in known:
            raise NotFoundError(
                f"The model {quoted(name)} has no version {quoted(version)}, only {listed(known)}."
            )
        directory = self.directories[name].parent / version
        key = directory, store.stamp(directory)
        # Put back last, so that the least recently used is the first to go.
        task = self._others.pop(key, None)
        if task is None:
            task = asyncio.create_task(self._open_other(directory))
        self._others[key] = task
        if len(self._others) > _OTHER_VERSIONS:
            del self._others[next(iter(self._others))]
        try:
            return await asyncio.shield(task)
        except Exception:
            self._others.pop(key, None)
            raise

    async def _open_other(self, directory: Path) -> Served:
        try:
            async with asyncio.timeout(self._settings.queue_s):
                await self._others_loading.acquire()
        except TimeoutError:
            raise BusyError("The server is loading other versions. Retry.") from None
        try:
            await asyncio.to_thread(repository.require_not_replaced, directory)
            return await self.open(directory, live=False)
        finally:
            self._others_loading.release()

    async def open_ensemble(self, directory: Path) -> Ensemble:
        return await asyncio.to_thread(Ensemble, directory, self._settings.engine, self._opener)

    async def open(self, directory: Path, live: bool, silent: bool = False) -> Served:
        """Loads a version, measures what its rows cost, and registers it with any journal."""
        await self._journal_notes.require_right_journal(directory)
        ensemble = await self.open_ensemble(directory)
        costs = await asyncio.to_thread(RowCosts.measured, ensemble, bool(self._recorder))
        served = Served(ensemble, costs, self._settings, self._shared, self.budget)
        served.set_silent(silent)
        if self._recorder:
            served.journal = await self._recorder.of_version(ensemble, served.metrics, live, silent)
        return served
