"""The JSON body of a predict request, as the data plane takes it.

`_flat_rows` is the quick way. It leaves every fault to `_any_rows`, which is the authority.
"""

import contextlib
import functools
import threading
from collections.abc import AsyncIterator, Callable
from math import inf
from typing import Annotated, Any

import msgspec
import numpy as np
from starlette.types import Receive, Scope

from demur.arrays import Floats
from demur.core.replies import as_json
from demur.errors import RequestError, RowError, UnreadableError, quoted
from demur.inputs.kind import Faults, InputKind
from demur.pipeline.bad_rows import OnBadRow
from demur.pipeline.ensemble import Ensemble
from demur.server.data_plane import MAX_ID_LENGTH, MAX_TIMEOUT_MS, Request, Rows
from demur.server.held_bodies import BULKY_BYTES
from demur.server.served import Served
from demur.server.settings import too_many_rows
from demur.transports.http import packed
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
from demur.transports.inference_protocol import inputs

try:
    from simdjson import Parser
except ImportError:  # it has no wheels for the newest Pythons
    Parser = None  # type: ignore[assignment, misc]

_FORM = (
    'Send {"instances": [ROW, ...]}, and optionally id, context, detail, timeout_ms and '
    "on_bad_row, which is refuse or abstain."
)
_PART = b'{"instances":%b}'
_KEPT = threading.local()
_KEPT_BYTES = 2**20  # a parser keeps the memory of the largest document that it has read


