"""Cuts values into lists that are short enough for one SQL statement or one transaction."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_VALUES_AT_ONCE = 500


def in_parts(values: Iterable[T], size: int = _VALUES_AT_ONCE) -> Iterator[list[T]]:
    """Few enough for an IN, in either database."""
    every = list(values)
    return (every[at : at + size] for at in range(0, len(every), size))


def by_weight(values: Iterable[T], weight: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """In order. A value that weighs more than the `most` is alone in its list."""
    part: list[T] = []
    total = 0
    for value in values:
        own = weight(value)
        if part and total + own > most:
            yield part
            part, total = [], 0
        part.append(value)
        total += own
    if part:
        yield part
