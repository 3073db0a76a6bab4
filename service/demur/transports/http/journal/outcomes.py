"""The route that takes outcomes."""

import asyncio
import contextlib

import msgspec
from fastapi import FastAPI, Request, Response

from demur.errors import LimitError
from demur.journal.feedback import matching, outcomes
from demur.people import Role
from demur.server import costs
from demur.server.budget import UNCOUNTED_BYTES
from demur.server.held_bodies import BULKY_BYTES
from demur.server.recorder import Recorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.large_json import MARKS_A_CONTEXT, LargeJson
from demur.transports.http.parse import parse_as, parse_in_parts
from demur.transports.http.roles import Confines, caller_of, needs, require_own_site

_MARKS_AN_OUTCOME = 9 + MARKS_A_CONTEXT  # brackets and commas, besides one for each target
_FORM = (
    'Send {"outcomes": [{"id": ID, "row": 0, "value": VALUE}, ...]}. '
    'In place of id and row, "where" may give the context of the row.'
)


class Outcomes(msgspec.Struct, forbid_unknown_fields=True):
    outcomes: list[matching.Outcome]


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    options = needs(Role.OUTCOMES, confines=Confines.SITES, requestBody=json_body(Outcomes))

    @app.post("/v1/models/{name}/outcomes", tags=["journal"], summary="Record outcomes", **options)
    async def record(name: str, request: Request) -> Response:
        require_own_site(request.scope)
        most = service.settings.max_rows
        all_served = service.registry.current.values()
        # The widest of any model's, since this one's may no longer be served.
        widths = [costs.outcome_width(served.ensemble.manifest) for served in all_served]
        width = max(widths, default=1)
        async with contextlib.AsyncExitStack() as held:
            receiving = bodies.received(request.scope, request.receive, name)
            body = await held.enter_async_context(receiving)
            if len(body) > UNCOUNTED_BYTES:
                await held.enter_async_context(recorder.long_turn(name))
                memory = costs.of_outcomes(len(body), most, width)
                await held.enter_async_context(service.registry.budget.claimed(name, memory))
            given = await asyncio.to_thread(_read, body, most, width)
            person, site = caller_of(request).person, caller_of(request).confinement
            return json_response(await recorder.run(outcomes.record, name, given, person, site))


def _read(body: bytes, most: int, width: int) -> list[matching.Outcome]:
    if len(body) > BULKY_BYTES:
        room = most * (_MARKS_AN_OUTCOME + width)
        large_json = LargeJson(body, whole="outcomes", depth=2, room=room)
        given = parse_in_parts(large_json, "outcomes", Outcomes, _FORM).outcomes
    else:
        given = parse_as(body, Outcomes, _FORM, rows_key="outcomes").outcomes
    if len(given) > most:
        raise LimitError(f"A request may hold at most {most:,} outcomes. Send them in parts.")
    return given
