"""Writes replies and errors as JSON."""

import json

import msgspec
from starlette.responses import Response

from demur.errors import DemurError
from demur.pipeline.replies import Fault

encode = msgspec.json.Encoder().encode

_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def error_body(error: DemurError) -> bytes:
    # The message may quote a caller's lone surrogate, which only an escape can carry.
    fault = Fault(str(error), error.code, error.row, error.feature, error.request_id)
    return json.dumps(msgspec.to_builtins(fault)).encode()


def headers_for(status: int) -> dict[str, str]:
    return {"content-type": "application/json", **_HEADERS.get(status, {})}


def json_response(content: object) -> Response:
    return Response(encode(content), media_type="application/json")


def error_response(error: DemurError) -> Response:
    return Response(error_body(error), error.status, headers_for(error.status))
