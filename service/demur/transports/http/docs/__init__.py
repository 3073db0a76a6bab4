"""/docs and /openapi.json. Without the API key they hold nothing about any model."""

from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from demur.errors import UnauthorizedError
from demur.server.service import Service
from demur.transports.http.docs import examples
from demur.transports.http.docs.openapi import document
from demur.transports.http.encode import json_response
from demur.transports.http.roles import OPEN, identify

_FILES = ("swagger-ui.css", "swagger-ui-bundle.js", "favicon.png")


def add_routes(app: FastAPI, service: Service) -> None:
    """Adds the page /docs, its static files, and /openapi.json."""
    keyless: dict[str, Any] = {"methods": ["GET", "HEAD"], "include_in_schema": False, **OPEN}
    files = StaticFiles(packages=[("fastapi_offline", "static")])

    async def file(request: Request) -> Response:
        return await files.get_response(request.scope["path"].rpartition("/")[2], request.scope)

    for name in _FILES:
        app.api_route(f"/static-offline-docs/{name}", **keyless)(file)

    @app.api_route("/docs", **keyless)
    async def page() -> Response:
        return HTMLResponse((resources.files(__name__) / "page.html").read_bytes())

    @app.api_route("/openapi.json", **keyless)
    async def openapi(request: Request) -> Response:
        try:
            caller = identify(service.access, request.scope)
        except UnauthorizedError:
            if "authorization" in request.headers:
                raise UnauthorizedError("The API key is wrong.") from None
            return json_response(document(app, service, examples.Examples()))
        return json_response(document(app, service, await examples.of(service, caller)))
