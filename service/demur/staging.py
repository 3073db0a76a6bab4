"""Writes that appear whole or not at all, outlast a power cut, and leave nothing behind.

A writer works in a hidden folder, and holds a lock on a file beside it. The system lifts that lock
when the writer dies, which is how the next writer tells a dead one's folder from a live one's.
Every function here reports a failure as OSError.
"""

import contextlib
import errno
import os
import re
import shutil
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

_LOCK = re.compile(r"\.demur-draft-[0-9a-f]{32}\.lock")


@contextlib.contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """Yields a private folder in `parent`, from which to `publish`, and removes it afterwards."""
    _remove_abandoned(parent)
    folder = parent / f".demur-draft-{uuid.uuid4().hex}"
    lock_file = folder.with_suffix(".lock")
    lock = FileLock(lock_file)

    def remove() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        with contextlib.suppress(OSError):
            lock_file.unlink()

    with _before_termination(remove):
        try:
            try:
                lock.acquire()
            except (OSError, NotImplementedError):
                # Some network disks have no locks. Without its file, nobody takes this for dead.
                lock_file.unlink(missing_ok=True)
            folder.mkdir(0o700)
            yield folder
        finally:
            remove()


def publish(draft: Path, target: Path) -> None:
    """Moves a file, or a folder of files, into place. On return it is on the disk."""
    if draft.is_dir():
        for file in draft.iterdir():
            sync(file)
    sync(draft)
    draft.replace(target)
    sync(target.parent)


def write_file(path: Path, content: bytes) -> None:
    """Writes a file whole or not at all. One that is already there keeps its permissions."""
    with workspace(path.parent) as folder:
        draft = folder / path.name
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        publish(draft, path)


def sync(path: Path) -> None:
    """Flushes a file or a folder to the disk, which may say only now that it is full."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows and some network disks can't sync a folder.
        if not (path.is_dir() and error.errno in (errno.EACCES, errno.EINVAL)):
            raise


def _remove_abandoned(parent: Path) -> None:
    """Removes the workspaces of writers that have died."""
    try:
        lock_files = [path for path in parent.iterdir() if _LOCK.fullmatch(path.name)]
    except PermissionError:  # a folder may take files without showing them
        return
    for lock_file in lock_files:
        folder = lock_file.with_suffix("")
        doomed = lock_file.with_suffix(".gone")
        # A live writer's lock raises TimeoutError, and another user's PermissionError.
        with contextlib.suppress(OSError, NotImplementedError):
            with FileLock(lock_file, timeout=0):
                # Moved first, so that a writer whose lock this machine can't see fails, and never
                # publishes what is half removed.
                if folder.exists():
                    folder.rename(doomed)
                if doomed.exists():
                    shutil.rmtree(doomed)
            lock_file.unlink()


@contextlib.contextmanager
def _before_termination(clean_up: Callable[[], None]) -> Iterator[None]:
    """Cleans up on SIGTERM, which would skip every `finally`.

    A program that handles the signal itself is left to do so.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return

    def terminate(number: int, _frame: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # a container's first process outlives its own signal

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
