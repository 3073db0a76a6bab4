"""Cuts values into lists that are short enough for one SQL statement."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_VALUES_AT_ONCE = 500


def in_parts(values: Iterable[T], size: int = _VALUES_AT_ONCE) -> Iterator[list[T]]:
    """Few enough for an IN, in either database."""
    every = list(values)
    return (every[at : at + size] for at in range(0, len(every), size))
