"""Fits the novelty signal to the training rows, from the parts in the neighbouring modules."""

import logging
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Likeness
from demur.bundle.schema import Schema
from demur.core.maths.folds import LEAST_REACH, shuffled, usual_and_unit
from demur.core.maths.quantiles import rounded_quantile
from demur.inputs.kind import InputKind
from demur.signals.novelty import Novelty, Reference, looks_as_arrays
from demur_export.assembly import close_looks
from demur_export.assembly.close_looks import learnt_values
from demur_export.assembly.likeness import FEWEST_ROWS, AddLikeness
from demur_export.assembly.reference import IdColumns, fit_reference
from demur_export.checks.trial import Trial
from demur_export.schema import samples
from demur_export.schema.inputs import channels, unnamed
from demur_export.schema.training_data import TrainingData

_FEATURE_ROWS = 4000
_LEAST_UNIT = 0.005  # of a cosine, far above its rounding

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FittedNovelty:
    """All that a bundle needs for the novelty signal."""

    arrays: dict[str, Array]  # the contents of its novelty file
    graphs: list[bytes]  # the members, with an output for likeness where they are deep
    likeness: Likeness | None
    distances: Floats  # of a sample of the rows, from fits that left them out


def fit_novelty(
    kind: InputKind, data: TrainingData, trial: Trial, add_likeness: AddLikeness
) -> FittedNovelty:
    """Fits the usual inputs, and then the usual features inside any deep members."""
    schema, rows, graphs = kind.schema, data.rows, trial.conversion.graphs
    sample = shuffled(len(rows), _FEATURE_ROWS)
    batches = (data.batch.take(sample[part].tolist()) for part in samples.batch_slices(len(sample)))
    of_kind = kind.fit_own_novelty(batches)
    if of_kind:
        arrays, distances = of_kind.arrays, of_kind.novelties
    else:
        reference, distances = _fit_row_reference(schema, rows)
        learnt = learnt_values(graphs, schema, rows)
        looks, distances = close_looks.fit(schema, rows, reference, distances, learnt)
        arrays = reference.arrays() | looks_as_arrays(looks)

    sample = sample[: len(distances)]
    extended = None
    if len(sample) >= FEWEST_ROWS:
        extended = add_likeness(graphs, kind, data.batch, sample, trial.tried[-1].batch)
    likeness = None
    if extended:
        # A kind's own measure has this scale. Other rows keep that of their own distance.
        start, reach = (0.0, 1.0) if of_kind else usual_and_unit(distances, LEAST_REACH)
        usual, unit = usual_and_unit(extended.distances, _LEAST_UNIT)
        gain = float(reach / unit)
        likeness = Likeness(members=extended.deep, offset=float(start - gain * usual), gain=gain)
        own = kind.own_novelty(arrays)
        combine = own.with_members if own else np.maximum
        of_members = likeness.least_novelty(extended.distances)
        distances = combine(distances[: len(of_members)], of_members)
        graphs = extended.graphs
    elif of_kind:
        log.warning(
            "%s To check their content too, it needs %d %ss, and members with two hidden layers.",
            of_kind.blind_spot,
            FEWEST_ROWS,
            kind.noun,
        )

    if of_kind:
        share = Novelty.shares_under_promise["human-review"]
        arrays["line"] = np.array(rounded_quantile(distances, share))
    return FittedNovelty(arrays=arrays, graphs=graphs, likeness=likeness, distances=distances)


def _fit_row_reference(schema: Schema, rows: Floats) -> tuple[Reference, Floats]:
    # Flags of gaps count too: a row that is all gaps would otherwise look like the most usual.
    gap_channels = schema.width + np.arange(len(schema.imputation))
    all_channels = np.append(channels(schema), gap_channels)
    return fit_reference(schema.filled(rows), _id_columns(schema), all_channels)


def _id_columns(schema: Schema) -> list[IdColumns]:
    """Groups the columns of ids: a text's tokens together, and each category alone."""
    ids = []
    for span in schema.whole_numbers:
        if not span.is_id:
            continue
        item, _ = schema.input_at(span.start)
        # A text is full of rare tokens. One rare ward or sector is another matter.
        are_tokens = unnamed(schema, span.start) and span.stop - span.start == item.size > 1
        columns = range(span.start, span.stop)
        groups = [columns] if are_tokens else [range(column, column + 1) for column in columns]
        unknown = span.high if schema.column_name(span.start) in schema.categories else None
        ids += [
            IdColumns(
                columns=group,
                low=span.low,
                high=span.high,
                is_category=not are_tokens,
                unknown=unknown,
            )
            for group in groups
        ]
    return ids
