"""Fits novelty's closer looks: at each input alone, at a sequence's steps, and at learnt values."""

from collections.abc import Iterator, Mapping

import numpy as np

from demur.arrays import Floats, Ints
from demur.bundle.schema import Input, Schema
from demur.core.maths.anonymity import crowd, rounded
from demur.signals.close_looks import LearntValues, Look, OneInput, WorstStep
from demur.signals.reference import Reference
from demur_export.assembly import novelty
from demur_export.assembly.folds import LEAST_REACH, shuffled, usual_and_unit
from demur_export.schema.channels import channels, unnamed

_PADDED = 0.001  # of a channel's values, that one value must fill to be its padding
_TAIL = 0.001
_AT_AN_END = 0.9  # of the padded rows
_MOST_CHANNELS, _FEWEST_STEPS = 256, 4
_UNSCALED = np.zeros(()), np.ones(())


def fit(
    schema: Schema, rows: Floats, whole: Reference, distances: Floats, learnt: Mapping[int, Floats]
) -> tuple[list[Look], Floats]:
    """The looks, and the novelty of the rows whose `distances` from the `whole` are given."""
    some = shuffled(len(rows), len(distances))
    start, reach = usual_and_unit(distances, LEAST_REACH)
    looks, highest = list[Look](), distances
    for look, scores in [*_of_inputs(schema, rows, whole), *_of_sequences(schema, rows, some)]:
        scores = scores[: len(distances)]
        usual, unit = usual_and_unit(scores, LEAST_REACH)
        look.gain = reach / unit
        look.offset = start - look.gain * usual
        looks.append(look)
        highest = np.maximum(highest, look.offset + look.gain * scores)
    for column, known in learnt.items():
        looks.append(LearntValues(np.array([column]), *_UNSCALED, known.astype(np.float32)))
    return looks, highest


def _of_inputs(schema: Schema, rows: Floats, whole: Reference) -> Iterator[tuple[Look, Floats]]:
    """Single values stay together, since they are the columns of one table."""
    spans = [np.arange(span.start, span.stop) for span in schema.spans]
    singles = [columns for columns in spans if len(columns) == 1]
    parts = [columns for columns in spans if len(columns) > 1]
    if singles:
        parts.append(np.concatenate(singles))
    if len(parts) < 2:
        return
    values = np.nan_to_num(whole.without_ids(schema.filled(rows)), posinf=0)
    for columns in parts:
        if np.ptp(values[:, columns], axis=0).any():
            own, distances = novelty.fit(values[:, columns], channels=channels(schema)[columns])
            look = OneInput(columns, *_UNSCALED, own.centre, own.scale, own.axes, own.variances)
            yield look, distances


def _of_sequences(schema: Schema, rows: Floats, some: Ints) -> Iterator[tuple[Look, Floats]]:
    ids = {column for span in schema.whole_numbers for column in range(span.start, span.stop)}
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        columns, values = np.arange(span.start, span.stop), rows[some, span]
        if ids.intersection(columns.tolist()) or np.isnan(values).any():
            continue
        layouts = [_ranges(values, numbers) for numbers in _layouts(schema, item, span, values)]
        if layouts:
            # Values of one channel are alike, so the right layout has the narrowest ranges.
            ranges = min(layouts, key=lambda own: np.log(own[2] + own[3]).sum())
            look = WorstStep(columns, *_UNSCALED, *ranges)
            yield look, look.score(values)


def _layouts(schema: Schema, item: Input, span: slice, values: Floats) -> Iterator[Ints]:
    """The ways in which an input's columns could belong to channels. None unless it has steps."""
    if len(item.shape) == 2:
        for axis, numbers in enumerate(np.indices(item.shape)):
            if item.shape[axis] <= _MOST_CHANNELS and item.shape[1 - axis] >= _FEWEST_STEPS:
                yield numbers.ravel()
    elif len(item.shape) == 1 and item.size >= _FEWEST_STEPS and unnamed(schema, span.start):
        padded = values == _padding(values)
        runs = np.count_nonzero(np.diff(padded[padded.any(axis=1)], axis=1), axis=1)
        if len(runs) and np.mean(runs <= 1) >= _AT_AN_END:
            yield np.zeros(item.size, np.int64)


def _ranges(values: Floats, numbers: Ints) -> Floats:
    """(4, columns): each one's padding, its middle, and its reach below and above that."""
    by_channel = [_range(values[:, numbers == number]) for number in range(numbers.max() + 1)]
    return np.array(by_channel)[numbers].T


def _range(values: Floats) -> tuple[float, float, float, float]:
    padding, rank = _padding(values), crowd(len(values)) - 1
    real = np.where(values == padding, np.nan, values)
    real = real[~np.isnan(real).all(axis=1)]
    if len(real) <= 2 * rank:  # a constant, which the whole row's distance watches
        return padding, 0.0, np.inf, np.inf
    low, middle, high = np.nanquantile(real, [_TAIL, 0.5, 1 - _TAIL])
    # No further out than a crowd of rows reaches.
    low = max(low, np.sort(np.nanmin(real, axis=1))[rank])
    high = min(high, np.sort(np.nanmax(real, axis=1))[-rank - 1])
    spread = high - low
    if spread <= 0:
        return padding, 0.0, np.inf, np.inf
    reaches = np.maximum([middle - low, high - middle], spread / 10)
    middle, below, above = rounded(np.array([middle, *reaches]), spread).tolist()
    return float(np.float32(padding)), middle, below, above


def _padding(values: Floats) -> float:
    """0, or a lowest value such as -1, if many steps hold it. Else NaN, which equals nothing."""
    for value in (0.0, float(values.min())):
        padded = values == value
        if padded.mean() >= _PADDED and padded.any(axis=1).sum() >= crowd(len(values)):
            return value
    return np.nan
