"""models/NAME/rollout.json: the version that `demur promote` named, and any that shadows it."""

import os
import uuid
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from demur import staging
from demur.errors import BundleError, cause

_FILE = "rollout.json"
# A release that knows nothing of silence refuses this format, where it would otherwise speak.
_SILENT_FORMAT = 2

Version = Annotated[int, msgspec.Meta(gt=0)]


class Rollout(msgspec.Struct, frozen=True):
    """A person's latest choice of a model's live version, and of any shadow."""

    version: Version
    shadow: Version | None = None
    # New each time, so that servers try again what failed before.
    request: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    format_version: Literal[1, 2] = 1
    bundle: str | None = None  # the `signature` of what a person chose, since numbers get reused
    who: str = "unknown"
    why: str = ""
    promises: tuple[str, ...] = ()  # the kinds that this bundle makes
    dropped: tuple[str, ...] = ()  # those that the person gave up with it
    promotes: bool = True  # false where it only leaves the live version in its place
    silent: bool = False
    owed: tuple[str, ...] = ()  # the kinds that a silent bundle lacks, and callers relied on
    tried: tuple[Version, ...] = ()  # earlier versions, whose last promotion was a silent one

    def again(self, shadow: int | None, who: str, why: str) -> "Rollout":
        """Returns a new request that leaves the same version live."""
        return Rollout(
            self.version,
            shadow,
            bundle=self.bundle,
            who=who,
            why=why,
            promises=self.promises,
            promotes=False,
            silent=self.silent,
            owed=self.owed,
            tried=self.tried,
        )

    def is_of(self, fingerprint: str) -> bool:
        """Says whether it chose this bundle. One that names none means whichever has its number."""
        return self.bundle is None or self.bundle.rpartition("/")[2] == fingerprint


def signature(name: str, version: str, fingerprint: str) -> str:
    """Names one bundle for good, even if its version's number is used again."""
    return f"{name}/{version}/{fingerprint}"


def chose(model: Path, signed: str) -> bool:
    """Says whether the last promotion was of the bundle with this signature."""
    promoted = read_if_sound(model)
    return promoted is not None and promoted.bundle == signed


def in_silent_trial(version: Path) -> bool:
    """Says whether a version's model is in a silent trial, which holds for all of its versions."""
    promoted = read_if_sound(version.absolute().parent) if version.name.isdigit() else None
    return promoted is not None and promoted.silent


def was_only_tried(version: Path) -> bool:
    """Says whether a version's silent trial ended with the promotion of another."""
    promoted = read_if_sound(version.parent)
    return promoted is not None and version.name in map(str, promoted.tried)


def models_in(repository: Path) -> list[Path]:
    """Lists the models that have been promoted, among the folders that can be read."""
    return list(filter(exists, repository.iterdir()))


def read(model: Path) -> Rollout | None:
    """Reads a model's rollout, or gives None if it was never promoted."""
    try:
        return msgspec.json.decode((model / _FILE).read_bytes(), type=Rollout)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise BundleError(
            f"Can't read {model / _FILE}: {cause(error)}. Run `demur promote` again."
        ) from error


def read_if_sound(model: Path) -> Rollout | None:
    """Reads a model's rollout, and gives None for one that is damaged too."""
    try:
        return read(model)
    except BundleError:
        return None


def exists(model: Path) -> bool:
    return os.access(model / _FILE, os.F_OK)


def write(model: Path, rollout: Rollout) -> None:
    if rollout.silent:
        rollout = msgspec.structs.replace(rollout, format_version=_SILENT_FORMAT)
    try:
        staging.write_file(model / _FILE, msgspec.json.encode(rollout) + b"\n")
    except OSError as error:
        raise BundleError(f"Can't write to {model}: {error.strerror}.") from error
