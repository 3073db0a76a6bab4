"""Compares what a compressed version's student says of some rows with what its members say."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.batch import Batch
from demur.core.records import Window
from demur.core.replies import REDUCE, REVIEW
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.routing import Router


@dataclass(frozen=True)
class BothAnswers:
    """Some rows, with the raw outputs that the members and the student give for them."""

    batch: Batch
    of_members: Array
    of_student: Array

    @classmethod
    def of(cls, predictor: Predictor, batch: Batch) -> Self:
        return cls(batch, predictor.outputs(batch), predictor.student_outputs(batch))

    def compared(self, predictor: Predictor) -> "Comparison":
        """Judges both by this predictor's gate and rule."""
        members = predictor.judge(self.batch, self.of_members)
        student = predictor.judge(self.batch, self.of_student, members.estimate)
        return Comparison(predictor, members=members, student=student)


@dataclass(frozen=True)
class Comparison:
    """What the members alone, and the student alone, would decide for the same rows."""

    predictor: Predictor
    members: Assessment
    student: Assessment

    @np.errstate(all="ignore")
    def differ(self) -> Bools:
        """Marks the rows that get another decision, or that are acted on with another answer."""
        rule, decisions = self.predictor.rule, self.members.gate_result.decisions
        own, others = self.members.estimate, self.student.estimate
        sides = [rule.answers(estimate.mean, estimate.subgroups) for estimate in (own, others)]
        if sides[0].dtype.kind == "f":  # numbers always differ a little, but may be past a line
            margins = rule.margins(own), rule.margins(others)
            sides = [np.zeros_like(decisions) if past is None else past > 0 for past in margins]
        other_side = (sides[0] != sides[1]).reshape(len(decisions), -1).any(axis=1)
        other_decision = decisions != self.student.gate_result.decisions
        return np.asarray(other_decision | (other_side & (decisions <= REDUCE)))

    def vouches_alone(self) -> Bools:
        """Marks the rows that the members hold back, and that the student would act on."""
        are_held = self.members.gate_result.decisions >= REVIEW
        return np.asarray(are_held & (self.student.gate_result.decisions <= REDUCE))

    @np.errstate(all="ignore")
    def distance(self, rows: Bools) -> float:
        """Gives how far the student's means for these rows lie from the members'.

        That is a root mean square, in the members' standard deviations, for the worst target.
        """
        own, others = self.members.estimate, self.student.estimate
        squares = np.square(own.mean - others.mean)[rows]
        if own.total.ndim < squares.ndim:  # a variance that is summed over the classes
            squares = squares.sum(axis=1)
        ratios = np.nan_to_num(squares / own.total[rows], posinf=0)
        return float(np.sqrt(ratios.mean(axis=0).max())) if rows.any() else 0.0

    def router(self, window: Window | None) -> Router:
        predictor = self.predictor
        return Router(predictor.gate, predictor.rule, predictor.manifest.promise, [window])

    def clearances(self, window: Window) -> Floats:
        student = self.student
        return self.router(window).clearances(student.matrix, student.estimate, student.gate_result)
