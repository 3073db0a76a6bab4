"""The OpenAPI document. Predict bypasses FastAPI, so its part comes from its own types."""

import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from importlib import metadata, resources
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from demur.core.replies import Fault, Reply
from demur.people import Role
from demur.server.access import INFERENCE_ROLES
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http.docs.examples import Examples
from demur.transports.http.parse import EXAMPLE_GUARD
from demur.transports.http.predict import Body
from demur.transports.http.roles import Confines, declared, roles_of
from demur.transports.http.v2 import InferRequest

_ERRORS = {
    400: "The body isn't JSON.",
    401: "The API key is missing or wrong.",
    403: "The key lacks the role, or a row is outside its site.",
    404: "No such model or version.",
    409: "The id was used for other rows.",
    413: "Past a limit on bytes or rows.",
    422: "The request or a row is wrong.",
    500: "A member failed.",
    503: "Busy, or not ready.",
    504: "No answer within timeout_ms.",
}
_ROWS = {"minItems": 1, "items": {"type": ["array", "object", "number"]}}
_JSON = "application/json"
_ONE_VERSION = "/v1/models/{name}/versions/{version}/predict"


def document(app: FastAPI, service: Service, examples: Examples) -> dict[str, Any]:
    """Builds the OpenAPI document, with the examples that its reader may see."""
    settings = service.settings
    spec = get_openapi(
        title="Demur",
        version=metadata.version("demur"),
        description="Serves deep ensembles, and knows when to hold back. Treat any status but 200 "
        f"as `abstain`. A request may hold {settings.max_rows:,} rows and "
        f"{settings.max_body_bytes:,} bytes.",
        routes=app.routes,
    )
    spec["components"] = {"schemas": _component_schemas(settings.max_rows)}
    for operations in spec["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = _response("An error.", "Error")
    spec["paths"] = _inference_paths(examples) | spec["paths"]
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            _illustrate_request(operation, path, examples)
            if _changes_real_state(operation, settings):
                _guard_example(operation)
            if _may_call(operation, examples.roles):
                _illustrate_reply(operation, examples.replies.get(f"{method} {path}"))
            _describe_roles(operation)
    if not service.access.is_open:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
        spec["info"]["description"] += " To see the models, give the API key to Authorize."
    _describe_fields(spec)
    return spec


def _component_schemas(max_rows: int) -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components([Reply], ref_template="#/components/schemas/{name}")
    schemas |= {"Request": _schema(Body), "Error": _schema(Fault)}
    schemas["Request"]["properties"]["instances"] |= {"maxItems": max_rows, **_ROWS}
    return schemas


def _describe_roles(operation: dict[str, Any]) -> None:
    """Adds the roles that an operation needs to its description, unless any key will do."""
    roles = roles_of(operation)
    if 0 < len(roles) < len(Role):
        needed = f"A named key needs the role {' or '.join(roles)}."
        operation["description"] = f"{operation.get('description', '')} {needed}".strip()


def _illustrate_request(operation: dict[str, Any], path: str, examples: Examples) -> None:
    blanks = {"name": examples.model, "version": examples.version, "id": examples.id}
    for parameter in operation.get("parameters", ()):
        if parameter["required"] and blanks.get(parameter["name"]):
            parameter["example"] = blanks[parameter["name"]]
    if path in examples.requests and "requestBody" in operation:
        operation["requestBody"]["content"][_JSON]["example"] = examples.requests[path]
        if path == _ONE_VERSION and examples.is_held:
            operation["description"] = "This example is held for review. A journal keeps its case."
        elif path.endswith(("/reviews", "/outcomes")):
            operation["description"] = 'Send the example of "Predict with one version" first.'
            if not examples.is_held:
                operation["description"] += (
                    " No row was found that a model here holds for review, so there will be no "
                    "case."
                )


def _changes_real_state(operation: dict[str, Any], settings: Settings) -> bool:
    """Returns whether trying an operation would change a journal that someone relies on.

    A journal keeps predictions too: they open cases, and count towards drift.
    """
    if "requestBody" not in operation or not settings.journal:
        return False
    is_inference = roles_of(operation) == list(INFERENCE_ROLES)
    return not (is_inference and settings.journal_is_temporary)


def _guard_example(operation: dict[str, Any]) -> None:
    """Puts a key in an operation's example that makes the server refuse it.

    An operation with no example gets one too, since the page would make one up from the schema.
    """
    content = operation["requestBody"]["content"][_JSON]
    content["example"] = {EXAMPLE_GUARD: True} | content.get("example", {})


def _may_call(operation: dict[str, Any], held: Collection[Role]) -> bool:
    """Returns whether a reader with the roles `held` could call an operation.

    Only they see its reply's example, which may hold live figures.
    """
    needed = roles_of(operation)
    return not needed or any(role in held for role in needed)


def _illustrate_reply(operation: dict[str, Any], example: Any) -> None:
    if reply := msgspec.to_builtins(example):
        content = operation["responses"]["200"].setdefault("content", {}).setdefault(_JSON, {})
        content |= {
            "schema": content.get("schema") or _schema_from_example(reply),
            "example": reply,
        }


def _schema_from_example(value: Any) -> dict[str, Any]:
    """Returns a schema that names the fields of an example, and forbids nothing."""
    if isinstance(value, dict):
        return {"properties": {name: _schema_from_example(item) for name, item in value.items()}}
    return {"items": _schema_from_example(value[0])} if isinstance(value, list) and value else {}


def _describe_fields(node: Any) -> None:
    """Gives each property in the document its description from fields.toml."""
    if isinstance(node, list):
        for item in node:
            _describe_fields(item)
    elif isinstance(node, dict):
        for name, schema in node.get("properties", {}).items():
            if name in _field_descriptions():
                schema["description"] = _field_descriptions()[name]
        for key, child in node.items():
            if key != "example":
                _describe_fields(child)


@cache
def _field_descriptions() -> dict[str, str]:
    return tomllib.loads((resources.files(__package__) / "fields.toml").read_text("utf-8"))


def _inference_paths(examples: Examples) -> dict[str, Any]:
    """Describes predict and infer. Each model has a path too, so that its example fits it."""
    paths = {
        f"/v1/models/{name}/predict": _predict_path(f"Predict with {name}")
        for name in examples.names
    }
    for path, suffix, parameters in (
        ("models/{name}", "", ["name"]),
        ("models/{name}/versions/{version}", " with one version", ["name", "version"]),
    ):
        paths[f"/v1/{path}/predict"] = _predict_path(f"Predict{suffix}", parameters)
        infer = _predict_path(f"Infer{suffix}", parameters)
        infer["post"] |= {"tags": ["v2"], "requestBody": json_body(InferRequest)}
        infer["post"]["responses"]["200"] = {"description": "A tensor for each field of /v1."}
        paths[f"/v2/{path}/infer"] = infer
    return paths


def json_body(kind: type, required: bool = True) -> dict[str, Any]:
    """Returns the `requestBody` of an operation whose body msgspec reads as this type."""
    return {"required": required, "content": {_JSON: {"schema": _schema(kind)}}}


def _schema(kind: type) -> Any:
    """Returns the JSON schema of a type, with every reference written out."""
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


def _predict_path(summary: str, parameters: Sequence[str] = ()) -> dict[str, Any]:
    content = {"schema": _reference("Request")}
    errors = {str(status): _response(text, "Error") for status, text in _ERRORS.items()}
    operation = {
        "tags": ["predict"],
        "summary": summary,
        **declared(INFERENCE_ROLES, Confines.SITES),
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in parameters
        ],
        "requestBody": {"required": True, "content": {_JSON: content}},
        "responses": {"200": _response("A prediction for each row, in order.", "Reply"), **errors},
    }
    return {"post": operation}


def _response(description: str, schema: str) -> dict[str, Any]:
    content = {_JSON: {"schema": _reference(schema)}}
    return {"description": description, "content": content}


def _reference(schema: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{schema}"}
