"""Examples of requests, and the replies that the served models give to them."""

import asyncio
import contextlib
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from demur.core.replies import REVIEW, Reply
from demur.errors import DemurError
from demur.people import Role
from demur.pipeline.describe import example_request, example_row
from demur.pipeline.ensemble import Ensemble
from demur.server.access import Caller
from demur.server.service import Service
from demur.transports.inference_protocol import calls, inputs, outputs
from demur.transports.inference_protocol.tensors import datatype_of

_MOST_VALUES = 4096  # in a row that is shown
_MOST_TRIED, _SEARCH_SECONDS = 2000, 0.5


@dataclass
class Examples:
    """Requests and replies are by path. `model` and `version` fill the paths' blanks."""

    names: list[str] = field(default_factory=list)
    roles: Collection[Role] = ()  # of the reader
    model: str | None = None
    version: str | None = None
    id: str | None = None  # of the answer that one example makes, and that others are about
    is_held: bool = False
    requests: dict[str, Any] = field(default_factory=dict)
    replies: dict[str, Any] = field(default_factory=dict)  # by method and path


@dataclass
class _Tried:
    request: dict[str, Any]
    reply: Reply
    held: dict[str, Any] | None  # a request that gets human-review
    held_reply: Reply


_TRIED: WeakKeyDictionary[Ensemble, _Tried] = WeakKeyDictionary()


async def of(service: Service, caller: Caller) -> Examples:
    served = {name: it.ensemble for name, it in service.registry.current.items()}
    found, tried = Examples(list(served), caller.roles), {}
    for name, ensemble in served.items():
        with contextlib.suppress(DemurError):  # the page must open even if a member fails
            if ensemble.input.schema.image or ensemble.input.width <= _MOST_VALUES:
                own = _TRIED.get(ensemble) or await asyncio.to_thread(_try, ensemble)
                tried[name] = _TRIED[ensemble] = own
                found.requests[f"/v1/models/{name}/predict"] = own.request
                found.replies[f"post /v1/models/{name}/predict"] = own.reply
    if tried:
        name = min(tried, key=lambda it: tried[it].held is None)
        _add_inference(found, served[name], tried[name])
        found.replies["get /v1/me"] = caller.described()
        with contextlib.suppress(DemurError):
            await _add_descriptions(found, service, name)
            if service.recorder:
                from demur.transports.http.docs import (
                    journal_examples,  # SQLAlchemy is slow to import
                )

                (held,) = tried[name].held_reply.predictions
                await journal_examples.add(found, service.registry.current[name], held, caller)
    return found


def _try(ensemble: Ensemble) -> _Tried:
    def answered(request: dict[str, Any]) -> Reply:
        rows = ensemble.input.read(request["instances"])
        contexts = ensemble.input.contexts(request.get("context"), rows, request["instances"])
        return ensemble.reply(ensemble.predict(rows, contexts=contexts))

    reply = answered(request := example_request(ensemble))
    for row in _doubtful_rows(ensemble)[:10]:
        held = {"instances": [example_row(ensemble, row[None])]}
        if (held_reply := answered(held)).predictions[0].decision == "human-review":
            return _Tried(request, reply, held, held_reply)
    return _Tried(request, reply, None, reply)


def _doubtful_rows(ensemble: Ensemble) -> Any:
    """The stored rows are ordinary, so this looks along the lines through them."""
    sample, random = ensemble.sample, np.random.default_rng(0)
    most = min(_MOST_TRIED, _MOST_TRIED * _MOST_VALUES // sample.shape[1])
    count = max(int(min(_SEARCH_SECONDS / ensemble.engine.row_seconds, most)), 1)
    start, end = sample[random.integers(len(sample), size=(2, count))]
    steps = np.nan_to_num(end - start) * np.geomspace(0.01, 30, count)[:, None]
    for span in ensemble.input.schema.whole_numbers:
        steps[:, span.start : span.stop] = 0
    return (start + steps)[ensemble.assess(start + steps).verdict.decisions == REVIEW]


def _add_inference(found: Examples, ensemble: Ensemble, tried: _Tried) -> None:
    # A new id for each reader, since a case is resolved only once.
    found.model, found.version = ensemble.name, ensemble.version
    found.id, found.is_held = f"example-{uuid.uuid4().hex[:8]}", tried.held is not None
    newest, one = "models/{name}", "models/{name}/versions/{version}"
    found.requests[f"/v1/{newest}/predict"] = tried.request
    found.replies[f"post /v1/{newest}/predict"] = tried.reply
    found.requests[f"/v1/{one}/predict"] = (tried.held or tried.request) | {"id": found.id}
    found.replies[f"post /v1/{one}/predict"] = msgspec.structs.replace(
        tried.held_reply, id=found.id
    )

    schema, (instance,) = ensemble.input.schema, tried.request["instances"]
    (cells,) = ensemble.input.cells(ensemble.input.read([instance]), [instance])
    spans = [slice(at, at + 1) for at in range(schema.width)] if schema.categories else schema.spans
    tensors = []
    for it, span in zip(inputs.describe_inputs(schema), spans, strict=True):
        data = list(map(int, cells[span])) if it["datatype"] == "INT64" else cells[span]
        tensors.append(it | {"shape": [1, *it["shape"][1:]], "data": data})
    context = {"parameters": {"context": own}} if (own := tried.request.get("context")) else {}
    given = []
    for name, kind in outputs.chosen_outputs(ensemble.task, ()).items():
        tensor = outputs.output_tensor(tried.reply.predictions, name, kind)
        described = {"name": name, "datatype": datatype_of(tensor), "shape": tensor.shape}
        given.append(described | {"data": tensor.ravel().tolist()})
    head = calls.head(tried.reply, ensemble)
    for path in (newest, one):
        found.requests[f"/v2/{path}/infer"] = {"inputs": tensors, **context}
        found.replies[f"post /v2/{path}/infer"] = head | {"outputs": given}


async def _add_descriptions(found: Examples, service: Service, name: str) -> None:
    registry, described = service.registry, await service.describe(name)
    config = await calls.model_config(registry, name, None, service.settings.max_rows)
    replies = found.replies
    for path in ("models/{name}", "models/{name}/versions/{version}"):
        replies[f"get /v1/{path}"], replies[f"get /v2/{path}/config"] = described, config
        replies[f"get /v2/{path}"] = await calls.model_metadata(registry, name, None)
        replies[f"get /v2/{path}/ready"] = {"name": name, "ready": True}
    for root in ("", "/v2"):
        replies[f"get {root}/health/live"] = {"live": True}
        replies[f"get {root}/health/ready"] = {"live": True, "ready": True}
    replies["get /v1/models"], replies["get /v2"] = {"models": [described]}, calls.server_metadata()
    replies["post /v2/repository/index"] = calls.repository_index(registry)
