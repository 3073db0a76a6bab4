"""FGSM: moves each value a little, in the direction that raises the ensemble's loss.

The gradient's sign comes from central differences through the served graphs. So it needs no torch,
and works for members from any framework, at two runs for each value of a row.
"""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.words import Words
from demur.errors import DataError
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import DecisionFigures
from demur.evaluation.diversity import Scores
from demur.evaluation.formatting import (
    JsonObject,
    figure_cell,
    format_value,
    format_with_interval,
    title_of,
)
from demur.evaluation.shifted_rows import Separation, measure_separation
from demur.evaluation.summary import summarise
from demur.files.labelled import Labelled
from demur.pipeline.predictor import Predictor

_STEP = 1e-3  # of a value's range: well above float32's rounding, and well below any bend
_IMAGE_VALUES = 256  # an unnamed input with more is taken for an image
_BUDGET_VALUES = 2**31  # sent through the members, in all
_BLOCK_VALUES = 2**22
_FEWEST_ROWS = 20
_MUCH_WORSE = 1.5  # times the usual error among trades
_ATTACK_ELSEWHERE = "Attack the rows in your own framework, and pass them as `shifted=`."


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    """How the model and its gate fared on the attacked rows."""

    epsilon: float  # how far each value was moved, as a share of its range
    separation: Separation
    ensemble: Scores
    trades: DecisionFigures  # the attacked rows that the gate let through

    def as_json(self) -> JsonObject:
        return {
            **self.separation.as_json(),
            "epsilon": self.epsilon,
            "ensemble": self.ensemble,
            "traded": self.trades.as_json(),
        }

    def text(self, words: Words) -> str:
        score, value = next(iter(self.ensemble.items()))  # a head lists its main score first
        measure = self.trades.error_measure
        return (
            f"Attacked by FGSM, with each value moved by {self.epsilon:g} of its range: "
            f"{title_of(score)} {format_value(score, value)}, and {title_of(measure)} "
            f"{format_with_interval(measure, *self.trades.errors)} among {words.trades}."
        )

    def warnings(self, usual_trades: DecisionFigures, words: Words) -> list[str]:
        """Warns if the attacked rows that pass the gate surely err much more than usual."""
        if not self.trades.rows:
            return []
        least_errors = np.array([figure.low for figure in self.trades.errors], float)
        usual_errors = np.array([figure.value or 0 for figure in usual_trades.errors], float)
        if not (least_errors > _MUCH_WORSE * usual_errors).any():
            return []
        measure = self.trades.error_measure
        return [
            f"The gate doesn't stop this attack: {self.trades.share.value:.0%} of the attacked "
            f"rows are {words.traded}, and their {title_of(measure)} is "
            f"{figure_cell(measure, *self.trades.errors)}, against "
            f"{figure_cell(measure, *usual_trades.errors)} as usual."
        ]


def measure_attack(usual: AssessedRows, epsilon: float) -> AttackResult:
    """Attacks the rows, and compares what the model then says with what it said before."""
    predictor = usual.predictor
    attacked = attack(predictor, usual.data, epsilon)
    summary = summarise(predictor, attacked)
    return AttackResult(
        epsilon=epsilon,
        separation=measure_separation(usual, predictor.assess(attacked.batch(predictor.input))),
        ensemble=summary.ensemble,
        trades=summary.all_rows.trades,
    )


def value_ranges(rows: Floats, schema: Schema) -> Floats:
    """Gives the unit of epsilon for each column: its range, or in an image that of all pixels."""
    ranges: Floats = np.nan_to_num(np.fmax.reduce(rows) - np.fmin.reduce(rows))
    for span in schema.spans:
        if span.stop - span.start > _IMAGE_VALUES and not schema.features:
            ranges[span] = np.ptp(rows[:, span])
    for ids in schema.whole_numbers:
        ranges[ids.start : ids.stop] = 0
    return ranges


def attack(predictor: Predictor, data: Labelled, epsilon: float) -> Labelled:
    """Returns the attacked rows: all of them, or a seeded sample where they are wide."""
    if data.whole:  # then its flat rows are only summaries
        raise DataError(f"`adversarial=` needs rows of one size. {_ATTACK_ELSEWHERE}")
    schema = predictor.manifest.input_schema
    ranges = value_ranges(data.rows, schema)
    movable = np.flatnonzero(ranges)
    affordable_rows = _BUDGET_VALUES // (2 * max(len(movable), 1) * schema.width)
    if not len(movable) or affordable_rows < _FEWEST_ROWS:
        raise DataError(
            "`adversarial=` needs from 1 to about 7,000 varying numbers in a row, and there are "
            f"{len(movable):,}. {_ATTACK_ELSEWHERE}"
        )
    data = data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:affordable_rows]))

    signs = np.zeros_like(data.rows)
    block_rows = max(1, _BLOCK_VALUES // schema.width)
    for start in range(0, len(data), block_rows):
        block = slice(start, start + block_rows)
        for column in movable:
            step = np.zeros(schema.width)
            step[column] = _STEP * ranges[column]
            loss_above = _loss(predictor, data.rows[block] + step, data.truth[block])
            loss_below = _loss(predictor, data.rows[block] - step, data.truth[block])
            signs[block, column] = np.sign(np.nan_to_num(loss_above - loss_below))
    moved = data.rows + epsilon * ranges * signs
    return Labelled(name=data.name, rows=moved, truth=data.truth, context=data.context)


@np.errstate(all="ignore")
def _loss(predictor: Predictor, rows: Floats, truth: Array) -> Floats:
    batch = predictor.input.from_flat(rows)
    outputs = predictor.heads(predictor.outputs(batch))
    estimate = predictor.task.estimate(outputs, predictor.row_facts(batch))
    return predictor.scoring.loss(estimate, truth)
