"""Calibration from top to bottom."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle import repository, store
from demur.bundle.heads import Head
from demur.bundle.manifest import CALIBRATION_ROWS_FILE, REPLAY_FILE, Calibration, Subgroup
from demur.calibration.carry_over import Options
from demur.calibration.dependence import blanks, one_order
from demur.calibration.draft import Draft
from demur.calibration.fitting import Fitter
from demur.calibration.latest import require_kept_lately
from demur.calibration.repeats import learn_repeats
from demur.calibration.request import Request
from demur.calibration.sample import Sample, subgroups_of
from demur.calibration.scales import scaled
from demur.core.maths.conformal import rows_needed
from demur.core.maths.fingerprints import SeenRows
from demur.core.names import loose
from demur.core.replies import TRADE
from demur.engine.choices import ON_CPU
from demur.errors import BundleError, CalibrationError, DemurError, UnfairRowsError, quoted
from demur.evaluation.summary import ScoreSummary, summarise
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled
from demur.files.sources import Source
from demur.heads.task import Estimate
from demur.offline import blocks
from demur.offline.hollow import as_a_constant, empty_sets
from demur.offline.independence.measure import Counted, Errors, count_together
from demur.offline.intervals import Intervals
from demur.offline.misfits import HELD_OUT, find_misfit
from demur.offline.suspicions import far_feature, require_costs, seen_rows
from demur.offline.tasks.scoring import log
from demur.pipeline import self_check
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Assessment, Predictor

_STEADY = 5  # times the fewest rows that give a coverage at all


def run(
    path: Path,
    data: Any,
    columns: Columns,
    given: Mapping[str, Any],
    drop: Sequence[str] = (),
    states: dict[str, ScoreSummary] | None = None,
) -> Path:
    """Writes the next version. `states` gets the scores before, even on a refusal, and after.

    `given` holds the other options by their keywords, and `columns` the target and decimal mark.
    """
    old = Ensemble(repository.highest(path), ON_CPU)
    source = open_labelled(data, old.manifest, columns)
    options = Options.of(given, drop, old.manifest, source)
    with _explained([options.note]):
        request = options.request
        draft = Draft.of(old, request)
        tolerance = draft.scoring.tolerance(request.tolerance)
        if request.by and loose(request.by) in map(loose, columns.targets):
            raise CalibrationError("--by names the target, which a live row can't know.")
        columns = columns._replace(
            groups=options.group_columns,
            time=options.time_column,
            context=[request.by] if request.by else [],
        )
        rows = read_labelled(source, draft.predictor.manifest, columns)
        _require_ids(rows, options.given.get("group_column", ()))
        options.require_subgroups(old.manifest.subgroups, subgroups_of(rows, request))
        if states is not None:
            states["before"] = summarise(old, rows.ungrouped(), tolerance)
        taken = [*columns.targets, *rows.context]
        counted, outputs = _counted(draft, rows, request, source, taken)
        if len(counted.data) == len(rows):
            rows = counted.data  # the same in another order, and they needn't be held twice
        written = write_next(old, _fitted(draft, counted, outputs, request))
        del outputs  # the summary makes its own
    if states is not None:
        states["after"] = summarise(Ensemble(written, ON_CPU), rows.ungrouped(), tolerance)
    return written


def calibrate(ensemble: Ensemble, data: Labelled, request: Request) -> store.Bundle:
    """The next version, in memory. It starts again from the members' raw outputs."""
    draft = Draft.of(ensemble, request)
    return _fitted(draft, *_counted(draft, data, request), request)


@contextlib.contextmanager
def _explained(notes: Sequence[str | None]) -> Iterator[None]:
    """What the user didn't ask for may be the cause of a refusal, so a refusal says it too."""
    said = " ".join(filter(None, notes))
    try:
        yield
    except (UnfairRowsError, BundleError):
        raise
    except DemurError as error:
        error.args = (f"{error} {said}".strip(),)
        raise
    if said:
        log.info("%s", said)


def _counted(
    draft: Draft,
    data: Labelled,
    request: Request,
    source: Source | None = None,
    taken: Sequence[str] = (),
) -> tuple[Counted, Array]:
    """Checks that the rows are a fair test, and counts them, before anything is fitted.

    It gives the valid ones in `one_order`, with the members' outputs for them.
    """
    predictor, tolerance = draft.predictor, draft.scoring.tolerance(request.tolerance)
    _require_unseen(draft.source, data)
    if finding := far_feature(predictor, data):
        raise UnfairRowsError(finding)
    data, outputs = _valid_rows(predictor, data)

    def estimate() -> Estimate:
        """Made anew for each step, since it is as large as the rows and quick to make."""
        return blocks.assess(predictor, data, outputs).estimate

    stated = Counted(data, request.gap, request.by)
    counted = count_together(
        predictor, Errors.of(predictor, estimate(), data.truth, tolerance), stated, source, taken
    )
    worth = counted.dependence.effective / len(data)
    if misfit := find_misfit(predictor, estimate(), data, HELD_OUT, worth):
        raise UnfairRowsError(misfit)
    order = one_order(counted.data)
    outputs = outputs[:, order]
    return replace(counted, data=counted.data.take(order)), outputs


def _fitted(draft: Draft, counted: Counted, outputs: Array, request: Request) -> store.Bundle:
    with _explained(counted.notes):
        return _gated(draft, counted.data, outputs, request, counted.gap)


