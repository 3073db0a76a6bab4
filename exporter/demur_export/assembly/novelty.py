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
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty
from demur.signals.novelty import FAR, NoveltyBeside, Reference, looks_as_arrays
from demur_export.assembly import close_looks
from demur_export.assembly.close_looks import TensorsOf, learnt_values
from demur_export.assembly.likeness import FEWEST_ROWS, AddLikeness
from demur_export.assembly.reference import IdColumns, fit_reference
from demur_export.checks.trial import Trial
from demur_export.checks.values_beside import beside_first_row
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
    graphs = trial.conversion.graphs
    sample = shuffled(len(data.rows), _FEATURE_ROWS)
    of_kind = _fit_beside(kind, data, graphs) if len(kind.parts) > 1 else _fit_own(kind, data)
    if of_kind:
        arrays, distances = of_kind.arrays, of_kind.novelties
    else:
        arrays, distances = _fit_rows(kind.schema, data.rows, graphs, kind.tensors_of_flat)

    own = kind.own_novelty(arrays)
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
        of_members = likeness.least_novelty(extended.distances)
        both = distances[: len(of_members)], of_members
        distances = np.maximum(*(own.with_members(*both) if own else both))
        graphs = extended.graphs
    elif of_kind:
        log.warning(
            "%s To check their content too, it needs %d %ss, and members with two hidden layers.",
            of_kind.blind_spot,
            FEWEST_ROWS,
            kind.parts[-1].noun,
        )

    if of_kind:
        share = own.within_line if own else InputNovelty.within_line
        arrays["line"] = np.array(rounded_quantile(distances, share))
    if ceiling := FAR * rounded_quantile(distances, InputNovelty.within_line):
        arrays["ceiling"] = np.array(ceiling)
    return FittedNovelty(arrays=arrays, graphs=graphs, likeness=likeness, distances=distances)


def _fit_own(kind: InputKind, data: TrainingData) -> FittedInputNovelty | None:
    sample = shuffled(len(data.rows), _FEATURE_ROWS)
    batches = (data.batch.take(sample[part].tolist()) for part in samples.batch_slices(len(sample)))
    return kind.fit_own_novelty(batches)


def _fit_beside(kind: InputKind, data: TrainingData, graphs: list[bytes]) -> FittedInputNovelty:
    """Fits each part alone, and puts the values' distance on the scale of the other's novelty."""
    table, main = kind.parts
    values, main_data = data.of_parts(kind)
    of_main = _fit_own(main, main_data)
    assert of_main

    def tensors_of(rows: Floats) -> list[Array]:
        return kind.tensors(beside_first_row(kind, data.batch, rows))

    arrays, distances = _fit_rows(table.schema, values.rows, graphs, tensors_of)
    usual, unit = usual_and_unit(distances, LEAST_REACH)
    arrays |= {"offset": np.asarray(-usual / unit), "gain": np.asarray(1 / unit)}
    count = min(len(distances), len(of_main.novelties))  # of one sample, in one order
    return of_main._replace(
        arrays=of_main.arrays | {NoveltyBeside.PREFIX + name: arrays[name] for name in arrays},
        novelties=np.maximum(of_main.novelties[:count], (distances[:count] - usual) / unit),
    )


def _fit_rows(
    schema: Schema, rows: Floats, graphs: list[bytes], tensors_of: TensorsOf
) -> tuple[dict[str, Array], Floats]:
    """Returns the arrays for a distance between flat rows, and that of a sample of the rows."""
    reference, distances = _fit_row_reference(schema, rows)
    learnt = learnt_values(graphs, schema, rows, tensors_of)
    looks, distances = close_looks.fit(schema, rows, reference, distances, learnt)
    return reference.arrays() | looks_as_arrays(looks), distances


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
