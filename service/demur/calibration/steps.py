"""Calibration from top to bottom."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array, Ints
from demur.bundle import repository, store
from demur.bundle.manifest import CALIBRATION_ROWS_FILE, REPLAY_FILE, USUAL_INPUTS_FILE
from demur.calibration import gating
from demur.calibration.as_served import StudentAnswers
from demur.calibration.carry_over import CarriedOptions, version_before
from demur.calibration.draft import VersionDraft
from demur.calibration.fitting import FittedGate, Fitter
from demur.calibration.promise import require_kept_lately
from demur.calibration.repeats import learn_repeats
from demur.calibration.sample import Sample, subgroups_of
from demur.calibration.scales import scaled
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.conformal import rows_needed
from demur.core.maths.fingerprints import SeenRows, row_hashes
from demur.core.maths.intervals import Intervals
from demur.core.names import loose
from demur.core.records import Calibration, Subgroup, Window
from demur.core.replies import TRADE
from demur.core.words import Words
from demur.engine.choices import ON_CPU
from demur.errors import BundleError, CalibrationError, DemurError, UnfairRowsError, quoted
from demur.evaluation.held_out import biased_labels, open_held_out
from demur.evaluation.summary import ScoreSummary, summarise
from demur.files.labelled import Columns, Labelled, are_strays, read_labelled
from demur.files.sources import Source
from demur.heads.estimate import Estimate
from demur.holdout import in_blocks
from demur.holdout.answered_table import AnsweredTable
from demur.holdout.counting import CountedRows, RowErrors, count_together
from demur.holdout.data_checks import far_feature, rows_past_ceiling, seen_rows, slipped_feature
from demur.holdout.groups import blanks, labels_by_meaning
from demur.holdout.mismatch import HELD_OUT, find_misfit
from demur.pipeline import self_check
from demur.pipeline.drift import usual_inputs
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Assessment, Predictor

_STEADY = 5  # times the fewest rows that give a coverage at all

log = logging.getLogger(__name__)


def run(
    path: Path,
    data: Any,
    columns: Columns,
    given: Mapping[str, Any],
    drop: Sequence[str] = (),
    summaries: dict[str, ScoreSummary] | None = None,
) -> Path:
    """Calibrates the highest version at `path`, writes the next one, and returns its path.

    Args:
        data: A path, a frame or `JournalRows`.
        columns: The target and the decimal mark.
        given: The other options by their keywords, with None for any that wasn't given.
        drop: The options that are not to be kept from the version before.
        summaries: Gets the scores before, even on a refusal, and after.
    """
    old = Ensemble(repository.highest(path), ON_CPU)
    source, columns = open_held_out(data, old, columns)
    before = version_before(old)
    options = CarriedOptions.of(given, drop, before, source)
    with _explained([options.note()]):
        request = options.request()
        draft = VersionDraft.of(old, request)
        gating.missed_classes(request, old.head.classes)  # which checks their names
        if request.by and loose(request.by) in map(loose, columns.targets):
            raise CalibrationError("`by=` names the target, which a live row can't know.")
        if bias := biased_labels(source, request.by):
            raise UnfairRowsError(bias)
        columns = columns._replace(
            groups=options.group_columns,
            time=options.time_column,
            context=[request.by] if request.by else [],
        )
        rows = read_labelled(source, draft.manifest, columns)
        _require_ids(source, rows, options.given.get("group_column", ()))
        options.require_subgroups(before.subgroups, subgroups_of(rows, request))
        if summaries is not None:
            judged_alike = old.with_rule(old.rule.with_tolerance(draft.predictor.rule.tolerance))
            summaries["before"] = summarise(judged_alike, rows.ungrouped())
        used_columns = [*columns.targets, *rows.context]
        counted, outputs = _checked_and_counted(draft, rows, request, source, used_columns)
        if len(counted.data) == len(rows):
            rows = counted.data  # the same in another order, and they needn't be held twice
        written = write_next(old, _fitted(draft, counted, outputs, request))
        del outputs  # the summary makes its own
    if summaries is not None:
        summaries["after"] = summarise(Ensemble(written, ON_CPU), rows.ungrouped())
    return written


def calibrate(ensemble: Ensemble, data: Labelled, request: CalibrationRequest) -> store.Bundle:
    """Makes the next version in memory. It starts again from the members' raw outputs."""
    draft = VersionDraft.of(ensemble, request)
    counted, outputs = _checked_and_counted(draft, data, request)
    return _fitted(draft, counted, outputs, request)


