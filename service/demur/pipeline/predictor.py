"""The one path from a batch to its answers: the members, the estimate, the signals and the gate."""

import copy
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.bundle.store import Bundle
from demur.core.answers import Answers, with_bad_rows
from demur.core.batch import Batch
from demur.core.replies import ANSWERED_BY, DECISIONS, MEMBERS, REDUCE, STUDENT
from demur.core.results import Results
from demur.core.subgroups import NONE, Subgroups
from demur.engine.engine import Engine
from demur.heads.estimate import TINY, Estimate, RowFacts
from demur.heads.fields import shown
from demur.heads.scoring import Scoring
from demur.inputs import input_of
from demur.pipeline.gate import Gate, GateResult
from demur.pipeline.routing import Router
from demur.rules.rule import Rule
from demur.rules.task import Task
from demur.signals import names_for, signals_of
from demur.signals.signal import LoneRow

# (rows, the gate's columns). The quick path gives plain lists.
SignalRows: TypeAlias = Floats | Sequence[Sequence[float]]

_QUICK_VALUES = 256  # in all the members' outputs; past that numpy is quicker
_ANSWERERS = np.array([MEMBERS, STUDENT], object)


@dataclass(slots=True)
class Assessment:
    """What the members, the signals and the gate say about a batch, as arrays."""

    batch: Batch
    estimate: Estimate
    signals: dict[str, Floats]  # each is (rows, targets) or (rows, 1)
    matrix: Floats  # the same, side by side, in the gate's columns
    gate_result: GateResult
    by_student: Bools | None = None  # which rows a compressed version's student answered

    @property
    def student_rows(self) -> Bools:
        """Marks the rows that a student answered, which are none in a version that has none."""
        return np.zeros(len(self.matrix), bool) if self.by_student is None else self.by_student

    @property
    def shares(self) -> dict[str, float]:
        """The share of the rows that each decision got."""
        counts = np.bincount(self.gate_result.decisions, minlength=len(DECISIONS))
        return dict(zip(DECISIONS, (counts / counts.sum()).tolist(), strict=True))


class AnsweredBatch(msgspec.Struct, gc=False):
    """A batch's answers before any stop, with what the metrics and a shadow need to know."""

    batch: Batch
    answers: Answers
    signals: SignalRows
    decisions: bytes  # for each row, an index into DECISIONS
    reason_codes: Sequence[str]  # of all the rows together
    furthest: dict[int, int]  # by member, its valid rows on which it is furthest from the mean
    epistemic_share: float  # of the variance, summed over the valid rows
    student_rows: int = 0


