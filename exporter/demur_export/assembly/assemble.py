"""Puts checked members together with their gate and stored rows, as a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from typing import Any

from demur.bundle import manifest
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest, MemberFile, Provenance, now
from demur.bundle.store import Bundle, pack
from demur.core.maths.fingerprints import SeenRows
from demur.engine.choices import ON_CPU
from demur.engine.engine import open_engine
from demur.engine.graphs import weights_digest
from demur.engine.runtime import ort
from demur.errors import ExportError, InferenceError
from demur.inputs import input_of
from demur.pipeline import self_check
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Predictor
from demur_export.assembly import fitting
from demur_export.assembly.sharing import share
from demur_export.checks.trial import Trial
from demur_export.schema import samples
from demur_export.schema.columns import with_flags
from demur_export.schema.training_data import TrainingData


def assemble(
    described: Mapping[str, Any],
    trial: Trial,
    data: TrainingData | None,
    gate: Mapping[str, Any] | None,
) -> Bundle:
    """`described` holds the manifest's fields for the head, the inputs and the outputs."""
    try:
        return _assembled(dict(described), trial, data, gate)
    except InferenceError as error:
        rows = data.source.name if data else "the rows tried"
        raise ExportError(f"The members fail on {rows}. {error}") from error


def _assembled(
    fields: dict[str, Any], trial: Trial, data: TrainingData | None, gate: Mapping[str, Any] | None
) -> Bundle:
    schema, graphs, files = fields["input_schema"], trial.conversion.graphs, {}
    if data:
        schema = fields["input_schema"] = with_flags(schema, data.rows)
        familiar = fitting.fit_familiar(schema, data.rows, graphs)
        graphs, fields["likeness"] = familiar.graphs, familiar.likeness
        files[manifest.NOVELTY_FILE] = pack(familiar.arrays)
        files[manifest.TRAINING_ROWS_FILE] = pack(SeenRows.of(data.rows).arrays())
    members, shared = share(graphs)
    files |= {manifest.SHARED_FILE: shared} if shared else {}
    fields["members"] = []
    for index, original in enumerate(trial.conversion.originals):
        files[file := f"member_{index}.onnx"] = members[index]
        weights = weights_digest(trial.conversion.graphs[index])
        fields["members"].append(MemberFile(file=file, source=original.label, weights=weights))
    fields["format_version"] = manifest.FORMAT_VERSION
    fields["provenance"] = _provenance(trial.error, data)
    stored = samples.stored(schema, data.rows if data else None)
    tensors = input_of(schema).tensors
    engine = open_engine(graphs, tensors(stored), replace(ON_CPU, overlapping=bool(shared)))

    def predictor() -> Predictor:
        return Predictor(Bundle(Manifest(**fields), files), engine)

    if data:
        some = fitting.some_rows(data.rows)
        rows, truth = data.rows[some], data.targets[some]
        if fields["head"] is Head.MEAN and fields["noise_variance"] is None:
            means = engine.run(tensors(rows))[..., : len(fields["targets"])]
            fields["noise_variance"] = fitting.estimate_noise(means.astype(float), truth)
        if gate is None:
            fields["gate"] = fitting.provisional_gate(predictor(), rows, familiar.distances)
            fields["gate_source"] = "provisional"
    if gate is not None and Gate(gate, predictor().signals, fields["targets"]).is_set:
        fields |= {"gate": gate, "gate_source": "given"}
    files[manifest.REPLAY_FILE] = pack(self_check.record(predictor(), stored))
    return Bundle(Manifest(**fields), files)


def _provenance(export_error: float, data: TrainingData | None) -> Provenance:
    libraries = {name: metadata.version(name) for name in ("demur", "onnx")}
    libraries["onnxruntime"] = ort.__version__
    source = data.source if data else None
    return Provenance(created=now(), libraries=libraries, data=source, export_error=export_error)
