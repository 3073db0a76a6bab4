"""The routes of a server with a journal."""

from fastapi import FastAPI, Request, Response

from demur import ui
from demur.errors import UnauthorizedError
from demur.server.recorder import Recorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.journal import answers, control, limits, outcomes, reviews
from demur.transports.http.roles import OPEN, identify


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    for part in (answers, reviews, outcomes, control, limits):
        part.add_routes(app, service, recorder, bodies)

    @app.get("/ui", include_in_schema=False, **OPEN)
    async def page(request: Request) -> Response:
        """The page holds no data. Without a key it comes with 401, and asks for one."""
        content, headers = ui.page()
        try:
            identify(service.access, request.scope)
        except UnauthorizedError:
            return Response(content, 401, headers | {"www-authenticate": "Bearer"})
        return Response(content, 200, headers)
