"""Compression from top to bottom: tries each way, keeps the quickest, and writes the version."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from demur.bundle import manifest as stored
from demur.bundle import store
from demur.bundle.manifest import Manifest
from demur.calibration import windows
from demur.calibration.steps import write_next
from demur.core.batch import Batch
from demur.core.records import Student
from demur.engine.choices import EngineOptions
from demur.errors import CompressionError, InferenceError, ProviderError
from demur.holdout.data_checks import strange_rows
from demur.pipeline import self_check
from demur.pipeline.ensemble import Ensemble
from demur_export.compression import distil, gates
from demur_export.compression.readers import Reader, TrunkReader
from demur_export.compression.trial import Trial, TriedStudent, UnfitStudentError
from demur_export.compression.ways import WAYS, Materials, Trunk

FEWEST_ROWS = 200

_TRIAL_SHARE = 1 / 3  # of the rows
_TRIAL_SECONDS = 60
_WORTHWHILE = 1.2  # times as fast, for whole answers
_FITTED_TO_A_GATE = (stored.STUDENT_FILE, stored.CALIBRATION_ROWS_FILE, stored.USUAL_INPUTS_FILE)
_TRAINING_ROWS = "Give the rows that the members were trained on."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    ways: Sequence[str]
    agreement: float
    seed: int


def run(old: Ensemble, rows: Batch, request: Request) -> Path:
    """Writes the next version of a model, with the quickest student whose decisions agree."""
    source = store.read(old.directory)
    files = {name: data for name, data in source.files.items() if name not in _FITTED_TO_A_GATE}
    teaching, kept_aside = _divided(rows, old, request.seed)
    _require_usual_rows(old, kept_aside)
    provisional = gates.as_after_export(old, files, kept_aside)
    members = gates.under_likely_gate(old, provisional, files, kept_aside)
    options = EngineOptions(old.engine.provider, steps_axes=old.input.steps_axes)
    trial = Trial(members, files, options, kept_aside)

    best = _quickest(Materials(source, members, teaching, request.seed), trial, request)
    speed_up = trial.whole_speed_up(best) if best else 0.0
    if best is None or speed_up < _WORTHWHILE:
        raise CompressionError(_why_no_gain(best, speed_up))
    log.info(
        "Kept: %s. With the signals and the gate, a batch is answered %.1f times as fast. These "
        "figures are for the gate that calibration is likely to give.",
        best.settings.way,
        speed_up,
    )
    return write_next(old, _bundle(best, provisional, trial, old))


def _divided(rows: Batch, old: Ensemble, seed: int) -> tuple[Batch, Batch]:
    """Sets aside the rows on which students are tried."""
    affordable = max(int(_TRIAL_SECONDS / old.engine.row_seconds), FEWEST_ROWS)
    count = min(int(_TRIAL_SHARE * rows.row_count), windows.MOST_ROWS, affordable)
    order = np.random.default_rng(seed).permutation(rows.row_count).tolist()
    return Batch(rows.columns, rows.row_count).take(order[count:]), rows.take(order[:count])


def _require_usual_rows(old: Ensemble, rows: Batch) -> None:
    """Refuses rows from which a student would learn nothing of the usual ones."""
    assessed = old.without_student().assess(rows)
    if strange := strange_rows(old, assessed, "the data"):
        raise CompressionError(f"{strange} {_TRAINING_ROWS}")
    if (invalid := 1 - assessed.estimate.valid.mean()) > 0.5:
        raise CompressionError(
            f"The members give invalid outputs for {invalid:.0%} of the rows. {_TRAINING_ROWS}"
        )


def _quickest(materials: Materials, trial: Trial, request: Request) -> TriedStudent | None:
    """Tries each way that suits the model, and logs what it finds."""
    best = None
    for name in request.ways:
        way = WAYS[name]
        try:
            trunk = way.trunk(materials)
            if trunk is None:
                if len(request.ways) < len(WAYS):
                    log.info("The way %s is passed over: it is for %s.", name, way.suits)
                continue
            log.info("Trying the way %s, which may take some minutes.", name)
            settings = Student(
                way=way.words, provider=trunk.provider, agreement=request.agreement, cost=1
            )
            graph = _student_on(trunk, settings, materials, trial, best)
            student = trial.tried(graph, settings)
        except (UnfitStudentError, InferenceError, ProviderError) as error:
            log.info("The way %s is passed over: %s.", name, str(error).rstrip("."))
            continue
        log.info(
            "The way %s answers %.0f%% of the rows and keeps %.1f%% of the decisions, and the "
            "networks then run %.1f times as fast. Its means lie %.2f standard deviations from the "
            "members'.",
            name,
            100 * student.window.answered,
            100 * student.window.same,
            student.speed_up,
            student.window.distance,
        )
        if best is None or student.speed_up > best.speed_up:
            best = student
    return best


def _student_on(
    trunk: Trunk, settings: Student, materials: Materials, trial: Trial, best: TriedStudent | None
) -> bytes:
    """Teaches any network that a trunk needs, unless the trunk alone is already too slow."""
    make_reader: Callable[[], Reader] = materials.steps_reader
    if trunk_graph := trunk.graph:
        run = trial.with_student(trunk_graph, settings).run_student
        most = 1 / (trial.cost_of(run) + trial.share_for_members)
        if most <= max(best.speed_up if best else 0, _WORTHWHILE):
            raise UnfitStudentError(f"it could at best be {most:.1f} times as fast as the members")
        if not trunk.hidden:
            return trunk_graph
        numbers = np.concatenate([run(batch)[0] for batch in materials.lessons.batches])
        make_reader = partial(TrunkReader, trunk_graph, numbers)
    outputs = materials.lessons.outputs
    graph = distil.taught(make_reader, outputs, materials.link, trunk.hidden, materials.seed)
    if graph is None:
        raise UnfitStudentError("the members give too few valid outputs to learn from")
    return graph


def _why_no_gain(best: TriedStudent | None, speed_up: float) -> str:
    if best is None:
        return "No way to compress these members gains anything, so nothing was written."
    return (
        f"With the signals and the gate, a batch is at best answered {speed_up:.2f} times as fast. "
        f"A version is worth writing from {_WORTHWHILE:g} times, so nothing was written."
    )


def _bundle(best: TriedStudent, provisional: Manifest, trial: Trial, old: Ensemble) -> store.Bundle:
    """Puts the student under the gate that the new version has until it is calibrated."""
    if old.manifest.on_paper:
        # A provisional gate would trade the rows that abstain for lack of skill.
        provisional = provisional.changed(gate={}, gate_source="none")
    resting = provisional.changed(student=best.predictor.manifest.resting_student)
    predictor = trial.under(resting, best.predictor, best.files)
    window = trial.window_of(predictor)
    is_quicker = best.settings.speed_up(window) > 1
    of_version = old.version
    if old.manifest.student and not old.manifest.calibration:
        of_version = old.manifest.student.of_version
    fitted = (window if is_quicker else None,)
    settings = best.settings.model_copy(update={"windows": fitted, "of_version": of_version})
    replay = store.pack(self_check.record(predictor, old.sample_batch))
    return store.Bundle(
        provisional.changed(student=settings), {**best.files, stored.REPLAY_FILE: replay}
    )
