"""Writes replies and errors as JSON."""

import json

import msgspec
from starlette.responses import Response

from demur.errors import DemurError
from demur.transports.http.body import TEXT_LENGTH

encode = msgspec.json.Encoder().encode

BINARY_TYPE = "application/octet-stream"
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class JsonAndTensors(msgspec.Struct, gc=False):
    """A reply's body, in which raw tensors follow the JSON. JSON alone goes as plain bytes."""

    body: bytes
    json_bytes: int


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


def inference_response(answer: bytes | JsonAndTensors | DemurError) -> Response:
    """Makes a response of whatever the data plane gave."""
    if isinstance(answer, DemurError):
        return error_response(answer)
    if isinstance(answer, bytes):
        return Response(answer, 200, headers_for(200))
    headers = {TEXT_LENGTH.decode(): str(answer.json_bytes)}
    return Response(answer.body, headers=headers, media_type=BINARY_TYPE)
