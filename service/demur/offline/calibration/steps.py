"""Calibration from top to bottom."""

from pathlib import Path
from typing import Any

import numpy as np

from demur.bundle import repository, store
from demur.bundle.heads import Head
from demur.bundle.manifest import CALIBRATION_ROWS_FILE, REPLAY_FILE, Calibration, Subgroup
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError, quoted
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled
from demur.offline.calibration import gating
from demur.offline.calibration.dependence import in_one_order
from demur.offline.calibration.draft import Draft
from demur.offline.calibration.fitting import Fitter
from demur.offline.calibration.lost_safeguards import lost_safeguards
from demur.offline.calibration.request import Request
from demur.offline.calibration.sample import Sample, subgroups_of
from demur.offline.calibration.scales import scaled
from demur.offline.evaluation.evidence import summary
from demur.offline.hollow import as_a_constant, empty_sets, low_aims
from demur.offline.intervals import Intervals
from demur.offline.suspicions import require_costs, seen_rows
from demur.offline.tasks.scoring import Facts, log
from demur.offline.unnamed_groups import unnamed_groups
from demur.pipeline import self_check
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.maths import fingerprints
from demur.pipeline.maths.conformal import rows_needed
from demur.pipeline.names import loose
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.replies import TRADE

_MANY_COPIES = 0.05
_STEADY = 5  # times the fewest rows that give a coverage at all


def run(
    path: Path, data: Any, request: Request, columns: Columns, states: Facts | None = None
) -> Path:
    """Writes the next version. `states` gets the scores before, even on a refusal, and after."""
    old = Ensemble(repository.resolve(path), ON_CPU)
    draft = Draft.of(old, request)
    tolerance = draft.scoring.tolerance(request.tolerance)
    if request.by and loose(request.by) in map(loose, columns.targets):
        raise CalibrationError("--by names the target, which a live row can't know.")
    columns = columns._replace(context=[request.by] if request.by else [])
    source = open_labelled(data, old.manifest, columns)
    manifest = old.manifest.model_copy(update={"edge": request.edge})
    rows = read_labelled(source, manifest, columns)
    for warning in unnamed_groups(source, manifest, columns):
        log.warning("%s", warning)
    if states is not None:
        states["before"] = summary(old, rows.ungrouped(), tolerance)
    written = write_next(old, _fitted(draft, rows, request))
    if states is not None:
        states["after"] = summary(Ensemble(written, ON_CPU), rows.ungrouped(), tolerance)
    return written


def calibrate(ensemble: Ensemble, data: Labelled, request: Request) -> store.Bundle:
    """The next version, in memory. It starts again from the members' raw outputs."""
    return _fitted(Draft.of(ensemble, request), data, request)


def _fitted(draft: Draft, data: Labelled, request: Request) -> store.Bundle:
    source, manifest = draft.source, draft.source.manifest
    for warning in (reused := list(seen_rows(source, data, training_only=True))):
        log.warning("%s", warning)
    data, outputs = _valid_rows(draft.predictor, in_one_order(data, request.gap))
    _check_targets(draft, outputs, data)
    everything = Sample.of(data.name, data, np.arange(len(data)), request)
    _require_rows(everything, request)
    if not everything.dependence.groupings:
        _warn_of_copies(data)
    parts = subgroups_of(data, request)

    draft, scores = scaled(draft, outputs, everything, parts, request)
    fitter = Fitter(draft, outputs, scores, request).with_cuts(everything)
    pooled, signals = fitter.fit(everything), fitter.assess(everything).signals
    subgroups: list[Subgroup] = []
    if parts:
        subgroups, promise = fitter.subgroups(parts, pooled["scores"])
        gate = gating.gate_of_strangers(signals, manifest.targets, request)
    else:
        gate, promise = fitter.gate(everything)
    calibration = Calibration(
        **pooled,
        data=data.source,
        coverage=request.coverage,
        per_class=request.covers_each_class or manifest.head is Head.MULTI_LABEL,
        decisions={},
        disagreement=tuple(signals["disagreement"].mean(axis=0).tolist()),
        time_column=data.time_column,
        gap=request.gap,
        group_columns=tuple(data.groups),
        by=request.by,
        subgroups=tuple(subgroups),
    )
    gated = fitter.draft.changed(
        gate=gate,
        gate_source="certified" if promise else "calibrated" if request.gate is None else "given",
        promise=promise and promise.model_copy(update={"on_training_rows": bool(reused)}),
        calibration=calibration,
    )
    judged = gated.predictor.judge(data.rows, outputs, data.contexts)
    final = gated.changed(calibration=_with_shares(calibration, judged, parts)).predictor
    for warning in (
        *as_a_constant(final, judged, data.truth, Intervals(everything.dependence)),
        *empty_sets(final, judged),
        *low_aims(request),
        *lost_safeguards(manifest, final.manifest, request.gate is not None),
    ):
        log.warning("%s", warning)
    files = dict(source.files)
    files[REPLAY_FILE] = store.pack(self_check.record(final, draft.old.sample))
    files[CALIBRATION_ROWS_FILE] = store.pack({"hashes": fingerprints.sketch(data.rows)})
    return store.Bundle(final.manifest, files)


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
    outputs = ensemble.outputs(data.rows)
    found = ensemble.judge(data.rows, outputs, data.contexts)
    valid = found.estimate.valid
    require_costs(found, data.name)
    if not valid.any():
        raise CalibrationError(f"The members give invalid outputs for every row of {data.name}.")
    if not valid.all():
        log.warning("%d row(s) get an invalid output, abstain, and are left out.", (~valid).sum())
    return data.take(valid), outputs[:, valid]


def _check_targets(draft: Draft, outputs: Any, data: Labelled) -> None:
    estimate = draft.predictor.judge(data.rows, outputs).estimate
    signs = (
        (draft.scoring.mislabelled(estimate, data), data.numbered),
        # A variance that shrinks to fit them would multiply every position.
        (draft.scoring.small_targets(estimate, data), draft.predictor.manifest.edge is not None),
    )
    for sign, fatal in signs:
        if sign and fatal:
            raise CalibrationError(f"{sign} Nothing was written.")
        if sign:
            log.warning("%s", sign)


def _require_rows(sample: Sample, request: Request) -> None:
    for column, names in sample.data.groups.items():
        if unnamed := int((names == "").sum()):
            raise CalibrationError(
                f"{unnamed} row(s) have no {quoted(column)}. Give every row its group."
            )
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


def _warn_of_copies(data: Labelled) -> None:
    """No refusal, since with a few coarse features different cases have the same row."""
    copies = len(data) - len(np.unique(fingerprints.row_hashes(data.rows)))
    if copies > _MANY_COPIES * len(data):
        log.warning(
            "%s of %s rows repeat another row's features, and each counts as new evidence. If "
            "they are the same cases again, no coverage or promise follows from them: remove the "
            "copies, or name each row's case with --group-column.",
            *(f"{copies:,}", f"{len(data):,}"),
        )
