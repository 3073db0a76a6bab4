"""The OpenAPI document. Predict bypasses FastAPI, so its part comes from its own types."""

from importlib import metadata
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from demur.edges.http.predict import Body
from demur.edges.http.v2 import InferRequest
from demur.pipeline.describe import example_request
from demur.pipeline.replies import Fault, Reply
from demur.server.service import Service

_MAX_EXAMPLE_VALUES = 4096
_ERRORS = {
    400: "The body isn't JSON.",
    401: "The API key is missing or wrong.",
    404: "No such model or version.",
    409: "The id was used for other rows.",
    413: "Past a limit on bytes or rows.",
    422: "The request or a row is wrong.",
    500: "A member failed.",
    503: "Busy, or not ready.",
    504: "No answer within timeout_ms.",
}
_CONTEXT = "Text or numbers about the rows, such as a symbol: one object for all, or one for each."
_ROWS = {
    "minItems": 1,
    "items": {"type": ["array", "object", "number"]},
    "description": "A row is an array, or an object keyed by feature or input name.",
}


def document(app: FastAPI, service: Service) -> dict[str, Any]:
    settings = service.settings
    spec = get_openapi(
        title="Demur",
        version=metadata.version("demur"),
        description="Serves deep ensembles, and knows when to hold back. Treat any status but 200 "
        f"as `abstain`. A request may hold {settings.max_rows:,} rows and "
        f"{settings.max_body_bytes:,} bytes.",
        routes=app.routes,
    )
    _, schemas = msgspec.json.schema_components([Reply], ref_template="#/components/schemas/{name}")
    schemas |= {"Request": _schema(Body), "Error": _schema(Fault)}
    schemas["Request"]["properties"]["instances"] |= {"maxItems": settings.max_rows, **_ROWS}
    schemas["Request"]["properties"]["context"]["description"] = _CONTEXT
    spec["components"] = {"schemas": schemas}
    for path in spec["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = _response("An error.", "Error")
    spec["paths"] = _paths(service) | spec["paths"]
    if settings.api_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
    return spec


def _paths(service: Service) -> dict[str, Any]:
    """Each model has a path of its own too, so that its example runs as it stands."""
    paths, first = {}, None
    for name, served in service.registry.current.items():
        ensemble = served.ensemble
        small = ensemble.sample.shape[1] <= _MAX_EXAMPLE_VALUES
        example = example_request(ensemble) if small else None
        paths[f"/v1/models/{name}/predict"] = _predict(f"Predict with {name}", {}, example)
        first = first or (name, ensemble.version, example)
    model, version, example = first or (None, None, None)
    for path, end, parameters in (
        ("models/{name}", "", {"name": model}),
        (
            "models/{name}/versions/{version}",
            " with one version",
            {"name": model, "version": version},
        ),
    ):
        paths[f"/v1/{path}/predict"] = _predict(f"Predict{end}", parameters, example)
        infer = paths[f"/v2/{path}/infer"] = _predict(f"Infer{end}", parameters, None)
        infer["post"] |= {"tags": ["v2"], **json_body(InferRequest)["openapi_extra"]}
        infer["post"]["responses"]["200"] = {"description": "A tensor for each field of /v1."}
    return paths


def json_body(kind: type) -> dict[str, Any]:
    """A route's options, to describe a body that msgspec reads."""
    content = {"application/json": {"schema": _schema(kind)}}
    return {"openapi_extra": {"requestBody": {"required": True, "content": content}}}


def _schema(kind: type) -> Any:
    (root,), parts = msgspec.json.schema_components([kind], ref_template="{name}")

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inlined, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(parts[node["$ref"]])
        return {key: inlined(value) for key, value in node.items()}

    return inlined(root)


def _predict(summary: str, parameters: dict[str, Any], example: object) -> dict[str, Any]:
    content = {"schema": _reference("Request")} | ({"example": example} if example else {})
    errors = {str(status): _response(text, "Error") for status, text in _ERRORS.items()}
    operation = {
        "tags": ["predict"],
        "summary": summary,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            | ({"example": value} if value else {})
            for name, value in parameters.items()
        ],
        "requestBody": {"required": True, "content": {"application/json": content}},
        "responses": {"200": _response("A prediction for each row, in order.", "Reply"), **errors},
    }
    return {"post": operation}


def _response(description: str, schema: str) -> dict[str, Any]:
    content = {"application/json": {"schema": _reference(schema)}}
    return {"description": description, "content": content}


def _reference(schema: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{schema}"}
