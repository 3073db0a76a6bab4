"""Receives a request's body, and gives up as soon as it is past a limit."""

import asyncio
import contextlib
import math
import sys
import time
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from starlette.types import Receive, Scope

from demur.errors import BusyError, LimitError, UnreadableError, too_many_rows
from demur.pipeline.inputs.kind import InputKind
from demur.server.data_plane import BULKY_BYTES, CallerLeftError
from demur.server.settings import Settings

# Where raw tensors follow a body's JSON, this header counts the bytes of the JSON.
TEXT_LENGTH, ALL_TEXT = b"inference-header-content-length", sys.maxsize

_MISCOUNTED = "Inference-Header-Content-Length must count the bytes of the JSON."
_BODIES_AT_ONCE = 4  # of the largest size
_WINDOWS = {b"gzip": 31, b"deflate": 15}
_BUSY = "The server is receiving too many large requests. Retry."


def text_length(declared: bytes) -> int:
    """From the header TEXT_LENGTH. Without it, the whole body is text."""
    if declared and not (declared.isdigit() and len(declared) < 12):
        raise UnreadableError(_MISCOUNTED)
    return int(declared) if declared else ALL_TEXT


def binary_part(body: bytes, text: int) -> memoryview:
    if len(body) < text < ALL_TEXT:
        raise UnreadableError(_MISCOUNTED)
    return memoryview(body)[text:]


def header(scope: Scope, name: bytes) -> bytes:
    return next((value for key, value in scope["headers"] if key == name), b"")


@dataclass(eq=False)
class _Upload:
    patience: asyncio.Timeout
    size: int = 0
    heard: float = 0.0


class Bodies:
    """One for each worker, so that all the bodies that it holds together have a limit too."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.max_rows = settings, settings.max_rows
        self._held = 0
        self._arriving: set[_Upload] = set()

    @contextlib.asynccontextmanager
    async def received(
        self, scope: Scope, receive: Receive, commas: float = math.inf, text: int = ALL_TEXT
    ) -> AsyncIterator[bytes]:
        """More than so many `commas`, in its first `text` bytes, are more rows than are allowed."""
        upload = _Upload(asyncio.timeout(None))
        try:
            self._arriving.add(upload)
            try:
                async with upload.patience:
                    body = b"".join(await self._parts(upload, scope, receive, commas, text))
            except TimeoutError:
                raise BusyError(_BUSY) from None
            except zlib.error:
                message = "The body isn't compressed as Content-Encoding says."
                raise UnreadableError(message) from None
            finally:
                self._arriving.discard(upload)
            yield body
        finally:
            self._held -= upload.size

    async def _parts(
        self, upload: _Upload, scope: Scope, receive: Receive, commas: float, text: int
    ) -> list[bytes]:
        limit, declared = self._settings.max_body_bytes, header(scope, b"content-length")
        if declared.isdigit() and int(declared) > limit:
            raise _too_large(limit)
        inflater = _inflater(header(scope, b"content-encoding").lower())
        parts: list[bytes] = []
        sent, more = 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise CallerLeftError
            part, more = message.get("body", b""), message.get("more_body", False)
            sent += len(part)
            if inflater:
                part = await asyncio.to_thread(inflater.decompress, part, limit - upload.size + 1)
            parts.append(part)
            commas -= part.count(b",", 0, max(text - upload.size, 0))
            upload.size, upload.heard = upload.size + len(part), time.monotonic()
            self._held += len(part)
            if max(upload.size, sent) > limit:
                raise _too_large(limit)
            if commas < 0:
                if b'"context"' not in b"".join(parts):
                    raise too_many_rows(self.max_rows)
                commas = math.inf  # a context's commas say nothing of the rows
            if more or upload.size > BULKY_BYTES:
                self._make_room(upload)
        if inflater and (not inflater.eof or inflater.unused_data):
            raise zlib.error
        return parts

    def _make_room(self, upload: _Upload) -> None:
        """Gives up on the uploads that have held the most, in silence, for the longest."""
        while self._held > _BODIES_AT_ONCE * self._settings.max_body_bytes:
            if not (others := [it for it in self._arriving if it.size and it is not upload]):
                raise BusyError(_BUSY)
            stalled = max(others, key=lambda it: it.size * (upload.heard - it.heard))
            self._arriving.remove(stalled)
            self._held, stalled.size = self._held - stalled.size, 0
            stalled.patience.reschedule(0)


def _inflater(encoding: bytes) -> "zlib._Decompress | None":
    if encoding in (b"", b"identity"):
        return None
    if encoding not in _WINDOWS:
        raise UnreadableError("Content-Encoding must be gzip or deflate, or absent.")
    return zlib.decompressobj(_WINDOWS[encoding])


def commas_in_a_row(kind: InputKind) -> int:
    schema = kind.schema
    values = [name for names in schema.categories.values() for name in names]
    texts = [*(schema.features or ()), *schema.names, *values, *kind.context_columns]
    return schema.width + len(kind.context_columns) + "".join(texts).count(",")


def _too_large(limit: int) -> LimitError:
    return LimitError(f"A request's body may hold at most {limit:,} bytes. Send it in parts.")
