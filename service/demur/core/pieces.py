"""Cuts large work into pieces, so that other threads can run between them.

A call into C keeps the interpreter, and so holds up every other thread.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_VALUES_IN_A_PIECE = 2**14


def pieces(items: Any, values_each: int = 1) -> Iterator[Any]:
    """Yields slices of a sequence, each with about the same number of values."""
    step = max(_VALUES_IN_A_PIECE // values_each, 1)
    return paced(items[start : start + step] for start in range(0, len(items), step))


def paced(parts: Iterable[T]) -> Iterator[T]:
    """Yields the parts with a brief sleep between them.

    numpy lets go of the interpreter too briefly for a waiting thread to take it.
    """
    for index, part in enumerate(parts):
        if index:
            time.sleep(1e-5)
        yield part


def encoded(lists: Iterable[list[Any]]) -> list[msgspec.Raw]:
    """Encodes lists one by one, into a list whose JSON is theirs joined. None may be empty."""
    return [msgspec.Raw(msgspec.json.encode(items)[1:-1]) for items in lists]
