"""Writes replies and errors as JSON."""

import json

import msgspec
from starlette.responses import Response

from demur.errors import DemurError

encode = msgspec.json.Encoder().encode

_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def error_body(error: DemurError) -> bytes:
    # The message may quote a caller's lone surrogate, which only an escape can carry.
    return json.dumps(error.to_json()).encode()


def headers_for(status: int) -> dict[str, str]:
    """Returns the headers of a JSON reply with this status."""
    return {"content-type": "application/json", **_HEADERS.get(status, {})}


def json_response(content: object) -> Response:
    return Response(encode(content), media_type="application/json")


def error_response(error: DemurError) -> Response:
    return Response(error_body(error), error.status, headers_for(error.status))
