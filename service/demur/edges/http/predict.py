"""A predict request once its body has arrived: decode, queue, encode, count."""

import asyncio
from collections.abc import Callable

from demur.edges.http.decode import LargeRequest, decode
from demur.errors import DemurError, as_demur_error
from demur.pipeline.replies import as_json
from demur.server.data_plane import BULKY_BYTES, Call, awaited
from demur.server.served import Served

Respond = Callable[[bytes | DemurError], None]


def predict_small(
    served: Served, body: bytes, max_rows: int, arrived: float, respond: Respond
) -> None:
    """Calls `respond` once, with the JSON or a counted error. Callbacks cost less than a task."""
    try:
        served.batcher.require_room()
        it, rows = decode(body, served.ensemble.reader, max_rows)
    except Exception as fault:
        error = as_demur_error(fault)
        served.requests.failed(error, arrived)
        respond(error)
    else:
        call = Call(served, it.id, it.detail, it.timeout_ms, arrived, as_json, respond)
        call.start(lambda: (rows, it.instances))


async def predict(served: Served, body: bytes, max_rows: int, arrived: float) -> bytes | DemurError:
    """It raises the faults that are yet to be counted, and returns those that have been."""
    answer: asyncio.Future[bytes | DemurError] = asyncio.Future()
    if len(body) <= BULKY_BYTES:
        predict_small(served, body, max_rows, arrived, awaited(answer))
    else:
        large = await asyncio.to_thread(LargeRequest, body, served.ensemble.reader, max_rows)
        it, respond = large.options, awaited(answer)
        call = Call(served, it.id, it.detail, it.timeout_ms, arrived, as_json, respond, bulky=True)
        call.start(large.read)
    return await answer
