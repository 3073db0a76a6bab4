"""From predictions to output tensors, which carry the names of the /v1 fields."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from demur.arrays import Array
from demur.bundle.manifest import Manifest
from demur.edges.inference_protocol.tensors import BYTES
from demur.errors import RequestError, listed
from demur.pipeline.replies import Prediction, Reply

_VARIANCES = ("aleatoric_variance", "epistemic_variance", "total_variance")
_AS_JSON = ("reasons", "label_set")
_TEXTS = ("decision", "gate_decision", "label", *_AS_JSON)


def _shapes(manifest: Manifest) -> dict[str, tuple[int, ...]]:
    """Of one row."""
    targets = (len(manifest.targets),) if len(manifest.targets) > 1 else ()
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("mean", *_VARIANCES), targets)
    if manifest.classes:
        shapes["mean"] = (len(manifest.classes),)
        shapes |= dict.fromkeys(("label", "label_set", "entropy", "mutual_information"), ())
    else:
        shapes["interval"] = (*targets, 2)
    return shapes | dict.fromkeys(("decision", "size", "reasons", "gate_decision"), ())


def describe_outputs(manifest: Manifest) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": BYTES if name in _TEXTS else "FP64", "shape": [-1, *shape]}
        for name, shape in _shapes(manifest).items()
    ]


def chosen_outputs(manifest: Manifest, asked: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = _shapes(manifest)
    if unknown := [name for name in asked if name not in shapes]:
        raise RequestError(
            f"There is no output {listed(unknown)}, only {listed(list(shapes), 20)}."
        )
    return {name: shapes[name] for name in asked or shapes}


def output_tensor(predictions: Sequence[Prediction], name: str, shape: tuple[int, ...]) -> Array:
    """An invalid row's numbers are NaN, and its label is empty."""
    values = [getattr(it, name) for it in predictions]
    if name in _AS_JSON:
        values = [msgspec.json.encode(it).decode() for it in values]
    elif name == "gate_decision":
        values = [own or it.decision for own, it in zip(values, predictions, strict=True)]
    if name in _TEXTS:
        return np.array([it or "" for it in values], object)
    if shape:
        blank = np.full(shape, np.nan)
        values = [
            blank if it is None else [*it.values()] if isinstance(it, dict) else it for it in values
        ]
    return np.array(values, np.float64)


def reply_parameters(reply: Reply, manifest: Manifest) -> dict[str, str | float]:
    """The protocol allows no lists here, so the classes, in the order of `mean`, are JSON."""
    classes = msgspec.json.encode(manifest.classes).decode() if manifest.classes else None
    found = {
        "coverage": reply.coverage,
        "interval_method": reply.interval_method,
        "classes": classes,
    }
    return {name: value for name, value in found.items() if value is not None}
