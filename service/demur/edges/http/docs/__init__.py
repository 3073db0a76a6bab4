"""/docs and /openapi.json. Without the API key they hold nothing about any model."""

from importlib import resources

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from demur.edges.http.body import header
from demur.edges.http.docs import examples
from demur.edges.http.docs.openapi import document
from demur.edges.http.encode import json_response
from demur.errors import UnauthorizedError
from demur.server.service import Service

PAGE, DOCUMENT, FILES = "/docs", "/openapi.json", "/static-offline-docs"


def add_routes(app: FastAPI, service: Service) -> None:
    app.mount(FILES, StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.api_route(PAGE, methods=["GET", "HEAD"], include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((resources.files(__name__) / "page.html").read_bytes())

    @app.api_route(DOCUMENT, methods=["GET", "HEAD"], include_in_schema=False)
    async def openapi(request: Request) -> Response:
        key = header(request.scope, b"authorization")
        if service.plane.admits(key):
            return json_response(document(app, service, await examples.of(service)))
        if key:
            raise UnauthorizedError("The API key is wrong.")
        return json_response(document(app, service, examples.Examples()))
