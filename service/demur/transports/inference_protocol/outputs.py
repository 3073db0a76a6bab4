"""From predictions to output tensors, which carry the names of the /v1 fields."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle.manifest import Manifest
from demur.core.replies import Prediction, Reply
from demur.errors import RequestError, listed
from demur.heads.task import Field, Task, in_order
from demur.pipeline.answers import Tensors, as_text
from demur.transports.inference_protocol.tensors import BYTES

_DECISION = {"decision": str, "size": float, "reasons": list, "gate_decision": str}


def _fields(task: Task[Any]) -> dict[str, Field]:
    return task.fields | {name: Field(kind) for name, kind in _DECISION.items()}


def describe_outputs(task: Task[Any]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": "FP64" if kind is float else BYTES, "shape": [-1, *shape]}
        for name, (kind, shape) in _fields(task).items()
    ]


def chosen_outputs(task: Task[Any], asked: Sequence[str]) -> dict[str, Field]:
    fields = _fields(task)
    if unknown := [name for name in asked if name not in fields]:
        raise RequestError(f"There is no output {listed(unknown)}, only {listed([*fields], 20)}.")
    return {name: fields[name] for name in asked or fields}


def output_tensor(predictions: Sequence[Prediction], name: str, field: Field) -> Array:
    """A list is JSON text. An invalid row's numbers are NaN, and its label is empty."""
    values = [getattr(it, name) for it in predictions]
    if field.kind is list:
        values = list(map(as_text, values))
    elif name == "gate_decision":
        values = [own or it.decision for own, it in zip(values, predictions, strict=True)]
    if field.kind is not float:
        return np.array([it or "" for it in values], object)
    if field.shape:
        blank = np.full(field.shape, np.nan)
        values = [blank if it is None else in_order(it) for it in values]
    return np.array(values, np.float64)


def chosen_tensors(tensors: Tensors, names: Iterable[str]) -> Tensors:
    return {name: tensors[name] for name in names}


def reply_parameters(reply: Reply, manifest: Manifest) -> dict[str, str | float]:
    """The protocol allows no lists here, so the classes, in the order of `mean`, are JSON."""
    classes = as_text(manifest.classes) if manifest.classes else None
    found = {
        "coverage": reply.coverage,
        "interval_method": reply.interval_method,
        "classes": classes,
    }
    return {name: value for name, value in found.items() if value is not None}
