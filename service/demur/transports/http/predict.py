"""Reads the body of POST /v1/models/NAME/predict, in JSON or with raw numbers after the JSON.

`_plain_numbers` is the quick way. It leaves every fault to `_parsed`, which is the authority.
"""

import contextlib
import functools
import math
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from starlette.types import Receive, Scope

from demur.arrays import Array, Floats
from demur.core.answers import Answers
from demur.core.batch import Batch, OnBadRow
from demur.errors import RequestError, RowError, UnreadableError, cause, quoted
from demur.inputs.kind import InputKind
from demur.pipeline.ensemble import Ensemble
from demur.server.data_plane import MAX_ID_LENGTH, MAX_TIMEOUT_MS, Request
from demur.server.held_bodies import BULKY_BYTES
from demur.server.served import Served
from demur.server.settings import too_many_rows
from demur.transports.http.body import (
    ALL_TEXT,
    TEXT_LENGTH,
    Bodies,
    binary_part,
    commas_in_a_row,
    header,
    text_length,
)
from demur.transports.http.large_json import (
    MARKS_A_CONTEXT,
    MARKS_A_VALUE,
    LargeJson,
    require_shallow,
)
from demur.transports.http.parse import RepeatedKeyError, parse_as, put_back
from demur.transports.inference_protocol import calls, tensors

try:
    from simdjson import Parser
except ImportError:  # it has no wheels for the newest Pythons
    Parser = None  # type: ignore[assignment, misc]

_FORM = (
    'Send {"instances": [ROW, ...]}, and optionally id, context, detail, timeout_ms and '
    "on_bad_row, which is refuse or abstain."
)
_BINARY_FORM = (
    'With binary rows, instances holds one {"datatype", "shape"} for all the rows, or one '
    '{"name", "datatype", "shape"} for each column.'
)
_PART = b'{"instances":%b}'
_FORGIVING_PART = b'{"instances":%b,"on_bad_row":"abstain"}'
_KEPT_BYTES = 2**20  # a parser keeps the memory of the largest document that it has read
_SHORT_BODY = 4096  # bytes. Past that, numpy counts brackets several times faster.


