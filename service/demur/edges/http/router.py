"""The front of the app: checks the API key, and runs inference without FastAPI's routing."""

import functools
import re
import time
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.edges.http import docs, predict, v2
from demur.edges.http.body import Bodies, header
from demur.edges.http.encode import error_response, headers_for
from demur.errors import DemurError, UnauthorizedError
from demur.server.data_plane import CallerLeftError
from demur.server.service import Service

_INFERENCE = re.compile(r"/(v1|v2)/models/([^/]+)(?:/versions/([^/]+))?/(predict|infer)")
_NO_KEY = "Send the API key in the header Authorization: Bearer KEY."
_VERBS = {"v1": "predict", "v2": "infer"}
_OPEN = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/metrics"}
# A browser must get the pages that ask for the key. Those that hold anything check it themselves.
_OPEN |= {"/ui", docs.PAGE, docs.DOCUMENT}
_OPEN |= {f"{docs.FILES}/{it}" for it in ("swagger-ui.css", "swagger-ui-bundle.js", "favicon.png")}


def inference_route(path: str) -> re.Match[str] | None:
    route = _INFERENCE.fullmatch(path)
    return route if route and _VERBS[route[1]] == route[4] else None


class Router:
    def __init__(self, app: ASGIApp, service: Service, bodies: Bodies) -> None:
        self._app, self._service, self._bodies = app, service, bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, arrived = self._service, scope.setdefault("arrived", time.perf_counter())
        route = inference_route(scope["path"]) if scope.get("method") == "POST" else None
        admitted = scope["path"] in _OPEN or service.plane.admits(header(scope, b"authorization"))
        if admitted and not route:
            await self._app(scope, receive, send)
            return
        if not admitted or not route:
            answer: Any = UnauthorizedError(_NO_KEY)
            service.unrouted.failed(answer, arrived)
        else:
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
