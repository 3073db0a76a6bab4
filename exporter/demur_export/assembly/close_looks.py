"""Fits novelty's closer looks: at each input alone, at a sequence's steps, and at learnt values."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Input, Schema
from demur.core.maths.anonymity import crowd, rounded
from demur.core.maths.folds import LEAST_REACH, shuffled, usual_and_unit
from demur.inputs import input_of
from demur.inputs.categories import category_key
from demur.signals.novelty import LearntValues, Look, OneInput, Reference, WorstStep
from demur_export.assembly.reference import fit_reference
from demur_export.members.onnx.inspection import learnt_keys, values_inside
from demur_export.schema import samples
from demur_export.schema.inputs import channels, unnamed

TensorsOf: TypeAlias = Callable[[Floats], list[Array]]  # makes the members' inputs from flat rows

_PADDED = 0.001  # of a channel's values, that one value must fill to be its padding
_TAIL = 0.001
_AT_AN_END = 0.9  # the share of the padded rows whose padding must lie at one end
_MOST_CHANNELS = 256
_FEWEST_STEPS = 4
_UNSCALED = {"offset": np.zeros(()), "gain": np.ones(())}  # of a look, until they are fitted


class _StepRange(NamedTuple):
    """The usual values of one channel of a sequence."""

    padding: float
    middle: float
    below: float  # how far usual values reach below the middle
    above: float


def fit(
    schema: Schema, rows: Floats, whole: Reference, distances: Floats, learnt: Mapping[int, Floats]
) -> tuple[list[Look], Floats]:
    """Returns the looks, and the sampled rows' novelty once the looks are counted in.

    `distances` are those of the sampled rows from the reference of the `whole` row. `learnt` holds,
    by column, the values that the members' encoders know.
    """
    sample = shuffled(len(rows), len(distances))
    start, reach = usual_and_unit(distances, LEAST_REACH)
    looks: list[Look] = []
    highest = distances
    for look, scores in [*_of_inputs(schema, rows, whole), *_of_sequences(schema, rows, sample)]:
        scores = scores[: len(distances)]
        usual, unit = usual_and_unit(scores, LEAST_REACH)
        look.gain = reach / unit
        look.offset = start - look.gain * usual
        looks.append(look)
        highest = np.maximum(highest, look.offset + look.gain * scores)
    for column, known in learnt.items():
        looks.append(LearntValues(np.array([column]), known=known.astype(np.float32), **_UNSCALED))
    return looks, highest


def _of_inputs(schema: Schema, rows: Floats, whole: Reference) -> Iterator[tuple[Look, Floats]]:
    """Yields a look at each input alone, with its scores.

    Single values stay together, since they are the columns of one table.
    """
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
            alone, distances = fit_reference(values[:, columns], channels=channels(schema)[columns])
            look = OneInput(
                columns,
                centre=alone.centre,
                scale=alone.scale,
                axes=alone.axes,
                variances=alone.variances,
                **_UNSCALED,
            )
            yield look, distances


def _of_sequences(schema: Schema, rows: Floats, sample: Ints) -> Iterator[tuple[Look, Floats]]:
    """Yields a look at the worst step of each sequence, with its scores."""
    ids = {column for span in schema.whole_numbers for column in range(span.start, span.stop)}
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        columns = np.arange(span.start, span.stop)
        values = rows[sample, span]
        if ids.intersection(columns.tolist()) or np.isnan(values).any():
            continue
        layouts = [_ranges(values, numbers) for numbers in _layouts(schema, item, span, values)]
        if layouts:
            # Values of one channel are alike, so the right layout has the narrowest ranges.
            ranges = min(layouts, key=_log_width)
            padding, middle, below, above = ranges
            look = WorstStep(
                columns, padding=padding, middle=middle, below=below, above=above, **_UNSCALED
            )
            yield look, look.score(values)


def _log_width(ranges: Floats) -> float:
    _, _, below, above = ranges
    return float(np.log(below + above).sum())


def _layouts(schema: Schema, item: Input, span: slice, values: Floats) -> Iterator[Ints]:
    """Yields each way in which a sequence's columns could belong to channels, as their numbers."""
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
    """Returns (4, columns): each column's padding, middle, and reach below and above that."""
    by_channel = [_range(values[:, numbers == number]) for number in range(numbers.max() + 1)]
    return np.array(by_channel)[numbers].T