class Body(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    instances: list[Any]
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | None = None
    detail: bool = False
    timeout_ms: Annotated[float, msgspec.Meta(gt=0, le=MAX_TIMEOUT_MS)] | None = None
    context: dict[str, Any] | list[dict[str, Any]] | None = None
    on_bad_row: OnBadRow = "refuse"

    def __post_init__(self) -> None:
        if self.id and not self.id.isprintable():
            raise ValueError("id must be printable text")

    def noting(self, faults: Faults | None) -> Faults | None:
        """Where to gather the faults of rows, unless the first is to be raised."""
        return faults if self.on_bad_row == "abstain" else None


_PLAIN = Body([])


@contextlib.asynccontextmanager
async def received(
    bodies: Bodies, scope: Scope, receive: Receive, served: Served
) -> AsyncIterator[Request]:
    ensemble, max_rows = served.ensemble, bodies.max_rows
    text = text_length(header(scope, TEXT_LENGTH))
    commas: float = max_rows * commas_in_a_row(ensemble.input) + MAX_ID_LENGTH + 4
    if text != ALL_TEXT:
        commas = inf
    async with bodies.received(scope, receive, ensemble.name, commas) as body:
        parse = functools.partial(read_request, body, text, ensemble, max_rows)
        yield await served.parse_aside(parse) if min(text, len(body)) > BULKY_BYTES else parse()


def read_request(body: bytes, text: int, ensemble: Ensemble, max_rows: int) -> Request:
    """`text` counts the bytes of the JSON."""
    kind = ensemble.input
    if text != ALL_TEXT:
        return _packed_request(body, text, kind, max_rows)
    if len(body) > BULKY_BYTES:
        return _large_request(body, kind, max_rows)
    if kind.reads_slowly:
        return _slow_request(body, kind, max_rows)
    faults: Faults = {}
    it, rows = decode(body, kind, max_rows, faults=faults)
    return _request(it, lambda: (rows, it.instances), faults, len(body), len(rows))


def _request(it: Body, read: Callable[[], Rows], faults: Faults, size: int, rows: int) -> Request:
    return Request(
        read,
        as_json,
        id=it.id,
        detail=it.detail,
        timeout_ms=it.timeout_ms,
        bulky=size > BULKY_BYTES,
        context=it.context,
        faults=it.noting(faults),
        size=size,
        rows=rows,
    )


def _packed_request(body: bytes, text: int, kind: InputKind, max_rows: int) -> Request:
    raw = binary_part(body, text)
    if text > BULKY_BYTES:
        LargeJson(body[:text], room=MARKS_A_VALUE * kind.width + max_rows * MARKS_A_CONTEXT)
    try:
        it = _any_rows(body[:text], 0)
    except UnreadableError:
        raise UnreadableError(
            f"The body's first {text:,} bytes aren't JSON. Inference-Header-Content-Length must "
            "count the JSON alone."
        ) from None
    arrays = packed.arrays(it.instances, raw, kind, max_rows)
    rows = len(next(iter(arrays.values())) if isinstance(arrays, dict) else arrays)
    faults = Faults()
    read = functools.partial(inputs.read_arrays, arrays, kind, it.noting(faults))
    return _request(it, read, faults, len(body), rows)


def _large_request(body: bytes, kind: InputKind, max_rows: int) -> Request:
    """Its options are read first, so that its deadline can run while its rows are."""
    if kind.reads_slowly:
        LargeJson(body, room=2 * max_rows * MARKS_A_CONTEXT)
        return _slow_request(body, kind, max_rows)
    room = MARKS_A_VALUE * kind.width + max_rows * MARKS_A_CONTEXT
    large_json = LargeJson(body, "instances", depth=2, room=room, whole="context")
    it, faults = _any_rows(large_json.envelope, 0), Faults()
    form = b'{"instances":%b,"on_bad_row":"abstain"}' if it.on_bad_row == "abstain" else _PART

    def read() -> Rows:
        put_back(large_json, it.context, "context", _FORM, lenient=True)
        bodies = iter([large_json.envelope])
        if large_json.holds(it.instances):
            bodies = (form % part for part in large_json.parts(it.instances))
        parts, given, count = [], [], 0
        for body in bodies:
            part, rows = decode(body, kind, max_rows, count, faults)
            parts.append(rows)
            count += len(rows)
            if kind.needs_given:
                given += part.instances
        return np.concatenate(parts), given

    # A value takes a digit and a comma, at the least.
    request = _request(it, read, faults, len(body), min(len(body) // (2 * kind.width), max_rows))
    request.rows_are_a_bound = True
    return request


def _slow_request(body: bytes, kind: InputKind, max_rows: int) -> Request:
    it, faults = _any_rows(body, 0), Faults()
    if len(it.instances) > max_rows:
        raise too_many_rows(max_rows)

    def read() -> Rows:
        return kind.read(it.instances, 0, it.noting(faults)), it.instances

    request = _request(it, read, faults, len(body), len(it.instances))
    request.bulky, request.weigh = True, functools.partial(kind.weigh, it.instances)
    return request


def decode(
    body: bytes, kind: InputKind, max_rows: int, first: int = 0, faults: Faults | None = None
) -> tuple[Body, Floats]:
    """The rows have the right form and types. Their values are checked a batch at a time.

    If the body lets bad rows abstain, they are noted in `faults`.
    """
    flat = _flat_rows(body, kind.width) if kind.takes_numbers and Parser is not None else None
    it = flat[0] if flat else _any_rows(body, first)
    if first + len(flat[1] if flat else it.instances) > max_rows:
        raise too_many_rows(max_rows)
    try:
        return flat or (
            it,
            kind.read(it.instances, first, it.noting(faults)),
        )
    except (RequestError, RowError, RecursionError):
        require_shallow(body)
        raise


def _flat_rows(body: bytes, width: int) -> tuple[Body, Floats] | None:
    """Straight into an array, with no Python float for each, if all are `width` plain numbers."""
    parser = getattr(_KEPT, "parser", None) or Parser()
    _KEPT.parser = parser if len(body) <= _KEPT_BYTES else None
    try:
        document: Any = parser.parse(body)
        rows = document["instances"]
        # as_buffer flattens any nesting, so each bracket must be accounted for.
        if _brackets(body) != len(rows) + 1 or set(map(len, rows)) != {width}:
            return None
        values = np.ndarray((len(rows), width), np.float64, rows.as_buffer(of_type="d"))
        if len(document) == 1:
            return _PLAIN, values
        if "context" in document:  # a key in it may be repeated
            return None
        options: Any = {key: document[key] for key in document} | {"instances": []}
        return (msgspec.convert(options, Body), values) if len(options) == len(document) else None
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
        return None


def _brackets(body: bytes) -> int:
    if len(body) < 4096:  # past that, numpy counts several times faster
        return body.count(b"[")
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")))


def _any_rows(body: bytes, first: int) -> Body:
    try:
        return parse_as(body, Body, _FORM, lenient=True)
    except RepeatedKeyError as error:
        rows = error.content.get("instances") if isinstance(error.content, dict) else None
        if (place := error.place_in(rows)) is None:
            raise
        message = f"Row {first + place} has the key {quoted(error.key)} twice. Send it once."
        raise RowError(message, row=first + place, feature=error.key) from None
