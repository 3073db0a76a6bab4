"""An evaluation from top to bottom: reads the rows, runs the model, and takes each measurement."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from demur.arrays import Ints
from demur.bundle import repository, store
from demur.bundle.manifest import Manifest
from demur.core.maths.intervals import Intervals
from demur.core.replies import TRADE
from demur.engine.choices import ON_CPU
from demur.errors import DataError
from demur.evaluation.adversarial import measure_attack
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import Breakdown
from demur.evaluation.by_kind.choice import KindOptions, check_kind_options, measure_kind
from demur.evaluation.diversity import measure_diversity, score_by_size
from demur.evaluation.findings import Finding
from demur.evaluation.held_out import biased_labels, open_held_out
from demur.evaluation.model_card import make_card
from demur.evaluation.periods import rows_by_period
from demur.evaluation.promise_verdict import PromiseVerdict, groups_over_limit, judge_promise
from demur.evaluation.quality import ForecastQuality, measure_quality
from demur.evaluation.results import Evaluation
from demur.evaluation.risk_coverage import risk_coverage_curves
from demur.evaluation.sections import KindParts
from demur.evaluation.shifted_rows import ShiftResult, measure_shift
from demur.evaluation.student import StudentResult, measure_student
from demur.evaluation.summary import ScoreSummary, summarise_assessed
from demur.files.labelled import Columns, Labelled, read_labelled, read_unlabelled
from demur.files.sources import Source, open_rows
from demur.holdout import in_blocks
from demur.holdout.counting import CountedRows, RowErrors, count_together
from demur.holdout.data_checks import seen_rows, strange_rows
from demur.holdout.mismatch import HELD_OUT, find_misfit
from demur.pipeline.ensemble import Ensemble


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(KindOptions):
    """What to measure beyond the usual. Each is the keyword of `demur.evaluate` with its name."""

    shifted: Any = None  # unfamiliar rows, as a path or a frame
    adversarial: float | None = None  # the size of an attack, as a share of each value's range
    period: str | None = None

    def check(self, ensemble: Ensemble, time_column: str | None) -> None:
        """Refuses options that make no sense together, or for this model."""
        epsilon = self.adversarial
        is_size = isinstance(epsilon, int | float) and 0 < epsilon < math.inf
        if epsilon is not None and not is_size:
            raise DataError(
                "`adversarial=` must be above 0. 0.01 moves each value by 1% of its range."
            )
        if self.period and not time_column:
            raise DataError("`period=` needs `time_column=`.")
        check_kind_options(self, ensemble, time_column)


@dataclass(frozen=True, kw_only=True)
class _ModelRun:
    """The labelled rows once the model has run on them, and their dependence is known."""

    rows: AssessedRows
    valid: AssessedRows  # those with a valid output
    student: StudentResult | None
    counted: CountedRows
    intervals_as_stated: Intervals | None  # without the gap that was measured, if there is one


@dataclass(frozen=True, kw_only=True)
class _Fairness:
    """The signs that the rows are no fair test of the model."""

    warnings: Sequence[str]
    why_unfair: str | None  # completes "Can't tell, since ..."
    rows_fit_model: bool


def evaluate(path: Path, labelled: Any, columns: Columns, options: EvaluationOptions) -> Evaluation:
    """Measures the version at `path`, or a model's current one, on a file, a frame or a journal."""
    ensemble = Ensemble(repository.current(path), ON_CPU)
    manifest = ensemble.manifest
    if tolerance := ensemble.rule.checked_tolerance(options.tolerance):
        ensemble = ensemble.with_rule(ensemble.rule.with_tolerance(tolerance))

    # Every file is read before the model runs, so that a mistake in one shows at once.
    source, columns = open_held_out(labelled, ensemble, columns)
    bias = biased_labels(source, manifest.by)
    if not columns.time and manifest.time_column and source.find(manifest.time_column):
        columns = columns._replace(time=manifest.time_column)
    options.check(ensemble, columns.time)
    data = read_labelled(source, manifest, columns)
    periods = {} if data.local_times is None else rows_by_period(data.local_times, options.period)
    if options.shifted is not None:
        shifted_source = open_rows(
            options.shifted, manifest.input_schema, (), columns.decimal, columns.long_form
        )
        ignored = [*columns.targets, *columns.groups, *filter(None, [columns.time])]
        shifted_batch, refused = read_unlabelled(shifted_source, manifest, ignored)

    run = _run_model(ensemble, data, source, columns.targets)
    rows, valid = run.rows, run.valid
    if run.counted.data.time_column and not periods:  # dates that the user didn't name
        assert run.counted.data.local_times is not None
        periods = rows_by_period(run.counted.data.local_times, None)

    summary = summarise_assessed(rows, valid)
    quality = measure_quality(valid)
    fairness = _check_fairness(ensemble, run, bias)
    diversity = measure_diversity(valid, rows_fit_model=fairness.rows_fit_model)
    kind = measure_kind(rows, valid, summary, quality, options)
    shift = None
    if options.shifted is not None:
        shift = measure_shift(valid, ensemble.assess(shifted_batch), refused, ensemble.usual_inputs)
    attack = None if options.adversarial is None else measure_attack(valid, options.adversarial)

    verdict = _judge(run, periods, fairness.why_unfair)
    if bias and verdict.state == "broken":  # a biased sample can also make a sound model look bad
        verdict = PromiseVerdict("unclear", f"Can't tell, since {fairness.why_unfair}.")
    traded = valid.decisions == TRADE
    like_a_constant = list(
        ensemble.rule.triviality_warnings(
            valid.estimate, valid.truth, traded, manifest.promise, valid.intervals
        )
    )
    if manifest.promise and like_a_constant:
        verdict = replace(verdict, says_little=True)

    warnings = [*_rows_left_out(data, shift), *fairness.warnings]
    if attack:
        warnings += attack.warnings(summary.all_rows.trades, rows.words)
    warnings += [*diversity.warnings(), *like_a_constant]
    warnings += valid.scoring.coverage_warnings(valid.estimate, traded, rows.words)
    for section in kind.sections:
        warnings += section.warnings()

    return Evaluation(
        card=make_card(ensemble, data, labelled, options.shifted),
        data_name=data.name,
        tolerance=ensemble.rule.tolerance,
        summary=summary,
        by_period=Breakdown(rows).of_parts(periods),
        quality=quality,
        risk_coverage=risk_coverage_curves(valid),
        by_size=score_by_size(valid),
        diversity=diversity,
        student=run.student,
        kind=kind,
        shift=shift,
        attack=attack,
        verdict=verdict,
        findings=_findings(run, summary, quality, kind),
        warnings=warnings,
        counting_notes=list(run.counted.notes),
    )


