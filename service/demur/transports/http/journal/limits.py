"""The routes by which people see and change a model's limits."""

import msgspec
from fastapi import FastAPI, Request, Response
from msgspec import UNSET, UnsetType

from demur.journal import limits
from demur.journal.feedback import money
from demur.people import Role
from demur.server.recorder import Recorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.journal.requests import posted
from demur.transports.http.parse import parse_as
from demur.transports.http.roles import Confines, caller_of, needs

_FORM = (
    'Send {"position": X, "drawdown": X, "why": TEXT}. A limit that is left out stays as it is, '
    "and null lifts one."
)


class LimitChange(msgspec.Struct, forbid_unknown_fields=True):
    why: str
    position: float | UnsetType | None = UNSET
    drawdown: float | UnsetType | None = UNSET


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    @app.get(
        "/v1/models/{name}/limits",
        tags=["journal"],
        summary="A model's limits, profit and drawdown",
        **needs(Role.REVIEW, Role.OPERATE, Role.READ, confines=Confines.MODELS),
    )
    async def show_limits(name: str) -> Response:
        return json_response(await recorder.run(money.report, name))

    @app.post(
        "/v1/models/{name}/limits",
        tags=["people"],
        summary="Set or lift the limits on a model's positions and drawdown",
        **needs(Role.OPERATE, confines=Confines.MODELS, requestBody=json_body(LimitChange)),
    )
    async def change_limits(name: str, request: Request) -> Response:
        given = parse_as(await posted(bodies, request), LimitChange, _FORM)
        named: dict[limits.LimitName, float | UnsetType | None] = {
            "position": given.position,
            "drawdown": given.drawdown,
        }
        wanted = {which: limit for which, limit in named.items() if limit is not UNSET}
        if wanted:
            person = caller_of(request).person
            await recorder.halt_or_resume(limits.change, name, wanted, person, given.why)
        return json_response(await recorder.halt_or_resume(money.report, name))
