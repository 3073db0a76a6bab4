"""What a client says to a server, and makes of its replies.

Each call is a generator that yields requests and is sent responses, so both clients can run it.
"""

import json
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec

from demur.core.instances import as_instances, is_gap
from demur.core.replies import Fault, Reply
from demur.errors import DeadlineError, DemurError, RequestError, UnreachableError, cause
from demur.transports.python.packing import packed

T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)
Call: TypeAlias = Generator[httpx.Request, httpx.Response, T]

_NOT_JSON = (400, 413)  # what a server that takes no binary rows makes of them


class Connection(Generic[Http]):
    _opener: Callable[..., Http]

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 10.0) -> None:
        headers = {"content-type": "application/json"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._http: Http = self._opener(base_url=url, headers=headers, timeout=timeout)
        self._takes_binary: bool | None = None  # until the server has shown it


def predict(
    self: Connection[Any],
    model: str,
    rows: Any,
    *,
    version: int | str | None = None,
    id: str | None = None,
    detail: bool = False,
    timeout_ms: float | None = None,
    context: Any = None,
    on_bad_row: str = "refuse",
) -> Call[Reply]:
    """`rows` is a list of rows, an array, or a data frame. The server enforces `timeout_ms`.

    `context` is one mapping for all rows, a list with one for each, or a data frame.
    """
    path = f"{_path(model, version)}/predict"
    options: dict[str, Any] = {"id": id, "detail": detail, "timeout_ms": timeout_ms}
    # Only where they are used, since an earlier release's server refuses these keys.
    if context is not None:
        options["context"] = as_instances(context) if hasattr(context, "columns") else context
    if on_bad_row != "refuse":
        options["on_bad_row"] = on_bad_row
    binary = None if self._takes_binary is False else packed(rows)
    if binary:
        try:
            reply = yield from _call(
                self, path, Reply, {"instances": binary[0]} | options, binary[1]
            )
            self._takes_binary = True
            return reply
        except DemurError as error:
            if self._takes_binary or error.status not in _NOT_JSON:
                raise
    reply = yield from _call(self, path, Reply, {"instances": as_instances(rows)} | options)
    if binary:
        self._takes_binary = False
    return reply


def record_outcomes(
    self: Connection[Any], model: str, outcomes: Iterable[Mapping[str, Any]]
) -> Call[dict[str, int]]:
    """Each has a `value`, and `id` and `row` or else `where`. The server needs a journal."""
    given = {"outcomes": _with_nulls(list(outcomes))}
    return _call(self, f"{_path(model, None)}/outcomes", dict, given)


def review(
    self: Connection[Any], model: str, id: str, row: int | None = None
) -> Call[dict[str, Any]]:
    """A held row's case. Its `verdict` is None until a person resolves it."""
    query = urlencode({"id": id} if row is None else {"id": id, "row": row})
    return _call(self, f"{_path(model, None)}/reviews?{query}", dict)


def verdicts(
    self: Connection[Any], model: str | None = None, *, after: int = 0
) -> Call[dict[str, Any]]:
    """New `verdicts` and amendments. Pass the reply's `next` as `after` the next time."""
    query = urlencode({"after": after} if model is None else {"after": after, "model": model})
    return _call(self, f"/v1/verdicts?{query}", dict)


def metadata(
    self: Connection[Any], model: str, *, version: int | str | None = None
) -> Call[dict[str, Any]]:
    return _call(self, _path(model, version), dict)


def models(self: Connection[Any]) -> Call[list[dict[str, Any]]]:
    return list((yield from _call(self, "/v1/models", dict))["models"])


def ready(self: Connection[Any]) -> Call[bool]:
    try:
        yield from _call(self, "/health/ready", dict)
    except DemurError:
        return False
    return True


def _call(
    to: Connection[Any], path: str, kind: type[T], content: object = None, raw: bytes = b""
) -> Call[T]:
    try:
        # msgspec would write NaN and infinity as null, which may mean "impute".
        text = b"" if content is None else json.dumps(content, default=_plain).encode()
    except TypeError as error:
        raise RequestError(f"The rows can't be sent as JSON: {error}") from error
    request = to._http.build_request("POST" if text else "GET", path, content=text + raw)
    if raw:
        request.headers["content-type"] = "application/octet-stream"
        request.headers["inference-header-content-length"] = str(len(text))
    server = to._http.base_url.copy_with(userinfo=b"")
    try:
        response = yield request
    except httpx.TimeoutException as error:
        raise DeadlineError(f"{server} didn't answer within the timeout.") from error
    except httpx.HTTPError as error:
        raise UnreachableError(f"Can't reach {server}: {cause(error)}") from error
    try:
        if response.status_code == 200:
            return msgspec.json.decode(response.content, type=kind)
        fault = msgspec.json.decode(response.content, type=Fault)
    except ValueError as error:
        raise UnreachableError(
            f"{server} answered {response.status_code}, and not as Demur does. Check the URL."
        ) from error
    refusal = DemurError(fault.error, row=fault.row, feature=fault.feature)
    refusal.status, refusal.code = response.status_code, fault.code
    refusal.request_id = fault.id
    raise refusal


def _path(model: str, version: int | str | None) -> str:
    path = f"/v1/models/{quote(model, safe='')}"
    return path if version is None else f"{path}/versions/{quote(str(version), safe='')}"


def _with_nulls(value: Any) -> Any:
    """A data frame holds NaN for a target that isn't known yet."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _with_nulls(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_nulls, value))
    return None if is_gap(value) else value


def _plain(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return None if is_gap(value) else value.isoformat()
    if not hasattr(value, "tolist"):
        raise TypeError(f"they hold a {type(value).__name__}.")
    return value.tolist()
