"""Finds the structure of a JSON body without parsing it.

Parsed, a body can take forty times its size, and nothing else runs meanwhile. So in a large one the
arrays of rows are set aside, to be parsed a part at a time, and what remains must be small.
"""

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array
from demur.core.context import MAX_KEYS
from demur.core.pieces import paced
from demur.errors import LimitError, UnreadableError

MAX_NESTING = 32
MARKS_A_VALUE = 8  # its comma, and the brackets of any axes of length 1
MARKS_A_CONTEXT = MAX_KEYS + 2

_CHUNK = 2**17
_QUOTE, _CLOSE, _COMMA, _OPEN = range(1, 5)
_KINDS = dict(zip(b'"]},[{', (_QUOTE, _CLOSE, _CLOSE, _COMMA, _OPEN, _OPEN), strict=True))
_TABLE = bytes(_KINDS.get(byte, 0) for byte in range(256))
_ASIDE = os.urandom(8).hex()  # marks the place of an array, and no caller can know it


class _Mark(NamedTuple):
    """A bracket or comma outside any string."""

    at: int
    number: int


class LargeJson:
    """`envelope` is the body without the arrays of `key` and of `whole` that open at `depth`.

    `room` is for brackets and commas, in the envelope and in any one item, beyond a fair amount.
    The items of `whole` are all kept once they are parsed, so they count with the envelope.
    """

    def __init__(
        self,
        body: bytes,
        key: str | None = None,
        depth: int = 1,
        room: int = 0,
        whole: str | None = None,
    ) -> None:
        self._body, self._most = body, 2 * _CHUNK + room
        self._arrays: list[list[_Mark]] = []
        edges, marks = self._edges(depth)
        kept, end, run = [], 0, []
        for edge in edges:
            run.append(edge)
            if body[edge.at] in b"]}":
                is_rows = self._is_array_of(key, run[0].at, edge.at)
                if is_rows or self._is_array_of(whole, run[0].at, edge.at):
                    place = f'[{{"{_ASIDE}":{len(self._arrays)}}}]'.encode()
                    kept += [body[end : run[0].at], place]
                    end = edge.at + 1
                    self._arrays.append(run)
                if is_rows:
                    marks -= edge.number - run[0].number
                run = []
        self._require_few(marks)
        self.envelope = b"".join([*kept, body[end:]])

    def holds(self, value: Any) -> bool:
        """Whether this value, from the parsed envelope, stands for an array that was set aside."""
        match value:
            case [dict(place)]:
                return _ASIDE in place
        return False

    def parts(self, array: list[Any]) -> Iterator[bytes]:
        """JSON arrays of its items, in order."""
        cuts = self._arrays[array[0][_ASIDE]]
        for start, stop in paced(itertools.pairwise(cuts)):
            self._require_few(stop.number - start.number)
            items = self._body[start.at + 1 : stop.at]
            if len(cuts) > 2 and (not items or items.isspace()):
                raise UnreadableError("The body isn't JSON: an array has a comma too many.")
            yield b"[%b]" % items

    def _edges(self, depth: int) -> tuple[list[_Mark], int]:
        """The brackets at that depth with a comma from each chunk, and the count of all marks."""
        edges: list[_Mark] = []
        marks = open_ = 0
        for at, steps, depths in _marks(self._body):
            chosen = (steps != 0) & (depths + (steps < 0) == depth)
            chosen[np.flatnonzero((steps == 0) & (depths == depth))[-1:]] = True
            edges += map(_Mark, at[chosen].tolist(), (marks + np.flatnonzero(chosen)).tolist())
            marks, open_ = marks + len(at), open_ + steps.sum()
            self._require_few(4 * len(edges))
        if open_:
            raise UnreadableError("The body isn't JSON: its brackets don't match.")
        return edges, marks

    def _is_array_of(self, key: str | None, start: int, stop: int) -> bool:
        if key is None:
            return False
        body = self._body
        before = body[max(start - 256, 0) : start].rstrip(b": \t\r\n")
        return bytes([body[start], body[stop]]) == b"[]" and before.endswith(f'"{key}"'.encode())

    def _require_few(self, marks: int) -> None:
        if marks > self._most:
            raise LimitError("The body holds far more values in one place than can belong there.")


def require_shallow(body: bytes) -> None:
    for _ in _marks(body):
        pass


def _marks(body: bytes) -> Iterator[tuple[Array, Array, Array]]:
    """By chunk: each mark's place, its step (1 opens, -1 closes, 0 a comma) and the depth after."""
    escape, quotes, depth = b"", 0, 0
    for start in paced(range(0, len(body), _CHUNK)):
        text = escape + body[start : start + _CHUNK]
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")[len(escape) :]
        escape = b"\\" if text.endswith(b"\\") else b""
        kinds = np.frombuffer(text.translate(_TABLE), np.int8)
        at = np.flatnonzero(kinds != 0)
        is_quote = kinds[at] == _QUOTE
        at = at[~is_quote & ((quotes + is_quote.cumsum()) % 2 == 0)]
        steps = kinds[at] - _COMMA
        depths = depth + steps.cumsum()
        if depths.max(initial=0) > MAX_NESTING:
            raise LimitError(f"The body is nested too deeply: JSON may have {MAX_NESTING} levels.")
        quotes, depth = quotes + int(is_quote.sum()), depth + int(steps.sum())
        yield start + at, steps, depths
