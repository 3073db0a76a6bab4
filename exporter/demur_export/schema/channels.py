"""Finds the columns that measure the same thing, as the pixels of an image do."""

import numpy as np

from demur.arrays import Ints
from demur.bundle.schema import Schema

_WIDE = 256


def channels(schema: Schema) -> Ints:
    """Numbers the columns so that those that measure the same thing share a number."""
    numbers, first = [], 0
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        positions = np.arange(item.size)
        if len(item.shape) > 2:  # channels, height, width
            own = positions // (item.size // item.shape[0])
        elif (
            item.size > _WIDE
            and unnamed(schema, span.start)
            and (len(item.shape) < 2 or _square(item.shape))
        ):
            own = np.zeros_like(positions)  # a flattened or grey image
        else:  # steps, features
            own = positions % (item.shape[-1] if item.shape else 1)
        numbers.append(first + own)
        first += int(own.max()) + 1
    return np.concatenate(numbers)


def unnamed(schema: Schema, column: int) -> bool:
    """Whether it goes by its place in an input, as it does if --features names another."""
    return schema.column_name(column) == Schema(inputs=schema.inputs).column_name(column)


def _square(shape: tuple[int, ...]) -> bool:
    return shape[0] == shape[1]
