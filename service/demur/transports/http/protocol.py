"""Answers plain inference requests straight from the socket.

ASGI's task, scope and messages cost as much as the answer to a small request. So a request that
is ordinary in every way is handled here, and anything else goes to uvicorn untouched, on the same
connection, where `Router` gives the same answers.
"""

import asyncio
import functools
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from demur.errors import DemurError
from demur.server.data_plane import Call, Request
from demur.server.held_bodies import BULKY_BYTES
from demur.server.served import Served
from demur.server.service import Service
from demur.transports.http import predict, v2
from demur.transports.http.body import TEXT_LENGTH, text_length
from demur.transports.http.connection import Connection, as_bytes, binary_head, json_head
from demur.transports.http.encode import JsonAndTensors, error_response

_MAX_HEAD = 8192
_WORTH_A_SEARCH = 4096  # bytes. In more, it costs less to ask when they came than whether to.
_HEAD = re.compile(rb"POST /(v\d)/models/([\w.-]+)/(\w+) HTTP/1\.1((?:\r\n[\w-]+:[\t -~]*)+)")
_READERS = {(b"v1", b"predict"): predict.read_request, (b"v2", b"infer"): v2.read_request}
_UNUSUAL = {b"transfer-encoding", b"content-encoding", b"expect", b"origin"}


class _RequestHead(NamedTuple):
    model: str
    length: int
    host: bytes
    authorization: bytes
    read: Callable[..., Request]
    json_bytes: int


class PredictProtocol(Connection):
    """A connection that takes plain inference requests to the data plane itself."""

    def __init__(self, service: Service, **uvicorn_arguments: Any) -> None:
        super().__init__(service, **uvicorn_arguments)
        self._max_rows = service.settings.max_rows
        # A larger body is watched as it arrives, so that it can be refused early.
        self._max_body = min(BULKY_BYTES, service.settings.max_body_bytes)
        self._parsing = False  # uvicorn holds part of a request
        self._served: Served | None = None  # set from a request's head until its reply
        self._parts: list[bytes] = []
        self._missing = 0
        self._arrived = 0.0
        self._unread = b""  # sent before the last request was answered
        self._heard = self._closing = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(self.timeout_keep_alive, self._close_if_silent)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        if self._served is None:
            end = data.find(b"\r\n\r\n", 0, _MAX_HEAD)
            if end < 0 or not self._accept(data[:end]):
                self._parsing = True
                return super().data_received(data)
            data = data[end + 4 :]
        if len(data) > self._missing:
            self._unread += data[self._missing :]
            data = data[: self._missing]
            self.transport.pause_reading()
        if data:
            self._parts.append(data)
            self._missing -= len(data)
            if not self._missing and self._served:
                self._start_call(self._served)
        return None

    def _start_call(self, served: Served) -> None:
        body = b"".join(self._parts)
        self._parts = []
        head = self._head
        text = body[: head.json_bytes]
        if len(text) > _WORTH_A_SEARCH or b"timeout" in text:
            self._arrived = min(self._arrived, self.arrival())
        parse = functools.partial(head.read, body, head.json_bytes, served.ensemble, self._max_rows)
        Call(served, self._arrived, self._send, parse, self._confinement)

    def on_message_begin(self) -> None:
        self._parsing = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._parsing = False
        super().on_message_complete()

    def close_after_reply(self) -> bool:
        if self._served is None:
            return super().close_after_reply()
        self._closing = True
        return not self._missing

    def shutdown(self) -> None:
        self._closing = True
        if self._served is None:
            super().shutdown()

    def _accept(self, head: bytes) -> bool:
        if self._parsing or self._uvicorn_is_answering() or self.flow.write_paused:
            return False
        plain, service = _read_head(head), self.service
        if plain is None or plain.length > self._max_body:
            return False
        confinement = service.access.may_predict(plain.host, plain.authorization, plain.model)
        if confinement is not None:
            self._confinement = confinement
            self._served = service.registry.current.get(plain.model)
            self._head = plain
            self._missing = plain.length
            self._arrived = time.perf_counter()
            self._unset_keepalive_if_required()
        return self._served is not None

    def _uvicorn_is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _send(self, answer: bytes | JsonAndTensors | DemurError) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        if isinstance(answer, bytes):
            transport.write(json_head(self._closing) % len(answer) + answer)
        elif isinstance(answer, JsonAndTensors):
            lengths = len(answer.body), answer.json_bytes
            transport.write(binary_head(self._closing) % lengths + answer.body)
        else:
            transport.write(as_bytes(error_response(answer), self._closing))
        if self._closing:
            transport.close()
        elif self._unread:
            self.loop.call_soon(self._read_on)
        else:
            self._served = None

    def _read_on(self) -> None:
        data, self._unread = self._unread, b""
        self._served = None
        if not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(data)

    def _close_if_silent(self) -> None:
        """Closes an idle connection. One slow timer costs less than a timer for each request."""
        answering = self._served is not None and not self._missing
        if self._heard or answering or (self._uvicorn_is_answering() and not self._parsing):
            self._heard = False
            self._watch = self.loop.call_later(self.timeout_keep_alive, self._close_if_silent)
        else:
            self.transport.abort()


@functools.lru_cache(256)
def _read_head(head: bytes) -> _RequestHead | None:
    """Reads the head of a plain inference request, and returns None for any other."""
    match = _HEAD.fullmatch(head)
    read = match and _READERS.get((match[1], match[3]))
    if not (match and read):
        return None
    lines = [line.partition(b":") for line in match[4].split(b"\r\n")[1:]]
    headers = {name.lower(): value.strip() for name, _, value in lines}
    length, text = headers.get(b"content-length", b""), headers.get(TEXT_LENGTH, b"")
    if (
        len(headers) < len(lines)
        or not _UNUSUAL.isdisjoint(headers)
        or b"close" in headers.get(b"connection", b"").lower()
        or not (_is_length(length) and _is_length(text or length))
    ):
        return None
    return _RequestHead(
        model=match[2].decode(),
        length=int(length),
        host=headers.get(b"host", b""),
        authorization=headers.get(b"authorization", b""),
        read=read,
        json_bytes=text_length(text),
    )


def _is_length(header: bytes) -> bool:
    return header.isdigit() and len(header) < 10 and int(header) > 0
