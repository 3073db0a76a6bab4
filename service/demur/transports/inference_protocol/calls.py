"""The protocol's calls, whichever transport brought them. Outputs are named as in /v1."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any

import msgspec

from demur.arrays import Array
from demur.core.answers import Answers, Layout
from demur.core.batch import Batch, forgives_bad_rows
from demur.core.confinement import Confinement
from demur.core.results import Field, as_text
from demur.errors import RequestError, listed
from demur.inputs.kind import InputKind
from demur.pipeline.ensemble import Ensemble
from demur.server.data_plane import MAX_ID_LENGTH, MAX_TIMEOUT_MS, Request
from demur.server.held_bodies import BULKY_BYTES
from demur.server.registry import Registry
from demur.server.settings import too_many_rows
from demur.transports.http.large_json import MARKS_A_CONTEXT, LargeJson
from demur.transports.http.parse import parse
from demur.transports.inference_protocol.tensors import BYTES, MAX_AXES

_PLATFORM = "onnx_onnxv1"
_INPUT_DATATYPES = {"float32": "FP32", "int64": "INT64", "text": BYTES}
_DECISION_FIELDS = {
    "decision": Field(str),
    "size": Field(float),
    "reasons": Field(list),
    "gate_decision": Field(str),
}


class Inference(msgspec.Struct, frozen=True, kw_only=True):
    """An inference request, with its values still unread."""

    shapes: Sequence[tuple[str, Sequence[int]]]  # of the inputs, with their names
    read: Callable[[], Iterable[Array]]  # their values
    size: int  # in bytes
    outputs: Sequence[str]
    id: str | None
    parameters: Mapping[str, Any]
    is_one_view: bool = False  # whether `read` only views one tensor of raw numbers, however large


class InferenceReply(msgspec.Struct, frozen=True, kw_only=True):
    """A reply, for a transport to put in its own form."""

    head: dict[str, Any]  # everything but the outputs
    tensors: dict[str, Array]


# Metadata


def server_metadata() -> dict[str, Any]:
    """Describes the server."""
    extensions = ["binary_tensor_data", "model_configuration", "schedule_policy"]
    return {"name": "demur", "version": metadata.version("demur"), "extensions": extensions}


async def model_metadata(registry: Registry, name: str, version: str | None) -> dict[str, Any]:
    """Describes a model's input and output tensors."""
    ensemble = (await registry.find(name, version)).ensemble
    return {
        "name": name,
        "versions": registry.versions(name),
        "platform": _PLATFORM,
        "inputs": describe_inputs(ensemble.input),
        "outputs": describe_outputs(ensemble.layout),
    }


def describe_inputs(kind: InputKind) -> list[dict[str, Any]]:
    """Lists the tensors that a model takes."""
    return [
        {"name": spec.name, "datatype": _INPUT_DATATYPES[spec.dtype], "shape": [-1, *spec.shape]}
        for spec in kind.tensor_specs()
    ]


def describe_outputs(layout: Layout) -> list[dict[str, Any]]:
    """Lists the tensors that a model gives."""
    return [
        {
            "name": name,
            "datatype": BYTES if field.kind in (str, list) else "FP64",
            "shape": [-1, *field.shape],
        }
        for name, field in {**layout.fields, **_DECISION_FIELDS}.items()
    ]


async def model_config(
    registry: Registry, name: str, version: str | None, max_rows: int
) -> dict[str, Any]:
    """Gives the metadata in Triton's words, which leave out the axis of rows."""
    described = await model_metadata(registry, name, version)
    return {
        "name": name,
        "platform": _PLATFORM,
        "max_batch_size": max_rows,
        "input": list(map(_as_triton_config, described["inputs"])),
        "output": list(map(_as_triton_config, described["outputs"])),
    }