def _run_model(
    ensemble: Ensemble, data: Labelled, source: Source, targets: Sequence[str]
) -> _ModelRun:
    """Runs the model, and learns from its errors which rows depend on each other."""
    manifest = ensemble.manifest
    of_members = in_blocks.outputs_of(ensemble, data)
    outputs, by_student = in_blocks.as_served(ensemble, data, of_members)
    assessment = in_blocks.assess(ensemble, data, outputs, by_member=True)
    ensemble.rule.check_rows(assessment.estimate, data.name)

    stated = _as_counted_in_calibration(manifest, data)
    errors = RowErrors.of(ensemble, assessment.estimate, data.truth)
    used_columns = [*targets, *filter(None, [manifest.by]), *manifest.amounts]
    counted = count_together(ensemble, errors, stated, source, used_columns)
    worth = _worth_of_a_row(manifest, counted.data)
    intervals_as_stated = None
    if counted.gap > stated.gap:
        intervals_as_stated = Intervals(replace(counted, gap=stated.gap).dependence, worth)

    rows = AssessedRows(
        predictor=ensemble,
        data=data,
        assessment=assessment,
        intervals=Intervals(counted.dependence, worth),
    )
    valid, is_valid = rows.only_valid(outputs), assessment.estimate.valid
    if by_student.any():
        alone = in_blocks.assess(ensemble, valid.data, of_members[:, is_valid], by_member=True)
        valid = replace(valid, members_alone=alone)
    return _ModelRun(
        rows=rows,
        valid=valid,
        student=measure_student(valid, by_student[is_valid]),
        counted=counted,
        intervals_as_stated=intervals_as_stated,
    )


