"""What a client says to a server, and makes of its replies.

Nothing here touches the network, so the blocking client and the asyncio one share all of it.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec
import numpy as np

from demur.arrays import Array, is_numbers
from demur.core.instances import as_instances, as_list, as_picture, frame_columns, is_gap
from demur.core.replies import Fault, Reply
from demur.errors import DeadlineError, DemurError, RequestError, UnreachableError, cause

T = TypeVar("T")

_FEWEST_BINARY_VALUES = 64  # for fewer, JSON is as quick
_DATATYPES = {"f": "FP", "i": "INT", "u": "UINT"}  # by numpy's kind


@dataclass(frozen=True)
class ApiCall(Generic[T]):
    """One request to the HTTP API. It is a POST if it has `content`, and otherwise a GET."""

    path: str
    reply_type: type[T]
    content: object = None  # sent as JSON
    binary_rows: bytes = b""  # sent after the JSON

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        if self.content is None:
            return http.build_request("GET", self.path)
        try:
            # msgspec would write NaN and infinity as null, which may mean "impute".
            text = json.dumps(self.content, default=_as_json_value).encode()
        except TypeError as error:
            raise RequestError(f"The rows can't be sent as JSON: {error}") from error
        request = http.build_request("POST", self.path, content=text + self.binary_rows)
        if self.binary_rows:
            request.headers["content-type"] = "application/octet-stream"
            request.headers["inference-header-content-length"] = str(len(text))
        return request

    def result(self, response: httpx.Response, server: httpx.URL) -> T:
        """Returns the decoded reply, or raises the server's refusal as a DemurError."""
        try:
            if response.status_code == 200:
                return msgspec.json.decode(response.content, type=self.reply_type)
            fault = msgspec.json.decode(response.content, type=Fault)
        except ValueError as error:
            raise UnreachableError(
                f"{_without_password(server)} answered {response.status_code}, and not as Demur "
                "does. Check the URL."
            ) from error
        refusal = DemurError(fault.error, row=fault.row, feature=fault.feature)
        refusal.status = response.status_code
        refusal.code = fault.code
        refusal.request_id = fault.id
        raise refusal


def default_headers(api_key: str | None) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if api_key:
        headers["authorization"] = f"Bearer {api_key}"
    return headers


def network_error(error: httpx.HTTPError, server: httpx.URL) -> DemurError:
    """Translates httpx's error for a request that got no response."""
    if isinstance(error, httpx.TimeoutException):
        return DeadlineError(f"{_without_password(server)} didn't answer within the timeout.")
    return UnreachableError(f"Can't reach {_without_password(server)}: {cause(error)}")


MODELS: ApiCall[dict[str, Any]] = ApiCall("/v1/models", dict)
READY: ApiCall[dict[str, Any]] = ApiCall("/health/ready", dict)


def predict(
    model: str,
    rows: Any,
    *,
    version: int | str | None,
    id: str | None,
    detail: bool,
    timeout_ms: float | None,
    context: Any,
    on_bad_row: str,
) -> ApiCall[Reply]:
    path = f"{_model_path(model, version)}/predict"
    options: dict[str, Any] = {
        "id": id,
        "detail": detail,
        "timeout_ms": timeout_ms,
        "on_bad_row": on_bad_row,
    }
    if context is not None:  # even a null one would keep the server from its quickest reader
        options["context"] = as_instances(context) if hasattr(context, "columns") else context
    if binary := as_binary_rows(rows):
        content = {"instances": binary.descriptions, **options}
        return ApiCall(path, Reply, content, binary_rows=binary.data)
    return ApiCall(path, Reply, {"instances": as_instances(rows), **options})


def record_outcomes(model: str, outcomes: Iterable[Mapping[str, Any]]) -> ApiCall[dict[str, int]]:
    if isinstance(outcomes, Mapping) or hasattr(outcomes, "columns"):
        raise RequestError(
            "`record_outcomes` takes a list with a mapping for each outcome. For a frame, pass "
            '`frame.to_dict("records")`.'
        )
    content = {"outcomes": _gaps_as_null(list(outcomes))}
    return ApiCall(f"{_model_path(model)}/outcomes", dict, content)


