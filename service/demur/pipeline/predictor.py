"""The one path from rows to predictions: input, members, task, signals, gate."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Self

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.store import Bundle
from demur.core.context import Contexts
from demur.core.replies import DECISIONS, REDUCE, Prediction, Reply, new_id
from demur.core.subgroups import NONE, Subgroups
from demur.engine.engine import Engine
from demur.heads.estimate import TINY, Estimate, RowFacts
from demur.heads.fields import shown
from demur.heads.scoring import Scoring
from demur.inputs import input_of
from demur.inputs.kind import Faults
from demur.pipeline import bad_rows
from demur.pipeline.answers import Answers, Columns
from demur.pipeline.gate import Gate, Verdict
from demur.rules.rule import Rule
from demur.rules.task import Task
from demur.signals import names_for, signals_of

_QUICK_VALUES = 256  # in all the members' outputs; past that numpy is quicker


@dataclass(slots=True)
class Assessment:
    """A batch as arrays, for calibration and evaluation."""

    rows: Floats
    estimate: Estimate
    signals: dict[str, Floats]  # each is (rows, targets) or (rows, 1)
    matrix: Floats  # the same, side by side, in the gate's columns
    verdict: Verdict

    @property
    def shares(self) -> dict[str, float]:
        """Of each decision."""
        counts = np.bincount(self.verdict.decisions, minlength=len(DECISIONS))
        return dict(zip(DECISIONS, (counts / counts.sum()).tolist(), strict=True))


class Predictor:
    """Threads may share it."""

    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        manifest = self.manifest = bundle.manifest
        self.name, self.version, self.engine = bundle.name, bundle.version, engine
        self.input, self.task = input_of(manifest.input_schema), manifest.make_task()
        self.head, self.rule = self.task.head, self.task.rule
        self.input.accept_context(manifest.context_columns)
        self.input.amounts, self.input.time_column = manifest.amounts, manifest.time_column
        self.signals, self.subgroups = signals_of(bundle), Subgroups(manifest)
        gates = [it.gate for it in manifest.subgroups]
        self.gate = Gate(manifest.gate, self.signals, manifest.targets, gates)
        quick = [self.gate.is_set, self.input.has_quick_path]
        quick += [self.head.has_quick_path, self.rule.has_quick_path]
        self._quick = all(quick) and all(it.has_quick_path for it in self.signals.values())

    @property
    def scoring(self) -> Scoring:
        """What measures the quality of its estimates and answers."""
        return self.head.scoring_type(self.head, self.rule.answers)

    def with_rule(self, rule: Rule) -> Self:
        """Returns the same model under a rule that only counts errors in another way."""
        other = copy.copy(self)
        other.task, other.rule = Task(self.head, rule), rule
        return other

    def row_facts(self, rows: Floats, contexts: Contexts = ()) -> RowFacts:
        """Gathers what the head and the rule may know of the rows."""
        subgroups = self.subgroups.of(contexts, len(rows)) if self.subgroups.column else NONE
        return RowFacts(lambda: self.input.schema.filled(rows), contexts, subgroups)

    def answer(
        self, rows: Floats, detailed: Sequence[int] = (), contexts: Contexts = ()
    ) -> Answers:
        """`detailed` holds the places of the rows that get detail."""
        self.input.check(rows)
        outputs = self.outputs(rows)
        small = len(rows) == 1 and outputs.size <= _QUICK_VALUES
        if small and self._quick and not detailed:
            try:
                return self._answer_one(rows, outputs, contexts)
            except (ValueError, OverflowError):
                pass
        return self._answer_all(self.judge(rows, outputs, contexts), detailed, contexts)

    def predict(
        self,
        rows: Floats,
        detail: bool = False,
        contexts: Contexts = (),
        faults: Faults | None = None,
    ) -> list[Prediction]:
        """With `faults`, those rows abstain, and so do any others whose values are wrong."""
        if faults is None:
            return self.answer(rows, range(len(rows) * detail), contexts).predictions
        good = bad_rows.good_rows(self.input, rows, faults)
        found = self.predict(rows[good], detail, bad_rows.only(contexts, good)) if good else []
        return bad_rows.with_abstentions(self.task, found, faults)

    def reply(self, predictions: list[Prediction], id: str | None = None) -> Reply:
        head, id = self.head, new_id() if id is None else id
        return Reply(id, self.name, self.version, head.coverage, head.interval_method, predictions)

    def assess(self, rows: Floats, contexts: Contexts = ()) -> Assessment:
        """For rows that have been checked."""
        return self.judge(rows, self.outputs(rows), contexts)

    def outputs(self, rows: Floats) -> Array:
        """The members' raw outputs: (members, rows, values)."""
        return self.engine.run(self.input.tensors(rows))

    def heads(self, outputs: Array) -> Array:
        """Without any likeness, which is the last value."""
        return outputs[..., :-1] if self.manifest.likeness else outputs

    # An invalid output is expected now and then: it becomes NaN, and then an abstention.
    @np.errstate(all="ignore")
    def judge(self, rows: Floats, outputs: Array, contexts: Contexts = ()) -> Assessment:
        estimate = self.task.estimate(self.heads(outputs), self.row_facts(rows, contexts))
        if self.manifest.likeness:
            estimate.likeness = outputs[..., -1].astype(np.float64)
        signals = {name: it.measure(rows, estimate) for name, it in self.signals.items()}
        # Each column lies in one piece, which numpy runs through several times faster.
        matrix = np.concatenate([values.T for values in signals.values()]).T
        verdict = self.gate.decide(matrix, estimate.subgroups, self.rule.holds(estimate))
        return Assessment(rows, estimate, signals, matrix, verdict)

    @np.errstate(all="ignore")
    def columns(self, found: Assessment) -> Columns:
        task, estimate, verdict = self.task, found.estimate, found.verdict
        sizes, valid = self.gate.sizes(found.matrix, verdict), estimate.valid
        acted = self.rule.acted(estimate, verdict.decisions, sizes)
        reasons = self.gate.reasons(found.rows, found.matrix, verdict, valid)
        made = Columns(task, task.values(estimate), acted, valid, verdict.decisions, sizes, reasons)
        if self.rule.paper_hold:
            paper = self.on_paper(found)
            would = self.rule.acted(estimate, paper.decisions, self.gate.sizes(found.matrix, paper))
            made.acted["paper_position"] = would["position"]
            made.gate_decisions = np.where(
                paper.decisions <= REDUCE, paper.decisions, made.decisions
            )
        return made

    def on_paper(self, found: Assessment) -> Verdict:
        """What the gate would have decided, had the model shown skill."""
        holds = [hold for hold in found.verdict.holds if hold.code != self.rule.paper_hold]
        return self.gate.decide(found.matrix, found.verdict.subgroups, holds)

    @np.errstate(all="ignore")
    def _answer_all(
        self, found: Assessment, detailed: Sequence[int], contexts: Contexts
    ) -> Answers:
        estimate, it = found.estimate, self.columns(found)
        furthest = dict(enumerate(np.bincount(estimate.strays.argmax(axis=0)[it.valid]).tolist()))
        shares = (estimate.epistemic / (estimate.total + TINY))[it.valid]
        share = np.add.reduce(shares, None) / len(self.head.targets)
        counted = it.decisions.tobytes(), it.reasons.codes, furthest, share
        answers = Answers(found.rows, contexts, found.matrix, *counted, it)
        for row in detailed:
            self._add_detail(answers.predictions[row], found, row)
        return answers

    def _answer_one(self, row: Floats, outputs: Array, contexts: Contexts) -> Answers:
        """The same answer by the quick path, which raises at anything unusual."""
        values, likeness = outputs.ravel().tolist(), []
        if self.manifest.likeness:
            likeness = values[last := slice(outputs.shape[2] - 1, None, outputs.shape[2])]
            del values[last]
        estimate = self.head.estimate_one(values, len(outputs), self.rule.answers)
        estimate.likeness = likeness
        signals = [it.measure_one(row, estimate) for it in self.signals.values()]
        if not isfinite(sum(values) + sum(likeness) + sum(signals)):
            raise ValueError
        prediction: Any = estimate.prediction
        decision = self.gate.mark_one(prediction, row, signals)
        furthest = estimate.strays.index(max(estimate.strays))
        share = prediction.epistemic_variance / (prediction.total_variance or 1)
        codes = [it.code for it in prediction.reasons] if decision else ()
        counted = bytes([decision]), codes, {furthest: 1}, share
        return Answers(row, contexts, [signals], *counted, None, [prediction])

    def _add_detail(self, prediction: Prediction, found: Assessment, row: int) -> None:
        gaps = np.flatnonzero(np.isnan(found.rows[row])).tolist()
        prediction.imputed = list(map(self.input.schema.column_name, gaps))
        prediction.signals = dict.fromkeys(names_for(self.manifest))
        for name, signal in self.signals.items():
            if prediction.mean is not None or not signal.of_outputs:
                prediction.signals[name] = shown(found.signals[name][row])
        self.head.add_detail(prediction, found.estimate, row, self.rule.answers)