def _as_triton_config(tensor: dict[str, Any]) -> dict[str, Any]:
    shape = tensor["shape"][1:]
    datatype = "STRING" if tensor["datatype"] == BYTES else tensor["datatype"]
    config = {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": shape or [1]}
    if not shape:
        config["reshape"] = {"shape": []}
    return config


def repository_index(registry: Registry, confinement: Confinement) -> list[dict[str, str]]:
    """Lists each model, and whether it is ready."""
    index = []
    for name in confinement.own_models(registry.directories):
        if served := registry.current.get(name):
            state = {"version": served.ensemble.version, "state": "READY", "reason": ""}
        else:
            state = {"state": "UNAVAILABLE", "reason": str(registry.why_not_ready(name))}
        index.append({"name": name, **state})
    return index


# Inference


def as_request(
    ensemble: Ensemble, asked: Inference, max_rows: int, render: Callable[[InferenceReply], Any]
) -> Request:
    """Checks all of a request but its values, and returns it as the data plane takes it."""
    kind = ensemble.input
    require_rows([shape for _, shape in asked.shapes], max_rows, kind)
    input_names = [name for name, _ in asked.shapes]
    if len(set(input_names)) < len(input_names):
        raise RequestError(f"An input comes twice among {listed(input_names)}.")
    if asked.id and not (len(asked.id) <= MAX_ID_LENGTH and asked.id.isprintable()):
        raise RequestError(f"id must be printable text of {MAX_ID_LENGTH} characters at most.")
    timeout_ms = _timeout_ms(asked.parameters)
    outputs = _chosen_outputs(ensemble.layout, asked.outputs)
    forgiving = forgives_bad_rows(asked.parameters.get("on_bad_row", "refuse"))

    def input_tensors() -> dict[str, Array]:
        return dict(zip(input_names, asked.read(), strict=True))

    def read() -> Batch:
        tensors = input_tensors()
        if len({len(tensor) for tensor in tensors.values()}) > 1:
            raise RequestError(
                "The inputs differ in their number of rows, which is the first axis."
            )
        return kind.read_tensors(tensors, forgiving=forgiving)

    def weigh() -> int:
        return kind.weigh_tensors(input_tensors())

    _, first_shape = asked.shapes[0]
    is_read_at_once = asked.size <= BULKY_BYTES or (asked.is_one_view and kind.views_a_tensor)
    return Request(
        read=read,
        render=lambda answers: render(reply_to(answers, outputs)),
        wants_tensors=True,
        id=asked.id or None,
        timeout_ms=timeout_ms,
        context=_context(asked.parameters.get("context"), max_rows),
        body_bytes=asked.size,
        row_count=first_shape[0] if first_shape else 1,
        bulky=kind.reads_slowly or not is_read_at_once,
        weigh=weigh if kind.reads_slowly else None,
    )


def reply_to(answers: Answers, outputs: Sequence[str] = ()) -> InferenceReply:
    """Renders the chosen outputs, or else all of them."""
    layout, tensors = answers.layout, answers.tensors()
    parameters = {
        "coverage": layout.coverage,
        "interval_method": layout.interval_method,
        # The protocol allows no lists here.
        **{heading: as_text(names) for heading, names in layout.name_lists.items()},
    }
    head = {
        "model_name": layout.model,
        "model_version": layout.version,
        "id": answers.id,
        "parameters": {name: value for name, value in parameters.items() if value is not None},
    }
    if outputs:
        # A retry gets the answer of the version that first gave it, whose fields may differ.
        tensors = {name: tensors[name] for name in outputs if name in tensors}
    return InferenceReply(head=head, tensors=tensors)


def require_rows(shapes: Sequence[Sequence[int]], max_rows: int, kind: InputKind) -> None:
    """Refuses inputs whose shapes are too large, before any of their values are read."""
    if not shapes:
        raise RequestError("inputs is empty. Send at least one tensor.")
    if any(shape and shape[0] > max_rows for shape in shapes):
        raise too_many_rows(max_rows)
    most_values = max_rows * (kind.width + kind.schema.most_step_values + len(kind.context_columns))
    if sum(math.prod(shape[:MAX_AXES]) for shape in shapes) > most_values:
        raise RequestError(
            f"The inputs' shapes don't fit the model, whose rows have {kind.width} values."
        )


def _timeout_ms(parameters: Mapping[str, Any]) -> float | None:
    microseconds = parameters.get("timeout", 0)
    if type(microseconds) not in (int, float) or not microseconds >= 0:
        raise RequestError("The parameter timeout must be a number of microseconds.")
    if not microseconds:
        return None
    return float(min(microseconds, 1000 * MAX_TIMEOUT_MS) / 1000)


def _chosen_outputs(layout: Layout, asked: Sequence[str]) -> Sequence[str]:
    if not asked:
        return asked
    known = [*layout.fields, *_DECISION_FIELDS]
    if unknown := [name for name in asked if name not in known]:
        raise RequestError(f"There is no output {listed(unknown)}, only {listed(known, 20)}.")
    return asked


def _context(sent: Any, max_rows: int) -> Any:
    """Reads the context, which comes as JSON text where the protocol's parameters can't nest."""
    if not isinstance(sent, str):
        return sent
    body = sent.encode(errors="surrogatepass")
    if len(body) > BULKY_BYTES:
        LargeJson(body, room=max_rows * MARKS_A_CONTEXT)  # refuses too many values
    return parse(body, 'The parameter context is JSON text, such as {"symbol": "AMD"}.')
