"""Receives a request's body, and gives up as soon as it is past a limit."""

import asyncio
import contextlib
import math
import sys
import zlib
from collections.abc import AsyncGenerator, AsyncIterator

from starlette.types import Receive, Scope

from demur.bundle.schema import MOST_CHARACTERS
from demur.errors import BusyError, LimitError, UnreadableError
from demur.inputs.kind import InputKind
from demur.server.data_plane import CallerLeftError
from demur.server.held_bodies import TOO_MANY, HeldBodies, HeldBody
from demur.server.settings import Settings, too_many_rows

# Where raw tensors follow a body's JSON, this header counts the bytes of the JSON.
TEXT_LENGTH = b"inference-header-content-length"
ALL_TEXT = sys.maxsize  # stands for that count where there is no such header

_MISCOUNTED = "Inference-Header-Content-Length must count the bytes of the JSON."
_ZLIB_WINDOW_BITS = {b"gzip": 31, b"deflate": 15}
_INFLATED_AT_ONCE = 2**18  # bytes, which take about a millisecond


def text_length(declared: bytes) -> int:
    """Reads the header TEXT_LENGTH. Without it, the whole body is text."""
    if not declared:
        return ALL_TEXT
    if not (declared.isdigit() and len(declared) < 12):
        raise UnreadableError(_MISCOUNTED)
    return int(declared)


def binary_part(body: bytes, text: int) -> memoryview:
    """Returns the bytes that follow a body's first `text`, without copying them."""
    if len(body) < text < ALL_TEXT:
        raise UnreadableError(_MISCOUNTED)
    return memoryview(body)[text:]


def header(scope: Scope, name: bytes) -> bytes:
    """Returns the first value of a lower-case header, or nothing."""
    return next((value for key, value in scope["headers"] if key == name), b"")


class Bodies:
    """Receives request bodies, within the limits on one body and on all that a worker holds."""

    def __init__(self, settings: Settings, held: HeldBodies) -> None:
        self._settings = settings
        self.max_rows = settings.max_rows
        self._held = held

    @contextlib.asynccontextmanager
    async def received(
        self,
        scope: Scope,
        receive: Receive,
        model: str = "",
        commas: float = math.inf,
        text: int = ALL_TEXT,
    ) -> AsyncIterator[bytes]:
        """Yields a request's whole body, which counts as held until the block ends.

        More than so many `commas` in its first `text` bytes mean more rows than are allowed.
        """
        patience = asyncio.timeout(None)
        with self._held.holding(model, give_up=lambda: patience.reschedule(0)) as upload:
            try:
                async with patience:
                    body = await self._gather(upload, self._parts(scope, receive), commas, text)
            except TimeoutError:
                raise BusyError(TOO_MANY) from None
            except zlib.error:
                message = "The body isn't compressed as Content-Encoding says."
                raise UnreadableError(message) from None
            upload.give_up = None
            yield body

    async def _gather(
        self, upload: HeldBody, arriving: AsyncGenerator[bytes], commas: float, text: int
    ) -> bytes:
        parts: list[bytes] = []
        async with contextlib.aclosing(arriving):
            async for part in arriving:
                parts.append(part)
                commas -= part.count(b",", 0, max(text - upload.size, 0))
                self._require_within_limit(upload.size + len(part))
                if commas < 0:
                    if b'"context"' not in b"".join(parts):
                        raise too_many_rows(self.max_rows)
                    commas = math.inf  # a context's commas say nothing of the rows
                self._held.grow(upload, len(part))
        return b"".join(parts)

    async def _parts(self, scope: Scope, receive: Receive) -> AsyncGenerator[bytes]:
        """Yields a body as it arrives, with any compression undone a little at a time."""
        declared = header(scope, b"content-length")
        if declared.isdigit():
            self._require_within_limit(int(declared))
        inflater = _inflater(header(scope, b"content-encoding").lower())
        sent = 0
        more = True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise CallerLeftError
            part = message.get("body", b"")
            more = message.get("more_body", False)
            sent += len(part)
            self._require_within_limit(sent)
            if not inflater:
                yield part
                continue
            while inflated := inflater.decompress(part, _INFLATED_AT_ONCE):
                yield inflated
                part = inflater.unconsumed_tail
                await asyncio.sleep(0)
        if inflater and (not inflater.eof or inflater.unused_data):
            raise zlib.error

    def _require_within_limit(self, size: int) -> None:
        limit = self._settings.max_body_bytes
        if size > limit:
            raise LimitError(
                f"A request's body may hold at most {limit:,} bytes. Send it in parts, or raise "
                "--max-body-mb."
            )


def _inflater(encoding: bytes) -> "zlib._Decompress | None":
    if encoding in (b"", b"identity"):
        return None
    if encoding not in _ZLIB_WINDOW_BITS:
        raise UnreadableError("Content-Encoding must be gzip or deflate, or absent.")
    return zlib.decompressobj(_ZLIB_WINDOW_BITS[encoding])


def commas_in_a_row(kind: InputKind) -> int:
    """Returns the most commas that one row can need, counting those in its names and its text."""
    schema = kind.schema
    values = [name for names in schema.categories.values() for name in names]
    texts = [*(schema.features or ()), *schema.names, *values, *kind.context_columns]
    numbers = schema.width + schema.most_step_values
    in_texts = "".join(texts).count(",") + (MOST_CHARACTERS if schema.text else 0)
    return numbers + len(kind.context_columns) + in_texts
