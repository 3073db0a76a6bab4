"""Keeps a shadow running for a server with a journal, in a process that no request waits for."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import threading
from typing import IO

import msgspec

from demur.errors import JournalError
from demur.journal.shadows import challenges
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.second_opinion import DecisionPairs
from demur.server import shadow_process
from demur.server.recorder import Recorder
from demur.server.shadow import ShadowMetrics

_RENEW_S = challenges.KEPT_SECONDS / 3
_REST_AFTER_FAILURE_S = 60


class StoredShadow:
    """Starts the shadow's process if no other worker has, and counts what that reports."""

    def __init__(
        self, recorder: Recorder, challenge: int, candidate: Ensemble, metrics: ShadowMetrics
    ) -> None:
        settings = recorder.settings
        assert settings.journal
        self._recorder = recorder
        self._metrics = metrics
        self._job = shadow_process.ShadowJob(
            journal=settings.journal,
            journal_identity=settings.journal_identity,
            challenge=challenge,
            directory=str(candidate.directory),
            json_logs=settings.json_logs,
        )
        self._process: subprocess.Popen[bytes] | None = None
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._keep())

    def close(self) -> None:
        self._task.cancel()

    async def _keep(self) -> None:
        keeper = f"{socket.gethostname()} {os.getpid()}"
        try:
            while True:
                if self._process and self._process.poll() is not None:
                    self._stop()
                    await asyncio.sleep(_REST_AFTER_FAILURE_S)  # in which another may take over
                with contextlib.suppress(JournalError, OSError):  # either may pass
                    if not await self._recorder.run(challenges.keep, self._job.challenge, keeper):
                        self._stop()
                    elif self._process is None:
                        self._start()
                await asyncio.sleep(_RENEW_S)
        finally:
            self._stop()

    def _start(self) -> None:
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", shadow_process.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            # So that Ctrl-C goes to the server alone. In a session of its own, Linux would give it
            # an equal share of the processor, whatever its priority.
            process_group=0,
        )
        assert process.stdin and process.stdout
        threading.Thread(target=self._count, args=[process.stdout], daemon=True).start()
        process.stdin.write(msgspec.json.encode(self._job) + b"\n")
        process.stdin.flush()

    def _count(self, reports: IO[bytes]) -> None:
        with reports, contextlib.suppress(RuntimeError):  # once the loop has closed
            for line in reports:
                pairs = msgspec.json.decode(line, type=DecisionPairs)
                self._loop.call_soon_threadsafe(self._metrics.count, pairs)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            assert process.stdin
            process.kill()  # each of its slices is stored whole, or not at all
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            threading.Thread(target=process.wait).start()
