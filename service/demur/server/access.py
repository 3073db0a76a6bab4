"""Tells who is calling, and what they may do, for every edge."""

import contextlib
import hmac
import logging
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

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
from demur.server.loopback import is_foreign
from demur.server.settings import Settings

Headers: TypeAlias = Callable[[str], Sequence[bytes]]  # every value of a lower-case name

ANY_ROLE = tuple(Role)
INFERENCE_ROLES = (Role.PREDICT,)

_MOST_TRUSTED = 1000
_NO_KEY = "Send a valid API key in the header Authorization: Bearer KEY."

log = logging.getLogger("demur")


class Caller(NamedTuple):
    person: Person
    roles: Collection[Role]

    def described(self) -> dict[str, object]:
        person = self.person
        return {"who": person.name, "via": person.via, "roles": list(self.roles)}

    def require(self, roles: Collection[Role]) -> None:
        """Any one of them will do."""
        if not any(it in self.roles for it in roles):
            raise ForbiddenError(
                f"This needs the role {' or '.join(roles)}, and the key of "
                f"{quoted(self.person.name)} has only {', '.join(self.roles)}."
            )


_ANYONE = Caller(Person("anonymous", Via.NO_KEY), ANY_ROLE)
_SHARED = Caller(Person("DEMUR_API_KEY", Via.SHARED_KEY), ANY_ROLE)


class Access:
    def __init__(self, settings: Settings) -> None:
        self.is_open = not settings.has_keys
        self._checks_host = self.is_open and settings.loopback_only
        self._shared_key = settings.api_key and settings.api_key.encode()
        self._path = settings.keys
        self._stamp: object = None
        self._keys: dict[str, key_file.Key] = {}
        self._failing = False
        self._trusted: dict[bytes, float] = {}  # until when, by authorization

    def require_host(self, headers: Headers) -> None:
        """Any site can point its name at loopback, and so let its page call a keyless server."""
        if not self._checks_host:
            return
        for host in headers("host"):
            if is_foreign(host):
                raise ForbiddenError(
                    "This server has no key, so it answers only to localhost and loopback "
                    f"addresses, and the Host header names {quoted(host.decode('latin-1'))}. Call "
                    "it at localhost, or start it with DEMUR_API_KEY or --keys. A proxy that "
                    "checks its callers itself may send Host: localhost."
                )

    def caller(self, headers: Headers) -> Caller:
        """Raises unless the caller is known."""
        if self.is_open:
            return _ANYONE
        scheme, _, token = next(iter(headers("authorization")), b"").partition(b" ")
        if scheme.lower() == b"bearer":
            if self._shared_key and hmac.compare_digest(token.strip(), self._shared_key):
                return _SHARED
            if self._path and (key := self._named(self._path).get(key_file.digest(token.strip()))):
                return Caller(_holder(key, headers), key.roles)
        raise UnauthorizedError(_NO_KEY)

    def require_keys(self) -> None:
        if self._path:
            self._named(self._path)

    def may_predict(self, host: bytes, authorization: bytes) -> bool:
        """For the quick path, which leaves all refusals and proxies to the ordinary one."""
        if self.is_open:
            return not (self._checks_host and is_foreign(host))
        if self._trusted.get(authorization, 0) > (now := time.monotonic()):
            return True
        try:
            caller = self.caller(lambda name: [authorization] * (name == "authorization"))
            caller.require(INFERENCE_ROLES)
        except DemurError:
            return False
        # A look at the file would be a quarter of a small request's cost.
        if len(self._trusted) > _MOST_TRUSTED:
            self._trusted.clear()
        self._trusted[authorization] = now + key_file.TRUSTED_SECONDS
        return True

    def _named(self, path: Path) -> dict[str, key_file.Key]:
        """By hash. It looks at the file each time, so that a revocation holds at once."""
        stamp = None
        with contextlib.suppress(OSError):
            found = path.stat()
            stamp = found.st_ino, found.st_ctime_ns, found.st_size
        if stamp is None or stamp != self._stamp:
            try:
                self._keys = {it.sha256: it for it in key_file.read(path) if not it.revoked}
            except KeysError as error:
                if not self._failing:
                    log.error("%s Named keys get 503 until it is mended.", error)
                self._stamp, self._failing = None, True
                raise KeysError("The server can't read its keys. Its log has the cause.") from None
            self._stamp, self._failing = stamp, False
        return self._keys


def _holder(key: key_file.Key, headers: Headers) -> Person:
    if not key.user_header:
        return Person(key.name, Via.KEY)
    # Two would mean that the proxy added its own to one that the user sent.
    with contextlib.suppress(ValueError, RequestError):
        (name,) = headers(key.user_header.lower())
        return Person(checked_name(name.decode()), Via.PROXY)
    raise UnauthorizedError(
        f"The proxy {quoted(key.name)} must name its user, once, in the header {key.user_header}."
    )
