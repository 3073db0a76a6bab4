"""Splits a large JSON body by its brackets and commas, without parsing it.

Parsed, a body can take forty times its size, and nothing else runs meanwhile. So in a large one the
arrays of rows are set aside, to be parsed a part at a time, and what remains must be small.

A mark is a bracket or a comma outside any string. Each value needs one, so a limit on marks bounds
the memory and the time that parsing takes.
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
# The kinds of byte that matter. In this order, a mark's kind less _COMMA is its change in depth.
_QUOTE, _CLOSE, _COMMA, _OPEN = range(1, 5)
_KINDS = {'"': _QUOTE, "]": _CLOSE, "}": _CLOSE, ",": _COMMA, "[": _OPEN, "{": _OPEN}
_KIND_OF_BYTE = bytes(_KINDS.get(chr(byte), 0) for byte in range(256))
_PLACEHOLDER = os.urandom(8).hex()  # the key that stands for an array. No caller can know it.


class _Mark(NamedTuple):
    """A bracket or comma outside any string."""

    offset: int  # in the body's bytes
    number: int  # of marks before it


class _ChunkMarks(NamedTuple):
    """The marks in one chunk of a body."""

    offsets: Array
    steps: Array  # 1 for an opening bracket, -1 for a closing one, and 0 for a comma
    depths: Array  # after each mark


class LargeJson:
    """A JSON body that has been checked for size, with its large arrays set aside.

    The arrays named `key` and `whole` that open at `depth` are set aside, and `envelope` is the
    rest of the body. The envelope, and any one part of an array, may hold `room` marks beyond a
    fair amount, or LimitError is raised. The items of `whole` are all kept once they are parsed, so
    their marks count with the envelope's.
    """

    def __init__(
        self,
        body: bytes,
        key: str | None = None,
        depth: int = 1,
        room: int = 0,
        whole: str | None = None,
    ) -> None:
        self._body = body
        self._most_marks = 2 * _CHUNK + room
        self._arrays: list[list[_Mark]] = []  # the cuts of each array that is set aside

        all_cuts, envelope_marks = self._find_cuts(depth)
        envelope: list[bytes] = []
        copied_to = 0
        for cuts in self._by_container(all_cuts):
            opening, closing = cuts[0], cuts[-1]
            if self._is_array_of(key, opening, closing):
                envelope_marks -= closing.number - opening.number
            elif not self._is_array_of(whole, opening, closing):
                continue
            placeholder = f'[{{"{_PLACEHOLDER}":{len(self._arrays)}}}]'.encode()
            envelope += [body[copied_to : opening.offset], placeholder]
            copied_to = closing.offset + 1
            self._arrays.append(cuts)
        self._require_few(envelope_marks)
        self.envelope = b"".join([*envelope, body[copied_to:]])

    def holds(self, value: Any) -> bool:
        """Returns whether a value from the parsed envelope stands for an array set aside."""
        match value:
            case [dict(item)]:
                return _PLACEHOLDER in item
        return False

    def parts(self, array: list[Any]) -> Iterator[bytes]:
        """Yields the items of an array that was set aside, in order, as smaller JSON arrays."""
        cuts = self._arrays[array[0][_PLACEHOLDER]]
        for start, stop in paced(itertools.pairwise(cuts)):
            self._require_few(stop.number - start.number)
            items = self._body[start.offset + 1 : stop.offset]
            if len(cuts) > 2 and (not items or items.isspace()):
                raise UnreadableError("The body isn't JSON: an array has a comma too many.")
            yield b"[%b]" % items

    def _find_cuts(self, depth: int) -> tuple[list[_Mark], int]:
        """Returns the marks at which the body may be cut, and the count of all its marks.

        The cuts are the brackets at `depth`, and each chunk's last comma at that depth.
        """
        cuts: list[_Mark] = []
        marks = 0
        unclosed = 0
        for offsets, steps, depths in _scan(self._body):
            # A closing bracket belongs to the depth that it leaves.
            is_cut = (steps != 0) & (depths + (steps < 0) == depth)
            commas = np.flatnonzero((steps == 0) & (depths == depth))
            is_cut[commas[-1:]] = True
            numbers = marks + np.flatnonzero(is_cut)
            cuts += map(_Mark, offsets[is_cut].tolist(), numbers.tolist())
            marks += len(offsets)
            unclosed += steps.sum()
            self._require_few(4 * len(cuts))  # a cut is a Python object, so it costs more
        if unclosed:
            raise UnreadableError("The body isn't JSON: its brackets don't match.")
        return cuts, marks

    def _by_container(self, cuts: list[_Mark]) -> Iterator[list[_Mark]]:
        """Yields the cuts of each array or object, from its opening bracket to its closing one."""
        container: list[_Mark] = []
        for cut in cuts:
            container.append(cut)
            if self._body[cut.offset] in b"]}":
                yield container
                container = []

    def _is_array_of(self, key: str | None, opening: _Mark, closing: _Mark) -> bool:
        """Returns whether these brackets enclose an array that is the value of `key`."""
        if key is None:
            return False
        body = self._body
        brackets = bytes([body[opening.offset], body[closing.offset]])
        before = body[max(opening.offset - 256, 0) : opening.offset].rstrip(b": \t\r\n")
        return brackets == b"[]" and before.endswith(f'"{key}"'.encode())

    def _require_few(self, marks: int) -> None:
        if marks > self._most_marks:
            raise LimitError("The body holds far more values in one place than can belong there.")


def require_shallow(body: bytes) -> None:
    """Raises LimitError if a body is nested more deeply than MAX_NESTING."""
    for _ in _scan(body):
        pass


def _scan(body: bytes) -> Iterator[_ChunkMarks]:
    """Yields a body's marks, a chunk at a time. Raises if it is nested too deeply."""
    # These three carry over from one chunk to the next.
    backslash = b""
    quotes = 0
    depth = 0
    for start in paced(range(0, len(body), _CHUNK)):
        # With the escapes blanked out, each quote that is left opens or closes a string.
        text = backslash + body[start : start + _CHUNK]
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")[len(backslash) :]
        backslash = b"\\" if text.endswith(b"\\") else b""

        kinds = np.frombuffer(text.translate(_KIND_OF_BYTE), np.int8)
        offsets = np.flatnonzero(kinds != 0)
        is_quote = kinds[offsets] == _QUOTE
        is_outside_strings = (quotes + is_quote.cumsum()) % 2 == 0
        offsets = offsets[~is_quote & is_outside_strings]
        steps = kinds[offsets] - _COMMA
        depths = depth + steps.cumsum()
        if depths.max(initial=0) > MAX_NESTING:
            raise LimitError(f"The body is nested too deeply: JSON may have {MAX_NESTING} levels.")
        quotes += int(is_quote.sum())
        depth += int(steps.sum())
        yield _ChunkMarks(offsets=start + offsets, steps=steps, depths=depths)
