"""Passes answered rows to the test for drift, apart from any request."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from demur.core.batch import Batch
from demur.errors import as_demur_error
from demur.journal.feedback import drifts
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.pipeline.drift.whole import DriftTests
from demur.pipeline.ensemble import Ensemble

_GATHER_S = 0.05
_REST = 100  # times as long as it worked, so that it takes a hundredth of a core at most
_MOST_ROWS = 4000  # that wait. The test stays valid without the older requests.
_CATCH_UP_S = 1


class DriftFeed:
    """Gathers one version's signals and inputs, and writes them to the journal now and then."""

    def __init__(
        self, write: Callable[..., Awaitable[Any]], version: Version, ensemble: Ensemble
    ) -> None:
        self._write = write
        self._version = version
        self._tests = DriftTests(ensemble, ensemble.manifest.fits, ensemble.usual_inputs)
        self._waiting: deque[drifts.Seen] = deque()
        self._rows = 0
        self._sending = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def offer(self, requests: list[drifts.Seen]) -> None:
        """Queues the rows of answered requests, and drops the oldest if too many wait."""
        with_rows = [(signals, batch) for signals, batch in requests if len(signals)]
        if not with_rows:
            return
        signals = np.concatenate([signals for signals, _ in with_rows])
        waiting = self._waiting
        waiting.append((signals, self._tested_part([batch for _, batch in with_rows])))
        self._rows += len(signals)
        while self._rows - len(waiting[0][0]) >= _MOST_ROWS:
            self._rows -= len(waiting.popleft()[0])
        if self._task is None:
            self._task = asyncio.create_task(self._work())

    def _tested_part(self, batches: list[Batch]) -> Batch:
        """Copies what the test needs into one batch, since each may keep its request's body."""
        kind = self._tests.input
        tested = kind.schema.names if self._tests.tests_inputs else []
        if len(batches[0].columns) > len(tested):  # such as pictures, which are costly to join
            batches = [_with_only(tested, batch) for batch in batches]
        joined = kind.join(batches)
        columns = {name: joined.columns[name].copy() for name in tested}
        return Batch(columns, joined.row_count, joined.contexts)

    async def catch_up(self) -> None:
        """Sends what waits, so that a figure that is asked for counts the latest rows."""
        await asyncio.wait([asyncio.ensure_future(self._send())], timeout=_CATCH_UP_S)

    async def _work(self) -> None:
        try:
            await asyncio.sleep(_GATHER_S)
            while self._waiting:
                await asyncio.sleep(max(_GATHER_S, _REST * await self._send()))
        finally:
            self._task = None

    async def _send(self) -> float:
        """Sends what waits, and returns the seconds of work. A failure loses only these rows."""
        async with self._sending:
            seen = list(self._waiting)
            self._waiting.clear()
            self._rows = 0
            try:
                return float(await self._write(self._observe, seen)) if seen else 0.0
            except Exception as error:
                as_demur_error(error)  # which logs any that is unexpected
                return 0.0

    def _observe(self, database: Database, seen: list[drifts.Seen]) -> float:
        start = time.thread_time()
        drifts.observe(database, self._version, self._tests, seen)
        return time.thread_time() - start


def _with_only(names: list[str], batch: Batch) -> Batch:
    return Batch({name: batch.columns[name] for name in names}, batch.row_count, batch.contexts)
