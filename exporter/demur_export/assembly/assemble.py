"""Puts checked members together with their gate and stored rows, as a bundle."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle import manifest
from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest, MemberFile, Provenance, now
from demur.bundle.store import Bundle, pack
from demur.engine.choices import ON_CPU
from demur.engine.engine import open_engine
from demur.engine.runtime import ort
from demur.errors import ExportError, InferenceError
from demur.pipeline import self_check
from demur.pipeline.gate import Gate
from demur.pipeline.inputs import input_of
from demur.pipeline.maths import fingerprints
from demur.pipeline.predictor import Predictor
from demur_export.assembly import fitting
from demur_export.checks.trial import Trial
from demur_export.schema import samples
from demur_export.schema.training_data import TrainingData


def assemble(
    described: Mapping[str, Any],
    trial: Trial,
    data: TrainingData | None,
    gate: Mapping[str, Any] | None,
) -> Bundle:
    """`described` holds the manifest's fields for the head, the inputs and the outputs."""
    fields, graphs = dict(described), trial.conversion.graphs
    schema, targets = fields["input_schema"], fields["targets"]
    files = {f"member_{index}.onnx": graph for index, graph in enumerate(graphs)}
    fields["members"] = [
        MemberFile(file=file, source=original.label)
        for file, original in zip(files, trial.conversion.originals, strict=True)
    ]
    fields["format_version"] = 2 if fields["head"] is Head.STUDENT else 1
    fields["provenance"] = _provenance(trial.error, data)
    stored = samples.stored(schema, data.rows if data else None)
    tensors = input_of(schema).tensors
    engine = open_engine(graphs, tensors(stored), ON_CPU)

    def predictor() -> Predictor:
        return Predictor(Bundle(Manifest(**fields), files), engine)

    if data:
        reference, distances = fitting.fit_novelty(schema, data.rows)
        files[manifest.NOVELTY_FILE] = pack(reference.arrays())
        files[manifest.TRAINING_ROWS_FILE] = pack({"hashes": fingerprints.sketch(data.rows)})
        some = fitting.some_rows(data.rows)
        try:
            if fields["head"] is Head.MEAN and fields["noise_variance"] is None:
                means: Floats = engine.run(tensors(data.rows[some])).astype(np.float64)
                fields["noise_variance"] = fitting.estimate_noise(means, data.targets[some])
            if gate is None:
                fields["gate"] = fitting.provisional_gate(predictor(), data.rows[some], distances)
                fields["gate_source"] = "provisional"
        except InferenceError as error:
            raise ExportError(f"The members fail on {data.source.name}. {error}") from error
    if gate is not None and Gate(gate, predictor().signals, targets).is_set:
        fields |= {"gate": gate, "gate_source": "given"}
    files[manifest.REPLAY_FILE] = pack(self_check.record(predictor(), stored))
    return Bundle(Manifest(**fields), files)


def _provenance(export_error: float, data: TrainingData | None) -> Provenance:
    libraries = {name: metadata.version(name) for name in ("demur", "onnx")}
    libraries["onnxruntime"] = ort.__version__
    source = data.source if data else None
    return Provenance(created=now(), libraries=libraries, data=source, export_error=export_error)
