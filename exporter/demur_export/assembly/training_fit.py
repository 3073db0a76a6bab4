"""Compares a new bundle's answers with the training rows' targets, before it is written.

Every other check compares the bundle with the members as export rebuilt and feeds them, so both can
be wrong together. Only the targets know what was trained.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from demur.arrays import Floats
from demur.bundle.manifest import REPLAY_FILE, SHARED_FILE
from demur.bundle.store import Bundle
from demur.engine.choices import ON_CPU
from demur.engine.placement import open_engine
from demur.errors import DataError, ExportError, listed
from demur.files.labelled import Columns, Labelled, read_labelled
from demur.files.sources import Source
from demur.heads.estimate import Estimate
from demur.holdout.mismatch import TRAINING, Reading, find_misfit, fits_well
from demur.inputs import input_of
from demur.pipeline.predictor import Predictor
from demur_export.checks.trial import Trial

_OF_TARGETS = re.compile(r"(?<![a-z])(y|targets?|labels?|outputs?|out)(?![a-z])", re.IGNORECASE)
_SCALES = re.compile(r"mean|mu|std|sigma|scal|shift|offset|cent|norm|min|max|prep", re.IGNORECASE)

log = logging.getLogger(__name__)


def without_given_scalers(
    unused: Sequence[str], *, scales_features: bool, scales_targets: bool
) -> list[str]:
    """Returns the checkpoints' unused entries, less those that a given scaler accounts for."""

    def is_given(place: str) -> bool:
        if not _SCALES.search(place):
            return False
        return scales_targets if _OF_TARGETS.search(place) else scales_features

    return [place for place in unused if not is_given(place)]


def unused_refusal(unused: Sequence[str], advice: str) -> ExportError:
    """Builds the error for checkpoints that hold more than the model's class uses."""
    return ExportError(
        f"The checkpoints also hold {listed(unused, 4)}, which the class doesn't use. If these "
        "scale its inputs or outputs, give them as `feature_scaler=` and `target_scaler=`. If not, "
        f"save only the state dict. {advice}"
    )


def checked_on_labels(
    bundle: Bundle,
    trial: Trial,
    source: Source,
    targets: Sequence[str],
    unused: Sequence[str],
    scalings: Sequence[Floats | None],
) -> Bundle:
    """Refuses a bundle that misfits its training rows, and drops the gate of one too sure.

    `unused` names what the checkpoints hold beside the weights. `scalings` has the feature
    scaler's for each part of a row, as (2, columns) of means and scales.
    """
    predictor = _predictor(bundle)
    try:
        data = read_labelled(source, bundle.manifest, Columns(targets))
    except DataError as error:
        raise ExportError(f"The answers can't be compared with the target. {error}") from error
    places = trial.scored_places(data.inputs(predictor.input), data.rows)
    data, estimate = _answered(predictor, data.take(places))
    suspected = [
        reading._replace(part=part)
        for part, scaling in enumerate(scalings)
        if scaling is not None
        for reading in _other_scalings(scaling)
    ]
    if misfit := find_misfit(predictor, estimate, data, TRAINING, suspected=suspected):
        raise unused_refusal(unused, misfit) if unused else ExportError(misfit)
    if unused and not fits_well(predictor, estimate, data):
        raise unused_refusal(unused, f"{data.name} doesn't show a good fit without them.")
    words = predictor.scoring.fit_in_words(estimate, data.truth)
    log.info("On the training rows, %s.", words)
    return _without_gate(bundle) if predictor.head.is_too_sure(estimate, data.truth) else bundle


def _predictor(bundle: Bundle) -> Predictor:
    kind = input_of(bundle.manifest.input_schema)
    kind.load(bundle.files)
    tensors = kind.sample_tensors(kind.from_arrays(bundle.arrays(REPLAY_FILE)))
    options = replace(ON_CPU, overlapping=SHARED_FILE in bundle.files, steps_axes=kind.steps_axes)
    return Predictor(bundle, open_engine(bundle.graphs, tensors, options))


def _answered(predictor: Predictor, data: Labelled) -> tuple[Labelled, Estimate]:
    """Returns the rows that get a valid output, and the estimate for them."""
    batch = data.inputs(predictor.input)
    outputs = predictor.outputs(batch)
    valid = predictor.judge(batch, outputs).estimate.valid
    if not valid.any():
        raise ExportError(f"The members give invalid outputs for every row of {data.name}.")
    if not valid.all():
        log.warning(
            "%d of %d training rows get an invalid output, such as a negative variance, and "
            "abstain. Check `head=`.",
            (~valid).sum(),
            len(valid),
        )
    data = data.take(valid)
    return data, predictor.judge(data.inputs(predictor.input), outputs[:, valid]).estimate


def _other_scalings(scaling: Floats) -> list[Reading]:
    """Lists the ways in which a feature scaler may have been misapplied."""
    mean, scale = scaling
    advice = "Check `feature_scaler=`, and give `data=` raw values."
    return [
        Reading("without the scaler's mean", advice, lambda rows: rows + mean),
        Reading("without the scaler's scale", advice, lambda rows: (rows - mean) * scale + mean),
        Reading("without the scaler", advice, lambda rows: rows * scale + mean),
    ]


def _without_gate(bundle: Bundle) -> Bundle:
    """Removes the thresholds, so that no row trades until calibration mends the variances."""
    finding = "The members' variances are far too small for their errors. Check `head=`."
    if bundle.manifest.gate_source == "given":
        raise ExportError(f"{finding} If it is right, give `gate=` to `demur calibrate` instead.")
    log.warning("%s Every row goes to a person until you run `demur calibrate`.", finding)
    manifest = bundle.manifest.model_copy(update={"gate": {}, "gate_source": "none"})
    return replace(bundle, manifest=manifest)