def _as_counted_in_calibration(manifest: Manifest, data: Labelled) -> CountedRows:
    """Groups the rows as calibration did, where they have its columns.

    The columns in `by=` only split the figures, so they are left out.
    """
    calibration = manifest.calibration
    group_columns = calibration.group_columns if calibration else ()
    groups = {column: data.context[column] for column in group_columns if column in data.context}
    gap = calibration.gap if calibration and data.times is not None else 0
    return CountedRows(replace(data, groups=groups), gap, manifest.by)


def _worth_of_a_row(manifest: Manifest, data: Labelled) -> float:
    """Says how much of an independent row each row is, beyond the groups that the file names.

    Groups that the file doesn't name are taken to be like those of calibration.
    """
    calibration = manifest.calibration
    if not calibration:
        return 1.0
    lacks_times = data.times is None and bool(calibration.time_column or calibration.gap)
    lacks_groups = not data.groups.keys() >= set(calibration.group_columns)
    if lacks_times or lacks_groups:
        return calibration.independent_rows / calibration.data.rows
    return 1.0


def _check_fairness(ensemble: Ensemble, run: _ModelRun, bias: str | None) -> _Fairness:
    valid = run.valid
    seen = list(seen_rows(store.read(ensemble.directory), run.rows.data))
    worth = valid.intervals.effective / len(valid.data)
    misfit = find_misfit(ensemble, valid.estimate, valid.data, HELD_OUT, worth)
    strange = strange_rows(ensemble, valid.assessment, valid.data.name)
    if not strange:
        strange = valid.scoring.far_off(valid.estimate, valid.data)

    why_unfair = None
    if bias:
        why_unfair = "the model's own answers picked the rows, or those that have an outcome"
    elif seen:
        why_unfair = "the model was fitted to these rows"
    elif misfit:
        why_unfair = "these rows don't fit the model"
    return _Fairness(
        warnings=[*seen, *filter(None, [bias, misfit, strange])],
        why_unfair=why_unfair,
        rows_fit_model=not misfit and not strange,
    )


def _judge(run: _ModelRun, periods: Mapping[str, Ints], why_unfair: str | None) -> PromiseVerdict:
    if periods and run.intervals_as_stated:
        # A bad period looks like dependence, which must not excuse it.
        as_stated = replace(run.rows, intervals=run.intervals_as_stated)
        verdict = judge_promise(as_stated, periods, why_unfair)
        if verdict.state == "broken":
            return verdict
    return judge_promise(run.rows, periods, why_unfair)


def _findings(
    run: _ModelRun, summary: ScoreSummary, quality: ForecastQuality, kind: KindParts
) -> dict[str, Finding]:
    rows, findings = run.rows, {}
    over_limit = groups_over_limit(rows)
    if over_limit:
        findings["groups"] = over_limit
    findings["skill"] = quality.skill_finding(kind.confidence.skill_score)
    for section in kind.sections:
        findings |= section.findings()
    if "gate" not in findings:
        findings["gate"] = summary.gate_finding(rows.words)
    findings["honesty"] = kind.confidence.finding()
    if run.student:
        findings["student"] = run.student.finding()
    return findings


def _rows_left_out(data: Labelled, shift: ShiftResult | None) -> Iterator[str]:
    if data.refused:
        in_file = len(data) + data.refused + data.unlabelled
        yield _refusal_warning(data.refused, in_file, f"rows of {data.name}")
    if shift and shift.refused_rows:
        in_file = shift.separation.rows + shift.refused_rows
        yield _refusal_warning(shift.refused_rows, in_file, "shifted rows")
    if data.unlabelled:
        yield f"No figure counts the {data.unlabelled:,} row(s) with no known answer."


def _refusal_warning(refused: int, in_file: int, rows: str) -> str:
    return (
        f"The server would refuse {refused:,} of the {in_file:,} {rows} "
        f"({refused / in_file:.0%}), for gaps that it can't fill. No figure counts them."
    )
