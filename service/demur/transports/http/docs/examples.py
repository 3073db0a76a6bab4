"""Examples of requests, and the replies that the served models give to them."""

import asyncio
import contextlib
import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from demur.core.answers import Answers
from demur.core.batch import Batch
from demur.core.confinement import Confinement
from demur.core.context import value_in
from demur.core.replies import REVIEW
from demur.errors import DemurError
from demur.people import Role
from demur.pipeline.describe import example_request, example_row
from demur.pipeline.ensemble import Ensemble
from demur.server.access import Caller
from demur.server.service import Service
from demur.transports.inference_protocol import calls
from demur.transports.inference_protocol.tensors import datatype_of

_MOST_CELLS = 4096  # in a row that is shown
_MOST_TRIED = 2000
_SEARCH_SECONDS = 0.5
_CURRENT = "models/{name}"
_ONE_VERSION = "models/{name}/versions/{version}"


@dataclass
class Examples:
    """Requests and replies by their path. `model` and `version` fill the paths' blanks."""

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
    """A model's real answers to an ordinary request, and if one was found, to a doubtful one."""

    request: dict[str, Any]
    answers: Answers
    held_request: dict[str, Any] | None  # which gets human-review
    held_answers: Answers


_TRIED: WeakKeyDictionary[Ensemble, _Tried] = WeakKeyDictionary()


async def of(service: Service, caller: Caller) -> Examples:
    """Makes the examples for one reader, from the models that are served."""
    confinement = caller.confinement
    names = confinement.own_models(service.registry.current)
    current = {name: service.registry.current[name] for name in names}
    examples = Examples(names=names, roles=caller.roles)
    if confinement.where:
        _add_a_sites_requests(
            examples, [served.ensemble for served in current.values()], confinement
        )
        return examples
    tried = {}
    for name, served in current.items():
        ensemble = served.ensemble
        with contextlib.suppress(DemurError):  # the page must open even if a member fails
            if len(ensemble.input.cell_types) <= _MOST_CELLS:
                if ensemble not in _TRIED:
                    _TRIED[ensemble] = await asyncio.to_thread(_try, ensemble)
                tried[name] = _TRIED[ensemble]
                examples.requests[f"/v1/models/{name}/predict"] = tried[name].request
                examples.replies[f"post /v1/models/{name}/predict"] = tried[name].answers.reply()
    if not tried:
        return examples
    shown = min(tried, key=lambda name: tried[name].held_request is None)
    _add_predict(examples, current[shown].ensemble, tried[shown], caller.person.name)
    _add_infer(examples, current[shown].ensemble, tried[shown])
    examples.replies["get /v1/me"] = caller.described()
    with contextlib.suppress(DemurError):
        await _add_descriptions(examples, service, shown, confinement)
        if service.recorder:
            # SQLAlchemy is slow to import.
            from demur.transports.http.docs import journal_examples

            (held,) = tried[shown].held_answers.predictions
            await journal_examples.add(examples, service.registry.current[shown], held, caller)
    return examples


def _add_a_sites_requests(examples: Examples, ensembles: list[Ensemble], site: Confinement) -> None:
    """Adds a row of the site's for each model. It gets no replies, which tell of all sites."""
    for ensemble in ensembles:
        if len(ensemble.input.cell_types) > _MOST_CELLS:
            continue
        row = example_row(ensemble, ensemble.sample_batch)
        if isinstance(row, dict):  # of which the site may be a feature
            row |= {name: own for name in row if (own := value_in(site.where, name)) is not None}
        request = {"instances": [row], "context": site.where}
        examples.requests[f"/v1/models/{ensemble.name}/predict"] = request


def _try(ensemble: Ensemble) -> _Tried:
    def answer(request: dict[str, Any]) -> Answers:
        batch = ensemble.input.read(request["instances"])
        ensemble.input.add_context(batch, request.get("context"))
        answers = ensemble.predict(batch)
        answers.id = _steady_id(ensemble.name, request)
        return answers

    request = example_request(ensemble)
    answers = answer(request)
    for row in _doubtful_rows(ensemble):
        held_request = {"instances": [example_row(ensemble, row)]}
        held_answers = answer(held_request)
        if held_answers.predictions[0].decision == "human-review":
            return _Tried(request, answers, held_request=held_request, held_answers=held_answers)
    return _Tried(request, answers, held_request=None, held_answers=answers)


