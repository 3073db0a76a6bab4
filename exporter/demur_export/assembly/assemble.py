"""Puts checked members together with their gate and stored rows, as a bundle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from demur.arrays import Floats
from demur.bundle import manifest
from demur.bundle.manifest import Manifest, MemberFile, Provenance, now
from demur.bundle.schema import Schema
from demur.bundle.store import Bundle, pack
from demur.core.batch import Batch
from demur.core.maths.fingerprints import SeenRows
from demur.core.records import Thresholds
from demur.engine.choices import ON_CPU
from demur.engine.graphs import weights_digest
from demur.engine.placement import open_engine
from demur.engine.runtime import ort
from demur.errors import ExportError, InferenceError
from demur.heads import HEADS
from demur.heads.head import HeadSettings
from demur.inputs import input_of
from demur.pipeline import self_check
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Predictor
from demur.pipeline.thresholds import fitted
from demur.rules import RULES
from demur.signals.novelty import tied_to_training
from demur_export.assembly.likeness import AddLikeness, add_likeness
from demur_export.assembly.novelty import fit_novelty
from demur_export.assembly.shared_weights import share_weights
from demur_export.checks.trial import Trial
from demur_export.schema import samples
from demur_export.schema.table_columns import with_boolean_features
from demur_export.schema.training_data import TrainingData


@dataclass(frozen=True)
class ModelDescription:
    """The fields of a manifest that say what the members take and return."""

    method: str
    head_settings: HeadSettings
    input_schema: Schema
    targets: tuple[str, ...]


def assemble(
    description: ModelDescription,
    trial: Trial,
    data: TrainingData | None,
    gate: Mapping[str, Any] | None,
    input_files: Mapping[str, bytes] | None = None,
    add_likeness: AddLikeness = add_likeness,
) -> Bundle:
    """Builds a bundle in memory. With `data` it gets novelty, and thresholds if none are given.

    `input_files` are those that its input kind needs, such as a tokenizer.
    """
    try:
        return _assemble(description, trial, data, gate, dict(input_files or {}), add_likeness)
    except InferenceError as error:
        rows = data.source.name if data else "the rows tried"
        raise ExportError(f"The members fail on {rows}. {error}") from error


def _assemble(
    description: ModelDescription,
    trial: Trial,
    data: TrainingData | None,
    gate: Mapping[str, Any] | None,
    files: dict[str, bytes],
    add_likeness: AddLikeness,
) -> Bundle:
    # The manifest's fields and the bundle's files grow as each part is fitted.
    fields: dict[str, Any] = dict(vars(description))
    head = HEADS[description.head_settings.name]
    fields["rule_settings"] = RULES[head.default_rule].settings_type(name=head.default_rule)
    schema = description.input_schema
    if data:
        schema = fields["input_schema"] = with_boolean_features(schema, data.rows)
    kind = input_of(schema)
    kind.load(files)
    graphs = trial.conversion.graphs
    if data:
        novelty = fit_novelty(kind, data, trial, add_likeness)
        graphs = novelty.graphs
        fields["likeness"] = novelty.likeness
        files[manifest.NOVELTY_FILE] = pack(novelty.arrays)
        files[manifest.TRAINING_ROWS_FILE] = pack(SeenRows.of(kind.identities(data.batch)).arrays())

    member_graphs, shared_weights = share_weights(graphs)
    if shared_weights:
        files[manifest.SHARED_FILE] = shared_weights
    fields["members"] = []
    for index, original in enumerate(trial.conversion.originals):
        file = f"member_{index}.onnx"
        files[file] = member_graphs[index]
        weights = weights_digest(trial.conversion.graphs[index])
        fields["members"].append(MemberFile(file=file, source=original.label, weights=weights))
    fields["format_version"] = manifest.FORMAT_VERSION
    fields["provenance"] = _provenance(trial.error, data)

    replay_rows = samples.replay_rows(kind, data)
    engine_options = replace(ON_CPU, overlapping=bool(shared_weights), steps_axes=kind.steps_axes)
    engine = open_engine(graphs, kind.sample_tensors(replay_rows), engine_options)

    def predictor() -> Predictor:
        """Returns a predictor for the bundle as it stands so far."""
        return Predictor(Bundle(Manifest(**fields), files), engine)

    if data:
        sample = trial.scored_places(data.batch, data.rows)
        rows = data.batch.take(sample.tolist())
        width = len(trial.conversion.originals[0].order)  # without any likeness
        fields["head_settings"] = head.fit_at_export(
            description.head_settings,
            outputs=lambda: kind.run_on(engine, rows)[..., :width],
            truth=data.targets[sample],
        )
        if gate is None:
            fields["gate"] = _provisional_gate(predictor(), rows, novelty.distances)
            fields["gate_source"] = "provisional"
    if gate is not None and Gate(gate, predictor().signals, description.targets).is_set:
        fields["gate"] = gate
        fields["gate_source"] = "given"
    files[manifest.REPLAY_FILE] = pack(self_check.record(predictor(), replay_rows))
    return Bundle(Manifest(**fields), files)


def _provisional_gate(predictor: Predictor, rows: Batch, distances: Floats) -> Thresholds:
    """Sets thresholds at quantiles of the training rows' signals."""
    assessment = predictor.assess(rows)
    valid = assessment.estimate.valid
    if valid.mean() < 0.5:
        raise ExportError(
            f"The members give invalid outputs for {1 - valid.mean():.0%} of the data. "
            "Check `head=`, and that the data is scaled as it was in training."
        )
    signals = {name: values[valid] for name, values in assessment.signals.items()}
    # The reference flatters its own rows, so novelty's are those of fits that left them out.
    gate = fitted(signals | {"novelty": distances[:, None]}, predictor.head.targets)
    return tied_to_training(gate, predictor.signals, distances)


def _provenance(export_error: float, data: TrainingData | None) -> Provenance:
    libraries = {name: metadata.version(name) for name in ("demur", "onnx")}
    libraries["onnxruntime"] = ort.__version__
    source = data.source if data else None
    return Provenance(created=now(), libraries=libraries, data=source, export_error=export_error)
