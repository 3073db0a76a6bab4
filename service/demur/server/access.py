"""Tells who is calling, and what they may do, for every transport."""

import contextlib
import hmac
import logging
import re
import time
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from demur.core.confinement import UNCONFINED, Confinement
from demur.errors import (
    DemurError,
    ForbiddenError,
    KeysError,
    RequestError,
    UnauthorizedError,
    quoted,
)
from demur.people import Person, Role, Via, checked_name
from demur.server import key_file
from demur.server.settings import Settings, is_loopback

Headers: TypeAlias = Callable[[str], Sequence[bytes]]  # every value of a lower-case name

ANY_ROLE = tuple(Role)
INFERENCE_ROLES = (Role.PREDICT,)

_MOST_TRUSTED = 1000
_NOT_TRUSTED = (0.0, UNCONFINED)
_HOST_HEADER = re.compile(rb"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]*)?")
_NO_KEY = "Send a valid API key in the header Authorization: Bearer KEY."

log = logging.getLogger("demur")


class Caller(NamedTuple):
    """An authenticated person or program, with the roles that their key grants."""

    person: Person
    roles: Collection[Role]
    confinement: Confinement = UNCONFINED

    def described(self) -> dict[str, object]:
        person = self.person
        described = {"who": person.name, "via": person.via, "roles": list(self.roles)}
        confined = {"confined_to": self.confinement} if self.confinement.is_confined else {}
        return {**described, **confined}

    def require(self, roles: Collection[Role]) -> None:
        """Raises ForbiddenError unless the caller has at least one of these roles."""
        if not any(role in self.roles for role in roles):
            raise ForbiddenError(
                f"This needs the role {' or '.join(roles)}, and the key of "
                f"{quoted(self.person.name)} has only {', '.join(self.roles)}."
            )


_ANYONE = Caller(Person("anonymous", Via.NO_KEY), ANY_ROLE)
_SHARED = Caller(Person("DEMUR_API_KEY", Via.SHARED_KEY), ANY_ROLE)


class Access:
    """Authenticates requests, by the shared API key or by the file of named keys."""

    def __init__(self, settings: Settings) -> None:
        self.is_open = not settings.has_keys
        self._checks_host = self.is_open and settings.loopback_only
        self._shared_key = settings.api_key.encode() if settings.api_key else None
        self._keys_path = settings.keys
        self._file_stamp: object = None
        self._keys: dict[str, key_file.Key] = {}
        self._file_is_unreadable = False
        self._any_is_confined = bool(settings.keys)  # until the file has been read
        # By the Authorization header: until when a key may predict unchecked, and within what.
        self._trusted: dict[bytes, tuple[float, Confinement]] = {}

    def require_host(self, headers: Headers) -> None:
        """Refuses a request to a keyless server whose Host header isn't loopback.

        Any site can point its name at loopback, and so let its page call such a server.
        """
        if not self._checks_host:
            return
        for host in headers("host"):
            if _is_foreign(host):
                raise ForbiddenError(
                    "This server has no key, so it answers only to localhost and loopback "
                    f"addresses, and the Host header names {quoted(host.decode('latin-1'))}. Call "
                    "it at localhost, or start it with DEMUR_API_KEY or --keys. A proxy that "
                    "checks its callers itself may send Host: localhost."
                )

    def caller(self, headers: Headers) -> Caller:
        """Returns who sent these headers. Raises UnauthorizedError unless they are known."""
        if self.is_open:
            return _as_typed(_ANYONE, headers)
        scheme, _, token = next(iter(headers("authorization")), b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError(_NO_KEY)
        token = token.strip()
        if self._shared_key and hmac.compare_digest(token, self._shared_key):
            return _as_typed(_SHARED, headers)
        if self._keys_path:
            key = self._keys_by_hash(self._keys_path).get(key_file.digest(token))
            if key:
                return Caller(_holder(key, headers), key.roles, key.confinement)
        raise UnauthorizedError(_NO_KEY)

    def require_keys(self) -> None:
        """Raises KeysError if there is a file of keys, and it can't be read."""
        if self._keys_path:
            self._keys_by_hash(self._keys_path)

    def has_confined_keys(self) -> bool:
        """Says whether any key in use is confined, so that routes with no key must tell less.

        While the file can't be read, it goes by what that last said.
        """
        with contextlib.suppress(KeysError):
            self.require_keys()
        return self._any_is_confined

    def may_predict(self, host: bytes, authorization: bytes, model: str) -> Confinement | None:
        """Returns what confines a request that may take the quick path, and None for any other.

        That path leaves all refusals and proxies to the ordinary one.
        """
        if self.is_open:
            return None if self._checks_host and _is_foreign(host) else UNCONFINED
        now = time.monotonic()
        until, confinement = self._trusted.get(authorization, _NOT_TRUSTED)
        if until <= now:
            try:
                caller = self.caller(
                    lambda name: [authorization] if name == "authorization" else []
                )
                caller.require(INFERENCE_ROLES)
            except DemurError:
                return None
            confinement = caller.confinement
            # A look at the file would be a quarter of a small request's cost.
            if len(self._trusted) > _MOST_TRUSTED:
                self._trusted.clear()
            self._trusted[authorization] = now + key_file.TRUSTED_SECONDS, confinement
        if confinement is UNCONFINED or confinement.admits_model(model):
            return confinement
        return None

    def _keys_by_hash(self, path: Path) -> dict[str, key_file.Key]:
        """Returns the keys in use. It checks the file each time, so a revocation holds at once."""
        stamp = None
        with contextlib.suppress(OSError):
            stat = path.stat()
            stamp = stat.st_ino, stat.st_ctime_ns, stat.st_size
        if stamp is None or stamp != self._file_stamp:
            try:
                self._keys = {key.sha256: key for key in key_file.read(path) if not key.revoked}
            except KeysError as error:
                if not self._file_is_unreadable:
                    log.error("%s Named keys get 503 until it is mended.", error)
                self._file_stamp = None
                self._file_is_unreadable = True
                raise KeysError("The server can't read its keys. Its log has the cause.") from None
            self._any_is_confined = any(key.confinement.is_confined for key in self._keys.values())
            self._file_stamp = stamp
            self._file_is_unreadable = False
        return self._keys


@lru_cache(64)
def _is_foreign(host_header: bytes) -> bool:
    """Returns whether a Host header names anything but loopback. Only programs leave it out."""
    if not host_header:
        return False
    parts = _HOST_HEADER.fullmatch(host_header.strip())
    return parts is None or not is_loopback((parts["ipv6"] or parts["name"]).decode())


def _as_typed(caller: Caller, headers: Headers) -> Caller:
    """Gives a caller whom no key names the name that they state. It stays unverified."""
    stated = next(iter(headers("demur-who")), None)
    if stated is None:
        return caller
    name = checked_name(stated.decode(errors="replace"))
    return caller._replace(person=Person(name, caller.person.via))


def _holder(key: key_file.Key, headers: Headers) -> Person:
    """Returns the key's owner or, for a proxy's key, the user whom the proxy names."""
    if not key.user_header:
        return Person(key.name, Via.KEY)
    # Two such headers would mean that the proxy added its own to one that the user sent.
    with contextlib.suppress(ValueError, RequestError):
        (name,) = headers(key.user_header.lower())
        return Person(checked_name(name.decode()), Via.PROXY)
    raise UnauthorizedError(
        f"The proxy {quoted(key.name)} must name its user, once, in the header {key.user_header}."
    )
