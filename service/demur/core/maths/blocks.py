"""Takes many rows a block at a time, since a step's working arrays far outgrow its rows."""

from collections.abc import Callable, Iterator

import numpy as np

from demur.arrays import Array

_VALUES = 2**18  # in a block
_FEWEST_ROWS = 64


def blocks(rows: int, values_each: int) -> Iterator[slice]:
    """Divides rows of `values_each` numbers into blocks that take little memory."""
    step = max(_VALUES // values_each, _FEWEST_ROWS)
    return (slice(start, start + step) for start in range(0, rows, step))


def blocks_of(outputs: Array) -> Iterator[slice]:
    """Divides the rows of the members' outputs, which are (members, rows, values)."""
    members, rows, values = outputs.shape
    return blocks(rows, members * values)


def by_block(outputs: Array, measure: Callable[[slice], Array]) -> Array:
    """Joins what `measure` gives for each block of the outputs' rows."""
    return np.concatenate([measure(block) for block in blocks_of(outputs)])
