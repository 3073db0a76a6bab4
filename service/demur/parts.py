"""Cuts values into short lists, such as for one SQL statement or one transaction."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_VALUES_AT_ONCE = 500  # few enough for an IN, in either database


def in_parts(values: Iterable[T], size: int = _VALUES_AT_ONCE) -> Iterator[list[T]]:
    """Cuts the values into lists of at most `size`, in order."""
    whole = list(values)
    return (whole[start : start + size] for start in range(0, len(whole), size))


def by_weight(values: Iterable[T], weight: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Cuts the values into lists that weigh at most `most`, in order.

    A value that weighs more is alone in its list.
    """
    part: list[T] = []
    total = 0
    for value in values:
        value_weight = weight(value)
        if part and total + value_weight > most:
            yield part
            part = []
            total = 0
        part.append(value)
        total += value_weight
    if part:
        yield part
