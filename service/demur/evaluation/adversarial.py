"""FGSM: moves each value a little, in the direction that raises the ensemble's loss.

The gradient's sign comes from central differences through the served graphs. So it needs no torch,
and works for members from any framework, at two runs for each value of a row.
"""

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.bundle.words import Words
from demur.errors import DataError
from demur.evaluation.wording import NAMES, shown
from demur.files.labelled import Labelled
from demur.heads.task import Batch
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts
from demur.pipeline.predictor import Predictor

_STEP = 1e-3  # of a value's range: well above float32's rounding, and well below any bend
_IMAGE_VALUES = 256
_BUDGET_VALUES = 2**31  # sent through the members, in all
_BLOCK_VALUES = 2**22
_MIN_ROWS = 20
_MUCH_WORSE = 1.5


def value_ranges(rows: Floats, schema: Schema) -> Floats:
    """The unit of EPS for each column: its range, or for an image that of all its pixels."""
    ranges: Floats = np.nan_to_num(np.fmax.reduce(rows) - np.fmin.reduce(rows))
    for span in schema.spans:
        if span.stop - span.start > _IMAGE_VALUES and not schema.features:
            ranges[span] = np.ptp(rows[:, span])
    for ids in schema.whole_numbers:
        ranges[ids.start : ids.stop] = 0
    return ranges


def attack(predictor: Predictor, data: Labelled, epsilon: float) -> Labelled:
    """The attacked rows: all of them, or a seeded sample where they are wide."""
    schema = predictor.manifest.input_schema
    ranges = value_ranges(data.rows, schema)
    movable = np.flatnonzero(ranges)
    affordable = _BUDGET_VALUES // (2 * max(len(movable), 1) * schema.width)
    if not len(movable) or affordable < _MIN_ROWS:
        raise DataError(
            f"--adversarial needs from 1 to about 7,000 varying numbers in a row, and there are "
            f"{len(movable):,}. Attack the rows in your own framework, and pass them as --shifted."
        )
    data = data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:affordable]))
    signs = np.zeros_like(data.rows)
    block = max(1, _BLOCK_VALUES // schema.width)
    for start in range(0, len(data), block):
        part = slice(start, start + block)
        for column in movable:
            step = np.zeros(schema.width)
            step[column] = _STEP * ranges[column]
            up, down = (
                _loss(predictor, data.rows[part] + it, data.truth[part]) for it in (step, -step)
            )
            signs[part, column] = np.sign(np.nan_to_num(up - down))
    return Labelled(
        data.name, data.rows + epsilon * ranges * signs, data.truth, context=data.context
    )


@np.errstate(all="ignore")
def _loss(predictor: Predictor, rows: Floats, truth: Array) -> Floats:
    estimate = predictor.task.estimate(predictor.heads(predictor.outputs(rows)), Batch(rows))
    return scoring_of(predictor.task).loss(estimate, truth)


def lets_through(attacked: Facts, usual: Facts, words: Words) -> str | None:
    """A warning, from the figures of both sets' trades."""
    name = "error" if "error" in usual else "rmse"
    if not attacked["rows"]:
        return None
    least = np.array(attacked["intervals"][name][0], float)
    if not (least > _MUCH_WORSE * np.array(usual[name] or 0, float)).any():
        return None
    return (
        f"The gate doesn't stop this attack: {attacked['share']:.0%} of the attacked rows are "
        f"{words.traded}, and their {NAMES.get(name, name)} is {shown(name, attacked[name])}, "
        f"against {shown(name, usual[name])} as usual."
    )
