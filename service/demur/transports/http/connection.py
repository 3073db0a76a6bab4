"""uvicorn's HTTP/1.1 connection, with what it lacks for a server that answers every request."""

import asyncio
import functools
import socket
import struct
import sys
import time
from http import HTTPStatus
from typing import Any

import httptools
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from demur.errors import DemurError, LimitError, UnreadableError
from demur.server.budget import MemoryClaim
from demur.server.service import Service
from demur.transports.http.body import TEXT_LENGTH
from demur.transports.http.encode import BINARY_TYPE, error_response

_MAX_HEAD = 2**16
_SINCE_DATA = struct.Struct("52xI")  # tcpi_last_data_recv, in Linux's tcp_info
_TICK_MS = 10  # by which that may be too high
# A caller must take this much of a waiting reply in so many seconds, or it is cut off.
_LEAST_TAKEN = 2**20
_TAKEN_WITHIN_S = 30


class Connection(HttpToolsProtocol):
    """Adds limits on headers and slow readers, JSON errors, and exact arrival times."""

    def __init__(self, service: Service, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self.service = service
        self._unparsed = 0  # bytes since the parser last passed anything on
        self._unsent: tuple[MemoryClaim, asyncio.TimerHandle] | None = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget_unsent()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        """Counts the rest of a reply against the budget, since it waits in memory."""
        super().pause_writing()
        self._count_unsent()

    def resume_writing(self) -> None:
        self._forget_unsent()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._unparsed += len(data)
        try:
            while data:
                data = self._feed(data)
            _require_short(self._unparsed)
        except LimitError as error:
            self._refuse(error)
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, LimitError):  # from one of the parser's callbacks
                self._refuse(error.__context__)
            else:
                self._refuse(UnreadableError("The request isn't valid HTTP/1.1."))

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stays open if a reply is owed, since a caller that has stopped sending may listen.

        TLS can't be half closed.
        """
        return self.close_after_reply() and self.scheme == "http"

    def close_after_reply(self) -> bool:
        """Closes the connection after the reply that is owed, and returns whether one is."""
        owed = bool(self.cycle and not (self.cycle.response_complete or self.cycle.more_body))
        if owed:
            self.cycle.keep_alive = False
        return owed

    def arrival(self) -> float:
        """Returns when the last bytes came, which may be long ago if the loop was busy."""
        now = time.perf_counter()
        if sys.platform != "linux" or self.transport.is_closing():
            return now
        tcp_socket = self.transport.get_extra_info("socket")
        tcp_info = tcp_socket.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _SINCE_DATA.size)
        (waited_ms,) = _SINCE_DATA.unpack(tcp_info)
        return now - max(int(waited_ms) - _TICK_MS, 0) / 1000

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["arrived"] = self.arrival()  # type: ignore[typeddict-unknown-key]

    def on_headers_complete(self) -> None:
        _require_short(len(self.url) + sum(len(name) + len(value) for name, value in self.headers))
        self._unparsed = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _count_unsent(self) -> None:
        self._forget_unsent()
        size = self.transport.get_write_buffer_size()
        timer = self.loop.call_later(_TAKEN_WITHIN_S, self._require_taken, size)
        self._unsent = self.service.registry.budget.count_unsent(size), timer

    def _require_taken(self, size_before: int) -> None:
        """Cuts off a caller that has taken too little of its reply since the last look."""
        if self.transport.get_write_buffer_size() > size_before - _LEAST_TAKEN:
            self.transport.abort()
        else:
            self._count_unsent()

    def _forget_unsent(self) -> None:
        if self._unsent:
            claim, timer = self._unsent
            self._unsent = None
            timer.cancel()
            self.service.registry.budget.release(claim)

    def _feed(self, data: bytes) -> bytes:
        """Gives bytes to the parser, and returns any that must be fed again.

        At an offer of another protocol, such as Java's client makes of HTTP/2, the parser skips
        the body. So the offer is declined by reading the request again without it.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            method = self.parser.get_method()
            version = self.parser.get_http_version()
            if method == b"CONNECT":
                raise httptools.HttpParserError from None
            lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
            lines += [
                b"%b: %b" % (name, value) for name, value in self.headers if name != b"upgrade"
            ]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            return b"\r\n".join([*lines, b"", data[offer.args[0] :]])
        return b""

    def _refuse(self, error: DemurError) -> None:
        if self.close_after_reply():  # the refusal would be taken for an earlier request's reply
            self.transport.pause_reading()
            return
        self.service.unrouted.failed(error, time.perf_counter())
        self.transport.write(as_bytes(error_response(error), closing=True))
        self.transport.close()


def as_bytes(response: Response, closing: bool) -> bytes:
    """Returns a whole response as it goes on the wire."""
    return _head(response.status_code, response.raw_headers, closing) + response.body


@functools.cache
def json_head(closing: bool) -> bytes:
    """Returns the head of a JSON reply with status 200, with %d for its content's length."""
    return _head(200, [(b"content-type", b"application/json"), (b"content-length", b"%d")], closing)


@functools.cache
def binary_head(closing: bool) -> bytes:
    """Does the same for a reply with raw tensors, with a further %d for the length of its JSON."""
    headers = [(b"content-type", BINARY_TYPE.encode()), (b"content-length", b"%d")]
    return _head(200, [*headers, (TEXT_LENGTH, b"%d")], closing)


def _head(status: int, headers: list[tuple[bytes, bytes]], closing: bool) -> bytes:
    status_line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()
    lines = [status_line, *map(b": ".join, headers)]
    if closing:
        lines.append(b"connection: close")
    return b"\r\n".join([*lines, b"\r\n"])


def _require_short(size: int) -> None:
    if size > _MAX_HEAD:
        raise LimitError(f"A request's address and headers may hold at most {_MAX_HEAD:,} bytes.")
