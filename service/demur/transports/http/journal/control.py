"""The routes by which people watch models, halt and resume them, and reset their tests."""

import asyncio
import functools
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response

from demur.core.context import read_where
from demur.journal import audit, audit_search, halts
from demur.journal.confined import halts as confined_halts
from demur.journal.confined import status
from demur.journal.feedback import drifts, resets
from demur.journal.times import period_from
from demur.people import Role, checked_why
from demur.server.recorder import Recorder, VersionRecorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.journal.requests import PAGE, EventNumber, Limit, Order, posted
from demur.transports.http.parse import parse_as
from demur.transports.http.roles import Confines, caller_of, confinement_of, needs

_needs = functools.partial(needs, confines=Confines.SITES)

_TIME = "date or time, such as 2024-01-31 or 2024-01-31T09:30:00Z."
_HALT_FORM = 'Send {"why": TEXT}, and for some rows alone, "where": {KEY: VALUE}.'
_RESET_FORM = (
    'The body of a reset has only "why" and "tripped_at". '
    "Name a version with ?version=N, and one subgroup's stop with ?subgroup=NAME."
)


class Halt(msgspec.Struct, forbid_unknown_fields=True):
    why: str
    where: dict[str, Any] | None = None


class Resumption(Halt, forbid_unknown_fields=True):
    halted_at: str | None = None  # the `time` of the halt that the person saw


class Reset(msgspec.Struct, forbid_unknown_fields=True):
    why: str = ""
    tripped_at: str | None = None  # as the overview gave it. A later trip then gets 409.


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    _add_halts(app, recorder, bodies)
    _add_resets(app, service, recorder, bodies)
    _add_views(app, service, recorder)


def _add_halts(app: FastAPI, recorder: Recorder, bodies: Bodies) -> None:
    @app.post(
        "/v1/models/{name}/halt",
        tags=["people"],
        summary="Make a model, or some of its rows, abstain",
        **_needs(Role.OPERATE, requestBody=json_body(Halt)),
    )
    async def halt(name: str, request: Request) -> Response:
        given = parse_as(await posted(bodies, request), Halt, _HALT_FORM)
        site = confinement_of(request)
        where = site.narrowed(read_where(given.where or {}))
        person = caller_of(request).person
        await recorder.halt_or_resume(halts.halt, name, where, person, given.why)
        return json_response(
            await recorder.halt_or_resume(confined_halts.report, name, where, site)
        )

    @app.post(
        "/v1/models/{name}/resume",
        tags=["people"],
        summary="End the halt that has this `where`",
        **_needs(Role.OPERATE, requestBody=json_body(Resumption)),
    )
    async def resume(name: str, request: Request) -> Response:
        given = parse_as(await posted(bodies, request), Resumption, _HALT_FORM)
        site = confinement_of(request)
        where = site.narrowed(read_where(given.where or {}))
        person = caller_of(request).person
        ended = await recorder.halt_or_resume(
            halts.resume, name, where, person, given.why, given.halted_at
        )
        report = await recorder.halt_or_resume(confined_halts.report, name, {}, site)
        return json_response(report | {"was_halted": ended})


def _add_resets(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    operators = _needs(Role.OPERATE, requestBody=json_body(Reset, required=False))

    async def read_reset(
        name: str, request: Request, version: str | None, subgroup: str | None = None
    ) -> tuple[VersionRecorder, resets.ResetRequest]:
        body = (await posted(bodies, request)).strip()
        given = parse_as(body or b"{}", Reset, _RESET_FORM)
        journal = (await service.registry.find(name, version)).journal
        assert journal
        site = confinement_of(request)
        if site.where:
            subgroup = site.subgroup_to_act_on(journal.version.subgroups, subgroup)
        wanted = resets.ResetRequest(
            person=caller_of(request).person,
            why=checked_why(given.why, needed=False),
            subgroup=subgroup,
            tripped_at=given.tripped_at,
        )
        return journal, wanted

    @app.post(
        "/v1/models/{name}/breaker/reset",
        tags=["journal"],
        summary="Let a stopped version trade again",
        **operators,
    )
    async def reset(
        name: str, request: Request, version: str | None = None, subgroup: str | None = None
    ) -> Response:
        journal, wanted = await read_reset(name, request, version, subgroup)
        ended = await recorder.run(resets.reset, journal.version, wanted)
        return json_response(
            {"model": name, "version": journal.version.version, "was_tripped": bool(ended)}
        )

    @app.post(
        "/v1/models/{name}/drift/reset",
        tags=["journal"],
        summary="Clear a warning of drift, and test afresh",
        **operators,
    )
    async def reset_drift(name: str, request: Request, version: str | None = None) -> Response:
        journal, wanted = await read_reset(name, request, version)
        await journal.catch_up()
        shown = await recorder.run(
            drifts.reset, journal.version, wanted.person, wanted.why, wanted.subgroup
        )
        return json_response(
            {"model": name, "version": journal.version.version, "had_drifted": shown}
        )


def _add_views(app: FastAPI, service: Service, recorder: Recorder) -> None:
    @app.get(
        "/v1/overview",
        tags=["journal"],
        summary="Each model's decisions over time, live figures and stops",
        **_needs(Role.REVIEW, Role.OPERATE, Role.READ),
    )
    async def overview(
        request: Request, hours: Annotated[int, Query(ge=1, le=31 * 24)] = 24
    ) -> Response:
        journals = [
            served.journal for served in service.registry.current.values() if served.journal
        ]
        await asyncio.gather(*(journal.catch_up() for journal in journals))
        versions = [journal.version for journal in journals]
        confinement = confinement_of(request)
        return json_response(await recorder.run(status.overview, versions, hours, confinement))

    @app.get("/v1/audit", tags=["people"], summary="Who did what", **_needs(Role.READ))
    async def trail(
        request: Request,
        model: str | None = None,
        action: Annotated[list[audit.Action] | None, Query()] = None,
        who: Annotated[str | None, Query(description="A whole name, in any case.")] = None,
        since: Annotated[str | None, Query(description=f"The first {_TIME}")] = None,
        until: Annotated[str | None, Query(description=f"The last {_TIME}")] = None,
        order: Order = "oldest",
        limit: Limit = PAGE,
        after: Annotated[int | None, EventNumber] = None,
    ) -> Response:
        search = audit_search.EventSearch(
            model=model,
            limit=limit,
            actions=action or (),
            who=who,
            period=period_from(since, until),
            after=after,
            newest_first=order == "newest",
            confinement=confinement_of(request),
        )
        return json_response(await recorder.run(audit_search.page, search))
