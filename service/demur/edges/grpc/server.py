"""The Open Inference Protocol over gRPC. Every worker listens on the same port."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import grpc

from demur.arrays import Array
from demur.edges.grpc.messages import DATA_TYPES, MESSAGES
from demur.edges.inference_protocol import calls, tensors
from demur.errors import DemurError, LimitError, RequestError, UnauthorizedError, as_demur_error
from demur.pipeline.pieces import pieces
from demur.server.service import Service
from demur.server.settings import Tls

Context = grpc.aio.ServicerContext[Any, Any]
Method = Callable[[Any, Context], Awaitable[dict[str, Any]]]

_CALLS_AT_ONCE = 4096
_MOST_ENTRIES = 2**14
_OPEN = ("ServerLive", "ServerReady")
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ALREADY_EXISTS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


async def start(service: Service) -> grpc.aio.Server:
    settings, methods = service.settings, _Methods(service)
    table: dict[str, tuple[Method, str, str]] = {
        "ServerLive": (methods.live, "Empty", "Flag"),
        "ServerReady": (methods.ready, "Empty", "Flag"),
        "ServerMetadata": (methods.server_metadata, "Empty", "ServerMetadata"),
        "ModelReady": (methods.model_ready, "Model", "Flag"),
        "ModelMetadata": (methods.model_metadata, "Model", "ModelMetadata"),
        "ModelConfig": (methods.model_config, "Model", "ConfigResponse"),
        "RepositoryIndex": (methods.index, "Empty", "Index"),
        "ModelInfer": (methods.infer, "InferRequest", "InferResponse"),
    }
    handlers = {name: _handler(service, name, *entry) for name, entry in table.items()}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)],
        options=[("grpc.max_receive_message_length", min(settings.max_body_bytes, 2**31 - 1))],
        maximum_concurrent_rpcs=_CALLS_AT_ONCE,
    )
    address = settings.address(settings.grpc_port or 0)
    if settings.tls:
        server.add_secure_port(address, _credentials(settings.tls))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


class _Methods:
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, service.registry

    async def live(self, request: Any, context: Context) -> dict[str, Any]:
        return {"value": True}

    async def ready(self, request: Any, context: Context) -> dict[str, Any]:
        return await self._is_ready(None, None)

    async def server_metadata(self, request: Any, context: Context) -> dict[str, Any]:
        return calls.server_metadata()

    async def model_ready(self, request: Any, context: Context) -> dict[str, Any]:
        return await self._is_ready(request.name, request.version or None)

    async def model_metadata(self, request: Any, context: Context) -> dict[str, Any]:
        return await calls.model_metadata(self._registry, request.name, request.version or None)

    async def model_config(self, request: Any, context: Context) -> dict[str, Any]:
        version, max_rows = request.version or None, self._service.settings.max_rows
        config = await calls.model_config(self._registry, request.name, version, max_rows)
        for tensor in (*config["input"], *config["output"]):
            tensor["data_type"] = DATA_TYPES[tensor["data_type"]]
        return {"config": config}

    async def index(self, request: Any, context: Context) -> dict[str, Any]:
        return {"models": calls.repository_index(self._registry)}

    async def infer(self, request: Any, context: Context) -> dict[str, Any]:
        arrived = time.perf_counter()
        if len(request.inputs) + len(request.outputs) + len(request.parameters) > _MOST_ENTRIES:
            raise LimitError(f"A request may name {_MOST_ENTRIES:,} tensors and parameters.")
        parameters = {it.key: _only(it.value, 0) for it in request.parameters}
        if (seconds := context.time_remaining()) is not None:
            parameters.setdefault("timeout", max(seconds * 1e6, 1))
        served = await self._registry.find(request.model_name, request.model_version or None)
        try:
            served.batcher.require_room()
            asked = calls.Inference(
                [(it.name, it.shape) for it in request.inputs],
                lambda: _tensors(request),
                request.ByteSize(),
                [it.name for it in request.outputs],
                request.id,
                parameters,
                arrived,
            )
            answer = await calls.infer(served, asked, self._service.settings.max_rows, _response)
        except DemurError as error:
            served.requests.failed(answer := error, arrived)
        if isinstance(answer, DemurError):
            await _abort(context, answer)
        return answer

    async def _is_ready(self, name: str | None, version: str | None) -> dict[str, Any]:
        try:
            await self._service.require_ready(name, version)
        except DemurError:
            return {"value": False}
        return {"value": True}


def _response(answer: calls.Answer) -> dict[str, Any]:
    return answer.head | {
        "parameters": [
            {"key": key, "value": {"text" if isinstance(it, str) else "number": it}}
            for key, it in answer.head["parameters"].items()
        ],
        "outputs": [
            {"name": name, "datatype": tensors.datatype_of(it), "shape": it.shape}
            for name, it in answer.tensors.items()
        ],
        "raw": list(map(tensors.to_raw, answer.tensors.values())),
    }


def _handler(service: Service, name: str, method: Method, takes: str, gives: str) -> Any:
    async def handle(request: Any, context: Context) -> Any:
        arrived = time.perf_counter()
        key = next(
            (it for key, it in context.invocation_metadata() or () if key == "authorization"), ""
        )
        try:
            if name not in _OPEN and not service.admits(str(key).encode()):
                raise UnauthorizedError(
                    "Send the API key as the metadata authorization: Bearer KEY."
                )
            return MESSAGES[gives](**await method(request, context))
        except grpc.aio.AbortError:
            raise
        except Exception as fault:
            error = as_demur_error(fault)
        service.unrouted.failed(error, arrived)
        return await _abort(context, error)

    return grpc.unary_unary_rpc_method_handler(
        handle, MESSAGES[takes].FromString, MESSAGES[gives].SerializeToString
    )


async def _abort(context: Context, error: DemurError) -> NoReturn:
    await context.abort(_CODES.get(error.status, grpc.StatusCode.INTERNAL), str(error))


def _tensors(request: Any) -> list[Array]:
    if not request.raw:
        return [
            tensors.from_values(it.name, it.datatype, it.shape, pieces(_only(it.contents, ())))
            for it in request.inputs
        ]
    if len(request.raw) != len(request.inputs):
        raise RequestError("raw_input_contents must have an entry for each input.")
    return [
        tensors.from_raw(it.name, it.datatype, it.shape, raw)
        for it, raw in zip(request.inputs, request.raw, strict=True)
    ]


def _only(message: Any, default: Any) -> Any:
    """The value of the one field that is set."""
    return next((value for _, value in message.ListFields()), default)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    pair = (tls.key.read_bytes(), tls.certificate.read_bytes())
    authority = tls.client_ca.read_bytes() if tls.client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
