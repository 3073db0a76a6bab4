"""What each worker serves, posted for its siblings and for `demur promote` on the same machine."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

SHARED_PREFIX = "demur-server-"


class Notice(msgspec.Struct):
    model: str  # its directory, resolved; or a repository's, in which any model may be promoted
    pid: int
    version: str | None = None
    request: str | None = None  # the last promotion that the worker has dealt with
    failure: str | None = None
    stopped_before: bool = False  # by the breaker, before and after that promotion
    stopped_after: bool = False


def starting(shared: Path) -> Path:
    """A file that is there until all of a server's first workers have loaded."""
    return shared / "starting"


def post(shared: Path, notices: list[Notice]) -> None:
    path = shared / f"{os.getpid()}.notice"
    path.with_suffix(".draft").write_bytes(msgspec.json.encode(notices))
    path.with_suffix(".draft").replace(path)


def as_siblings_serve(shared: Path, directories: list[Path]) -> list[Path]:
    """A worker that replaces another must not go back to the versions of start-up."""
    newest_last = sorted(shared.glob("*.notice"), key=lambda path: path.stat().st_mtime)
    served = {it.model: it.version for it in _read(newest_last)}
    return [
        path.with_name(served.get(str(path.parent.resolve())) or path.name) for path in directories
    ]


def of_running_workers(model: Path) -> list[Notice]:
    root = Path(tempfile.gettempdir())
    # Path.glob raises if any server stops, and removes its folder, in the middle of the search.
    names = glob.glob(f"{SHARED_PREFIX}*/*.notice", root_dir=root)  # noqa: PTH207
    running = [it for it in _read(root / name for name in names) if _runs(it.pid)]
    # A worker that has yet to find the model has posted only its repository.
    places = str(model.parent.resolve()), str(model.resolve())
    return list({it.pid: it for place in places for it in running if it.model == place}.values())


def _read(paths: Iterable[Path]) -> Iterator[Notice]:
    for path in paths:
        with contextlib.suppress(OSError, ValueError):  # its server has just stopped
            yield from msgspec.json.decode(path.read_bytes(), type=list[Notice])


def _runs(pid: int) -> bool:
    if os.name == "nt":  # there, signal 0 is Ctrl-C
        return True
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
