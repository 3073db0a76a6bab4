"""The Open Inference Protocol over gRPC. Every worker listens on the same port."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from demur.arrays import Array
from demur.core.confinement import UNCONFINED, Confinement
from demur.core.pieces import pieces
from demur.errors import (
    DemurError,
    HungError,
    LimitError,
    RequestError,
    UnreadableError,
)
from demur.people import Role
from demur.server.access import ANY_ROLE, INFERENCE_ROLES
from demur.server.budget import UNCOUNTED_BYTES, return_to_system
from demur.server.data_plane import Request, for_one_caller
from demur.server.held_bodies import HeldBody
from demur.server.served import Served
from demur.server.service import Service
from demur.server.settings import Tls
from demur.transports.grpc.intake import Intake
from demur.transports.inference_protocol import calls, tensors

Context = grpc.aio.ServicerContext[Any, Any]

_CALLS_AT_ONCE = 2048
# Left to tune itself, gRPC would take in megabytes of each message before it is asked for.
_FLOW_CONTROL = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", UNCOUNTED_BYTES)]
# Ends the calls of a caller that has frozen, which frees their replies.
_KEEPALIVE = [("grpc.keepalive_time_ms", 30_000), ("grpc.keepalive_timeout_ms", 20_000)]
_MOST_ENTRIES = 2**14
# Any one of its roles will do, and a method with none is open. One that isn't here stops the start.
_ROLES: dict[str, Sequence[Role]] = {
    "ServerLive": (),
    "ServerReady": (),
    "ServerMetadata": ANY_ROLE,
    "ModelReady": ANY_ROLE,
    "ModelMetadata": ANY_ROLE,
    "ModelConfig": ANY_ROLE,
    "RepositoryIndex": ANY_ROLE,
    "ModelInfer": INFERENCE_ROLES,
}
# Those that keep a confined key to its own models and rows. It is refused any other.
_CONFINING = {
    "ServerMetadata",
    "ModelReady",
    "ModelMetadata",
    "ModelConfig",
    "RepositoryIndex",
    "ModelInfer",
}
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ALREADY_EXISTS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


async def start(service: Service) -> grpc.aio.Server:
    """Starts a worker's gRPC server, and returns it."""
    settings = service.settings
    methods = _Methods(service)
    described = described_service()
    intake = Intake(settings.queue_s)
    handlers = {
        method.name: _handler(service, intake, methods, method) for method in described.methods
    }
    largest = ("grpc.max_receive_message_length", min(settings.max_body_bytes, 2**31 - 1))
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(described.full_name, handlers)],
        options=[largest, *_FLOW_CONTROL, *_KEEPALIVE],
        maximum_concurrent_rpcs=_CALLS_AT_ONCE,
    )
    address = settings.address(settings.grpc_port or 0)
    if settings.tls:
        server.add_secure_port(address, _credentials(settings.tls))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