def _gated(draft: Draft, data: Labelled, outputs: Array, stated: Request, gap: int) -> store.Bundle:
    manifest, request = draft.source.manifest, replace(stated, gap=gap)
    everything = Sample.of(data.name, data, np.arange(len(data)), request)
    _require_rows(everything, request)
    parts = subgroups_of(data, request)
    draft, scores = scaled(draft, outputs, everything, parts, request)
    fitter = Fitter(draft, outputs, scores, request, stated.gap).with_cuts(everything)
    pooled = fitter.fit(everything)
    subgroups: list[Subgroup] = []
    if parts:
        subgroups, promise = fitter.subgroups(everything, parts, pooled["scores"])
        gate, why_no_skill = fitter.gate_of_strangers(everything), None
    else:
        gate, promise, why_no_skill = fitter.gate(everything)
    disagreement = fitter.assess(everything).signals["disagreement"].mean(axis=0)
    calibration = Calibration(
        **pooled,
        why_no_skill=why_no_skill,
        data=data.source,
        coverage=request.coverage,
        per_class=request.covers_each_class or manifest.head is Head.MULTI_LABEL,
        decisions={},
        disagreement=tuple(disagreement.tolist()),
        time_column=data.time_column,
        daily=data.daily,
        repeats=learn_repeats(manifest.input_schema, data),
        gap=gap,
        stated_gap=None if gap == stated.gap else stated.gap,
        given_gate=dict(request.gate) if promise and request.gate is not None else None,
        group_columns=tuple(data.groups),
        by=request.by,
        subgroups=tuple(subgroups),
    )
    gated = fitter.draft.changed(
        gate=gate,
        gate_source="certified" if promise else "calibrated" if request.gate is None else "given",
        promise=promise,
        calibration=calibration,
    )
    judged = blocks.assess(gated.predictor, data, outputs)
    if parts:  # all the subgroups together may show what none does alone
        require_kept_lately(gated.predictor, judged, data, stated.gap)
    final = gated.changed(calibration=_with_shares(calibration, judged, parts)).predictor
    for warning in (
        *as_a_constant(final, judged, data.truth, Intervals(everything.dependence)),
        *empty_sets(final, judged),
    ):
        log.warning("%s", warning)
    del judged  # to make room for the rows' hashes
    return store.Bundle(final.manifest, _files(draft, final, data))


def _files(draft: Draft, final: Predictor, data: Labelled) -> dict[str, bytes]:
    files = dict(draft.source.files)
    files[REPLAY_FILE] = store.pack(self_check.record(final, draft.old.sample))
    files[CALIBRATION_ROWS_FILE] = store.pack(SeenRows.of(data.rows).arrays())
    return files


def _with_shares(calibration: Calibration, judged: Assessment, parts: list[Sample]) -> Calibration:
    """What is usual, for alerts to compare live traffic with."""
    trades = judged.verdict.decisions == TRADE
    subgroups = tuple(
        it.model_copy(update={"trade_share": float(trades[part.places].mean())})
        for it, part in zip(calibration.subgroups, parts, strict=True)
    )
    return calibration.model_copy(update={"decisions": judged.shares, "subgroups": subgroups})


def write_next(ensemble: Ensemble, bundle: store.Bundle) -> Path:
    model = ensemble.directory.absolute().parent
    if model.name != repository.identity(ensemble.directory)[0]:
        raise CalibrationError(f"{ensemble.directory} must be in a folder models/NAME/VERSION.")
    written = store.write(bundle, model, check=lambda saved: Ensemble(saved, ON_CPU))
    return ensemble.directory.parent / written.name


def _valid_rows(ensemble: Predictor, data: Labelled) -> tuple[Labelled, Any]:
    outputs = blocks.outputs_of(ensemble, data.rows)
    found = blocks.assess(ensemble, data, outputs)
    valid = found.estimate.valid
    require_costs(found, data.name)
    if not valid.any():
        raise CalibrationError(f"The members give invalid outputs for every row of {data.name}.")
    if valid.all():
        return data, outputs
    log.warning("%d row(s) get an invalid output, abstain, and are left out.", (~valid).sum())
    return data.take(valid), outputs[:, valid]


def _require_unseen(bundle: store.Bundle, data: Labelled) -> None:
    """Members are too sure of their own training rows, so nothing that is fitted there holds."""
    for finding in seen_rows(bundle, data, training_only=True):
        raise UnfairRowsError(finding)


def _require_ids(data: Labelled, named: Sequence[str]) -> None:
    """In the columns that the user named as groups."""
    for column, cells in data.groups.items():
        if loose(column) in map(loose, named) and (unnamed := int(blanks(cells).sum())):
            raise CalibrationError(
                f"{unnamed} row(s) have no {quoted(column)}: the cell is empty, or a mark such as "
                "NA. Give every row its group."
            )


def _require_rows(sample: Sample, request: Request) -> None:
    needed = max(rows_needed(request.coverage), 2)
    worth, count = sample.dependence.effective, sample.counted
    if worth < needed:
        advice = " For a column with only a few values, use --by." if sample.data.groups else ""
        raise CalibrationError(
            f"Too few rows: a coverage of {request.coverage:g} needs at least {needed}, and there "
            f"are {count}. Give more rows, or a lower --coverage.{advice}"
        )
    if worth < _STEADY * needed:
        log.warning(
            "With so few rows (%s), the most extreme ones set the intervals or label sets, which "
            "may be many times too wide. Give at least %d independent rows.",
            *(count, _STEADY * needed),
        )