def review(model: str, id: str, row: int | None) -> ApiCall[dict[str, Any]]:
    query = {"id": id} if row is None else {"id": id, "row": row}
    return ApiCall(f"{_model_path(model)}/reviews?{urlencode(query)}", dict)


def explain(
    model: str, id: str, row: int | None, where: Mapping[str, Any] | None, after: int | None
) -> ApiCall[dict[str, Any]]:
    pairs = [f"{key}={value}" for key, value in (where or {}).items()]
    asked = {"id": id, "row": row, "where": pairs, "after": after}
    query = urlencode({name: value for name, value in asked.items() if value is not None}, True)
    return ApiCall(f"{_model_path(model)}/answers?{query}", dict)


def verdicts(model: str | None, after: int) -> ApiCall[dict[str, Any]]:
    query = {"after": after} if model is None else {"after": after, "model": model}
    return ApiCall(f"/v1/verdicts?{urlencode(query)}", dict)


def metadata(model: str, version: int | str | None) -> ApiCall[dict[str, Any]]:
    return ApiCall(_model_path(model, version), dict)


class BinaryRows(NamedTuple):
    """Rows as raw bytes, which spares both ends the spelling of each number."""

    descriptions: list[dict[str, Any]]  # of each array. They take the rows' place in `instances`.
    data: bytes


def as_binary_rows(rows: Any) -> BinaryRows | None:
    """Packs an array or a frame. Returns None unless it holds many values, all plain numbers."""
    columns = rows if isinstance(rows, Mapping) else frame_columns(rows)
    arrays: dict[str | None, Any]
    if not columns:
        arrays = {None: rows}
    elif all(isinstance(name, str) for name in columns):
        arrays = {name: _column_as_array(values) for name, values in columns.items()}
    else:
        return None
    if not all(is_numbers(array) and array.itemsize <= 8 for array in arrays.values()):
        return None
    if len({array.shape for array in arrays.values()}) > 1:
        return None
    if sum(array.size for array in arrays.values()) < _FEWEST_BINARY_VALUES:
        return None

    descriptions, parts = [], []
    for name, array in arrays.items():
        datatype = f"{_DATATYPES[array.dtype.kind]}{8 * array.itemsize}"
        descriptions.append({"name": name, "datatype": datatype, "shape": array.shape})
        parts.append(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return BinaryRows(descriptions, b"".join(parts))


def _column_as_array(values: Any) -> Array | None:
    """Returns None for a column that an array would misstate.

    numpy would make floats of whole numbers that may have gaps, and those may be names.
    """
    dtype = getattr(values, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) or str(dtype).startswith("Float")
    if is_plain and np.ndim(values) == 1 and not np.ma.isMA(values):
        return np.asarray(values)
    return None


def _model_path(model: str, version: int | str | None = None) -> str:
    if not isinstance(model, str):
        raise RequestError(f"The model's name comes first, and not a {type(model).__name__}.")
    path = f"/v1/models/{quote(model, safe='')}"
    return path if version is None else f"{path}/versions/{quote(str(version), safe='')}"


def _without_password(url: httpx.URL) -> httpx.URL:
    return url.copy_with(userinfo=b"")


def _gaps_as_null(value: Any) -> Any:
    """Replaces each NaN, which a data frame holds for a target that isn't known yet."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _gaps_as_null(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_gaps_as_null(item) for item in value]
    return None if is_gap(value) else value


def _as_json_value(value: Any) -> Any:
    """Converts what `json` can't write: a date, a picture, a numpy value or a sequence's frame."""
    if is_gap(value):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if (picture := as_picture(value)) is not value:
        return picture
    if columns := frame_columns(value):
        return {name: _gaps_as_null(as_list(column)) for name, column in columns.items()}
    if not hasattr(value, "tolist"):
        raise TypeError(f"they hold a {type(value).__name__}.")
    if is_numbers(value) and value.ndim == 2:  # the steps of a sequence, in which NaN is a gap
        return np.ma.masked_array(value, np.isnan(value)).tolist()
    return value.tolist()
