"""The front of the app: checks who calls and what they ask, and runs inference past FastAPI."""

import functools
import re
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, get_args, get_origin

from fastapi import FastAPI, Request, params
from fastapi.dependencies.utils import get_flat_params
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from demur.errors import DemurError, RequestError, listed, quoted
from demur.server.access import INFERENCE_ROLES
from demur.server.data_plane import CallerLeftError
from demur.server.service import Service
from demur.transports.http import predict, roles, v2
from demur.transports.http.body import Bodies
from demur.transports.http.encode import inference_response

_INFERENCE = re.compile(
    r"/(?P<api>v1|v2)/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
    r"/(?P<verb>predict|infer)"
)
_VERBS = {"v1": "predict", "v2": "infer"}


def inference_route(path: str) -> re.Match[str] | None:
    """Matches the path of /v1's predict or /v2's infer, and returns None for any other."""
    route = _INFERENCE.fullmatch(path)
    return route if route and _VERBS[route["api"]] == route["verb"] else None


class Router:
    """The ASGI app. It answers inference itself, and passes every other request to FastAPI."""

    def __init__(self, app: FastAPI, service: Service, bodies: Bodies) -> None:
        self._app = app
        self._service = service
        self._bodies = bodies
        self._open_paths = roles.open_paths(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = scope.setdefault("arrived", time.perf_counter())
        route = inference_route(scope["path"]) if scope.get("method") == "POST" else None
        try:
            self._admit(scope, is_inference=route is not None)
        except DemurError as refusal:
            answer: Any = refusal
            self._service.unrouted.failed(answer, arrived)
        else:
            if not route:
                await self._app(scope, receive, send)
                return
            received = predict.received if route["api"] == "v1" else v2.received
            request = functools.partial(received, self._bodies, scope, receive)
            try:
                answer = await self._service.plane.predict(
                    route["model"], route["version"], arrived, request, scope["caller"].confinement
                )
            except CallerLeftError:
                return
        await inference_response(answer)(scope, receive, send)

    def _admit(self, scope: Scope, is_inference: bool) -> None:
        """Notes the caller in the scope, or raises if the request may not go on."""
        access = self._service.access
        access.require_host(roles.headers_of(scope))
        if scope["path"] not in self._open_paths:
            scope["caller"] = roles.identify(access, scope)
        if is_inference:
            scope["caller"].require(INFERENCE_ROLES)
            if scope["query_string"]:  # inference takes all its options in the body
                _require_only(QueryParams(scope["query_string"]), known=(), repeatable=())
            if self._service.recorder:
                roles.require_own_site(scope)


def confining(service: Service) -> Callable[[Request], Awaitable[None]]:
    """Makes the dependency of the whole app that keeps a confined key to its routes and models."""

    async def require_within(request: Request) -> None:
        if "caller" not in request.scope:  # the route is open
            return
        confinement = roles.confinement_of(request)
        if not roles.confines_of(request.scope["route"].openapi_extra).serves(confinement):
            raise confinement.refusal("This route is about more than this key may reach.")
        for name in (request.path_params.get("name"), request.query_params.get("model")):
            if name is not None:
                service.registry.require_within(confinement, name)

    return require_within


async def require_declared_query(request: Request) -> None:
    """Refuses a query that a route would partly ignore, and so do more or other than was asked.

    It is a dependency of the whole app. A route's keys are those that its function declares.
    """
    if not request.query_params:
        return
    declared = {
        field.alias: field.field_info.annotation
        for field in get_flat_params(request.scope["route"].dependant)
        if isinstance(field.field_info, params.Query)
    }
    repeatable = [key for key, annotation in declared.items() if _is_list(annotation)]
    _require_only(request.query_params, declared, repeatable)


def _require_only(query: QueryParams, known: Collection[str], repeatable: Collection[str]) -> None:
    for key in query:
        if key not in known:
            advice = f"Its keys are {listed([*known])}." if known else "It takes no query."
            raise RequestError(
                f"Nothing was done: the query key {quoted(key)} is unknown to this route. {advice}"
            )
        count = len(query.getlist(key))
        if count > 1 and key not in repeatable:
            raise RequestError(
                f"Nothing was done: the query key {quoted(key)} is given {count} times, and takes "
                "one value. Give it once."
            )


def _is_list(annotation: Any) -> bool:
    """Returns whether a parameter's type is a list, or an optional one."""
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
