"""The file of named keys. It holds their hashes, and never a key."""

import contextlib
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from filelock import FileLock

from demur import staging
from demur.bundle.manifest import now
from demur.core.confinement import UNCONFINED, Confinement
from demur.core.context import Value, read_where
from demur.errors import KeysError, NotFoundError, RequestError, cause, listed, quoted
from demur.people import Role, checked_name

TRUSTED_SECONDS = 0.05  # for so long, a server may go on what the file last said

_Header = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9-]{1,100}\Z")]


class Key(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One entry in the file: a key's hash, its holder's name, its roles and what confines it."""

    name: str
    roles: list[Role]
    sha256: str
    created: str
    user_header: _Header | None = None  # in which a proxy that holds this key names its user
    revoked: str | None = None
    models: tuple[str, ...] = ()
    where: dict[str, Value] = {}

    def __post_init__(self) -> None:
        try:
            read_where(self.where)
        except RequestError as error:  # in a file that was edited by hand
            raise ValueError(str(error)) from None

    @property
    def confinement(self) -> Confinement:
        return Confinement(self.models, self.where) if self.models or self.where else UNCONFINED


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    format_version: Literal[1, 2]
    keys: list[Key]


def digest(key: bytes) -> str:
    """Hashes a key. Keys are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


def read(path: Path) -> list[Key]:
    """Returns every entry in the file, including the revoked ones."""
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_KeyFile).keys
    except OSError as error:
        raise KeysError(f"Can't read the keys in {path}: {error.strerror}.") from error
    except ValueError as error:
        raise KeysError(
            f"{path} isn't a file that this release's `demur keys` wrote: {cause(error)}."
        ) from error


def add(
    path: Path,
    name: str,
    roles: Sequence[Role],
    user_header: str | None,
    confinement: Confinement = UNCONFINED,
) -> str:
    """Makes a key for a name that has none, stores its hash, and returns the key."""
    name = checked_name(name)
    secret = f"demur_{secrets.token_urlsafe(32)}"
    try:
        msgspec.convert(user_header, _Header | None)
    except ValueError:
        raise KeysError(f"{quoted(user_header)} is no header, such as X-Forwarded-User.") from None
    with _changing(path, create=True) as keys:
        if any(key.name.casefold() == name.casefold() and not key.revoked for key in keys):
            raise KeysError(f"{quoted(name)} already has a key. Revoke it, or use another name.")
        keys.append(
            Key(
                name=name,
                roles=[role for role in Role if role in roles],
                sha256=digest(secret.encode()),
                created=now(),
                user_header=user_header,
                models=confinement.models,
                where=dict(confinement.where),
            )
        )
    return secret


def revoke(path: Path, name: str) -> None:
    """Revokes a name's key, and returns once no server can still trust it.

    The entry stays, to say what a name in the audit trail once could do.
    """
    with _changing(path, create=False) as keys:
        in_use = [key for key in keys if not key.revoked]
        matching = [key for key in in_use if key.name.casefold() == name.strip().casefold()]
        if not matching:
            names = listed([key.name for key in in_use]) or "none"
            raise NotFoundError(f"{quoted(name)} has no key in use. Those who do are {names}.")
        for key in matching:
            key.revoked = now()
    time.sleep(TRUSTED_SECONDS)


def _format_of(keys: Sequence[Key]) -> Literal[1, 2]:
    """Picks the oldest format that will do. A release that can't confine a key refuses format 2."""
    return 2 if any(key.confinement.is_confined for key in keys) else 1


@contextlib.contextmanager
def _changing(path: Path, create: bool) -> Iterator[list[Key]]:
    """Yields the file's entries, and writes them back in one step, so servers see no half file.

    It holds a lock meanwhile, or one command could undo another's revocation.
    """
    path = path.resolve()
    if not (create or path.exists()):
        raise KeysError(f"There is no file of keys at {path}.")
    try:
        with (
            FileLock(path.with_name(f".{path.name}.lock")),
            staging.workspace(path.parent) as folder,
        ):
            keys = read(path) if path.exists() and path.stat().st_size else []
            yield keys
            draft = Path(folder, path.name)
            draft.touch(0o600)
            content = msgspec.json.encode(_KeyFile(format_version=_format_of(keys), keys=keys))
            draft.write_bytes(msgspec.json.format(content) + b"\n")
            if path.exists():  # a server that runs as another user must still read it
                shutil.copymode(path, draft)
                with contextlib.suppress(PermissionError, AttributeError):
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            staging.publish(draft, path)
    except OSError as error:
        raise KeysError(f"Can't write {path}: {error.strerror}.") from error
