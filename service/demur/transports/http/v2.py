"""The Open Inference Protocol over REST, with JSON and binary tensors."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Response
from starlette.requests import Request as HttpRequest
from starlette.types import Receive, Scope

from demur.arrays import Array
from demur.core.pieces import encoded, pieces
from demur.errors import NotReadyError, RequestError, quoted
from demur.pipeline.ensemble import Ensemble
from demur.server.access import ANY_ROLE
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
from demur.transports.http.encode import JsonAndTensors, encode, json_response
from demur.transports.http.large_json import MARKS_A_VALUE, LargeJson
from demur.transports.http.parse import parse, parse_as
from demur.transports.http.roles import Confines, confinement_of, needs
from demur.transports.inference_protocol import calls, tensors

_ANY_KEY = needs(*ANY_ROLE, confines=Confines.SITES)  # since tensors' shapes tell of no site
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
    """Adds every route but inference, which `Router` takes straight to the data plane."""
    registry = service.registry

    @app.get("/v2", tags=["v2"], summary="Describe the server", **_ANY_KEY)
    async def server_metadata() -> Response:
        return json_response(calls.server_metadata())

    @app.get(
        "/v2/models/{name}", tags=["v2"], summary="A model's input and output tensors", **_ANY_KEY
    )
    @app.get(
        "/v2/models/{name}/versions/{version}",
        tags=["v2"],
        summary="Those of one version",
        **_ANY_KEY,
    )
    async def model_metadata(name: str, version: str | None = None) -> Response:
        return json_response(await calls.model_metadata(registry, name, version))

    @app.get(
        "/v2/models/{name}/config", tags=["v2"], summary="The same, as Triton words it", **_ANY_KEY
    )
    @app.get(
        "/v2/models/{name}/versions/{version}/config",
        tags=["v2"],
        summary="For one version",
        **_ANY_KEY,
    )
    async def model_config(name: str, version: str | None = None) -> Response:
        max_rows = service.settings.max_rows
        return json_response(await calls.model_config(registry, name, version, max_rows))

    @app.get("/v2/models/{name}/ready", tags=["v2"], summary="Whether a model is ready", **_ANY_KEY)
    @app.get(
        "/v2/models/{name}/versions/{version}/ready",
        tags=["v2"],
        summary="Or one version",
        **_ANY_KEY,
    )
    async def model_ready(name: str, version: str | None = None) -> Response:
        await registry.find(name, version)  # whose errors are about this model alone
        try:
            await service.require_ready(name, version)
        except NotReadyError as error:
            raise service.for_anyone(error) from None
        return json_response({"name": name, "ready": True})

    @app.post("/v2/repository/index", tags=["v2"], summary="List the models", **_ANY_KEY)
    async def repository_index(request: HttpRequest) -> Response:
        return json_response(calls.repository_index(registry, confinement_of(request)))

    @app.post("/v2/repository/models/{name}/load", include_in_schema=False, **_ANY_KEY)
    @app.post("/v2/repository/models/{name}/unload", include_in_schema=False, **_ANY_KEY)
    async def load(name: str) -> Response:
        raise RequestError("Callers can't load or unload models. Use `demur promote`.")


@contextlib.asynccontextmanager
async def received(
    bodies: Bodies, scope: Scope, receive: Receive, served: Served
) -> AsyncIterator[Request]:
    """Receives a body, and holds it against the limits for as long as its request lasts."""
    ensemble, max_rows = served.ensemble, bodies.max_rows
    json_bytes = text_length(header(scope, TEXT_LENGTH))
    most_commas = max_rows * commas_in_a_row(ensemble.input)
    most_commas += _OTHER_COMMAS + 8 * ensemble.input.width
    async with bodies.received(scope, receive, ensemble.name, most_commas, json_bytes) as body:
        parse_body = functools.partial(read_request, body, json_bytes, ensemble, max_rows)
        is_bulky = min(json_bytes, len(body)) > BULKY_BYTES
        yield await served.parse_aside(parse_body) if is_bulky else parse_body()


def read_request(body: bytes, json_bytes: int, ensemble: Ensemble, max_rows: int) -> Request:
    """Reads all of an inference request but the values of its tensors."""
    kind = ensemble.input
    sent = _InferBody(body, json_bytes, kind.width + kind.schema.most_step_values)
    request = sent.request
    asked = calls.Inference(
        shapes=[(tensor.name, tensor.shape) for tensor in request.inputs],
        read=sent.read_inputs,
        size=len(body),
        outputs=[output.name for output in request.outputs or ()],
        id=request.id,
        parameters=request.parameters or {},
        is_one_view=sent.is_one_view,
    )
    return calls.as_request(ensemble, asked, max_rows, sent.render)


class _InferBody:
    """A request's JSON, and any raw tensors after it. Many values are set aside until read."""

    def __init__(self, body: bytes, json_bytes: int, width: int) -> None:
        self._binary = binary_part(body, json_bytes)
        self._large: LargeJson | None = None
        envelope = body[:json_bytes]
        if len(envelope) > BULKY_BYTES:
            self._large = LargeJson(envelope, "data", depth=4, room=MARKS_A_VALUE * width)
            envelope = self._large.envelope
        self.request = parse_as(envelope, InferRequest, _FORM, lenient=True)

    @property
    def is_one_view(self) -> bool:
        """Whether the body is a little JSON and one tensor of raw numbers."""
        if self._large or len(self.request.inputs) != 1:
            return False
        (tensor,) = self.request.inputs
        return tensor.data is None and tensor.datatype != tensors.BYTES

    def read_inputs(self) -> list[Array]:
        """Reads each input's values, from its `data` or from the bytes after the JSON."""
        arrays, offset = [], 0
        for tensor in self.request.inputs:
            size = (tensor.parameters or {}).get("binary_data_size")
            if type(size) is int and size >= 0 and tensor.data is None:
                raw = self._binary[offset : offset + size]
                arrays.append(tensors.from_raw(tensor.name, tensor.datatype, tensor.shape, raw))
                offset += size
            elif size is None and tensor.data is not None:
                parts = self._parts(tensor.data)
                arrays.append(
                    tensors.from_values(tensor.name, tensor.datatype, tensor.shape, parts)
                )
            else:
                name = quoted(tensor.name)
                raise RequestError(f"The input {name} needs data, or else binary_data_size.")
        if offset != len(self._binary):
            raise RequestError(
                f"{len(self._binary):,} bytes follow the JSON, and its inputs declare {offset:,}."
            )
        return arrays

    def render(self, reply: calls.InferenceReply) -> bytes | JsonAndTensors:
        """Sends each output in JSON, or as raw bytes if the request asked for that."""
        described: list[dict[str, Any]] = []
        raw = []
        chosen = self._forms_chosen()
        is_binary_by_default = (self.request.parameters or {}).get("binary_data_output")
        for name, tensor in reply.tensors.items():
            output: dict[str, Any] = {
                "name": name,
                "datatype": tensors.datatype_of(tensor),
                "shape": tensor.shape,
            }
            if chosen.get(name, is_binary_by_default):
                raw.append(tensors.to_raw(tensor))
                output["parameters"] = {"binary_data_size": len(raw[-1])}
            else:
                output["data"] = encoded(part.tolist() for part in pieces(tensor.ravel()))
            described.append(output)
        head = encode(reply.head | {"outputs": described})
        if not raw:
            return head
        return JsonAndTensors(body=b"".join([head, *raw]), json_bytes=len(head))

    def _forms_chosen(self) -> dict[str, bool]:
        """Says of each output that has a `binary_data` of its own whether it is to be binary."""
        chosen: dict[str, bool] = {}
        for output in self.request.outputs or ():
            choice = (output.parameters or {}).get("binary_data")
            if choice is not None:
                chosen.setdefault(output.name, bool(choice))
        return chosen

    def _parts(self, data: list[Any]) -> Iterable[list[Any]]:
        if self._large and self._large.holds(data):
            return (parse(part, _FORM, lenient=True) for part in self._large.parts(data))
        return [data]
