"""The routes by which people halt models and let them go on."""

from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI, Request, Response

from demur.core.context import read_where
from demur.journal import halts
from demur.people import Role
from demur.server.recorder import Recorder
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.journal.requests import posted
from demur.transports.http.parse import parse_as
from demur.transports.http.roles import caller_of, needs

_HALT_FORM = 'Send {"why": TEXT}, and for some rows alone, "where": {KEY: VALUE}.'


class Halt(msgspec.Struct, forbid_unknown_fields=True):
    why: str
    where: dict[str, Any] | None = None


class Resumption(Halt, forbid_unknown_fields=True):
    halted_at: str | None = None  # the `time` of the halt that the person saw


Body = TypeVar("Body", bound=Halt)


def add_routes(app: FastAPI, recorder: Recorder, bodies: Bodies) -> None:
    def options(body: type[Halt]) -> dict[str, Any]:
        return needs(Role.OPERATE, requestBody=json_body(body)) | {"tags": ["people"]}

    async def asked(request: Request, body: type[Body]) -> Body:
        return parse_as(await posted(bodies, request), body, _HALT_FORM)

    summary = "Make a model, or some of its rows, abstain"

    @app.post("/v1/models/{name}/halt", summary=summary, **options(Halt))
    async def halt(name: str, request: Request) -> Response:
        given = await asked(request, Halt)
        where, person = read_where(given.where or {}), caller_of(request).person
        await recorder.halt_or_resume(halts.halt, name, where, person, given.why)
        return json_response(await recorder.halt_or_resume(halts.report, name, where))

    summary = "End the halt that has this `where`"

    @app.post("/v1/models/{name}/resume", summary=summary, **options(Resumption))
    async def resume(name: str, request: Request) -> Response:
        given = await asked(request, Resumption)
        where, person = read_where(given.where or {}), caller_of(request).person
        ended = await recorder.halt_or_resume(
            halts.resume, name, where, person, given.why, given.halted_at
        )
        report = await recorder.halt_or_resume(halts.report, name, {})
        return json_response(report | {"was_halted": ended})
