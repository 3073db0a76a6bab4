"""Reads the JSON body of a predict request."""

from typing import Annotated, Any, Generic, TypeVar

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.edges.http import matrix
from demur.edges.http.outline import MARKS_A_VALUE, Outline, require_shallow
from demur.edges.http.parse import RepeatedKeyError, parse_as
from demur.errors import RequestError, RowError, quoted, too_many_rows
from demur.pipeline.inputs.tensor import RowReader
from demur.server.data_plane import MAX_ID_LENGTH, MAX_TIMEOUT_MS

Rows = TypeVar("Rows")


class Request(msgspec.Struct, Generic[Rows], forbid_unknown_fields=True, gc=False):
    instances: Rows
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | None = None
    detail: bool = False
    timeout_ms: Annotated[float, msgspec.Meta(gt=0, le=MAX_TIMEOUT_MS)] | None = None

    def __post_init__(self) -> None:
        if self.id and not self.id.isprintable():
            raise ValueError("id must be printable text")


_Options = Request[int]
_WORTH_SIMD_BYTES = 4096
_ARRAYS = msgspec.json.Decoder(Request[list[list[float]]])
_KEYS = [f'"{name}"'.encode() for name in Request.__struct_fields__]
_FORM = 'Send {"instances": [ROW, ...]}, and optionally id, detail and timeout_ms.'


def decode(
    body: bytes, reader: RowReader, max_rows: int, first: int = 0
) -> tuple[Request[Any], Floats]:
    """The rows have the right form and types. Their values are checked a batch at a time."""
    if reader.takes_numbers and (plain := _array_rows(body, reader.width)):
        if first + len(plain[1]) > max_rows:
            raise too_many_rows(max_rows)
        return plain
    general = _any_rows(body, first)
    if first + len(general.instances) > max_rows:
        raise too_many_rows(max_rows)
    try:
        return general, reader.read(general.instances, first)
    except (RequestError, RowError, RecursionError):
        require_shallow(body)
        raise


class LargeRequest:
    """Its options are read first, so that its deadline can run while its rows are."""

    def __init__(self, body: bytes, reader: RowReader, max_rows: int) -> None:
        self._outline = Outline(body, "instances", 2, MARKS_A_VALUE * reader.width)
        self._reader, self._max_rows = reader, max_rows
        self.options = _any_rows(self._outline.envelope, 0)

    def read(self) -> tuple[Floats, list[Any]]:
        outline, reader, instances = self._outline, self._reader, self.options.instances
        bodies = iter([outline.envelope])
        if outline.holds(instances):
            bodies = (b'{"instances":%b}' % part for part in outline.parts(instances))
        parts, given, count = [], [], 0
        for body in bodies:
            request, rows = decode(body, reader, self._max_rows, count)
            parts.append(rows)
            count += len(rows)
            if reader.categories:
                given += request.instances
        return np.concatenate(parts), given


def _array_rows(body: bytes, width: int) -> tuple[Request[Any], Floats] | None:
    """The quick way, for rows that are flat arrays. It leaves every fault to `_any_rows`."""
    try:
        if len(body) > _WORTH_SIMD_BYTES and matrix.AVAILABLE:
            found = matrix.read_matrix(body, width)
            return found and (msgspec.convert(found[0] | {"instances": 0}, _Options), found[1])
        request = _ARRAYS.decode(body)
        rows = np.array(request.instances)
    except ValueError:
        return None
    each_once = body.count(b":") == 1 or (b"\\" not in body and max(map(body.count, _KEYS)) == 1)
    return (request, rows) if each_once and rows.shape[1:] == (width,) else None


def _any_rows(body: bytes, first: int) -> Request[list[Any]]:
    try:
        return parse_as(body, Request[list[Any]], _FORM, lenient=True)
    except RepeatedKeyError as error:
        rows = error.content.get("instances") if isinstance(error.content, dict) else None
        for index, row in enumerate(rows if isinstance(rows, list) else (), first):
            if row is error.holder:
                message = f"Row {index} has the key {quoted(error.key)} twice. Send it once."
                raise RowError(message, row=index, feature=error.key) from None
        raise
