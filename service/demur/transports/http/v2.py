"""The Open Inference Protocol over REST, with JSON and binary tensors."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Response
from starlette.types import Receive, Scope

from demur.arrays import Array
from demur.core.pieces import encoded, pieces
from demur.errors import RequestError, quoted
from demur.pipeline.ensemble import Ensemble
from demur.server.data_plane import Request
from demur.server.held_bodies import BULKY_BYTES
from demur.server.served import Served
from demur.server.service import Service
from demur.transports.http.body import (
    TEXT_LENGTH,
    Bodies,
    binary_part,
    commas_in_a_row,
    header,
    text_length,
)
from demur.transports.http.encode import encode, json_response
from demur.transports.http.large_json import MARKS_A_VALUE, LargeJson
from demur.transports.http.parse import parse, parse_as
from demur.transports.http.roles import ANY_KEY
from demur.transports.inference_protocol import calls, tensors

_OTHER_COMMAS = 1000
_FORM = 'Send {"inputs": [{"name", "shape", "datatype", "data"}]}.'

Parameters = dict[str, str | int | float | bool] | None


class InputTensor(msgspec.Struct):
    name: str
    shape: list[Annotated[int, msgspec.Meta(le=2**40)]]
    datatype: str
    data: list[Any] | None = None
    parameters: Parameters = None


class AskedOutput(msgspec.Struct):
    name: str
    parameters: Parameters = None


class InferRequest(msgspec.Struct):
    inputs: list[InputTensor]
    id: str | None = None
    parameters: dict[str, Any] | None = None  # `context` may be an object or a list
    outputs: list[AskedOutput] | None = None


def add_routes(app: FastAPI, service: Service) -> None:
    registry = service.registry

    @app.get("/v2", tags=["v2"], summary="Describe the server", **ANY_KEY)
    async def server_metadata() -> Response:
        return json_response(calls.server_metadata())

    @app.get(
        "/v2/models/{name}", tags=["v2"], summary="A model's input and output tensors", **ANY_KEY
    )
    @app.get(
        "/v2/models/{name}/versions/{version}",
        tags=["v2"],
        summary="Those of one version",
        **ANY_KEY,
    )
    async def model_metadata(name: str, version: str | None = None) -> Response:
        return json_response(await calls.model_metadata(registry, name, version))

    @app.get(
        "/v2/models/{name}/config", tags=["v2"], summary="The same, as Triton words it", **ANY_KEY
    )
    @app.get(
        "/v2/models/{name}/versions/{version}/config",
        tags=["v2"],
        summary="For one version",
        **ANY_KEY,
    )
    async def model_config(name: str, version: str | None = None) -> Response:
        max_rows = service.settings.max_rows
        return json_response(await calls.model_config(registry, name, version, max_rows))

    @app.get("/v2/models/{name}/ready", tags=["v2"], summary="Whether a model is ready", **ANY_KEY)
    @app.get(
        "/v2/models/{name}/versions/{version}/ready",
        tags=["v2"],
        summary="Or one version",
        **ANY_KEY,
    )
    async def model_ready(name: str, version: str | None = None) -> Response:
        await service.require_ready(name, version)
        return json_response({"name": name, "ready": True})

    @app.post("/v2/repository/index", tags=["v2"], summary="List the models", **ANY_KEY)
    async def repository_index() -> Response:
        return json_response(calls.repository_index(registry))

    @app.post("/v2/repository/models/{name}/load", include_in_schema=False, **ANY_KEY)
    @app.post("/v2/repository/models/{name}/unload", include_in_schema=False, **ANY_KEY)
    async def load(name: str) -> Response:
        raise RequestError("Callers can't load or unload models. Use `demur promote`.")


@contextlib.asynccontextmanager
async def received(
    bodies: Bodies, scope: Scope, receive: Receive, served: Served
) -> AsyncIterator[Request]:
    text, ensemble = text_length(header(scope, TEXT_LENGTH)), served.ensemble
    commas = bodies.max_rows * commas_in_a_row(ensemble.input)
    commas += _OTHER_COMMAS + 8 * ensemble.input.width
    async with bodies.received(scope, receive, ensemble.name, commas, text) as body:
        read = functools.partial(read_request, body, text, ensemble, bodies.max_rows)
        yield await served.parse_aside(read) if min(text, len(body)) > BULKY_BYTES else read()


def read_request(body: bytes, text: int, ensemble: Ensemble, max_rows: int) -> Request:
    sent = _Request(body, text, ensemble.input.width)
    it = sent.fields
    shapes = [(tensor.name, tensor.shape) for tensor in it.inputs]
    names, parameters = [output.name for output in it.outputs or ()], it.parameters or {}
    asked = calls.Inference(shapes, sent.read, len(body), names, it.id, parameters)
    return calls.as_request(ensemble, asked, max_rows, sent.render)


class _Request:
    """In a large body, the values are set aside until `read`."""

    def __init__(self, body: bytes, text: int, width: int) -> None:
        self._binary, envelope, self._large_json = binary_part(body, text), body[:text], None
        if len(envelope) > BULKY_BYTES:
            self._large_json = LargeJson(envelope, "data", 4, MARKS_A_VALUE * width)
            envelope = self._large_json.envelope
        self.fields = parse_as(envelope, InferRequest, _FORM)

    def read(self) -> list[Array]:
        found, at, binary = [], 0, self._binary
        for it in self.fields.inputs:
            size = (it.parameters or {}).get("binary_data_size")
            if type(size) is int and size >= 0 and it.data is None:
                tensor = tensors.from_raw(it.name, it.datatype, it.shape, binary[at : at + size])
                at += size
            elif size is None and it.data is not None:
                tensor = tensors.from_values(it.name, it.datatype, it.shape, self._parts(it.data))
            else:
                name = quoted(it.name)
                raise RequestError(f"The input {name} needs data, or else binary_data_size.")
            found.append(tensor)
        if at != len(binary):
            raise RequestError(
                f"{len(binary):,} bytes follow the JSON, and its inputs declare {at:,}."
            )
        return found

    def render(self, answer: calls.Answer) -> Response:
        own = {
            it.name: (it.parameters or {}).get("binary_data") for it in self.fields.outputs or ()
        }
        binary = (self.fields.parameters or {}).get("binary_data_output")
        described: list[dict[str, Any]] = []
        raw = []
        for name, tensor in answer.tensors.items():
            entry = {"name": name, "datatype": tensors.datatype_of(tensor), "shape": tensor.shape}
            if binary if own.get(name) is None else own[name]:
                raw.append(tensors.to_raw(tensor))
                described.append(entry | {"parameters": {"binary_data_size": len(raw[-1])}})
            else:
                data = encoded(part.tolist() for part in pieces(tensor.ravel()))
                described.append(entry | {"data": data})
        head = encode(answer.head | {"outputs": described})
        if not raw:
            return Response(head, media_type="application/json")
        return Response(
            b"".join([head, *raw]),
            200,
            {TEXT_LENGTH.decode(): str(len(head))},
            "application/octet-stream",
        )

    def _parts(self, data: list[Any]) -> Iterable[list[Any]]:
        if self._large_json and self._large_json.holds(data):
            return (parse(part, _FORM) for part in self._large_json.parts(data))
        return [data]
