"""Calibrates a compressed version on what it will serve: some rows' answers are its student's.

The thresholds are first fitted to the members alone, so that they are those of a version with no
student. The student then gets its window, and all that is promised is proved again with it.
"""

import contextlib
import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from demur.arrays import Array, Floats
from demur.calibration import gating, windows
from demur.calibration.fitting import FittedGate, Fitter
from demur.calibration.sample import Sample
from demur.core.records import Student, Thresholds, Window
from demur.core.replies import TRADE
from demur.errors import UnprovenError
from demur.files.labelled import Labelled
from demur.holdout import in_blocks
from demur.pipeline.agreement import BothAnswers, Comparison
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Predictor
from demur.pipeline.routing import Router

_DOUBLINGS = 8  # of the window about the rule's lines
_MOSTLY = 0.75  # of the student's rows, which it must keep if a window is widened for the gate
_MORE_ROWS = "More calibration rows may mend that."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudentAnswers:
    """What a student says of all the calibration rows, and of spoilt copies of some."""

    settings: Student
    outputs: Array
    scores: Floats  # conformal ones
    spoilt: BothAnswers

    @classmethod
    def of(cls, predictor: Predictor, data: Labelled, outputs: Array, scores: Floats) -> Self:
        assert predictor.manifest.student
        spoilt = windows.spoilt_rows(predictor, data.inputs(predictor.input))
        return cls(predictor.manifest.student, outputs, scores, BothAnswers.of(predictor, spoilt))

    def serve(self, members: Fitter, sample: Sample, gate: FittedGate) -> tuple[Fitter, FittedGate]:
        """Returns a fitter of the answers that will be served, and the gate as it is proved there.

        `members` and `gate` were fitted to this sample with the members alone, and stand as they
        are where the student would cost the promise or gain no time.
        """
        try:
            return self._with_student(members, sample, gate)
        except UnprovenError as refusal:
            log.warning("The members answer all the rows of %s. %s", sample.name, refusal.why)
            return members, gate

    def _with_student(
        self, members: Fitter, sample: Sample, gate: FittedGate
    ) -> tuple[Fitter, FittedGate]:
        window = windows.fit_window(
            self._compared(members, sample, gate),
            self.spoilt.compared(_gated(members, gate)),
            self.settings.agreement,
        )
        self._require_gain(window)
        if members.request.max_error:
            window = self._sparing_the_gate(members, sample, gate, window)
        for _ in range(_DOUBLINGS):
            narrowed = gate
            if members.request.max_error:
                narrowed = gate._replace(thresholds=self._narrowed(members, sample, gate, window))
            served = self._served(members, sample, narrowed, window)
            window = windows.measured(window, self._compared(members, sample, narrowed))
            # The rule's own claims, such as a sensitivity, hold if these answers give it too.
            if served.with_rule_fitted(sample) is served:
                self._require_gain(window)
                served_gate = served.checked_again(sample, narrowed._replace(window=window))
                _note_narrowing(members, served, sample, gate, served_gate)
                return served, served_gate
            window = window.model_copy(update={"rule": 2 * window.rule})
        raise UnprovenError("The student's answers would move the rule's cuts", _MORE_ROWS)

    def _sparing_the_gate(
        self, members: Fitter, sample: Sample, gate: FittedGate, window: Window
    ) -> Window:
        """Widens a window if that saves the gate from being narrowed for a row or two."""
        wider = windows.with_the_same_trades(window, self._compared(members, sample, gate))
        if wider.answered == window.answered or wider.answered < _MOSTLY * window.answered:
            return window
        if self.settings.speed_up(wider) <= 1:
            return window
        for candidate in (window, wider):
            with contextlib.suppress(UnprovenError):
                if self._narrowed(members, sample, gate, candidate) == gate.thresholds:
                    return candidate
        return window

    def _require_gain(self, window: Window) -> None:
        if self.settings.speed_up(window) <= 1:
            raise UnprovenError(
                f"Under this gate the student could answer only {window.answered:.0%} of them",
                "That would save no time.",
            )

    def _compared(self, members: Fitter, sample: Sample, gate: FittedGate) -> Comparison:
        predictor = _gated(members, gate)
        places = sample.places[:: len(sample.places) // windows.MOST_ROWS + 1]
        of_members, of_student = (
            in_blocks.assess(predictor, sample.everything, outputs, places)
            for outputs in (members.outputs, self.outputs)
        )
        return Comparison(predictor, members=of_members, student=of_student)

    def _served(self, members: Fitter, sample: Sample, gate: FittedGate, window: Window) -> Fitter:
        """Puts the student's outputs in place of the members', for the rows that it keeps."""
        predictor = _gated(members, gate)
        student = in_blocks.assess(predictor, sample.everything, self.outputs, sample.places)
        router = Router(predictor.gate, predictor.rule, gate.promise, [window])
        kept = sample.places[router.keeps(student.matrix, student.estimate, student.gate_result)]
        outputs, scores = members.outputs.copy(), members.scores.copy()
        outputs[:, kept], scores[kept] = self.outputs[:, kept], self.scores[kept]
        return replace(members, outputs=outputs, scores=scores)

    def _narrowed(
        self, members: Fitter, sample: Sample, gate: FittedGate, window: Window
    ) -> Thresholds:
        """Certifies the limit on risk again. Each candidate has the window about itself."""
        predictor, truth = members.draft.predictor, sample.data.truth
        rule, own = predictor.rule, members.assess(sample)
        student = replace(members, outputs=self.outputs).assess(sample)
        members_wrong, student_wrong = (rule.errors(one.estimate, truth) for one in (own, student))
        assert members_wrong is not None and student_wrong is not None

        def outcomes(thresholds: Thresholds) -> gating.Outcomes:
            candidate = Gate(thresholds, predictor.signals, rule.head.targets)
            of_members, of_student = (
                candidate.decide(one.matrix, holds=one.gate_result.holds) for one in (own, student)
            )
            router = Router(candidate, rule, gate.promise, [window])
            kept = router.keeps(student.matrix, student.estimate, of_student)
            return gating.Outcomes(
                traded=np.where(kept, of_student.decisions, of_members.decisions) == TRADE,
                wrong=np.where(kept, student_wrong, members_wrong),
            )

        narrowed = gating.narrowed_gate(
            predictor, own, sample, members.request, gate.thresholds, outcomes
        )
        if narrowed is None:
            raise UnprovenError(
                "The promise can't be certified on the student's answers", _MORE_ROWS
            )
        return narrowed


def _note_narrowing(
    members: Fitter, served: Fitter, sample: Sample, gate: FittedGate, narrowed: FittedGate
) -> None:
    if narrowed.thresholds == gate.thresholds:
        return
    with_student, alone = (
        replace(fitter, draft=fitter.draft.changed(gate=fitted.thresholds)).assess(sample)
        for fitter, fitted in ((served, narrowed), (members, gate))
    )
    log.info(
        "With the student's answers, the promise needs a narrower gate for %s: %.1f%% of the rows "
        "trade, where %.1f%% would with the members alone.",
        sample.name,
        100 * with_student.shares["trade"],
        100 * alone.shares["trade"],
    )


def _gated(fitter: Fitter, gate: FittedGate) -> Predictor:
    return fitter.draft.changed(gate=gate.thresholds, promise=gate.promise).predictor