class Predictor:
    """Answers batches for one bundle. Threads may share it.

    A compressed version has a `student` too: an engine of one graph, which gives outputs in the
    form of all the members'. It sees every row first, and the members answer those that it may not.
    """

    def __init__(self, bundle: Bundle, engine: Engine, student: Engine | None = None) -> None:
        manifest = bundle.manifest
        self.manifest = manifest
        self.name = bundle.name
        self.version = bundle.version
        self.engine = engine
        self.student = student
        self.input = input_of(manifest.input_schema)
        self.input.load(bundle.files)
        self.input.expect_context(manifest.context_columns, manifest.amounts, manifest.time_column)
        self.task = manifest.make_task()
        self.head = self.task.head
        self.rule = self.task.rule
        self.layout = manifest.layout(bundle.name, bundle.version)
        self.signals = signals_of(bundle, self.input)
        self.subgroups = Subgroups(manifest)
        subgroup_gates = [subgroup.gate for subgroup in manifest.subgroups]
        self.gate = Gate(manifest.gate, self.signals, manifest.targets, subgroup_gates)
        # Padding changes how sums are rounded, which a student in int8 or float16 would magnify.
        self._pads_for_student = not (manifest.student and manifest.student.provider)
        self.router = None
        if student and manifest.student and any(manifest.student.windows):
            self.router = Router(self.gate, self.rule, manifest.promise, manifest.student.windows)
        parts = (self.input, self.head, self.rule)
        self._has_quick_path = self.gate.is_set and all(part.has_quick_path for part in parts)

    @property
    def scoring(self) -> Scoring:
        """What measures the quality of its estimates and answers."""
        return self.head.scoring_type(self.head, self.rule.answers)

    def with_rule(self, rule: Rule) -> Self:
        """Returns the same model under a rule that only counts errors in another way."""
        other = copy.copy(self)
        other.task = Task(self.head, rule)
        other.rule = rule
        return other

    def without_student(self) -> Self:
        """Returns the same model, in which the members answer every row."""
        other = copy.copy(self)
        other.router = None
        return other

    def predict(
        self, batch: Batch, *, detail: bool = False, with_gate_decisions: bool = False
    ) -> Answers:
        """Answers a whole request. In a forgiving batch, the bad rows abstain."""
        if batch.faults is not None:
            self.input.note_bad_values(batch)
        good = batch.good_rows()
        answers = None
        if good.row_count:
            detailed = range(good.row_count) if detail else ()
            answers = self.answer(good, detailed, with_gate_decisions).answers
        if batch.faults:
            answers = with_bad_rows(
                self.layout, answers, batch.faults, with_gate_decisions=with_gate_decisions
            )
        assert answers
        return answers

    def answer(
        self, batch: Batch, detailed: Sequence[int] = (), with_gate_decisions: bool = False
    ) -> AnsweredBatch:
        """Checks a batch's values, and answers it. `detailed` lists the rows that get detail."""
        self.input.check(batch)
        outputs = self._first_outputs(batch)
        is_lone_row = batch.row_count == 1 and not detailed
        if is_lone_row and self._has_quick_path and outputs.size <= _QUICK_VALUES:
            try:
                return self._answer_quickly(batch, outputs, with_gate_decisions)
            except (ValueError, OverflowError):
                pass
        return self._answer_all(self.conclude(batch, outputs), detailed, with_gate_decisions)

    # The steps, for a batch that has been checked

    def submit(self, batch: Batch) -> Future[Array]:
        """Starts whoever sees the rows first. The future gives what `conclude` takes."""
        if self.router and self.student:
            return self.input.submit_to(self.student, batch, may_pad=self._pads_for_student)
        return self.input.submit_to(self.engine, batch)

    def conclude(self, batch: Batch, first_outputs: Array) -> Assessment:
        """Judges the first outputs. If they are a student's, the members may have to be asked."""
        if self.router is None:
            return self.judge(batch, first_outputs)
        outputs = self._as_members(first_outputs)
        assessed = self.judge(batch, outputs)
        kept = self.student_keeps(assessed)
        if referred := (~kept).nonzero()[0].tolist():
            outputs = outputs.copy()
            outputs[:, referred] = self.outputs(
                Batch(batch.columns, batch.row_count).take(referred)
            )
            assessed = self.judge(batch, outputs, assessed.estimate)
        assessed.by_student = kept
        return assessed

    def outputs(self, batch: Batch) -> Array:
        """Runs the members, and waits for their raw outputs, as (members, rows, values)."""
        return self.input.run_on(self.engine, batch)

    def student_outputs(self, batch: Batch) -> Array:
        """Does the same with the student."""
        return self._as_members(self.run_student(batch))

    def run_student(self, batch: Batch) -> Array:
        """Gives the student's outputs as its graph does: (1, rows, values)."""
        assert self.student
        return self.input.run_on(self.student, batch, may_pad=self._pads_for_student)

    def _first_outputs(self, batch: Batch) -> Array:
        """Does what `submit` does, on this thread."""
        return self.run_student(batch) if self.router else self.outputs(batch)

    def _as_members(self, outputs: Array) -> Array:
        """Divides the student's one line of values for each row among its stand-ins for members."""
        return outputs.reshape(outputs.shape[1], self.engine.members, -1).swapaxes(0, 1)

    def student_keeps(self, of_student: Assessment) -> Bools:
        """Marks the rows for which the student's own assessment stands."""
        if self.router is None:
            return np.zeros(len(of_student.matrix), bool)
        return self.router.keeps(of_student.matrix, of_student.estimate, of_student.gate_result)

    def heads(self, outputs: Array) -> Array:
        """Leaves out the likeness that a deep member gives as its last value, for novelty."""
        return outputs[..., :-1] if self.manifest.likeness else outputs

    def assess(self, batch: Batch) -> Assessment:
        """Runs the model as it is served, and judges its outputs."""
        return self.conclude(batch, self._first_outputs(batch))

    def row_facts(self, batch: Batch) -> RowFacts:
        """Gathers what the head and the rule may know of the rows."""
        subgroups = NONE
        if self.subgroups.column:
            subgroups = self.subgroups.of(batch.contexts, batch.row_count)
        return RowFacts(
            features=partial(self.input.features, batch),
            contexts=batch.contexts,
            subgroups=subgroups,
        )

    # An invalid output is expected now and then: it becomes NaN, and then an abstention.
    @np.errstate(all="ignore")
    def judge(self, batch: Batch, outputs: Array, earlier: Estimate | None = None) -> Assessment:
        """Makes the estimate from the members' outputs, measures the signals, and decides.

        An `earlier` estimate of the same rows spares measuring their own values again.
        """
        estimate = self._estimate(batch, outputs)
        estimate.own_novelty = earlier.own_novelty if earlier else None
        signals = {name: self._measure(name, batch, estimate) for name in self.signals}
        # Each column lies in one piece, which numpy runs through several times faster.
        matrix = np.concatenate([values.T for values in signals.values()]).T
        holds = [*self.input.holds(batch), *self.task.holds(estimate)]
        gate_result = self.gate.decide(matrix, estimate.subgroups, holds)
        return Assessment(
            batch=batch, estimate=estimate, signals=signals, matrix=matrix, gate_result=gate_result
        )

    @np.errstate(all="ignore")
    def results(
        self, assessed: Assessment, detailed: Sequence[int] = (), with_gate_decisions: bool = False
    ) -> Results:
        """Turns an assessment into the columns of the replies."""
        rule, estimate, gate_result = self.rule, assessed.estimate, assessed.gate_result
        sizes = self.gate.sizes(assessed.matrix, gate_result)
        valid = estimate.valid
        results = Results(
            fields=self.layout.fields,
            values=self.task.values(estimate) | rule.acted(estimate, gate_result.decisions, sizes),
            valid=valid,
            decisions=gate_result.decisions,
            sizes=sizes,
            reasons=self.gate.reasons(assessed.batch, assessed.matrix, gate_result, valid),
            gate_decisions=gate_result.decisions if with_gate_decisions else None,
        )
        if self.manifest.student:
            results.values[ANSWERED_BY] = _ANSWERERS[assessed.student_rows.view(np.int8)]
        if rule.paper_hold:
            paper = self.on_paper(assessed)
            paper_sizes = self.gate.sizes(assessed.matrix, paper)
            would = rule.acted(estimate, paper.decisions, paper_sizes)
            results.values["paper_position"] = would["position"]
            would_act = paper.decisions <= REDUCE
            results.gate_decisions = np.where(would_act, paper.decisions, gate_result.decisions)
        results.details = {row: self._detail(assessed, row, bool(valid[row])) for row in detailed}
        return results

    def on_paper(self, assessed: Assessment) -> GateResult:
        """Returns what the gate would have decided, had the model shown skill."""
        holds = [hold for hold in assessed.gate_result.holds if hold.code != self.rule.paper_hold]
        return self.gate.decide(assessed.matrix, assessed.gate_result.subgroups, holds)

    def _estimate(self, batch: Batch, outputs: Array) -> Estimate:
        estimate = self.task.estimate(self.heads(outputs), self.row_facts(batch))
        if self.manifest.likeness:
            estimate.likeness = outputs[..., -1].astype(np.float64)
        return estimate

    def _measure(self, name: str, batch: Batch, estimate: Estimate) -> Floats:
        signal = self.signals[name]
        values = signal.measure(batch, estimate)
        # A column too many would put every later signal under another's thresholds.
        shape = (batch.row_count, len(self.manifest.targets) if signal.of_outputs else 1)
        if values.shape != shape:
            raise TypeError(f"The signal {name} gave the shape {values.shape}, and not {shape}.")
        return values

    def _detail(self, assessed: Assessment, row: int, is_valid: bool) -> dict[str, Any]:
        signals = dict.fromkeys(names_for(self.manifest))
        for name, signal in self.signals.items():
            if is_valid or not signal.of_outputs:
                signals[name] = shown(assessed.signals[name][row])
        detail = self.head.detail(assessed.estimate, row, is_valid, self.rule.answers)
        if assessed.by_student is not None and assessed.by_student[row]:
            # No member was asked, and the student's stand-ins for them are nobody's opinion.
            detail["members"] = []
            if "variation_ratio" in detail:
                detail["variation_ratio"] = None
        return detail | {"signals": signals, "imputed": self.input.imputed(assessed.batch, row)}

    @np.errstate(all="ignore")
    def _answer_all(
        self, assessed: Assessment, detailed: Sequence[int], with_gate_decisions: bool
    ) -> AnsweredBatch:
        estimate = assessed.estimate
        results = self.results(assessed, detailed, with_gate_decisions)
        furthest = estimate.strays.argmax(axis=0)
        epistemic_shares = estimate.epistemic / (estimate.total + TINY)
        if np.count_nonzero(results.valid) < len(results):
            furthest, epistemic_shares = furthest[results.valid], epistemic_shares[results.valid]
        student_rows = 0
        if assessed.by_student is not None:
            furthest = furthest[~assessed.by_student[results.valid]]
            student_rows = int(np.count_nonzero(assessed.by_student))
        return AnsweredBatch(
            batch=assessed.batch,
            answers=Answers(self.layout, results),
            signals=assessed.matrix,
            decisions=results.decisions.tobytes(),
            reason_codes=results.reasons.codes,
            furthest=dict(enumerate(np.bincount(furthest).tolist())),
            epistemic_share=np.add.reduce(epistemic_shares, None) / len(self.manifest.targets),
            student_rows=student_rows,
        )

    def _answer_quickly(
        self, batch: Batch, first_outputs: Array, with_gate_decisions: bool
    ) -> AnsweredBatch:
        """Does for a lone row what `conclude` does."""
        if self.router:
            first_outputs = self._as_members(first_outputs)
        answered = self._answer_one(batch, first_outputs, with_gate_decisions)
        if self.manifest.student is None:
            return answered
        if self.router:
            (prediction,) = answered.answers.predictions
            likeness = first_outputs[:, 0, -1].tolist()
            if self.router.keeps_one(prediction, answered.signals[0], likeness):
                prediction.answered_by = STUDENT
                answered.furthest = {}
                answered.student_rows = 1
                return answered
            answered = self._answer_one(batch, self.outputs(batch), with_gate_decisions)
        answered.answers.predictions[0].answered_by = MEMBERS
        return answered

    def _answer_one(self, batch: Batch, outputs: Array, with_gate_decisions: bool) -> AnsweredBatch:
        """The quick path, which gives the same answer to a lone row in a quarter of the time.

        It is plain Python, since on one row a numpy call costs more than its arithmetic. It raises
        at anything unusual, which the general path then handles.
        """
        values, likeness = outputs.ravel().tolist(), []
        if self.manifest.likeness:
            last_of_each_member = slice(outputs.shape[2] - 1, None, outputs.shape[2])
            likeness = values[last_of_each_member]
            del values[last_of_each_member]
        estimate = self.head.estimate_one(values, len(outputs), self.rule.answers)
        row, known = LoneRow(batch, outputs, likeness, self._estimate), estimate.signals
        signals = [
            known[name] if name in known else signal.measure_one(row)
            for name, signal in self.signals.items()
        ]
        if not isfinite(sum(values) + sum(likeness) + sum(signals)):
            raise ValueError
        prediction: Any = estimate.prediction
        decision = self.gate.decide_one(prediction, batch, signals)
        if with_gate_decisions:
            prediction.gate_decision = prediction.decision
        return AnsweredBatch(
            batch=batch,
            answers=Answers(self.layout, shared=None, rendered=[prediction]),
            signals=[signals],
            decisions=bytes([decision]),
            reason_codes=[reason.code for reason in prediction.reasons] if decision else (),
            furthest={estimate.strays.index(max(estimate.strays)): 1},
            epistemic_share=prediction.epistemic_variance / (prediction.total_variance or 1),
        )
