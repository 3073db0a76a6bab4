"""Reads and writes one version of a model."""

import errno
import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur import staging
from demur.arrays import Array
from demur.bundle import repository
from demur.bundle.manifest import REPLAY_FILE, SHARED_FILE, STUDENT_FILE, Manifest
from demur.bundle.manifest_file import MANIFEST_FILE, RESTORE, parse_manifest, read_file
from demur.errors import BundleError


@dataclass(frozen=True)
class Bundle:
    """A version in memory, so that the bytes that were hashed are the bytes that run."""

    manifest: Manifest
    files: Mapping[str, bytes]
    sha256: str = ""  # of the stored manifest, which holds the hashes of all else
    name: str = ""
    version: str = ""

    @property
    def graphs(self) -> Sequence[bytes]:
        """Each member's whole ONNX graph."""
        members = [self.files[member.file] for member in self.manifest.members]
        return (
            _WithSharedWeights(members, self.files[SHARED_FILE])
            if SHARED_FILE in self.files
            else members
        )

    def arrays(self, name: str) -> dict[str, Array]:
        """Reads one of its .npz files."""
        with np.load(io.BytesIO(self.files[name]), allow_pickle=False) as archive:
            return dict(archive)


class _WithSharedWeights(Sequence[bytes]):
    """Members with the weights that they share, one at a time, since together they may not fit."""

    def __init__(self, members: Sequence[bytes], shared: bytes) -> None:
        self._members = members
        self._shared = shared

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _WithSharedWeights(self._members[index], self._shared)
        return self._members[index] + self._shared  # protobuf reads two messages in a row as one


def pack(arrays: Mapping[str, Array]) -> bytes:
    """Makes the bytes of an .npz file."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read(directory: Path) -> Bundle:
    """Reads a version, and checks each of its files against its hash."""
    stored = read_file(directory / MANIFEST_FILE)
    manifest = parse_manifest(stored, directory / MANIFEST_FILE)
    files = {}
    graphs = [member.file for member in manifest.members]
    if manifest.student:
        graphs.append(STUDENT_FILE)
    for name in [*graphs, REPLAY_FILE, *manifest.sha256]:
        if name not in files:
            files[name] = read_file(directory / name)
            if hashlib.sha256(files[name]).hexdigest() != manifest.sha256.get(name):
                raise BundleError(
                    f"{directory / name} doesn't match its hash in the manifest: it was cut "
                    f"short, replaced or edited. {RESTORE}"
                )
    name, version = repository.identity(directory)
    return Bundle(
        manifest, files, sha256=hashlib.sha256(stored).hexdigest(), name=name, version=version
    )


def stamp(directory: Path) -> object:
    """Gives a value that changes when a version is made anew, and costs no reading."""
    try:
        status = (directory / MANIFEST_FILE).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def write(bundle: Bundle, model: Path, check: Callable[[Path], object]) -> Path:
    """Adds the next version to `model`, whole or not at all, if `check` passes on the files."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in bundle.files.items()}
    hashed = bundle.manifest.model_copy(update={"sha256": hashes})
    manifest = hashed.model_dump_json(indent=2)
    files = {**bundle.files, MANIFEST_FILE: f"{manifest}\n".encode()}
    try:
        model.parent.mkdir(parents=True, exist_ok=True)
        with staging.workspace(model.parent) as folder:
            draft = folder / "draft"
            draft.mkdir()
            for name, data in files.items():
                (draft / name).write_bytes(data)
            check(draft)
            return _publish(draft, model)
    except OSError as error:
        raise BundleError(f"Can't write to {model}: {error.strerror}.") from error


def _publish(draft: Path, model: Path) -> Path:
    """Moves a draft to the next free number, even if other writers are at work."""
    model.mkdir(exist_ok=True)
    staging.sync(model.parent)
    while True:
        version = model / str(max(repository.versions(model), default=0) + 1)
        try:
            staging.publish(draft, version)
            return version
        except OSError as error:
            # Another writer took this number first.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
