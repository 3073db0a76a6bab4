"""The child processes that read DICOM files. Each is started when needed, and then kept."""

import atexit
import contextlib
import functools
import importlib.util
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from demur.dicom import messages
from demur.dicom.messages import Job
from demur.dicom.scan import DicomError, PixelLayout, Scan
from demur.errors import DemurError

T = TypeVar("T")

_SECONDS = 10.0  # for a header. Pixels get further time, by their size.
_MOST_READERS = 4
_LIBRARIES = ("pydicom", "imagecodecs")
EXTRA = f"Demur's extra `dicom`. Run `pip install {' '.join(_LIBRARIES)}`"

log = logging.getLogger(__name__)


def are_installed() -> bool:
    return all(map(importlib.util.find_spec, _LIBRARIES))


@functools.cache
def _log_lack() -> None:
    """Tells the operator once, since a bad row that abstains tells its caller no cause."""
    log.error("DICOM files are sent, and can't be read without %s.", EXTRA)


def read_layout(file: bytes) -> PixelLayout:
    """Reads only a file's header, and refuses what isn't one picture."""
    return _ask("layout", file, PixelLayout)


def read_scan(file: bytes) -> Scan:
    """Decodes a file, whose layout the caller has found to be within its limits."""
    return _ask("scan", file, Scan)


def stripped(file: bytes) -> bytes:
    """Returns a new DICOM file that holds the same scan, and nothing else."""
    return _ask("strip", file, bytes)


def _ask(job: Job, file: bytes, answer_type: type[T]) -> T:
    with _pool_of(os.getpid()).reader() as reader:
        problem, answer = reader.ask(job, file)
    if problem:
        raise DicomError(problem)
    return msgspec.msgpack.decode(answer, type=answer_type)


class _Reader:
    """One child process, which ends when its input is closed."""

    def __init__(self) -> None:
        if not are_installed():
            _log_lack()
            raise DicomError(f"is a DICOM file, which needs {EXTRA}")
        search_path = os.pathsep.join(map(str, sys.path))
        own_settings = {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "demur.dicom.child", str(_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | own_settings,
            start_new_session=True,  # so that Ctrl-C lets a server finish its requests
        )
        assert self._process.stdin and self._process.stdout
        self._jobs, self._answers = self._process.stdin, self._process.stdout
        try:
            messages.receive(self._answers)
        except EOFError:
            self.end()
            raise DemurError(
                "The process that reads DICOM files didn't start. To see why, run "
                '`python -c "import demur.dicom.child"`.'
            ) from None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: Job, file: bytes) -> tuple[str, bytes]:
        """Returns what is wrong with the file, or else the encoded answer."""
        try:
            messages.send(self._jobs, job.encode(), file)
            return messages.receive(self._answers).decode(), messages.receive(self._answers)
        except (EOFError, OSError):
            raise DicomError("is damaged: its decoder crashed, or ran out of time") from None

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with contextlib.suppress(OSError):  # closing tries to send what is left
            self._jobs.close()


class _Pool:
    """Lends readers to threads, and replaces those that have died."""

    def __init__(self) -> None:
        self._turns = threading.Semaphore(_MOST_READERS)
        self._lock = threading.Lock()
        self._idle: list[_Reader] = []
        atexit.register(self.end)

    @contextlib.contextmanager
    def reader(self) -> Iterator[_Reader]:
        with self._turns:
            reader = self._idle_reader() or _Reader()
            try:
                yield reader
            except BaseException:
                reader.end()  # or its next caller might get this one's picture
                raise
            self._idle.append(reader)

    def _idle_reader(self) -> _Reader | None:
        with self._lock:
            while self._idle:
                reader = self._idle.pop()
                if reader.is_alive:
                    return reader
                reader.end()
        return None

    def end(self) -> None:
        while reader := self._idle_reader():
            reader.end()


@functools.cache
def _pool_of(process_id: int) -> _Pool:
    """Gives a forked process readers of its own."""
    return _Pool()
