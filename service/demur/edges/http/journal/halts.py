"""The routes by which people halt models and let them go on."""

from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response

from demur.edges.http.body import Bodies
from demur.edges.http.docs.openapi import json_body
from demur.edges.http.encode import json_response
from demur.edges.http.journal.requests import posted, require_known
from demur.edges.http.parse import parse_as
from demur.edges.http.roles import caller_of, needs
from demur.journal import halts
from demur.people import Person, Role
from demur.pipeline.context import Context, read_where
from demur.server.recorder import Recorder

_HALT_FORM = 'Send {"why": TEXT}, and for some rows alone, "where": {KEY: VALUE}.'


class Halt(msgspec.Struct, forbid_unknown_fields=True):
    why: str
    where: dict[str, Any] | None = None


def add_routes(app: FastAPI, recorder: Recorder, bodies: Bodies) -> None:
    options = needs(Role.OPERATE, requestBody=json_body(Halt))
    options["tags"] = ["people"]

    async def asked(request: Request) -> tuple[Context, Person, str]:
        require_known(request, advice=_HALT_FORM)
        given = parse_as(await posted(bodies, request), Halt, _HALT_FORM)
        return read_where(given.where or {}), caller_of(request).person, given.why

    @app.post(
        "/v1/models/{name}/halt", summary="Make a model, or some of its rows, abstain", **options
    )
    async def halt(name: str, request: Request) -> Response:
        where, person, why = await asked(request)
        # In turn with answers, where no search or batch of outcomes can hold it up.
        await recorder.write_aside(halts.halt, name, where, person, why)
        return json_response(await recorder.run(halts.report, name, where))

    @app.post("/v1/models/{name}/resume", summary="End the halt that has this `where`", **options)
    async def resume(name: str, request: Request) -> Response:
        ended = await recorder.write_aside(halts.resume, name, *await asked(request))
        return json_response(await recorder.run(halts.report, name, {}) | {"was_halted": ended})
