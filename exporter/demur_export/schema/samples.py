"""Rows for converting, verifying and replaying the members."""

from collections.abc import Iterator

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.pipeline.inputs.pixels import scaled

EXAMPLE_ROWS = 3  # with one row, exporters freeze the batch axis of sequence models
_BATCH_ROWS = 33  # however narrow a row is, it may grow large inside a member
_NARROW_ROWS, _NARROW_VALUES = 512, 2**15  # a table's rows cost little, so it gets more
_SEARCHED_VALUES = 2**26
_STORED_ROWS = 8
_MAX_VALUES = 2**19  # images get fewer rows
_BLENDED = 10


def example(schema: Schema, data: Floats | None) -> Floats:
    """Without data: values that are valid also where a member takes them for ids or lengths."""
    if data is not None:
        return data[[0, len(data) // 2, -1]]
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (EXAMPLE_ROWS, schema.width))
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        if item.dtype == "int64":
            rows[:, span] = 1
    return rows


def trial(schema: Schema, data: Floats | None) -> Floats:
    random, count = np.random.default_rng(1), _trial_rows(schema)
    if data is not None:
        return data[np.resize(random.permutation(len(data)), count)]
    rows = random.normal(size=(count, schema.width))
    rows[::2] = abs(rows[::2])  # for members that take logarithms
    for span in schema.whole_numbers:
        low, high = (span.low, span.high) if span.is_id else (0, 1)
        size = (count, span.stop - span.start)
        rows[:, span.start : span.stop] = random.integers(low, high + 1, size)
        rows[0, span.start : span.stop] = high
    return rows


def batches(schema: Schema, data: Floats) -> Iterator[Floats]:
    """All of a table, or as many images as can be tried in good time."""
    order = np.random.default_rng(3).permutation(len(data))[: _SEARCHED_VALUES // schema.width]
    size = _trial_rows(schema)
    return (data[order[at : at + size]] for at in range(0, len(order), size))


def parts(rows: int) -> list[slice]:
    """The batches in which so many rows go through a member."""
    return [slice(at, at + _BATCH_ROWS) for at in range(0, rows, _BATCH_ROWS)]


def _trial_rows(schema: Schema) -> int:
    wide = int(np.clip(_MAX_VALUES // schema.width, 8, _BATCH_ROWS))
    return max(wide, min(_NARROW_VALUES // schema.width, _NARROW_ROWS))


def stored(schema: Schema, data: Floats | None) -> Floats:
    """Blends of real rows, because a bundle travels and must hold no patient's record."""
    random = np.random.default_rng(2)
    count = int(np.clip(_MAX_VALUES // schema.width, 2, _STORED_ROWS))
    if it := schema.image:  # not even a blend, in which a face or a name might still show
        levels = random.integers(256, size=(2, *schema.inputs[0].shape))
        return scaled(levels.astype(np.float32) / 255, it).reshape(2, -1).astype(np.float64)
    if data is None:
        return trial(schema, None)[:count].astype(np.float32).astype(np.float64)
    data = schema.filled(data)[:, : schema.width]
    blended = min(_BLENDED, len(data) - 1)
    rows = np.array(
        [data[random.choice(len(data), blended, replace=False)].mean(axis=0) for _ in range(count)]
    )
    for span in schema.whole_numbers:
        for column in range(span.start, span.stop):
            rows[:, column] = random.choice(data[:, column], count)
    rows[-1, schema.imputed_columns] = np.nan
    return rows.astype(np.float32).astype(np.float64)
