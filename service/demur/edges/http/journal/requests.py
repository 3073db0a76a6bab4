"""What the journal's routes share in reading a request."""

import asyncio
from typing import Annotated, Literal

from fastapi import Query, Request

from demur.edges.http.body import Bodies
from demur.edges.http.outline import Outline
from demur.errors import ForbiddenError, RequestError, listed, quoted
from demur.server.data_plane import BULKY_BYTES

PAGE = 1000
NEXT = "The last page's `next`."

Limit = Annotated[int, Query(ge=1, le=PAGE)]
Order = Literal["oldest", "newest"]
EventNumber = Query(ge=0, lt=2**62, description=NEXT)


async def posted(bodies: Bodies, request: Request, room: int = 0) -> bytes:
    _refuse_other_sites(request)
    async with bodies.received(request.scope, request.receive) as body:
        if len(body) > BULKY_BYTES:
            await asyncio.to_thread(Outline, body, room=room)
        return body


def require_known(request: Request, *names: str, advice: str = "") -> None:
    """A key of the query that was ignored would make a request mean more than was asked."""
    if unknown := request.query_params.keys() - names:
        known = advice or f"The keys are {listed(names)}."
        raise RequestError(f"Nothing was done: {quoted(min(unknown))} is unknown. {known}")


def _refuse_other_sites(request: Request) -> None:
    """With no key, or a proxy's, any page in a reviewer's browser could otherwise post here."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        ours = site in ("same-origin", "none")
    else:
        ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not ours:
        raise ForbiddenError("A page from another site may not change the journal.")
