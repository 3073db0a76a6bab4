"""What the exporter learns from --data: the novelty reference, noise and provisional thresholds."""

from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats, Ints
from demur.bundle.schema import Schema
from demur.errors import ExportError
from demur.pipeline.gate import Thresholds
from demur.pipeline.maths.quantiles import quantile_thresholds
from demur.pipeline.predictor import Assessor
from demur.pipeline.signals import novelty

_MAX_ROWS = 20_000  # enough for a quantile
_MAX_VALUES = 2**26
_WIDE = 256


def fit_novelty(schema: Schema, rows: Floats) -> tuple[novelty.Reference, Floats]:
    ids = []
    for span in (span for span in schema.whole_numbers if span.is_id):
        item, _ = schema.input_at(span.start)
        # A text is full of rare tokens. One rare ward or sector is another matter.
        tokens = _unnamed(schema, span.start) and span.stop - span.start == item.size > 1
        columns = range(span.start, span.stop)
        groups = [columns] if tokens else [range(column, column + 1) for column in columns]
        ids += [novelty.IdColumns(group, span.low, span.high, not tokens) for group in groups]
    # Flags of gaps count too: a row that is all gaps would otherwise look like the most usual.
    alike = np.append(channels(schema), schema.width + np.arange(len(schema.imputation)))
    return novelty.fit(schema.filled(rows), ids, alike)


def some_rows(rows: Floats) -> Ints:
    count = min(_MAX_ROWS, max(200, _MAX_VALUES // rows.shape[1]))
    return np.sort(np.random.default_rng(0).permutation(len(rows))[:count])


def estimate_noise(means: Floats, targets: Floats) -> tuple[float, ...]:
    """`means` is (members, rows, targets). Rows with no target or no answer are left out."""
    mean = means.mean(axis=0)
    excess = (targets - mean) ** 2 - means.var(axis=0)
    known = np.isfinite(excess)
    if not known.any(axis=0).all():
        raise ExportError("The target has no values. Give labelled rows, or --noise-variance.")
    return tuple(np.maximum(excess.mean(axis=0, where=known), 0).tolist())


def provisional_gate(assessor: Assessor, rows: Floats, distances: Floats) -> Thresholds:
    signals = assessor.assess(rows).signals[:, :-1]
    valid = np.isfinite(signals).all(axis=1)
    if valid.mean() < 0.5:
        raise ExportError(
            f"The members give invalid outputs for {1 - valid.mean():.0%} of the data. "
            "Check --head, and that the data is scaled as it was in training."
        )
    targets: Sequence[str] = assessor.manifest.targets
    return quantile_thresholds(signals[valid], distances, targets)


def channels(schema: Schema) -> Ints:
    """Numbers the columns so that those that measure the same thing share a number."""
    numbers, first = [], 0
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        positions = np.arange(item.size)
        if len(item.shape) > 2:  # channels, height, width
            own = positions // (item.size // item.shape[0])
        elif (
            item.size > _WIDE
            and _unnamed(schema, span.start)
            and (len(item.shape) < 2 or _square(item.shape))
        ):
            own = np.zeros_like(positions)  # a flattened or grey image
        else:  # steps, features
            own = positions % (item.shape[-1] if item.shape else 1)
        numbers.append(first + own)
        first += int(own.max()) + 1
    return np.concatenate(numbers)


def _unnamed(schema: Schema, column: int) -> bool:
    """Whether it goes by its place in an input, as it does if --features names another."""
    return schema.column_name(column) == Schema(inputs=schema.inputs).column_name(column)


def _square(shape: tuple[int, ...]) -> bool:
    return shape[0] == shape[1]
