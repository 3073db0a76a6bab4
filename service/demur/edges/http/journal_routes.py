"""The routes of a server with a journal: reviews, outcomes, the overview and the breaker."""

import asyncio
import functools
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response

from demur.edges import ui
from demur.edges.http.body import Bodies, header
from demur.edges.http.docs.openapi import json_body
from demur.edges.http.encode import json_response
from demur.edges.http.outline import MARKS_A_CONTEXT, Outline
from demur.edges.http.parse import parse_as
from demur.errors import DemurError, ForbiddenError, LimitError, NotFoundError, RequestError, quoted
from demur.journal.feedback import drifts, matching, outcomes, status
from demur.journal.reviews import cases, details
from demur.server.data_plane import BULKY_BYTES
from demur.server.recorder import Recorder, VersionRecorder
from demur.server.service import Service

_PAGE = 1000
_RESET_QUERY = "Name a version with ?version=N, and one subgroup's stop with ?subgroup=NAME."
_MARKS_AN_OUTCOME = 9 + MARKS_A_CONTEXT  # brackets and commas, besides one for each target
Limit = Annotated[int, Query(ge=1, le=_PAGE)]
After = Annotated[
    str, Query(pattern=r"^[0-9]{1,15}-[0-9]{1,9}$", description="The last page's `next`.")
]


class Outcomes(msgspec.Struct, forbid_unknown_fields=True):
    outcomes: list[matching.Outcome]


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    get = functools.partial(app.get, tags=["journal"])
    post = functools.partial(app.post, tags=["journal"])

    async def body_of(request: Request, room: int = 0) -> bytes:
        _refuse_other_sites(request)
        async with bodies.received(request.scope, request.receive) as body:
            if len(body) > BULKY_BYTES:
                await asyncio.to_thread(Outline, body, room=room)
            return body

    async def queue(model: str | None, limit: int, after: str) -> Response:
        answer, row = map(int, after.split("-"))
        page = await recorder.run(cases.waiting, model, limit, (answer, row))
        return json_response(page)

    @get("/v1/reviews", summary="The open cases, oldest first")
    async def open_cases(
        model: str | None = None, limit: Limit = _PAGE, after: After = "0-0"
    ) -> Response:
        return await queue(model, limit, after)

    @get("/v1/models/{name}/reviews", summary="With `id`, one case and its verdict")
    async def one_case(
        name: str,
        id: str | None = None,
        row: int | None = None,
        detail: bool = False,
        limit: Limit = _PAGE,
        after: After = "0-0",
    ) -> Response:
        if id is None:
            return await queue(name, limit, after)
        case = await recorder.run(cases.find, name, id, row)
        return json_response(case.described() | (await _detail(service, case) if detail else {}))

    @post("/v1/models/{name}/reviews", summary="Resolve a case", **json_body(cases.Resolution))
    async def resolve(name: str, request: Request) -> Response:
        form = 'Send {"id", "row", "verdict"}. The verdict is accept, override or reject.'
        resolution = parse_as(await body_of(request), cases.Resolution, form)
        case = await recorder.run(cases.resolve, name, resolution)
        return json_response(case.described())

    @post("/v1/models/{name}/outcomes", summary="Record outcomes", **json_body(Outcomes))
    async def record(name: str, request: Request) -> Response:
        form = 'Send {"outcomes": [{"id": ID, "row": 0, "value": VALUE}, ...]}.'
        form += ' In place of id and row, "where" may give the context of the row.'
        most, served = service.settings.max_rows, service.registry.current.values()
        targets = max((len(it.ensemble.manifest.targets) for it in served), default=1)
        body = await body_of(request, most * (_MARKS_AN_OUTCOME + targets))
        given = (await asyncio.to_thread(parse_as, body, Outcomes, form)).outcomes
        if len(given) > most:
            raise LimitError(f"A request may hold at most {most:,} outcomes. Send them in parts.")
        return json_response(await recorder.run(outcomes.record, name, given))

    async def to_reset(name: str, request: Request, version: str | None) -> VersionRecorder:
        if (await body_of(request)).strip() not in (b"", b"{}"):
            raise RequestError(f"A reset takes no body. {_RESET_QUERY}")
        journal = (await service.registry.find(name, version)).journal
        assert journal
        return journal

    @post("/v1/models/{name}/breaker/reset", summary="Let a stopped version trade again")
    async def reset(
        name: str, request: Request, version: str | None = None, subgroup: str | None = None
    ) -> Response:
        journal = await to_reset(name, request, version)
        # A misspelt key would otherwise end the stops of all subgroups.
        unknown = request.query_params.keys() - {"version", "subgroup"}
        if unknown and journal.version.manifest.by:
            raise RequestError(
                f"Nothing was reset: {quoted(min(unknown))} is unknown. {_RESET_QUERY}"
            )
        return json_response(await recorder.run(status.reset, journal.version, subgroup))

    @post("/v1/models/{name}/drift/reset", summary="Clear a warning of drift, and test afresh")
    async def reset_drift(name: str, request: Request, version: str | None = None) -> Response:
        journal = await to_reset(name, request, version)
        await journal.catch_up()
        shown = await recorder.run(drifts.reset, journal.version)
        return json_response(
            {"model": name, "version": journal.version.version, "had_drifted": shown}
        )

    @get("/v1/overview", summary="Each model's decisions over time, live figures and breaker")
    async def overview(hours: Annotated[int, Query(ge=1, le=31 * 24)] = 24) -> Response:
        served = [it.journal for it in service.registry.current.values() if it.journal]
        await asyncio.gather(*(it.catch_up() for it in served))
        models = await recorder.run(status.overview, [it.version for it in served], hours)
        return json_response({"models": models})

    @app.get("/ui", include_in_schema=False)
    async def page(request: Request) -> Response:
        """The page holds no data. Without the key it comes with 401, and asks for the key."""
        content, headers = ui.page()
        if service.plane.admits(header(request.scope, b"authorization")):
            return Response(content, 200, headers)
        return Response(content, 401, headers | {"www-authenticate": "Bearer"})


async def _detail(service: Service, case: cases.Case) -> dict[str, Any]:
    version, cells = case.version, case.cells
    detail: dict[str, Any] = {
        "inputs": version.input.shown(cells),
        "classes": version.manifest.classes,
        "targets": version.manifest.targets,
        "members": case.prediction.members or None,
        "unusual": None,
        "warning": None,
    }
    try:
        ensemble = (await service.registry.find(version.model, version.version)).ensemble
        if not version.is_of(ensemble):
            raise NotFoundError(f"The files of version {version.version} have changed since.")
        return detail | await asyncio.to_thread(details.details, ensemble, cells)
    except DemurError as error:
        return detail | {"warning": f"The bundle that answered isn't at hand. {error}"}


def _refuse_other_sites(request: Request) -> None:
    """Without an API key, any page open in a reviewer's browser could otherwise post here."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        ours = site in ("same-origin", "none")
    else:
        ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not ours:
        raise ForbiddenError("A page from another site may not change the journal.")
