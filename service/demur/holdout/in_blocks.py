"""Runs a model on many rows a block at a time, since its working arrays far outgrow the rows."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Ints
from demur.core.batch import Batch
from demur.core.maths.blocks import blocks
from demur.files.labelled import Labelled
from demur.heads.estimate import Estimate
from demur.pipeline.gate import GateResult
from demur.pipeline.predictor import Assessment, Predictor


def values_each(data: Labelled, outputs: Array) -> int:
    """Counts the numbers in a row, and in the members' outputs for it."""
    return int(data.rows.shape[1] + outputs[:, 0].size)


def outputs_of(predictor: Predictor, data: Labelled) -> Array:
    """Gives the members' raw outputs, as (members, rows, values)."""
    return _outputs_by(predictor.outputs, predictor, data)


def student_outputs_of(predictor: Predictor, data: Labelled) -> Array:
    """Gives those of a compressed version's student."""
    return _outputs_by(predictor.student_outputs, predictor, data)


def _outputs_by(run: Callable[[Batch], Array], predictor: Predictor, data: Labelled) -> Array:
    gathered = _WholeArrays(len(data))
    for block in blocks(*data.rows.shape):
        outputs = gathered.put("outputs", block, run(data.inputs(predictor.input, block)), axis=1)
    return outputs


class ServedOutputs(NamedTuple):
    """For each row, the raw outputs of whoever answers it."""

    outputs: Array
    by_student: Bools


def as_served(predictor: Predictor, data: Labelled, of_members: Array) -> ServedOutputs:
    """Puts a student's outputs in place of the members', in the rows that it answers."""
    by_student = np.zeros(len(data), bool)
    if predictor.router is None:
        return ServedOutputs(of_members, by_student)
    outputs = of_members.copy()
    for block in blocks(len(data), values_each(data, outputs)):
        batch = data.take(block).batch(predictor.input)
        of_student = predictor.student_outputs(batch)
        kept = by_student[block] = predictor.student_keeps(predictor.judge(batch, of_student))
        outputs[:, block][:, kept] = of_student[:, kept]
    return ServedOutputs(outputs, by_student)


def assess(
    predictor: Predictor,
    data: Labelled,
    outputs: Array,
    places: Ints | None = None,
    *,
    by_member: bool = False,
) -> Assessment:
    """Judges all the rows, or those at `places`, from the members' outputs for all.

    What each member said is most of an estimate's size, so it is left empty unless `by_member`.
    With `places`, the features are left out too, as they would be a copy.
    """
    count = len(data) if places is None else len(places)
    gathered = _WholeArrays(count)
    for block in blocks(count, values_each(data, outputs)):
        chosen = block if places is None else places[block]
        judged = predictor.judge(data.take(chosen).batch(predictor.input), outputs[:, chosen])
        estimate = gathered.estimate(block, judged.estimate, by_member)
        matrix = gathered.put("matrix", block, judged.matrix)
        gate_result = gathered.gate_result(block, judged.gate_result, estimate)
    signals = {name: matrix[:, span] for name, span in predictor.gate.spans.items()}
    batch = data.inputs(predictor.input) if places is None else Batch({}, row_count=count)
    return Assessment(batch, estimate, signals=signals, matrix=matrix, gate_result=gate_result)


class _WholeArrays:
    """Arrays for all the rows. Each method fills in a block, and returns the whole."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._arrays: dict[str, Array] = {}

    def put(self, name: str, block: slice, values: Array, axis: int = 0) -> Array:
        if name not in self._arrays:
            shape = (*values.shape[:axis], self._rows, *values.shape[axis + 1 :])
            self._arrays[name] = np.empty(shape, values.dtype)
        whole = self._arrays[name]
        whole.swapaxes(0, axis)[block] = values.swapaxes(0, axis)
        return whole

    def estimate(self, block: slice, part: Estimate, by_member: bool) -> Estimate:
        wholes: dict[str, Any] = {}
        for field in fields(part):
            values = getattr(part, field.name)
            if not isinstance(values, np.ndarray):
                continue
            if field.name in part.fields_by_member:
                kept = values if by_member or part.needs_members else values[:0]
                wholes[field.name] = self.put(field.name, block, kept, axis=1)
            else:
                wholes[field.name] = self.put(field.name, block, values)
        amounts = {
            key: self.put(f"amount {key}", block, values) for key, values in part.amounts.items()
        }
        return replace(part, amounts=amounts, **wholes)

    def gate_result(self, block: slice, part: GateResult, estimate: Estimate) -> GateResult:
        holds = [
            hold._replace(
                rows=self.put(f"{hold.code} rows", block, hold.rows),
                values=self.put(f"{hold.code} values", block, hold.values),
                thresholds=self.put(f"{hold.code} thresholds", block, hold.thresholds),
            )
            for hold in part.holds
        ]
        levels = self.put("levels", block, part.levels)
        decisions = self.put("decisions", block, part.decisions)
        return GateResult(
            levels=levels, decisions=decisions, subgroups=estimate.subgroups, holds=holds
        )
