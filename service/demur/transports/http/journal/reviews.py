"""The routes of cases and verdicts."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response

from demur.core.context import MAX_TEXT_LENGTH, where_from_pairs
from demur.errors import DemurError, NotFoundError
from demur.journal import reads
from demur.journal.reviews import agreement, cases, details, queue, verdicts
from demur.people import Role
from demur.server.recorder import Recorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.docs.openapi import json_body
from demur.transports.http.encode import json_response
from demur.transports.http.journal.requests import NEXT, PAGE, EventNumber, Limit, Order, posted
from demur.transports.http.parse import parse_as
from demur.transports.http.roles import Confines, caller_of, confinement_of, needs

_SEE_CASES = (Role.REVIEW, Role.READ)
_SEE_VERDICTS = (Role.PREDICT, *_SEE_CASES)

_needs = functools.partial(needs, confines=Confines.SITES)

_After = Query(description=NEXT)
_Text = Query(max_length=MAX_TEXT_LENGTH, description="An id or a value of context, or its word.")


@dataclass
class _Listing:
    """The query parameters of a list of cases."""

    status: queue.Status = "open"
    search: Annotated[str, _Text] = ""
    where: Annotated[list[str] | None, Query(description="KEY=VALUE, of the context.")] = None
    order: Order = "oldest"
    limit: Limit = PAGE
    after: Annotated[str | None, _After] = None

    def of(self, model: str | None, request: Request) -> queue.CaseSearch:
        return queue.CaseSearch(
            model=model,
            limit=self.limit,
            cursor=self.after,
            status=self.status,
            text=self.search,
            where=where_from_pairs(self.where or ()),
            newest_first=self.order == "newest",
            confinement=confinement_of(request),
        )


Listing = Annotated[_Listing, Depends()]


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    get = functools.partial(app.get, tags=["reviews"])
    path = "/v1/models/{name}/reviews"

    @get("/v1/reviews", summary="List or search the cases", **_needs(*_SEE_CASES))
    async def list_cases(request: Request, listing: Listing, model: str | None = None) -> Response:
        return json_response(await recorder.run(queue.page, listing.of(model, request)))

    @get(path, summary="With `id`, one case and its verdict", **_needs(*_SEE_VERDICTS))
    async def one_case(
        name: str,
        request: Request,
        listing: Listing,
        id: str | None = None,
        row: int | None = None,
        detail: bool = False,
    ) -> Response:
        """To list cases, or for `detail`, the role predict isn't enough.

        Each reply with `detail` goes on the audit trail, as `read-case`.
        """
        if id is None or detail:
            caller_of(request).require(_SEE_CASES)
        if id is None:
            return json_response(await recorder.run(queue.page, listing.of(name, request)))
        case = await recorder.run(cases.find, name, id, row, confinement_of(request))
        described = case.described()
        if detail:
            described |= await _detail(service, case)
            await recorder.run(reads.record, caller_of(request).person, name, id, [case.position])
        return json_response(described)

    options = _needs(Role.REVIEW, requestBody=json_body(verdicts.Resolution))

    @app.post(path, tags=["reviews"], summary="Resolve a case, or amend its verdict", **options)
    async def resolve(name: str, request: Request) -> Response:
        form = 'Send {"id", "row", "verdict"}. The verdict is accept, override or reject.'
        given = parse_as(await posted(bodies, request), verdicts.Resolution, form)
        caller = caller_of(request)
        case = await recorder.run(verdicts.resolve, name, given, caller.person, caller.confinement)
        return json_response(case.described())

    @get("/v1/verdicts", summary="The verdicts since you last asked", **_needs(*_SEE_VERDICTS))
    async def new_verdicts(
        request: Request,
        model: str | None = None,
        after: Annotated[int, EventNumber] = 0,
        limit: Limit = PAGE,
    ) -> Response:
        confinement = confinement_of(request)
        return json_response(await recorder.run(verdicts.since, model, after, limit, confinement))

    summary = "How often reviewers override, and who was right"

    @get("/v1/models/{name}/agreement", summary=summary, **_needs(Role.OPERATE, *_SEE_CASES))
    async def how_often(name: str, request: Request) -> Response:
        return json_response(await recorder.run(agreement.of_model, name, confinement_of(request)))


async def _detail(service: Service, case: cases.Case) -> dict[str, Any]:
    """Returns a case's details, with those that take its bundle if that is still at hand."""
    version = case.version
    detail = await asyncio.to_thread(details.stored, case)  # which may decode a picture
    try:
        ensemble = (await service.registry.find(version.model, version.version)).ensemble
        if not version.is_of(ensemble):
            raise NotFoundError(f"The files of version {version.version} have changed since.")
        detail |= await asyncio.to_thread(details.worked_out, ensemble, case.cells)
    except DemurError as error:
        detail["warning"] = f"The bundle that answered isn't at hand. {error}"
    return detail | details.in_words(case, detail["members"])
