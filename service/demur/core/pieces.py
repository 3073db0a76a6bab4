"""Large work in pieces. A call into C keeps the interpreter, and so holds up every other thread."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_VALUES = 2**14


def pieces(items: Any, values_each: int = 1) -> Iterator[Any]:
    """Slices of a sequence."""
    step = max(_VALUES // values_each, 1)
    return paced(items[start : start + step] for start in range(0, len(items), step))


def paced(parts: Iterable[T]) -> Iterator[T]:
    """numpy lets go of the interpreter too briefly for a waiting thread, so this sleeps."""
    for index, part in enumerate(parts):
        if index:
            time.sleep(1e-5)
        yield part


def encoded(lists: Iterable[list[Any]]) -> list[msgspec.Raw]:
    """Gives the same JSON as the lists would, joined. None of them may be empty."""
    return [msgspec.Raw(msgspec.json.encode(items)[1:-1]) for items in lists]
