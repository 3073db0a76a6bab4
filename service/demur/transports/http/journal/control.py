"""The routes by which people watch models, and reset their breakers and tests for drift."""

import asyncio
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response

from demur.journal import audit
from demur.journal.feedback import drifts, resets, status
from demur.people import Role, checked_why
from demur.server.recorder import Recorder, VersionRecorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.journal import halts
from demur.transports.http.journal.requests import PAGE, EventNumber, Limit, Order, posted
from demur.transports.http.parse import parse_as
from demur.transports.http.roles import caller_of, needs

_RESET_QUERY = "Name a version with ?version=N, and one subgroup's stop with ?subgroup=NAME."


class Reset(msgspec.Struct, forbid_unknown_fields=True):
    why: str = ""
    tripped_at: str | None = None  # as the overview gave it. A later trip then gets 409.


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    halts.add_routes(app, recorder, bodies)
    _add_resets(app, service, recorder, bodies)
    watchers = needs(Role.REVIEW, Role.OPERATE, Role.READ)
    summary = "Each model's decisions over time, live figures and stops"

    @app.get("/v1/overview", tags=["journal"], summary=summary, **watchers)
    async def overview(hours: Annotated[int, Query(ge=1, le=31 * 24)] = 24) -> Response:
        served = [it.journal for it in service.registry.current.values() if it.journal]
        await asyncio.gather(*(it.catch_up() for it in served))
        versions = [it.version for it in served]
        return json_response(await recorder.run(status.overview, versions, hours))

    @app.get("/v1/audit", tags=["people"], summary="Who did what", **needs(Role.READ))
    async def trail(
        model: str | None = None,
        action: Annotated[list[audit.Action] | None, Query()] = None,
        order: Order = "oldest",
        limit: Limit = PAGE,
        after: Annotated[int | None, EventNumber] = None,
    ) -> Response:
        wanted = (model, action or (), limit, after, order == "newest")
        return json_response(await recorder.run(audit.page, *wanted))


def _add_resets(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    options = needs(Role.OPERATE, requestBody=json_body(Reset, required=False))
    options["tags"] = ["journal"]

    async def asked(
        name: str, request: Request, version: str | None
    ) -> tuple[VersionRecorder, resets.ResetRequest]:
        form = f'The body of a reset has only "why" and "tripped_at". {_RESET_QUERY}'
        given = parse_as((await posted(bodies, request)).strip() or b"{}", Reset, form)
        journal = (await service.registry.find(name, version)).journal
        assert journal
        why = checked_why(given.why, needed=False)
        return journal, resets.ResetRequest(
            caller_of(request).person, why, tripped_at=given.tripped_at
        )

    @app.post(
        "/v1/models/{name}/breaker/reset", summary="Let a stopped version trade again", **options
    )
    async def reset(
        name: str, request: Request, version: str | None = None, subgroup: str | None = None
    ) -> Response:
        journal, wanted = await asked(name, request, version)
        ended = await recorder.run(
            resets.reset, journal.version, replace(wanted, subgroup=subgroup)
        )
        return json_response(
            {"model": name, "version": journal.version.version, "was_tripped": ended}
        )

    @app.post(
        "/v1/models/{name}/drift/reset",
        summary="Clear a warning of drift, and test afresh",
        **options,
    )
    async def reset_drift(name: str, request: Request, version: str | None = None) -> Response:
        journal, wanted = await asked(name, request, version)
        await journal.catch_up()
        shown = await recorder.run(drifts.reset, journal.version, wanted.person, wanted.why)
        return json_response(
            {"model": name, "version": journal.version.version, "had_drifted": shown}
        )