def write_next(ensemble: Ensemble, bundle: store.Bundle) -> Path:
    """Writes a bundle as the next version of an ensemble's model, if it loads."""
    model = ensemble.directory.absolute().parent
    if model.name != repository.identity(ensemble.directory)[0]:
        raise CalibrationError(f"{ensemble.directory} must be in a folder models/NAME/VERSION.")
    written = store.write(bundle, model, check=lambda saved: Ensemble(saved, ON_CPU))
    return ensemble.directory.parent / written.name


@contextlib.contextmanager
def _explained(notes: Sequence[str | None]) -> Iterator[None]:
    """Logs notes on what the user didn't ask for, or adds them to a refusal that they may cause."""
    text = " ".join(filter(None, notes))
    try:
        yield
    except (UnfairRowsError, BundleError):
        raise
    except DemurError as error:
        error.args = (f"{error} {text}".strip(),)
        raise
    if text:
        log.info("%s", text)


def _require_ids(source: Source, data: Labelled, named: Sequence[str]) -> None:
    """Refuses blanks in the columns that the user named as groups."""
    for column, cells in data.groups.items():
        is_named = loose(column) in map(loose, named)
        if is_named and blanks(cells).any() and not are_strays(source, blanks(cells)):
            raise CalibrationError(
                f"{blanks(cells).sum()} row(s) have no {quoted(column)}: the cell is empty, or a "
                "mark such as NA. Give every row its group."
            )


def _checked_and_counted(
    draft: VersionDraft,
    data: Labelled,
    request: CalibrationRequest,
    source: Source | None = None,
    used_columns: Sequence[str] = (),
) -> tuple[CountedRows, Array]:
    """Checks that the rows are a fair test, and counts them, before anything is fitted.

    It gives the valid ones in a fixed order, with the members' outputs for them.
    """
    predictor = draft.predictor
    # Members are too sure of their own training rows, so nothing that is fitted there holds.
    for finding in seen_rows(draft.source, data, training_only=True):
        raise UnfairRowsError(finding)
    if wrong_unit := far_feature(predictor, data):
        raise UnfairRowsError(wrong_unit)
    data, outputs = _valid_rows(predictor, data, source)

    def estimate() -> Estimate:
        """Makes it anew for each step, since it is as large as the rows and quick to make."""
        return in_blocks.assess(predictor, data, outputs).estimate

    stated = CountedRows(data, request.gap, request.by)
    counted = count_together(
        predictor, RowErrors.of(predictor, estimate(), data.truth), stated, source, used_columns
    )
    worth = counted.dependence.effective / len(data)
    if misfit := find_misfit(predictor, estimate(), data, HELD_OUT, worth):
        raise UnfairRowsError(misfit)
    order = _fixed_order(counted.data)
    outputs = outputs[:, order]
    return replace(counted, data=counted.data.take(order)), outputs


def _valid_rows(
    predictor: Predictor, data: Labelled, source: Source | None
) -> tuple[Labelled, Array]:
    """Runs the members, checks the rows, and leaves out those that get an invalid output."""
    outputs = in_blocks.outputs_of(predictor, data)
    assessment = in_blocks.assess(predictor, data, outputs)
    predictor.rule.check_rows(assessment.estimate, data.name)
    _require_no_slip(predictor, assessment, data, source)
    valid = assessment.estimate.valid
    if not valid.any():
        raise CalibrationError(f"The members give invalid outputs for every row of {data.name}.")
    if valid.all():
        return data, outputs
    log.warning("%d row(s) get an invalid output, abstain, and are left out.", (~valid).sum())
    return data.take(valid), outputs[:, valid]


