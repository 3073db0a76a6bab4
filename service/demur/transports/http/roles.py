"""How a route declares who may call it. An app with a route that doesn't is refused."""

from collections.abc import Collection
from typing import Any

from fastapi import Depends, FastAPI, Request
from starlette.types import Scope

from demur.errors import ForbiddenError
from demur.people import Role
from demur.server.access import ANY_ROLE, Access, Caller, Headers

_DECLARED = "x-roles"

# For probes, and for pages that hold no data and must load in order to ask for a key.
OPEN: dict[str, Any] = {"openapi_extra": {_DECLARED: []}}


def needs(*roles: Role, **described: Any) -> dict[str, Any]:
    """A route's options. Any one of the roles will do. `described` is more for OpenAPI."""

    async def check(request: Request) -> None:
        caller_of(request).require(roles)

    return {"dependencies": [Depends(check)], "openapi_extra": declared(roles) | described}


def declared(roles: Collection[Role]) -> dict[str, Any]:
    return {_DECLARED: list(map(str, roles))}


def roles_of(operation: dict[str, Any]) -> list[str]:
    return list(operation[_DECLARED])


ANY_KEY = needs(*ANY_ROLE)


def open_paths(app: FastAPI) -> set[str]:
    found = set()
    for route in app.routes:
        if _DECLARED not in (extra := getattr(route, "openapi_extra", None) or {}):
            raise TypeError(f"{route} declares no role.")
        if not extra[_DECLARED]:
            found.add(getattr(route, "path"))  # noqa: B009
    return found


def identify(access: Access, scope: Scope) -> Caller:
    return access.caller(headers_of(scope))


def require_own_site(scope: Scope) -> None:
    """With no key, or a proxy's, any page in a reviewer's browser could otherwise post here."""
    headers = dict(scope["headers"])
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site is not None:
        ours = site in (b"same-origin", b"none")
    else:
        ours = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    if not ours:
        raise ForbiddenError("A page from another site may not change the journal.")


def headers_of(scope: Scope) -> Headers:
    return lambda name: [value for key, value in scope["headers"] if key == name.encode()]


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller
