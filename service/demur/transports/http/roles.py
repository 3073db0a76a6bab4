"""How a route declares who may call it, and how far it confines a key.

An app with a route that declares no roles is refused. So is a confined key, on a route that
doesn't say that it confines.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Any

from fastapi import Depends, FastAPI, Request
from starlette.types import Scope

from demur.core.confinement import Confinement
from demur.errors import ForbiddenError
from demur.people import Role
from demur.server.access import Access, Caller, Headers

_DECLARED = "x-roles"
_CONFINES = "x-confines"


class Confines(StrEnum):
    """The confined keys that a route can serve. The router checks any model that a call names."""

    NOTHING = "nothing"
    MODELS = "models"  # it tells of no model but the key's, though of all their sites
    SITES = "sites"  # and of no rows but the key's site's

    def serves(self, confinement: Confinement) -> bool:
        if confinement.where:
            return self is Confines.SITES
        return self is not Confines.NOTHING or not confinement.models


# For probes, and for pages that hold no data and must load in order to ask for a key.
OPEN: dict[str, Any] = {"openapi_extra": {_DECLARED: []}}


def needs(*roles: Role, confines: Confines = Confines.NOTHING, **described: Any) -> dict[str, Any]:
    """Returns the options of a route that needs any one of these roles.

    `described` holds further fields for the route's entry in the OpenAPI document.
    """

    async def check(request: Request) -> None:
        caller_of(request).require(roles)

    extra = declared(roles, confines) | described
    return {"dependencies": [Depends(check)], "openapi_extra": extra}


def declared(roles: Collection[Role], confines: Confines) -> dict[str, Any]:
    """Returns the OpenAPI fields that name an operation's roles, and how far it confines."""
    return {_DECLARED: list(map(str, roles)), _CONFINES: confines.value}


def roles_of(operation: dict[str, Any]) -> list[str]:
    """Returns the roles that an OpenAPI operation declares."""
    return list(operation[_DECLARED])


def confines_of(operation: dict[str, Any]) -> Confines:
    return Confines(operation.get(_CONFINES, Confines.NOTHING))


def open_paths(app: FastAPI) -> set[str]:
    """Returns the paths that need no key. Raises if any route has declared nothing."""
    paths = set()
    for route in app.routes:
        extra = getattr(route, "openapi_extra", None) or {}
        if _DECLARED not in extra:
            raise TypeError(f"{route} declares no role.")
        if not extra[_DECLARED]:
            paths.add(getattr(route, "path"))  # noqa: B009
    return paths


def identify(access: Access, scope: Scope) -> Caller:
    """Returns who sent a request. Raises UnauthorizedError unless they are known."""
    return access.caller(headers_of(scope))


def require_own_site(scope: Scope) -> None:
    """Refuses a request that a browser sent from another site's page.

    With no key, or a proxy's, any page in a reviewer's browser could otherwise post here.
    """
    headers = dict(scope["headers"])
    site = headers.get(b"sec-fetch-site")
    origin = headers.get(b"origin")
    if site is not None:
        is_own_site = site in (b"same-origin", b"none")
    else:
        is_own_site = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    if not is_own_site:
        raise ForbiddenError("A page from another site may not change the journal.")


def headers_of(scope: Scope) -> Headers:
    return lambda name: [value for key, value in scope["headers"] if key == name.encode()]


def caller_of(request: Request) -> Caller:
    """Returns the caller whom the router identified."""
    caller: Caller = request.scope["caller"]
    return caller


def confinement_of(request: Request) -> Confinement:
    return caller_of(request).confinement
