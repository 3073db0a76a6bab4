"""How `demur promote` sees what this machine's workers serve.

A worker holds a lock on each live version's folder, which shows even from another container or
user. It also posts a notice in the temporary folder, with details that promote can do without.
"""

import contextlib
import errno
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

if sys.platform != "win32":
    import fcntl

_FILE_NAME = "demur-worker-{}.notice"
# Worth another try, unlike a missing folder or a file system with no locks.
_TRANSIENT_ERRORS = (errno.EWOULDBLOCK, errno.EMFILE, errno.ENFILE)


class Notice(msgspec.Struct):
    """What one worker tells `demur promote` about one model."""

    model: str  # its directory, resolved; or a repository's, in which any model may be promoted
    pid: int
    version: str | None = None
    request: str | None = None  # the last promotion that the worker has dealt with
    failure: str | None = None
    stopped_before: bool = False  # by the breaker, before and after that promotion
    stopped_after: bool = False
    held_by_limits: list[str] = []  # the reasons for which all rows abstain after it
    silent: bool = False
    has_journal: bool = False


class NoticeBoard:
    """Holds one worker's locks and notices. Its methods raise OSError if the system refuses."""

    def __init__(self) -> None:
        self._name = _FILE_NAME.format(uuid.uuid4().hex)
        self._posted: Path | None = None
        self._locks = contextlib.ExitStack()

    def hold(self, live: list[Path]) -> None:
        """Locks these versions' folders, and lets go of any others."""
        with self._locks:
            self._locks = contextlib.ExitStack()
            for folder in live:
                try:
                    self._locks.enter_context(_locked(folder, shared=True))
                except OSError as error:
                    if error.errno in _TRANSIENT_ERRORS:
                        raise

    def post(self, notices: list[Notice]) -> None:
        """Replaces this worker's notices in one step, so that no reader sees half a file."""
        descriptor, draft = tempfile.mkstemp(prefix=self._name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(msgspec.json.encode(notices))
            self._posted = Path(draft).replace(Path(draft).with_name(self._name))
        finally:
            Path(draft).unlink(missing_ok=True)

    def is_posted(self) -> bool:
        """Returns whether the file is still there: a cleaner of the folder may have taken it."""
        return self._posted is not None and os.access(self._posted, os.F_OK)

    def withdraw(self) -> None:
        """Releases the locks and removes the notices."""
        self._locks.close()
        if self._posted:
            self._posted.unlink(missing_ok=True)


def is_live(version: Path) -> bool:
    """Returns whether a worker still answers with this version under its model's name."""
    try:
        with _locked(version, shared=False):
            return False
    except OSError as error:  # any other is of a file system with no such locks
        return isinstance(error, BlockingIOError)


@contextlib.contextmanager
def _locked(folder: Path, shared: bool) -> Iterator[None]:
    """Locks a folder, which needs no right to write and so works in a read-only repository."""
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def of_running_workers(model: Path) -> list[Notice]:
    """Returns one notice about a model from each of this machine's running workers."""
    running = list(_read_notices())
    # A worker that has yet to find the model has posted only its repository.
    places = str(model.parent.resolve()), str(model.resolve())
    by_pid = {notice.pid: notice for place in places for notice in running if notice.model == place}
    return list(by_pid.values())


def _read_notices() -> Iterator[Notice]:
    """Yields the notices of running workers, and removes those that killed workers left."""
    for path in Path(tempfile.gettempdir()).glob(_FILE_NAME.format("*")):
        with contextlib.suppress(OSError, ValueError):  # its server has just stopped
            notices = msgspec.json.decode(path.read_bytes(), type=list[Notice])
            if all(_is_running(notice.pid) for notice in notices):
                yield from notices
            else:
                path.unlink()


def _is_running(pid: int) -> bool:
    if os.name == "nt":  # there, signal 0 is Ctrl-C
        return True
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