def described_service() -> Any:
    """Returns the descriptor of the protocol's service.

    It is in a pool of its own, so that a client's copy of the protocol can't clash with it.
    """
    compiled = (resources.files(__package__) / "inference.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled).file[0])
    return pool.FindServiceByName("inference.GRPCInferenceService")


class _GrpcCall(NamedTuple):
    """A call whose message has arrived and been decoded."""

    request: Any
    body: HeldBody
    context: Context
    confinement: Confinement


class _Methods:
    """The protocol's methods, under its own names. Each returns the fields of its response."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = service.registry

    async def ServerLive(self, call: _GrpcCall) -> dict[str, Any]:
        try:
            self._service.health.require_not_hung()
        except HungError:
            return {"live": False}
        return {"live": True}

    async def ServerReady(self, call: _GrpcCall) -> dict[str, Any]:
        return await self._is_ready(None, None)

    async def ServerMetadata(self, call: _GrpcCall) -> dict[str, Any]:
        return calls.server_metadata()

    async def ModelReady(self, call: _GrpcCall) -> dict[str, Any]:
        if not call.confinement.admits_model(call.request.name):
            return {"ready": False}
        return await self._is_ready(call.request.name, call.request.version or None)

    async def ModelMetadata(self, call: _GrpcCall) -> dict[str, Any]:
        self._registry.require_within(call.confinement, call.request.name)
        return await calls.model_metadata(
            self._registry, call.request.name, call.request.version or None
        )

    async def ModelConfig(self, call: _GrpcCall) -> dict[str, Any]:
        self._registry.require_within(call.confinement, call.request.name)
        version = call.request.version or None
        max_rows = self._service.settings.max_rows
        config = await calls.model_config(self._registry, call.request.name, version, max_rows)
        return {"config": config}

    async def RepositoryIndex(self, call: _GrpcCall) -> dict[str, Any]:
        return {"models": calls.repository_index(self._registry, call.confinement)}

    async def ModelInfer(self, call: _GrpcCall) -> dict[str, Any]:
        arrived = time.perf_counter()
        request, context = call.request, call.context
        asked = _inference(call)
        version = request.model_version or None
        max_rows = self._service.settings.max_rows

        @contextlib.asynccontextmanager
        async def received(served: Served) -> AsyncIterator[Request]:
            self._service.bodies.assign(call.body, served.ensemble.name)
            read = functools.partial(calls.as_request, served.ensemble, asked, max_rows, _response)
            yield read() if call.body.small else await served.parse_aside(read)

        answer: dict[str, Any] | DemurError = await self._service.plane.predict(
            request.model_name, version, arrived, received, call.confinement
        )
        if isinstance(answer, DemurError):
            return _failed(context, answer)
        size = sum(map(len, answer["raw_output_contents"]))
        if size > UNCOUNTED_BYTES:
            budget = self._registry.budget
            unsent = budget.count_unsent(size)
            context.add_done_callback(lambda _: budget.release(unsent))  # type: ignore[arg-type]
        return answer

    async def _is_ready(self, name: str | None, version: str | None) -> dict[str, Any]:
        try:
            await self._service.require_ready(name, version)
        except DemurError:
            return {"ready": False}
        return {"ready": True}


def _inference(call: _GrpcCall) -> calls.Inference:
    """Reads what a ModelInferRequest asks for. Its tensors' values are left for later."""
    request = call.request
    if len(request.inputs) + len(request.outputs) + len(request.parameters) > _MOST_ENTRIES:
        raise LimitError(f"A request may name {_MOST_ENTRIES:,} tensors and parameters.")
    parameters = {key: _value_of(value, 0) or 0 for key, value in request.parameters.items()}
    seconds_left = call.context.time_remaining()
    if seconds_left is not None:
        parameters.setdefault("timeout", max(seconds_left * 1e6, 1))
    return calls.Inference(
        shapes=[(tensor.name, tensor.shape) for tensor in request.inputs],
        read=lambda: _tensors(request),
        size=call.body.size,
        outputs=[output.name for output in request.outputs],
        id=request.id,
        parameters=parameters,
    )


def _response(answer: calls.InferenceReply) -> dict[str, Any]:
    """Returns the fields of a ModelInferResponse."""
    return answer.head | {
        "parameters": {
            key: {"string_param" if isinstance(value, str) else "double_param": value}
            for key, value in answer.head["parameters"].items()
        },
        "outputs": [
            {"name": name, "datatype": tensors.datatype_of(tensor), "shape": tensor.shape}
            for name, tensor in answer.tensors.items()
        ],
        "raw_output_contents": list(map(tensors.to_raw, answer.tensors.values())),
    }


def _handler(service: Service, intake: Intake, methods: _Methods, method: Any) -> Any:
    """Wraps a method in what every call needs: its key, its turn, decoding, and error codes."""
    request_type = GetMessageClass(method.input_type)
    response_type = GetMessageClass(method.output_type)
    roles = _ROLES[method.name]

    def admitted(context: Context) -> Confinement:
        """Checks the caller's key, and returns what it is confined to."""
        if not roles:
            return UNCONFINED
        metadata = context.invocation_metadata() or ()
        caller = service.access.caller(
            lambda name: [str(value).encode() for key, value in metadata if key == name]
        )
        caller.require(roles)
        if caller.confinement.is_confined and method.name not in _CONFINING:
            raise caller.confinement.refusal("This method is about more than this key may reach.")
        return caller.confinement

    async def received(context: Context, body: HeldBody, confinement: Confinement) -> _GrpcCall:
        async def read() -> bytes:
            message = await context.read()
            if not isinstance(message, bytes):
                raise UnreadableError("The call holds no message.")
            return message

        message = await intake.message(context.peer(), read)
        return_to_system(len(message))  # in gRPC's own threads
        service.bodies.grow(body, len(message))
        try:
            return _GrpcCall(request_type.FromString(message), body, context, confinement)
        except DecodeError:
            raise UnreadableError(f"The message isn't a {method.input_type.name}.") from None

    async def handle(_: object, context: Context) -> Any:
        arrived = time.perf_counter()
        try:
            confinement = admitted(context)
            with service.bodies.holding(model="") as body:
                call = await received(context, body, confinement)
                return response_type(**await getattr(methods, method.name)(call))
        except Exception as fault:
            error = for_one_caller(fault)
        service.unrouted.failed(error, arrived)
        return response_type(**_failed(context, error))

    # On the wire it is the same as a unary call, whose message gRPC would read unasked.
    return grpc.stream_unary_rpc_method_handler(handle, None, response_type.SerializeToString)


def _failed(context: Context, error: DemurError) -> dict[str, Any]:
    """Sets a call's error status, and returns the fields of an empty response.

    `context.abort` would raise an exception, which keeps the request until a collection.
    """
    context.set_code(_CODES.get(error.status, grpc.StatusCode.INTERNAL))
    context.set_details(str(error))
    return {}


def _tensors(request: Any) -> list[Array]:
    raws = request.raw_input_contents
    if not raws:
        return [
            tensors.from_values(
                tensor.name, tensor.datatype, tensor.shape, pieces(_value_of(tensor.contents, ()))
            )
            for tensor in request.inputs
        ]
    if len(raws) != len(request.inputs):
        raise RequestError("raw_input_contents must have an entry for each input.")
    return [
        tensors.from_raw(tensor.name, tensor.datatype, tensor.shape, raw)
        for tensor, raw in zip(request.inputs, raws, strict=True)
    ]


def _value_of(message: Any, default: Any) -> Any:
    """Returns the value of the one field that is set in a message."""
    return next((value for _, value in message.ListFields()), default)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    pair = (tls.key.read_bytes(), tls.certificate.read_bytes())
    authority = tls.client_ca.read_bytes() if tls.client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
