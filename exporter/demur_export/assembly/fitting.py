"""What the exporter learns from --data: the novelty reference, noise and provisional thresholds."""

import logging
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.manifest import Likeness, Thresholds
from demur.bundle.schema import Schema
from demur.errors import ExportError
from demur.inputs import input_of
from demur.inputs.picture import PictureInput
from demur.pipeline.predictor import Predictor
from demur.pipeline.thresholds import fitted, quantile
from demur.signals.appearance import Appearance
from demur.signals.close_looks import Look, as_arrays
from demur.signals.novelty import Novelty
from demur.signals.reference import Reference
from demur_export.assembly import appearance, close_looks, novelty
from demur_export.assembly.folds import LEAST_REACH, shuffled, usual_and_unit
from demur_export.assembly.likeness import FEWEST_ROWS, add_likeness
from demur_export.checks.learnt import learnt_values
from demur_export.schema import samples
from demur_export.schema.channels import channels, unnamed

_MAX_ROWS = 20_000  # enough for a quantile
_MAX_VALUES = 2**26
_FEATURE_ROWS = 4000
_LEAST_UNIT = 0.005  # of a cosine, far above its rounding

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Familiar:
    """All that novelty needs."""

    arrays: dict[str, Array]
    graphs: list[bytes]
    likeness: Likeness | None
    distances: Floats  # of some rows, from fits that left them out


def fit_familiar(schema: Schema, rows: Floats, graphs: list[bytes]) -> Familiar:
    kind, some = input_of(schema), shuffled(len(rows), _FEATURE_ROWS)
    reference: Reference | Appearance
    looks: list[Look] = []
    if isinstance(kind, PictureInput):
        pictures = (kind.brightnesses(rows[some[it]]) for it in samples.parts(len(some)))
        reference, distances = appearance.fit(pictures)
    else:
        reference, distances = fit_novelty(schema, rows)
        learnt = learnt_values(graphs, schema, rows)
        looks, distances = close_looks.fit(schema, rows, reference, distances, learnt)
    some = some[: len(distances)]
    likened = add_likeness(graphs, kind, rows, some) if len(some) >= FEWEST_ROWS else None
    if not likened:
        if schema.image:
            log.warning(
                "Novelty will check only the pictures' statistics. To check their content too, it "
                "needs %d pictures, and members with two hidden layers.",
                FEWEST_ROWS,
            )
        return _familiar(reference, looks, graphs, None, distances)
    # A picture's findings each have this scale. Other rows keep that of their own distance.
    start, reach = (0.0, 1.0) if schema.image else usual_and_unit(distances, LEAST_REACH)
    usual, unit = usual_and_unit(likened.distances, _LEAST_UNIT)
    gain = float(reach / unit)
    likeness = Likeness(members=likened.deep, offset=float(start - gain * usual), gain=gain)
    both = np.maximum(distances[: len(some)], likeness.least_novelty(likened.distances))
    return _familiar(reference, looks, likened.graphs, likeness, both)


def _familiar(
    reference: Reference | Appearance,
    looks: list[Look],
    graphs: list[bytes],
    likeness: Likeness | None,
    found: Floats,
) -> Familiar:
    arrays = reference.arrays() | as_arrays(looks)
    if isinstance(reference, Appearance):
        arrays["line"] = np.array(quantile(found, Novelty.shares_under_promise["human-review"]))
    return Familiar(arrays, graphs, likeness, found)


def fit_novelty(schema: Schema, rows: Floats) -> tuple[Reference, Floats]:
    ids = []
    for span in (span for span in schema.whole_numbers if span.is_id):
        item, _ = schema.input_at(span.start)
        # A text is full of rare tokens. One rare ward or sector is another matter.
        tokens = unnamed(schema, span.start) and span.stop - span.start == item.size > 1
        columns = range(span.start, span.stop)
        groups = [columns] if tokens else [range(column, column + 1) for column in columns]
        unknown = span.high if schema.column_name(span.start) in schema.categories else None
        ids += [novelty.IdColumns(own, span.low, span.high, not tokens, unknown) for own in groups]
    # Flags of gaps count too: a row that is all gaps would otherwise look like the most usual.
    alike = np.append(channels(schema), schema.width + np.arange(len(schema.imputation)))
    return novelty.fit(schema.filled(rows), ids, alike)


def some_rows(rows: Floats) -> Ints:
    count = min(_MAX_ROWS, max(200, _MAX_VALUES // rows.shape[1]))
    return np.sort(shuffled(len(rows), count))


def estimate_noise(means: Floats, targets: Floats) -> tuple[float, ...]:
    """`means` is (members, rows, targets). Rows with no target or no answer are left out."""
    mean = means.mean(axis=0)
    excess = (targets - mean) ** 2 - means.var(axis=0)
    known = np.isfinite(excess)
    if not known.any(axis=0).all():
        raise ExportError("The target has no values. Give labelled rows, or --noise-variance.")
    return tuple(np.maximum(excess.mean(axis=0, where=known), 0).tolist())


def provisional_gate(predictor: Predictor, rows: Floats, distances: Floats) -> Thresholds:
    found = predictor.assess(rows)
    valid = found.estimate.valid
    if valid.mean() < 0.5:
        raise ExportError(
            f"The members give invalid outputs for {1 - valid.mean():.0%} of the data. "
            "Check --head, and that the data is scaled as it was in training."
        )
    signals = {name: values[valid] for name, values in found.signals.items()}
    # The reference flatters its own rows, so novelty's are those of fits that left them out.
    return fitted(signals | {"novelty": distances[:, None]}, predictor.task.targets)