class Body(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The JSON of a predict request."""

    instances: list[Any]
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | None = None
    detail: bool = False
    timeout_ms: Annotated[float, msgspec.Meta(gt=0, le=MAX_TIMEOUT_MS)] | None = None
    context: dict[str, Any] | list[dict[str, Any]] | None = None
    on_bad_row: OnBadRow = "refuse"

    def __post_init__(self) -> None:
        if self.id and not self.id.isprintable():
            raise ValueError("id must be printable text")

    @property
    def forgiving(self) -> bool:
        """Whether a bad row abstains while the others are answered."""
        return self.on_bad_row == "abstain"


class _RawArray(msgspec.Struct, forbid_unknown_fields=True):
    """Stands in `instances` for an array that follows the JSON."""

    datatype: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(le=2**40)]], msgspec.Meta(min_length=1)]
    name: str | None = None


class _KeptParser(threading.local):
    """A parser for each thread, since making one costs more than reading a small body."""

    def __init__(self) -> None:
        self.parser: Any = None if Parser is None else Parser()


_KEPT = _KeptParser()
_NO_OPTIONS = Body(instances=[])


@contextlib.asynccontextmanager
async def received(
    bodies: Bodies, scope: Scope, receive: Receive, served: Served
) -> AsyncIterator[Request]:
    """Receives a body, and holds it against the limits for as long as its request lasts."""
    ensemble, max_rows = served.ensemble, bodies.max_rows
    json_bytes = text_length(header(scope, TEXT_LENGTH))
    most_commas = math.inf
    if json_bytes == ALL_TEXT:
        most_commas = max_rows * commas_in_a_row(ensemble.input) + MAX_ID_LENGTH + 4
    async with bodies.received(scope, receive, ensemble.name, most_commas) as body:
        parse = functools.partial(read_request, body, json_bytes, ensemble, max_rows)
        is_bulky = min(json_bytes, len(body)) > BULKY_BYTES
        yield await served.parse_aside(parse) if is_bulky else parse()


def read_request(body: bytes, json_bytes: int, ensemble: Ensemble, max_rows: int) -> Request:
    """Reads a body's options. Its rows are read at once only if that is quick."""
    kind = ensemble.input
    if json_bytes != ALL_TEXT:
        return _binary_request(body, json_bytes, kind, max_rows)
    # Parsed whole, the many numbers of sequences would take forty times their size.
    if len(body) > BULKY_BYTES and (kind.schema.most_step_values or not kind.reads_slowly):
        return _large_request(body, kind, max_rows)
    if kind.reads_slowly:
        return _slow_request(body, kind, max_rows)
    options, batch = decode(body, kind, max_rows)
    return _request(options, lambda: batch, len(body), batch.row_count)


def _request(options: Body, read: Callable[[], Batch], body_bytes: int, row_count: int) -> Request:
    is_bulky = body_bytes > BULKY_BYTES
    if options is _NO_OPTIONS:  # as for most small requests, to which each keyword adds a little
        return Request(
            read, Answers.as_json, body_bytes=body_bytes, row_count=row_count, bulky=is_bulky
        )
    return Request(
        read=read,
        render=Answers.as_json,
        id=options.id,
        detail=options.detail,
        timeout_ms=options.timeout_ms,
        context=options.context,
        body_bytes=body_bytes,
        row_count=row_count,
        bulky=is_bulky,
    )


def _large_request(body: bytes, kind: InputKind, max_rows: int) -> Request:
    """Leaves the rows to be read a part at a time, while the request's deadline already runs."""
    row_values = kind.width + kind.schema.most_step_values
    room = MARKS_A_VALUE * row_values + max_rows * MARKS_A_CONTEXT
    large = LargeJson(body, "instances", depth=2, room=room, whole="context")
    options = _parsed(large.envelope)

    def bodies() -> Iterator[bytes]:
        if not large.holds(options.instances):
            return iter([large.envelope])
        template = _FORGIVING_PART if options.forgiving else _PART
        return (template % part for part in large.parts(options.instances))

    def read() -> Batch:
        put_back(large, options.context, "context", _FORM, lenient=True)
        batches, row_count = [], 0
        for part in bodies():
            _, batch = decode(part, kind, max_rows, first=row_count)
            batches.append(batch)
            row_count += batch.row_count
        return kind.join(batches)

    def weigh() -> int:
        """Also counts the rows, which the data plane asks for only afterwards."""
        total = request.row_count = 0
        for part in bodies():
            rows = _parsed(part, first=request.row_count).instances
            total += kind.weigh(rows)
            request.row_count += len(rows)
            if request.row_count > max_rows:
                raise too_many_rows(max_rows)
        return total

    # A value takes a digit and a comma, at the least.
    most_rows = min(len(body) // (2 * kind.width), max_rows)
    request = _request(options, read, len(body), most_rows)
    if kind.reads_slowly:
        request.weigh = weigh
    else:
        request.row_count_is_a_bound = True
    return request


def _slow_request(body: bytes, kind: InputKind, max_rows: int) -> Request:
    """Leaves rows such as pictures to be weighed, and then decoded, off the event loop."""
    if len(body) > BULKY_BYTES:
        LargeJson(body, room=2 * max_rows * MARKS_A_CONTEXT)  # refuses too many values
    options = _parsed(body)
    rows = options.instances
    if len(rows) > max_rows:
        raise too_many_rows(max_rows)
    read = functools.partial(kind.read, rows, forgiving=options.forgiving)
    request = _request(options, read, len(body), len(rows))
    request.bulky = True
    request.weigh = functools.partial(kind.weigh, rows)
    return request


def _binary_request(body: bytes, json_bytes: int, kind: InputKind, max_rows: int) -> Request:
    raw = binary_part(body, json_bytes)
    if json_bytes > BULKY_BYTES:
        room = MARKS_A_VALUE * kind.width + max_rows * MARKS_A_CONTEXT
        LargeJson(body[:json_bytes], room=room)  # refuses too many values
    try:
        options = _parsed(body[:json_bytes])
    except UnreadableError:
        raise UnreadableError(
            f"The body's first {json_bytes:,} bytes aren't JSON. Inference-Header-Content-Length "
            "must count the JSON alone."
        ) from None
    arrays = _raw_arrays(options.instances, raw, kind, max_rows)
    row_count = len(next(iter(arrays.values())) if isinstance(arrays, dict) else arrays)
    read = functools.partial(kind.read_arrays, arrays, forgiving=options.forgiving)
    return _request(options, read, len(body), row_count)


def _raw_arrays(
    instances: list[Any], raw: memoryview, kind: InputKind, max_rows: int
) -> Array | dict[str, Array]:
    """Returns one array of all the rows, or one for each column. Nothing is copied."""
    try:
        described = msgspec.convert(instances, list[_RawArray])
    except ValueError as error:
        raise RequestError(f"{cause(error, 200)}. {_BINARY_FORM}") from None
    for array in described:
        if array.datatype not in tensors.NUMBERS:
            raise RequestError(
                f"The datatype is {quoted(array.datatype)}. Use {', '.join(tensors.NUMBERS)}."
            )
    names = {array.name for array in described}
    are_columns = None not in names and len(names) == len(described) > 0
    if are_columns:
        fits_the_form = all(array.shape == described[0].shape[:1] for array in described)
    else:
        fits_the_form = len(described) == 1
    if not fits_the_form:
        raise RequestError(_BINARY_FORM)
    calls.require_rows([array.shape for array in described], max_rows, kind)

    arrays: dict[str, Array] = {}
    for array in described:
        name = "instances" if array.name is None else array.name
        dtype = tensors.dtype_of(name, array.datatype, array.shape)
        # The last takes all that is left, so that any bytes too many are refused.
        size = len(raw) if array is described[-1] else math.prod(array.shape) * dtype.itemsize
        arrays[name] = tensors.from_raw(name, array.datatype, array.shape, raw[:size])
        raw = raw[size:]
    return arrays if are_columns else arrays["instances"]


def decode(body: bytes, kind: InputKind, max_rows: int, first: int = 0) -> tuple[Body, Batch]:
    """Reads a body of JSON, whose rows are counted from `first`. Their values aren't checked."""
    if kind.takes_flat_numbers and Parser is not None:
        plain = _plain_numbers(body, kind.width)
        if plain:
            options, matrix = plain
            if first + len(matrix) > max_rows:
                raise too_many_rows(max_rows)
            return options, kind.from_flat(matrix, forgiving=options.forgiving)
    options = _parsed(body, first)
    if first + len(options.instances) > max_rows:
        raise too_many_rows(max_rows)
    try:
        return options, kind.read(options.instances, first=first, forgiving=options.forgiving)
    except (RequestError, RowError, RecursionError):
        require_shallow(body)
        raise


def _plain_numbers(body: bytes, width: int) -> tuple[Body, Floats] | None:
    """Reads straight into an array, with no Python floats, if each row is `width` plain numbers."""
    parser = _KEPT.parser if len(body) <= _KEPT_BYTES else Parser()
    try:
        document: Any = parser.parse(body)
        rows = document["instances"]
        # as_buffer flattens any nesting, so each bracket must be accounted for.
        brackets = body.count(b"[") if len(body) < _SHORT_BODY else _count_brackets(body)
        if brackets != len(rows) + 1 or set(map(len, rows)) != {width}:
            return None
        matrix = np.ndarray((len(rows), width), np.float64, rows.as_buffer(of_type="d"))
        if len(document) == 1:
            return _NO_OPTIONS, matrix
        if "context" in document:  # a key in it may be repeated
            return None
        options: Any = {key: document[key] for key in document} | {"instances": []}
        if len(options) < len(document):  # a key is repeated
            return None
        return msgspec.convert(options, Body), matrix
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
        return None


def _count_brackets(body: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")))


def _parsed(body: bytes, first: int = 0) -> Body:
    try:
        return parse_as(body, Body, _FORM, lenient=True)
    except RepeatedKeyError as error:
        rows = error.content.get("instances") if isinstance(error.content, dict) else None
        place = error.place_in(rows)
        if place is None:
            raise
        message = f"Row {first + place} has the key {quoted(error.key)} twice. Send it once."
        raise RowError(message, row=first + place, feature=error.key) from None
