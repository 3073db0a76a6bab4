"""Calls a Demur server."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import quote, urlencode

import httpx
import msgspec

from demur.errors import DeadlineError, DemurError, RequestError, UnreachableError, cause
from demur.pipeline.instances import as_instances, is_gap
from demur.pipeline.replies import Fault, Reply


class Client:
    """Every failure raises DemurError, which a caller should treat as `abstain`.

    `timeout` is the most seconds to wait for the server, at any step. Nothing is retried, since
    only the caller knows whether a late answer is still of use. Threads may share a client.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 10.0) -> None:
        headers = {"content-type": "application/json"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def predict(
        self,
        model: str,
        rows: Any,
        *,
        version: int | str | None = None,
        id: str | None = None,
        detail: bool = False,
        timeout_ms: float | None = None,
        context: Any = None,
        on_bad_row: str = "refuse",
    ) -> Reply:
        """`rows` is a list of rows, an array, or a data frame. The server enforces `timeout_ms`.

        `context` is one mapping for all rows, a list with one for each, or a data frame.
        """
        request: dict[str, Any] = {
            "instances": as_instances(rows),
            "id": id,
            "detail": detail,
            "timeout_ms": timeout_ms,
        }
        # Only where they are used, since an earlier release's server refuses these keys.
        if context is not None:
            request["context"] = as_instances(context) if hasattr(context, "columns") else context
        if on_bad_row != "refuse":
            request["on_bad_row"] = on_bad_row
        reply: Reply = self._call(f"{_path(model, version)}/predict", request, Reply)
        return reply

    def record_outcomes(self, model: str, outcomes: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """Each has a `value`, and `id` and `row` or else `where`. The server needs a journal."""
        given = {"outcomes": _with_nulls(list(outcomes))}
        return dict(self._call(f"{_path(model, None)}/outcomes", given))

    def review(self, model: str, id: str, row: int | None = None) -> dict[str, Any]:
        """A held row's case. Its `verdict` is None until a person resolves it."""
        query = urlencode({"id": id} if row is None else {"id": id, "row": row})
        case: dict[str, Any] = self._call(f"{_path(model, None)}/reviews?{query}")
        return case

    def verdicts(self, model: str | None = None, *, after: int = 0) -> dict[str, Any]:
        """New `verdicts` and amendments. Pass the reply's `next` as `after` the next time."""
        query = urlencode({"after": after} if model is None else {"after": after, "model": model})
        page: dict[str, Any] = self._call(f"/v1/verdicts?{query}")
        return page

    def metadata(self, model: str, *, version: int | str | None = None) -> dict[str, Any]:
        described: dict[str, Any] = self._call(_path(model, version))
        return described

    def models(self) -> list[dict[str, Any]]:
        return list(self._call("/v1/models")["models"])

    def ready(self) -> bool:
        try:
            self._call("/health/ready")
        except DemurError:
            return False
        return True

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, path: str, request: object = None, kind: Any = dict) -> Any:
        try:
            # msgspec would write NaN and infinity as null, which may mean "impute".
            body = None if request is None else json.dumps(request, default=_plain)
        except TypeError as error:
            raise RequestError(f"The rows can't be sent as JSON: {error}") from error
        server = self._http.base_url.copy_with(userinfo=b"")
        try:
            response = self._http.request("GET" if body is None else "POST", path, content=body)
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