def _require_no_slip(
    predictor: Predictor, assessment: Assessment, data: Labelled, source: Source | None
) -> None:
    """Refuses a group of rows that seems to be in another unit, and warns of any other far one."""
    if slip := slipped_feature(predictor, assessment, data):
        # A journal's notes say when such rows came.
        notes = source.notes if isinstance(source, AnsweredTable) else []
        raise UnfairRowsError(" ".join([slip, *notes]))
    if far := rows_past_ceiling(predictor, assessment, data.name):
        log.warning("%s", far)


def _fixed_order(data: Labelled) -> Ints:
    """Gives the rows' places in an order that is the same however the file was sorted."""
    texts = map(labels_by_meaning, [*data.context.values(), *data.groups.values()])
    times = [] if data.times is None else [data.times]
    truth = data.truth.reshape(len(data), -1).T
    return np.lexsort([*texts, *truth, row_hashes(data.identities), *times])


def _fitted(
    draft: VersionDraft, counted: CountedRows, outputs: Array, stated: CalibrationRequest
) -> store.Bundle:
    """Fits the head, the rule, the conformal limits and the gate, in that order."""
    data, request = counted.data, replace(stated, gap=counted.gap)
    with _explained(counted.notes):
        everything = Sample.of(data.name, data, np.arange(len(data)), request)
        _require_rows(everything, request)
        parts = subgroups_of(data, request)
        fitter = _scaled(draft, outputs, everything, parts, request, stated.gap)
        draft = _gated(fitter, everything, parts)

        outputs = in_blocks.as_served(draft.predictor, data, outputs).outputs
        assessment = in_blocks.assess(draft.predictor, data, outputs)
        if parts:  # all the subgroups together may show what none does alone
            require_kept_lately(draft.predictor, assessment, data, stated.gap)
        final = _with_usual_shares(draft, assessment, parts).predictor
        _warn_of_weak_gate(final, assessment, everything)
        del assessment  # to make room for the rows' hashes
    files = dict(draft.source.files)
    files[REPLAY_FILE] = store.pack(self_check.record(final, draft.old.sample_batch))
    files[CALIBRATION_ROWS_FILE] = store.pack(SeenRows.of(data.identities).arrays())
    files.pop(USUAL_INPUTS_FILE, None)
    if arrays := _usual_inputs(final, [everything, *parts]):
        files[USUAL_INPUTS_FILE] = store.pack(arrays)
    return store.Bundle(final.manifest, files)


def _scaled(
    draft: VersionDraft,
    outputs: Array,
    everything: Sample,
    parts: list[Sample],
    request: CalibrationRequest,
    stated_gap: int,
) -> Fitter:
    """Fits the head to the members' outputs, and returns the fitter of all that follows."""
    scored, data = [outputs], everything.data
    if draft.manifest.student:
        scored.append(in_blocks.student_outputs_of(draft.predictor, data))
    draft, scores = scaled(draft, outputs, scored, everything, parts, request)
    fitter = Fitter(draft, outputs, scores[0], request, stated_gap=stated_gap)
    if draft.manifest.student is None:
        return fitter
    student = StudentAnswers.of(draft.predictor, data, scored[1], scores[1])
    return replace(fitter, as_served=student.serve)


def _usual_inputs(predictor: Predictor, samples: Sequence[Sample]) -> dict[str, Array]:
    """Notes each subgroup's inputs for the test for drift, unless they can't be tested."""
    manifest = predictor.manifest
    columns = usual_inputs.tested_columns(manifest, predictor.input)
    if not columns:
        return {}
    by_subgroup = [
        usual_inputs.counted(predictor.input, columns, data.rows, data.times, fit)
        for data, fit in zip((sample.data for sample in samples), manifest.fits, strict=True)
    ]
    usual = usual_inputs.UsualInputs.stacked(by_subgroup)
    return usual.arrays() | {"mark": usual_inputs.mark_of(manifest)}


