"""The route that takes outcomes."""

import asyncio

import msgspec
from fastapi import FastAPI, Request, Response

from demur.edges.http.body import Bodies
from demur.edges.http.docs.openapi import json_body
from demur.edges.http.encode import json_response
from demur.edges.http.journal.requests import posted
from demur.edges.http.outline import MARKS_A_CONTEXT
from demur.edges.http.parse import parse_as
from demur.edges.http.roles import caller_of, needs
from demur.errors import LimitError
from demur.journal.feedback import matching, outcomes
from demur.people import Role
from demur.server.recorder import Recorder
from demur.server.service import Service

_MARKS_AN_OUTCOME = 9 + MARKS_A_CONTEXT  # brackets and commas, besides one for each target


class Outcomes(msgspec.Struct, forbid_unknown_fields=True):
    outcomes: list[matching.Outcome]


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    options = needs(Role.OUTCOMES, requestBody=json_body(Outcomes))

    @app.post("/v1/models/{name}/outcomes", tags=["journal"], summary="Record outcomes", **options)
    async def record(name: str, request: Request) -> Response:
        form = 'Send {"outcomes": [{"id": ID, "row": 0, "value": VALUE}, ...]}.'
        form += ' In place of id and row, "where" may give the context of the row.'
        most, served = service.settings.max_rows, service.registry.current.values()
        targets = max((len(it.ensemble.manifest.targets) for it in served), default=1)
        body = await posted(bodies, request, most * (_MARKS_AN_OUTCOME + targets))
        given = (await asyncio.to_thread(parse_as, body, Outcomes, form)).outcomes
        if len(given) > most:
            raise LimitError(f"A request may hold at most {most:,} outcomes. Send them in parts.")
        person = caller_of(request).person
        return json_response(await recorder.run(outcomes.record, name, given, person))
