"""Calibration from top to bottom."""

from pathlib import Path
from typing import Any

import numpy as np

from demur.bundle import repository, store
from demur.bundle.manifest import (
    CALIBRATION_ROWS_FILE,
    FORMAT_VERSION,
    REPLAY_FILE,
    Calibration,
    Manifest,
    Subgroup,
    now,
)
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError, quoted
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled
from demur.offline.calibration import gating
from demur.offline.calibration.dependence import in_one_order
from demur.offline.calibration.fitting import Fitter
from demur.offline.calibration.lost_safeguards import lost_safeguards
from demur.offline.calibration.request import Request
from demur.offline.calibration.sample import Sample, subgroups_of
from demur.offline.evaluation.evidence import summary
from demur.offline.suspicions import seen_rows
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts, log
from demur.offline.unnamed_groups import unnamed_groups
from demur.pipeline import self_check
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import Gate
from demur.pipeline.maths import fingerprints
from demur.pipeline.maths.conformal import rows_needed
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.replies import TRADE

_MANY_COPIES = 0.05
_STEADY = 5  # times the fewest rows that give a coverage at all


def run(
    path: Path, data: Any, request: Request, columns: Columns, states: Facts | None = None
) -> Path:
    """Writes the next version. `states` gets the scores before, even on a refusal, and after."""
    old = Ensemble(repository.resolve(path), ON_CPU)
    scoring = scoring_of(old.task)
    scoring.check(request)
    tolerance = scoring.tolerance(request.tolerance)
    columns = columns._replace(context=[request.by] if request.by else [])
    source = open_labelled(data, old.manifest, columns)
    rows = read_labelled(source, old.manifest, columns)
    for warning in unnamed_groups(source, old.manifest, columns):
        log.warning("%s", warning)
    if states is not None:
        states["before"] = summary(old, rows.ungrouped(), tolerance)
    written = _write_next(old, calibrate(old, rows, request))
    if states is not None:
        states["after"] = summary(Ensemble(written, ON_CPU), rows.ungrouped(), tolerance)
    return written


def calibrate(ensemble: Ensemble, data: Labelled, request: Request) -> store.Bundle:
    """The next version, in memory. It starts again from the members' raw outputs."""
    source, scoring = store.read(ensemble.directory), scoring_of(ensemble.task)
    manifest = source.manifest
    Gate(request.gate or {}, ensemble.signals, manifest.targets)
    for warning in (reused := list(seen_rows(source, data, training_only=True))):
        log.warning("%s", warning)
    data, outputs = _valid_rows(ensemble, in_one_order(data, request.gap))
    if swapped := scoring.mislabelled(ensemble.task.estimate(outputs), data):
        if data.numbered:
            raise CalibrationError(f"{swapped} Nothing was written.")
        log.warning("%s", swapped)
    everything = Sample.of(data.name, data, np.arange(len(data)), request.gap)
    _require_rows(everything, request)
    if not everything.dependence.groupings:
        _warn_of_copies(data)
    parts = subgroups_of(data, request)

    def predictor(**changes: Any) -> Predictor:
        fields.update(changes)
        return Predictor(store.Bundle(Manifest(**fields), source.files), ensemble.engine)

    made = manifest.provenance.model_copy(update={"created": now()})
    fields: dict[str, Any] = dict(
        manifest, format_version=FORMAT_VERSION, calibration=None, promise=None, provenance=made
    )
    scaling = everything.places
    if request.max_error is not None:  # the rows that test a promise may fit nothing
        scaling = np.concatenate([it.places[it.split[0]] for it in parts or [everything]])
    scaled = predictor(**scoring.fit(outputs[:, scaling], data.truth[scaling]))
    fitter = Fitter(scaled, outputs, request)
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
        per_class=request.per_class,
        decisions={},
        disagreement=tuple(signals["disagreement"].mean(axis=0).tolist()),
        time_column=data.time_column,
        gap=request.gap,
        group_columns=tuple(data.groups),
        by=request.by,
        subgroups=tuple(subgroups),
    )
    gated = predictor(
        gate=gate,
        gate_source="certified" if promise else "calibrated" if request.gate is None else "given",
        promise=promise and promise.model_copy(update={"on_training_rows": bool(reused)}),
        calibration=calibration,
    )
    judged = gated.judge(data.rows, outputs, data.contexts)
    final = predictor(calibration=_with_shares(calibration, judged, parts))
    for warning in lost_safeguards(manifest, final.manifest, request.gate is not None):
        log.warning("%s", warning)
    files = dict(source.files)
    files[REPLAY_FILE] = store.pack(self_check.record(final, ensemble.sample))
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


def _write_next(ensemble: Ensemble, bundle: store.Bundle) -> Path:
    model = ensemble.directory.absolute().parent
    if model.name != repository.identity(ensemble.directory)[0]:
        raise CalibrationError(f"{ensemble.directory} must be in a folder models/NAME/VERSION.")
    written = store.write(bundle, model, check=lambda saved: Ensemble(saved, ON_CPU))
    return ensemble.directory.parent / written.name


def _valid_rows(ensemble: Ensemble, data: Labelled) -> tuple[Labelled, Any]:
    outputs = ensemble.outputs(data.rows)
    valid = ensemble.judge(data.rows, outputs).estimate.valid
    if not valid.any():
        raise CalibrationError(f"The members give invalid outputs for every row of {data.name}.")
    if not valid.all():
        log.warning("%d row(s) get an invalid output, abstain, and are left out.", (~valid).sum())
    return data.take(valid), outputs[:, valid]


def _require_rows(sample: Sample, request: Request) -> None:
    for column, names in sample.data.groups.items():
        if unnamed := int((names == "").sum()):
            raise CalibrationError(
                f"{unnamed} row(s) have no {quoted(column)}. Give every row its group."
            )
    needed = max(rows_needed(request.coverage), 2)
    worth, count = sample.dependence.effective, sample.counted
    if worth < needed:
        raise CalibrationError(
            f"Too few rows: a coverage of {request.coverage:g} needs at least {needed}, and there "
            f"are {count}. Give more rows, or a lower --coverage."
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
