"""The FastAPI app: every route but those of inference, which `Router` takes first."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from demur import errors
from demur.errors import DemurError, as_demur_error, quoted
from demur.server.access import ANY_ROLE
from demur.server.data_plane import CallerLeftError
from demur.server.monitoring.scrape import Scrape
from demur.server.monitoring.series import Block
from demur.server.served import Served
from demur.server.service import Service
from demur.transports.http import docs, v2
from demur.transports.http.body import Bodies
from demur.transports.http.encode import error_response, json_response
from demur.transports.http.roles import OPEN, Confines, caller_of, confinement_of, identify, needs
from demur.transports.http.router import Router, confining, inference_route, require_declared_query

Counts = Callable[[], Awaitable[Iterable[Block]]]

# The endings of the paths that only a server with a journal has.
_JOURNAL_ROUTES = (
    "/ui",
    "/reviews",
    "/verdicts",
    "/agreement",
    "/outcomes",
    "/overview",
    "/reset",
    "/halt",
    "/resume",
    "/audit",
)
_MOST_IN_A_BANNER = 1000  # characters
_ANY_KEY = needs(*ANY_ROLE, confines=Confines.SITES)
_EXAMPLE_METRIC = 'demur_decisions_total{model="clinic",version="1",decision="trade"} 12.0'
_AS_TEXT: Any = {
    "response_class": Response,
    "responses": {200: {"content": {"text/plain": {"example": _EXAMPLE_METRIC}}}},
}


def create_app(service: Service, counts: Counts | None = None) -> Router:
    """Builds a worker's ASGI app.

    `counts` gives all workers' metrics, where they have no supervisor to ask.
    """
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        dependencies=[Depends(require_declared_query), Depends(confining(service))],
        # The default would call out, to an OpenTelemetry collector.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for kind in (DemurError, HTTPException, RequestValidationError, CallerLeftError, Exception):
        app.add_exception_handler(kind, functools.partial(_error_reply, service))
    bodies = Bodies(service.settings, service.bodies)
    _add_entrances(app, service)
    _add_model_routes(app, service)
    _add_health_routes(app, service, counts)
    v2.add_routes(app, service)
    docs.add_routes(app, service)
    if service.recorder:
        from demur.transports.http import journal

        journal.add_routes(app, service, service.recorder, bodies)
    return Router(app, service, bodies)


def _add_entrances(app: FastAPI, service: Service) -> None:
    """Adds /v1/me and the redirects, which are relative so as to work under a proxy's prefix."""

    @app.get("/", include_in_schema=False, **OPEN)
    async def home() -> Response:
        return RedirectResponse("ui" if service.recorder else "docs")

    @app.get("/ui/", include_in_schema=False, **OPEN)
    async def page() -> Response:
        return RedirectResponse("../ui")

    @app.get("/v1/me", tags=["people"], summary="Who the server takes you for", **_ANY_KEY)
    async def me(request: Request) -> Response:
        described = caller_of(request).described()
        if service.settings.banner:
            described["banner"] = await asyncio.to_thread(_banner, service.settings.banner)
        return json_response(described)


def _banner(path: Path) -> str:
    """Reads the page's banner, which is empty while its file is away."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MOST_IN_A_BANNER).strip()
    except OSError:
        return ""


def _add_model_routes(app: FastAPI, service: Service) -> None:
    @app.get(
        "/v1/models", tags=["models"], summary="List the models that are being served", **_ANY_KEY
    )
    async def list_models(request: Request) -> Response:
        confinement = confinement_of(request)
        names = confinement.own_models(service.registry.current)
        described = [await service.describe(name, confinement=confinement) for name in names]
        return json_response({"models": described})

    @app.get("/v1/models/{name}", tags=["models"], summary="Describe a model", **_ANY_KEY)
    async def describe_model(name: str, request: Request) -> Response:
        return json_response(await service.describe(name, confinement=confinement_of(request)))

    @app.get(
        "/v1/models/{name}/versions/{version}",
        tags=["models"],
        summary="Describe a version",
        **_ANY_KEY,
    )
    async def describe_version(name: str, version: str, request: Request) -> Response:
        return json_response(await service.describe(name, version, confinement_of(request)))


def _add_health_routes(app: FastAPI, service: Service, counts: Counts | None) -> None:
    @app.get("/v2/health/live", tags=["v2"], summary="The same as /health/live", **OPEN)
    @app.get("/health/live", tags=["health"], summary="Whether the process answers", **OPEN)
    async def live() -> Response:
        try:
            service.health.require_not_hung()
        except errors.HungError as error:
            return error_response(service.for_anyone(error))
        return json_response({"live": True})

    @app.get("/v2/health/ready", tags=["v2"], summary="The same as /health/ready", **OPEN)
    @app.get("/health/ready", tags=["health"], summary="Whether every model can answer now", **OPEN)
    async def ready() -> Response:
        try:
            await service.require_ready()
        except errors.NotReadyError as error:
            return error_response(service.for_anyone(error))  # a probe, and no failed request
        return json_response({"live": True, "ready": True})

    @app.get("/metrics", tags=["health"], summary="Prometheus metrics", **_AS_TEXT, **OPEN)
    async def metrics(request: Request) -> Response:
        """They need no key, unless any key is confined. Then they need one that isn't."""
        if service.access.has_confined_keys():  # whose holder could just leave it out
            confinement = identify(service.access, request.scope).confinement
            if confinement.is_confined:
                raise confinement.refusal("The metrics are about all models and sites.")
        scrape = Scrape(await counts() if counts else service.counters.blocks())
        for name, served in list(service.registry.current.items()):
            scrape.add_model(served.ensemble, name in service.rollouts.failures, served.silent)
            await _add_journal_gauges(scrape, served)
        return Response(scrape.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _add_journal_gauges(scrape: Scrape, served: Served) -> None:
    """Adds a version's figures from the journal, if it has one. A busy journal is still up."""
    journal, ensemble = served.journal, served.ensemble
    if not journal:
        return
    try:
        scrape.add_status(ensemble, await journal.status())
        is_up = journal.recorder.healthy
    except errors.JournalError as error:
        is_up = isinstance(error, errors.BusyError) and journal.recorder.healthy
    scrape.gauge("journal_up", is_up, {"model": ensemble.name, "version": ensemble.version})


async def _error_reply(service: Service, request: Request, fault: Exception) -> Response:
    """Turns whatever a route or FastAPI raised into Demur's JSON error, and counts it."""
    if isinstance(fault, CallerLeftError):
        return Response(status_code=400)
    path = request.scope["path"]
    route = f"{request.method} {quoted(path, 200)}"
    headers = {}
    error = fault
    if isinstance(fault, HTTPException) and (fault.status_code == 405 or inference_route(path)):
        headers = dict(fault.headers or {"Allow": "POST"})
        advice = f"Use {headers['Allow']}, or see /docs for the routes."
        error = errors.MethodError(f"{route} isn't allowed. {advice}")
    elif isinstance(fault, HTTPException):
        problem = f"There is no route {route}. /docs lists the routes."
        if not service.recorder and path.endswith(_JOURNAL_ROUTES):
            problem = f"{route} needs a journal. Start the server with --journal URL."
        error = errors.NotFoundError(problem)
    elif isinstance(fault, RequestValidationError):
        first = fault.errors()[0]
        error = errors.RequestError(f"The parameter {quoted(first['loc'][1])}: {first['msg']}.")
    error = as_demur_error(error)
    service.unrouted.failed(error, request.scope["arrived"])
    response = error_response(error)
    response.headers.update(headers)
    return response
