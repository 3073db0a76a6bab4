"""What the journal's routes share in reading a request."""

import asyncio
from typing import Annotated, Literal

from fastapi import Query, Request

from demur.server.held_bodies import BULKY_BYTES
from demur.transports.http.body import Bodies
from demur.transports.http.large_json import LargeJson
from demur.transports.http.roles import require_own_site

PAGE = 1000
NEXT = "The last page's `next`."

Limit = Annotated[int, Query(ge=1, le=PAGE)]
Order = Literal["oldest", "newest"]
EventNumber = Query(ge=0, lt=2**62, description=NEXT)


async def posted(bodies: Bodies, request: Request) -> bytes:
    """Reads a body that would change the journal, and refuses another site's or a bloated one."""
    require_own_site(request.scope)
    async with bodies.received(request.scope, request.receive) as body:
        if len(body) > BULKY_BYTES:
            await asyncio.to_thread(LargeJson, body)
        return body
