"""The front of the app: finds out who calls, and runs inference without FastAPI's routing."""

import functools
import re
import time
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from demur.errors import DemurError
from demur.server.access import INFERENCE_ROLES
from demur.server.data_plane import CallerLeftError
from demur.server.service import Service
from demur.transports.http import predict, query, roles, v2
from demur.transports.http.body import Bodies
from demur.transports.http.encode import error_response, headers_for

_INFERENCE = re.compile(r"/(v1|v2)/models/([^/]+)(?:/versions/([^/]+))?/(predict|infer)")
_VERBS = {"v1": "predict", "v2": "infer"}


def inference_route(path: str) -> re.Match[str] | None:
    route = _INFERENCE.fullmatch(path)
    return route if route and _VERBS[route[1]] == route[4] else None


class Router:
    def __init__(self, app: FastAPI, service: Service, bodies: Bodies) -> None:
        self._app, self._service, self._bodies = app, service, bodies
        self._open = roles.open_paths(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, arrived = self._service, scope.setdefault("arrived", time.perf_counter())
        route = inference_route(scope["path"]) if scope.get("method") == "POST" else None
        try:
            service.access.require_host(roles.headers_of(scope))
            if scope["path"] not in self._open:
                scope["caller"] = roles.identify(service.access, scope)
            if route:
                scope["caller"].require(INFERENCE_ROLES)
                query.require_empty(scope["query_string"])
                if service.recorder:
                    roles.require_own_site(scope)
        except DemurError as refusal:
            answer: Any = refusal
            service.unrouted.failed(answer, arrived)
        else:
            if not route:
                await self._app(scope, receive, send)
                return
            received = predict.received if route[1] == "v1" else v2.received
            request = functools.partial(received, self._bodies, scope, receive)
            try:
                answer = await service.plane.predict(route[2], route[3], arrived, request)
            except CallerLeftError:
                return
        if isinstance(answer, bytes):
            answer = Response(answer, 200, headers_for(200))
        response = error_response(answer) if isinstance(answer, DemurError) else answer
        await response(scope, receive, send)