def _require_rows(sample: Sample, request: CalibrationRequest) -> None:
    needed = max(rows_needed(request.coverage), 2)
    worth = sample.dependence.effective
    if worth < needed:
        advice = " For a column with only a few values, use `by=`." if sample.data.groups else ""
        raise CalibrationError(
            f"Too few rows: a coverage of {request.coverage:g} needs at least {needed}, and there "
            f"are {sample.size_in_words}. Give more rows, or a lower `coverage=`.{advice}"
        )
    if worth < _STEADY * needed:
        log.warning(
            "With so few rows (%s), the most extreme ones set the intervals or label sets, which "
            "may be many times too wide. Give at least %d independent rows.",
            sample.size_in_words,
            _STEADY * needed,
        )


def _gated(fitter: Fitter, everything: Sample, parts: Sequence[Sample]) -> VersionDraft:
    """Returns the draft with its conformal limits, its gate and any promise."""
    request, data, head = fitter.request, everything.data, fitter.draft.predictor.head
    subgroups: list[Subgroup] = []
    windows: list[Window | None] = []
    if parts:
        fitter = fitter.with_rule_fitted(everything)
        pooled = fitter.fit(everything)
        subgroups, promise, windows = fitter.subgroups(everything, parts, pooled.scores)
        thresholds = gating.gate_of_strangers(
            fitter.assess(everything).signals, head.targets, request
        )
        gate = FittedGate(thresholds, promise)
    else:
        fitter, gate = fitter.rule_and_gate(everything)
        pooled = fitter.fit(everything)
    calibration = Calibration(
        **dict(pooled.model_copy(update={"why_no_skill": gate.why_no_skill})),
        data=data.source,
        coverage=request.coverage,
        per_class=head.covers_each_class(request),
        decisions={},
        disagreement=(),
        time_column=data.time_column,
        daily=data.daily,
        repeats=learn_repeats(fitter.draft.manifest.input_schema, data),
        gap=request.gap,
        stated_gap=None if request.gap == fitter.stated_gap else fitter.stated_gap,
        given_gate=dict(request.gate) if gate.promise and request.gate is not None else None,
        group_columns=tuple(data.groups),
        by=request.by,
        subgroups=tuple(subgroups),
    )
    unproven_source = "calibrated" if request.gate is None else "given"
    student = fitter.draft.manifest.student
    return fitter.draft.changed(
        student=student and student.model_copy(update={"windows": (gate.window, *windows)}),
        gate=gate.thresholds,
        gate_source="certified" if gate.promise else unproven_source,
        promise=gate.promise,
        calibration=calibration,
    )


def _with_usual_shares(
    draft: VersionDraft, assessment: Assessment, parts: Sequence[Sample]
) -> VersionDraft:
    """Notes the usual decisions and disagreement, for alerts to compare live traffic with."""
    calibration = draft.manifest.calibration
    assert calibration is not None
    traded = assessment.gate_result.decisions == TRADE
    subgroups = tuple(
        subgroup.model_copy(update={"trade_share": float(traded[sample.places].mean())})
        for subgroup, sample in zip(calibration.subgroups, parts, strict=True)
    )
    disagreement = tuple(assessment.signals["disagreement"].mean(axis=0).tolist())
    usual = {"decisions": assessment.shares, "disagreement": disagreement, "subgroups": subgroups}
    return draft.changed(calibration=calibration.model_copy(update=usual))


def _warn_of_weak_gate(predictor: Predictor, assessment: Assessment, sample: Sample) -> None:
    """Warns of signs that the gate or its promise says less than it seems to."""
    manifest, estimate = predictor.manifest, assessment.estimate
    traded = assessment.gate_result.decisions == TRADE
    for warning in (
        *predictor.rule.triviality_warnings(
            estimate, sample.data.truth, traded, manifest.promise, Intervals(sample.dependence)
        ),
        *predictor.scoring.coverage_warnings(estimate, traded, Words(manifest.words)),
    ):
        log.warning("%s", warning)
