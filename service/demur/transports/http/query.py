"""Refuses a query that a route would partly ignore, and so do more or other than was asked."""

from collections.abc import Collection
from typing import Any, get_args, get_origin

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from starlette.datastructures import QueryParams

from demur.errors import RequestError, listed, quoted


async def require_declared(request: Request) -> None:
    """A dependency of the whole app. A route's keys are those that its function declares."""
    if not request.query_params:
        return
    declared = {
        field.alias: field.field_info.annotation
        for field in get_flat_params(request.scope["route"].dependant)
        if isinstance(field.field_info, params.Query)
    }
    repeatable = [key for key, annotation in declared.items() if _is_list(annotation)]
    _require_only(request.query_params, declared, repeatable)


def require_empty(query_string: bytes) -> None:
    """For inference, which bypasses the app and takes all its options in the body."""
    if query_string:
        _require_only(QueryParams(query_string), known=(), repeatable=())


def _require_only(query: QueryParams, known: Collection[str], repeatable: Collection[str]) -> None:
    for key in query:
        if key not in known:
            advice = f"Its keys are {listed([*known])}." if known else "It takes no query."
            raise RequestError(
                f"Nothing was done: the query key {quoted(key)} is unknown to this route. {advice}"
            )
        count = len(query.getlist(key))
        if count > 1 and key not in repeatable:
            raise RequestError(
                f"Nothing was done: the query key {quoted(key)} is given {count} times, and takes "
                "one value. Give it once."
            )


def _is_list(annotation: Any) -> bool:
    """Also where it is optional."""
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
