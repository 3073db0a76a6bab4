"""Rows for converting, verifying and replaying the members."""

from collections.abc import Iterator

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.maths.anonymity import crowd, rounded, without_extremes
from demur.inputs.kind import InputKind
from demur_export.schema.training_data import TrainingData

EXAMPLE_ROWS = 3  # with one row, exporters freeze the batch axis of sequence models
_BATCH_ROWS = 33  # however narrow a row is, it may grow large inside a member
_NARROW_ROWS = 512  # a table's rows cost little, so it gets more
_NARROW_VALUES = 2**15
_SEARCHED_VALUES = 2**26
_STORED_ROWS = 8
_MAX_VALUES = 2**19  # images get fewer rows
_MOST_CODES = 50  # a column with no more whole values than this may hold codes


def example_rows(schema: Schema, data: Floats | None) -> Floats:
    """Returns the few rows with which members are converted.

    Without data, their values are valid also where a member takes them for ids or lengths.
    """
    if data is not None:
        return data[[0, len(data) // 2, -1]]
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (EXAMPLE_ROWS, schema.width))
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        if item.dtype == "int64":
            rows[:, span] = 1
    return rows


def trial_rows(schema: Schema, data: Floats | None) -> Floats:
    """Returns the rows on which members are checked: a sample of the data, or random ones."""
    random = np.random.default_rng(1)
    count = _trial_size(schema)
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
    """Yields all of a table, or as many images as can be tried in good time."""
    order = np.random.default_rng(3).permutation(len(data))[: _SEARCHED_VALUES // schema.width]
    size = _trial_size(schema)
    return (data[order[start : start + size]] for start in range(0, len(order), size))


def batch_slices(rows: int) -> list[slice]:
    """Cuts so many rows into the batches in which they go through a member."""
    return [slice(start, start + _BATCH_ROWS) for start in range(0, rows, _BATCH_ROWS)]


def _trial_size(schema: Schema) -> int:
    wide = int(np.clip(_MAX_VALUES // schema.width, 8, _BATCH_ROWS))
    return max(wide, min(_NARROW_VALUES // schema.width, _NARROW_ROWS))


def replay_rows(kind: InputKind, data: TrainingData | None) -> Batch:
    """Returns the rows that a bundle stores, to check its own answers whenever it is loaded.

    They are like the usual ones, but made from nothing that one record holds, since a bundle
    travels.
    """
    if data and len(kind.parts) > 1:
        by_part = list(map(replay_rows, kind.parts, data.of_parts(kind)))
        count = min(batch.row_count for batch in by_part)
        # The last of a table's rows is the one with gaps.
        return kind.merge([batch.take([*range(count - 1), -1]) for batch in by_part])
    random = np.random.default_rng(2)
    if made_up := kind.made_up_batch(random, data.batch if data else None):
        return kind.from_arrays(kind.as_arrays(made_up))  # in the form in which they are stored
    return kind.from_flat(_usual_rows(kind.schema, data.rows if data else None, random))


def _usual_rows(schema: Schema, data: Floats | None, random: np.random.Generator) -> Floats:
    count = int(np.clip(_MAX_VALUES // schema.width, 2, _STORED_ROWS))
    if data is None:
        return trial_rows(schema, None)[:count].astype(np.float32).astype(np.float64)
    data = schema.filled(data)[:, : schema.width]
    usual = without_extremes(data)
    centre = usual.mean(axis=0)
    spread = usual.std(axis=0)
    lower, upper = rounded(np.quantile(usual, [0.25, 0.75], axis=0), spread)
    ends = np.where(random.random((count, schema.width)) < 0.5, lower, upper)
    rows: Floats = centre + random.uniform(0.2, 0.8, ends.shape) * (ends - centre)
    rows[0] = centre  # which is shown as an example
    for column in np.flatnonzero((data == np.rint(data)).all(axis=0)).tolist():
        codes = _common_codes(schema, column, data[:, column])
        if codes is not None:
            rows[:, column] = [codes[0], *random.choice(codes, count - 1)]
    rows[-1, schema.imputed_columns] = np.nan
    return rows.astype(np.float32).astype(np.float64)


def _common_codes(schema: Schema, column: int, values: Floats) -> Floats | None:
    """Returns the values that a crowd of rows holds, commonest first, or None if a fraction will
    do.
    """
    span = next(
        (whole for whole in schema.whole_numbers if whole.start <= column < whole.stop), None
    )
    if not (span or schema.features):
        return None
    distinct, counts = np.unique(values, return_counts=True)
    if span and schema.column_name(column) in schema.categories:
        counts[distinct == span.high] = 0  # the code of an unknown category
    common = distinct[np.argsort(-counts)[: np.count_nonzero(counts >= crowd(len(values)))]]
    if span is None:
        return common if len(common) and len(distinct) <= _MOST_CODES else None
    if len(common):
        return common
    return np.array([span.low if span.is_id else np.rint(without_extremes(values).mean())], float)