def _doubtful_rows(ensemble: Ensemble) -> list[Batch]:
    """Looks for a few rows that get human-review, further out than the stored ones."""
    most = min(_MOST_TRIED, _MOST_TRIED * _MOST_CELLS // ensemble.input.width)
    # A power of two, so that workers whose timings differ a little try the same rows.
    in_time = 2 ** math.floor(math.log2(max(_SEARCH_SECONDS / ensemble.engine.row_seconds, 1)))
    count = max(min(in_time, most), 1)
    batch = ensemble.input.rows_along(ensemble.sample_batch, count)
    (places,) = np.nonzero(ensemble.assess(batch).gate_result.decisions == REVIEW)
    return [batch.take([place]) for place in places[:10]]


def _steady_id(*sources: object) -> str:
    """Makes an id that is the same after a reload, so that the examples go on naming one answer."""
    return f"example-{hashlib.sha256(repr(sources).encode()).hexdigest()[:8]}"


def _add_predict(examples: Examples, ensemble: Ensemble, tried: _Tried, reader: str) -> None:
    examples.model = ensemble.name
    examples.version = ensemble.version
    # Each reader has an id of their own, since a case is resolved only once.
    examples.id = _steady_id(ensemble.name, ensemble.version, tried.held_request, reader)
    examples.is_held = tried.held_request is not None
    examples.requests[f"/v1/{_CURRENT}/predict"] = tried.request
    examples.replies[f"post /v1/{_CURRENT}/predict"] = tried.answers.reply()
    held_request = (tried.held_request or tried.request) | {"id": examples.id}
    held_reply = ensemble.layout.reply(examples.id, tried.held_answers.predictions)
    examples.requests[f"/v1/{_ONE_VERSION}/predict"] = held_request
    examples.replies[f"post /v1/{_ONE_VERSION}/predict"] = held_reply


def _add_infer(examples: Examples, ensemble: Ensemble, tried: _Tried) -> None:
    kind = ensemble.input
    batch = kind.read(tried.request["instances"])
    (cells,) = kind.cells(batch)
    inputs = []
    for tensor in calls.describe_inputs(kind):
        shape = [1, *tensor["shape"][1:]]
        if -1 in shape:  # the steps of a sequence, which are all in one cell
            (steps,) = batch.columns[tensor["name"]]
            shape, data, cells = [1, *steps.shape], steps.ravel().tolist(), cells[1:]
        else:
            data, cells = cells[: math.prod(shape)], cells[math.prod(shape) :]
        if tensor["datatype"] == "INT64":
            data = list(map(int, data))
        inputs.append(tensor | {"shape": shape, "data": data})
    request: dict[str, Any] = {"inputs": inputs}
    if "context" in tried.request:
        request["parameters"] = {"context": tried.request["context"]}
    reply = calls.reply_to(tried.answers)
    outputs = [
        {
            "name": name,
            "datatype": datatype_of(output),
            "shape": output.shape,
            "data": output.ravel().tolist(),
        }
        for name, output in reply.tensors.items()
    ]
    for path in (_CURRENT, _ONE_VERSION):
        examples.requests[f"/v2/{path}/infer"] = request
        examples.replies[f"post /v2/{path}/infer"] = reply.head | {"outputs": outputs}


async def _add_descriptions(
    examples: Examples, service: Service, name: str, confinement: Confinement
) -> None:
    registry, replies = service.registry, examples.replies
    described = await service.describe(name)
    config = await calls.model_config(registry, name, None, service.settings.max_rows)
    for path in (_CURRENT, _ONE_VERSION):
        replies[f"get /v1/{path}"] = described
        replies[f"get /v2/{path}/config"] = config
        replies[f"get /v2/{path}"] = await calls.model_metadata(registry, name, None)
        replies[f"get /v2/{path}/ready"] = {"name": name, "ready": True}
    for root in ("", "/v2"):
        replies[f"get {root}/health/live"] = {"live": True}
        replies[f"get {root}/health/ready"] = {"live": True, "ready": True}
    replies["get /v1/models"] = {"models": [described]}
    replies["get /v2"] = calls.server_metadata()
    replies["post /v2/repository/index"] = calls.repository_index(registry, confinement)
