"""The front of the app: checks the API key, and runs inference without FastAPI's routing."""

import re
import time

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.edges.http import v2
from demur.edges.http.body import Bodies, commas_in_a_row, header
from demur.edges.http.encode import error_response, headers_for
from demur.edges.http.predict import predict
from demur.errors import DemurError, UnauthorizedError, as_demur_error
from demur.server.data_plane import MAX_ID_LENGTH
from demur.server.served import Served
from demur.server.service import Service

_INFERENCE = re.compile(r"/(v1|v2)/models/([^/]+)(?:/versions/([^/]+))?/(predict|infer)")
_VERBS = {"v1": "predict", "v2": "infer"}
# /ui checks the key itself, because a browser must get the page that asks for it.
_OPEN = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/metrics", "/ui"}


def inference_route(path: str) -> re.Match[str] | None:
    route = _INFERENCE.fullmatch(path)
    return route if route and _VERBS[route[1]] == route[4] else None


class Lane:
    def __init__(self, app: ASGIApp, service: Service, bodies: Bodies) -> None:
        self._app, self._service, self._bodies = app, service, bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service, arrived = self._service, scope.setdefault("arrived", time.perf_counter())
        route = inference_route(scope["path"]) if scope["method"] == "POST" else None
        admitted = scope["path"] in _OPEN or service.admits(header(scope, b"authorization"))
        if admitted and not route:
            return await self._app(scope, receive, send)
        requests = service.unrouted
        try:
            if not admitted or not route:
                raise UnauthorizedError("Send the API key in the header Authorization: Bearer KEY.")
            served = await service.registry.find(route[2], route[3])
            requests = served.requests
            served.batcher.require_room()
            if route[1] == "v1":
                response = await self._predict(served, scope, receive)
            else:
                response = await v2.infer(served, scope, receive, self._bodies)
        except ClientDisconnect:
            return None
        except Exception as fault:
            error = as_demur_error(fault)
            requests.failed(error, arrived)
            response = error_response(error)
        return await response(scope, receive, send)

    async def _predict(self, served: Served, scope: Scope, receive: Receive) -> Response:
        max_rows = self._bodies.max_rows
        commas = max_rows * commas_in_a_row(served.ensemble.reader.schema) + MAX_ID_LENGTH + 3
        async with self._bodies.received(scope, receive, commas) as body:
            answer = await predict(served, body, max_rows, scope["arrived"])
        if isinstance(answer, DemurError):
            return error_response(answer)
        return Response(answer, 200, headers_for(200))
