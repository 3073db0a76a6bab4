"""Answers plain predict requests straight from the socket.

ASGI's task, scope and messages cost as much as the answer to a small request. So a request that
is ordinary in every way is handled here, and anything else goes to uvicorn untouched, on the same
connection, where `Router` gives the same answers.
"""

import asyncio
import functools
import re
import time
from typing import Any

from demur.edges.http.connection import Connection, reply_head
from demur.edges.http.encode import error_body
from demur.edges.http.predict import small_request
from demur.errors import DemurError
from demur.server.data_plane import BULKY_BYTES, Call
from demur.server.registry import Served
from demur.server.service import Service

_MAX_HEAD = 8192
_HEAD = re.compile(rb"POST /v1/models/([\w.-]+)/predict HTTP/1\.1((?:\r\n[\w-]+:[\t -~]*)+)")
_UNUSUAL = {b"transfer-encoding", b"content-encoding", b"expect"}


class PredictProtocol(Connection):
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
                body, self._parts, most = b"".join(self._parts), [], self._max_rows
                if b"timeout" in body:
                    self._arrived = min(self._arrived, self.arrival())
                parse = functools.partial(small_request, body, self._served.ensemble.input, most)
                Call(self._served, self._arrived, self._send, parse)
        return None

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
        name, length, authorization = _read_head(head)
        service = self.service
        if 0 < length <= self._max_body and service.access.may_predict(authorization):
            self._served = service.registry.current.get(name)
            self._missing, self._arrived = length, time.perf_counter()
            self._unset_keepalive_if_required()
        return self._served is not None

    def _uvicorn_is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _send(self, answer: bytes | DemurError) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        status, content = (
            (200, answer) if isinstance(answer, bytes) else (answer.status, error_body(answer))
        )
        transport.write(reply_head(status, self._closing) % len(content) + content)
        if self._closing:
            transport.close()
        elif self._unread:
            self.loop.call_soon(self._read_on)
        else:
            self._served = None

    def _read_on(self) -> None:
        data, self._unread, self._served = self._unread, b"", None
        if not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(data)

    def _close_if_silent(self) -> None:
        """One slow timer for the connection costs less than a timer for each request."""
        ours = self._served is not None and not self._missing
        if self._heard or ours or (self._uvicorn_is_answering() and not self._parsing):
            self._heard = False
            self._watch = self.loop.call_later(self.timeout_keep_alive, self._close_if_silent)
        else:
            self.transport.abort()


@functools.lru_cache(256)
def _read_head(head: bytes) -> tuple[str, int, bytes]:
    """The model, the body's length and the authorization. The length is 0 unless all is plain."""
    match = _HEAD.fullmatch(head)
    lines = [line.partition(b":") for line in match[2].split(b"\r\n")[1:]] if match else []
    headers = {name.lower(): value.strip() for name, _, value in lines}
    length = headers.get(b"content-length", b"")
    if (
        not match
        or len(headers) < len(lines)
        or not _UNUSUAL.isdisjoint(headers)
        or b"close" in headers.get(b"connection", b"").lower()
        or not (length.isdigit() and len(length) < 10)
    ):
        return "", 0, b""
    return match[1].decode(), int(length), headers.get(b"authorization", b"")
