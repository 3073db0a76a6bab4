"""The protocol's calls, whichever transport brought them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from demur.arrays import Array
from demur.core.replies import Reply
from demur.errors import RequestError, listed
from demur.inputs.kind import InputKind
from demur.pipeline.answers import Tensors
from demur.pipeline.bad_rows import faults_for
from demur.pipeline.ensemble import Ensemble
from demur.server.data_plane import MAX_ID_LENGTH, MAX_TIMEOUT_MS, Request, Rows
from demur.server.held_bodies import BULKY_BYTES
from demur.server.registry import Registry
from demur.server.settings import too_many_rows
from demur.transports.http.large_json import MARKS_A_CONTEXT, LargeJson
from demur.transports.http.parse import parse
from demur.transports.inference_protocol import inputs, outputs
from demur.transports.inference_protocol.tensors import BYTES, MAX_AXES

_PLATFORM = "onnx_onnxv1"


@dataclass(frozen=True)
class Inference:
    shapes: Sequence[tuple[str, Sequence[int]]]  # of the inputs, with their names
    read: Callable[[], Iterable[Array]]  # their values
    size: int  # in bytes
    outputs: Sequence[str]
    id: str | None
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    head: dict[str, Any]
    tensors: dict[str, Array]


def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "model_configuration", "schedule_policy"]
    return {"name": "demur", "version": metadata.version("demur"), "extensions": extensions}


async def model_metadata(registry: Registry, name: str, version: str | None) -> dict[str, Any]:
    ensemble = (await registry.find(name, version)).ensemble
    return {
        "name": name,
        "versions": registry.versions(name),
        "platform": _PLATFORM,
        "inputs": inputs.describe_inputs(ensemble.input.schema),
        "outputs": outputs.describe_outputs(ensemble.task),
    }


async def model_config(
    registry: Registry, name: str, version: str | None, max_rows: int
) -> dict[str, Any]:
    """The metadata in Triton's words, which leave out the axis of rows."""
    described = await model_metadata(registry, name, version)

    def tensor(it: dict[str, Any]) -> dict[str, Any]:
        shape = it["shape"][1:]
        kind = "STRING" if it["datatype"] == BYTES else it["datatype"]
        described = {"name": it["name"], "data_type": f"TYPE_{kind}", "dims": shape or [1]}
        return described if shape else described | {"reshape": {"shape": []}}

    return {
        "name": name,
        "platform": _PLATFORM,
        "max_batch_size": max_rows,
        "input": list(map(tensor, described["inputs"])),
        "output": list(map(tensor, described["outputs"])),
    }


def repository_index(registry: Registry) -> list[dict[str, str]]:
    return [
        {"name": name, "version": served.ensemble.version, "state": "READY", "reason": ""}
        if (served := registry.current.get(name))
        else {"name": name, "state": "UNAVAILABLE", "reason": str(registry.why_not_ready(name))}
        for name in registry.directories
    ]


def head(reply: Reply, ensemble: Ensemble) -> dict[str, Any]:
    named = {"model_name": reply.model, "model_version": reply.version, "id": reply.id}
    return named | {"parameters": outputs.reply_parameters(reply, ensemble.manifest)}


def as_request(
    ensemble: Ensemble, asked: Inference, max_rows: int, render: Callable[[Answer], Any]
) -> Request:
    kind = ensemble.input
    require_rows([shape for _, shape in asked.shapes], max_rows, kind)
    names = [name for name, _ in asked.shapes]
    if len(set(names)) < len(names):
        raise RequestError(f"An input comes twice among {listed(names)}.")
    if asked.id and not (len(asked.id) <= MAX_ID_LENGTH and asked.id.isprintable()):
        raise RequestError(f"id must be printable text of {MAX_ID_LENGTH} characters at most.")
    microseconds = asked.parameters.get("timeout", 0)
    if type(microseconds) not in (int, float) or not microseconds >= 0:
        raise RequestError("The parameter timeout must be a number of microseconds.")
    fields = outputs.chosen_outputs(ensemble.task, asked.outputs)
    timeout_ms = min(microseconds, 1000 * MAX_TIMEOUT_MS) / 1000 or None

    faults = faults_for(asked.parameters.get("on_bad_row", "refuse"))

    def rendered(reply: Reply) -> Any:
        tensors = {it: outputs.output_tensor(reply.predictions, it, fields[it]) for it in fields}
        return render(Answer(head(reply, ensemble), tensors))

    def from_tensors(tensors: Tensors, reply: Reply) -> Any:
        return render(Answer(head(reply, ensemble), outputs.chosen_tensors(tensors, fields)))

    def sent() -> dict[str, Array]:
        return dict(zip(names, asked.read(), strict=True))

    def read() -> Rows:
        return inputs.read_rows(sent(), kind, faults)

    def weigh() -> int:
        return kind.weigh(inputs.pictures(sent()))

    first_shape = asked.shapes[0][1]
    return Request(
        read,
        rendered,
        id=asked.id or None,
        timeout_ms=timeout_ms,
        bulky=asked.size > BULKY_BYTES or kind.reads_slowly,
        context=_context(asked.parameters.get("context"), max_rows),
        faults=faults,
        render_tensors=from_tensors,
        size=asked.size,
        rows=first_shape[0] if first_shape else 1,
        weigh=weigh if kind.reads_slowly else None,
    )


def _context(sent: Any, max_rows: int) -> Any:
    """The protocol's parameters can't nest, so it comes as JSON text."""
    if not isinstance(sent, str):
        return sent
    form = 'The parameter context is JSON text, such as {"symbol": "AMD"}.'
    body = sent.encode(errors="surrogatepass")
    if len(body) > BULKY_BYTES:
        LargeJson(body, room=max_rows * MARKS_A_CONTEXT)
    return parse(body, form)


def require_rows(shapes: Sequence[Sequence[int]], max_rows: int, kind: InputKind) -> None:
    """Before any values are read."""
    if not shapes:
        raise RequestError("inputs is empty. Send at least one tensor.")
    if any(shape and shape[0] > max_rows for shape in shapes):
        raise too_many_rows(max_rows)
    most = max_rows * (kind.width + len(kind.context_columns))
    if sum(math.prod(shape[:MAX_AXES]) for shape in shapes) > most:
        raise RequestError(
            f"The inputs' shapes don't fit the model, whose rows have {kind.width} values."
        )