def _range(values: Floats) -> _StepRange:
    padding = _padding(values)
    rank = crowd(len(values)) - 1
    unbounded = _StepRange(padding=padding, middle=0.0, below=np.inf, above=np.inf)
    real = np.where(values == padding, np.nan, values)
    real = real[~np.isnan(real).all(axis=1)]
    if len(real) <= 2 * rank:  # a constant, which the whole row's distance watches
        return unbounded
    low, middle, high = np.nanquantile(real, [_TAIL, 0.5, 1 - _TAIL])
    # No further out than a crowd of rows reaches.
    low = max(low, np.sort(np.nanmin(real, axis=1))[rank])
    high = min(high, np.sort(np.nanmax(real, axis=1))[-rank - 1])
    spread = high - low
    if spread <= 0:
        return unbounded
    reaches = np.maximum([middle - low, high - middle], spread / 10)
    middle, below, above = rounded(np.array([middle, *reaches]), spread).tolist()
    return _StepRange(padding=float(np.float32(padding)), middle=middle, below=below, above=above)


def _padding(values: Floats) -> float:
    """Returns 0, or a lowest value such as -1, if many steps hold it.

    Otherwise it returns NaN, which equals nothing.
    """
    for value in (0.0, float(values.min())):
        padded = values == value
        if padded.mean() >= _PADDED and padded.any(axis=1).sum() >= crowd(len(values)):
            return value
    return np.nan


def learnt_values(
    graphs: list[bytes], schema: Schema, data: Floats, tensors_of: TensorsOf
) -> dict[int, Floats]:
    """Returns, by column, the values that every member's encoder knows.

    An encoder turns any other value into zeros, and the member then answers as if nothing were
    wrong. A column that no member looks up is left out.
    """
    learnt: dict[int, Floats] = {}
    rows = _with_every_category(schema, data)
    for graph in graphs:
        model = onnx.load_from_string(graph)
        encoders = [(node, learnt_keys(node)) for node in model.graph.node if learnt_keys(node)]
        if not encoders:
            continue
        names = [node.input[0] for node, _ in encoders]
        (arriving,) = values_inside(model, names, [tensors_of(rows)])
        for (_, keys), values in zip(encoders, arriving, strict=True):
            if values.size != len(rows):
                continue
            for column in range(schema.width):
                known = _known_in(schema, column, rows[:, column], values.ravel(), keys)
                if known is not None:
                    learnt[column] = np.intersect1d(learnt.get(column, known), known)
    return learnt


def _with_every_category(schema: Schema, data: Floats) -> Floats:
    columns = input_of(schema).categories
    firsts = [np.unique(data[:, column], return_index=True)[1] for column in columns]
    return np.vstack([samples.trial_rows(schema, data), *(data[places] for places in firsts)])


def _known_in(
    schema: Schema, column: int, values: Floats, arriving: Array, keys: list[object]
) -> Floats | None:
    """Returns the column's values that are among an encoder's `keys`.

    It returns None unless what is `arriving` at the encoder is this column.
    """
    names = schema.categories.get(schema.column_name(column))
    if (names is None) == (arriving.dtype == object):
        return None
    if names is None:
        given = ~np.isnan(values)
        same = given.any() and np.allclose(values[given], arriving[given])
        return np.array(keys, float) if same else None
    given = values < len(names)
    texts = dict(zip(values[given].astype(int).tolist(), arriving[given].tolist(), strict=True))
    if any(category_key(names[code]) != category_key(text) for code, text in texts.items()):
        return None
    return np.array([code for code, text in texts.items() if text in keys], float)
