"""One loaded version of a model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle import repository, rollout, store
from demur.bundle.manifest import REPLAY_FILE
from demur.engine.choices import EngineOptions, Provider
from demur.engine.engine import Opener, open_engine
from demur.engine.providers import gpus_present
from demur.errors import BundleError, GateError, InferenceError, ProviderError
from demur.pipeline import self_check
from demur.pipeline.inputs.tensor import RowReader
from demur.pipeline.lone_row import LoneRow, LoneRowPath
from demur.pipeline.predictions import Narrator
from demur.pipeline.predictor import Assessment, Assessor
from demur.pipeline.replies import Prediction, Reply, new_id


class Ensemble:
    """Checks the hashes, opens the members and replays the stored rows, or raises."""

    def __init__(
        self, directory: Path, options: EngineOptions, opener: Opener = open_engine
    ) -> None:
        self.directory, self._opener = directory, opener
        self.name, self.version = repository.identity(directory)
        bundle = store.read(directory)
        self.manifest, self.sha256 = bundle.manifest, bundle.sha256
        self.signature = rollout.signature(self.name, self.version, self.manifest.fingerprint)
        stored = bundle.arrays(REPLAY_FILE)
        self.sample: Floats = stored["rows"]
        self.reader = RowReader(self.manifest.input_schema)
        if self.sample.shape[1] != self.manifest.input_schema.width:
            raise BundleError(f"{directory} has a manifest that doesn't fit its stored rows.")
        self.passed_over: list[str] = []  # why `auto` didn't take each provider that it prefers
        auto = options.provider is Provider.AUTO
        for gpu in gpus_present() if auto else ():
            try:
                self.assessor = self._open(bundle, stored, replace(options, provider=gpu))
                break
            except (ProviderError, BundleError) as error:
                self.passed_over.append(str(error))
        else:
            named = replace(options, provider=Provider.CPU) if auto else options
            self.assessor = self._open(bundle, stored, named)
        self.engine = self.assessor.engine
        self.typical_signals = self._typical_signals()
        self.narrator = Narrator(self.assessor)
        lone = LoneRowPath(self.assessor, self.narrator)
        self._lone = lone if lone.applies else None
        self.coverage, self.interval_method = self.assessor.coverage, self.assessor.interval_method

    def _typical_signals(self) -> list[float]:
        """Each signal's order of magnitude, on the stored rows."""
        signals = self.assessor.assess(self.sample).signals
        largest = np.where(np.isfinite(signals), signals, 0).max(axis=0).tolist()
        return [10.0 ** round(math.log10(value)) if value else 1.0 for value in largest]

    def assess(self, rows: Floats) -> Assessment:
        self.reader.check(rows)
        return self.assessor.assess(rows)

    def lone_row(self, rows: Floats) -> LoneRow | None:
        """A quicker way to the same answer, where the rows are one ordinary row."""
        return self._lone.answer(rows) if self._lone and len(rows) == 1 else None

    def predict(self, rows: Floats, detail: bool = False) -> list[Prediction]:
        if not detail and (lone := self.lone_row(rows)):
            return [lone.prediction]
        assessment = self.assess(rows)
        predictions = self.narrator.predictions(assessment)
        if detail:
            for row, prediction in enumerate(predictions):
                self.narrator.add_detail(prediction, assessment, row)
        return predictions

    def reply(self, predictions: list[Prediction], reply_id: str | None = None) -> Reply:
        return Reply(
            new_id() if reply_id is None else reply_id,
            self.name,
            self.version,
            self.coverage,
            self.interval_method,
            predictions,
        )

    def _open(
        self,
        bundle: store.Bundle,
        stored: dict[str, Array],
        options: EngineOptions,
    ) -> Assessor:
        sample: Sequence[Array] = self.manifest.input_schema.tensors(self.sample)
        try:
            engine = self._opener(bundle.graphs, sample, options)
            assessor = Assessor(bundle, engine)
            self_check.check(assessor, stored, self.directory)
        except (GateError, InferenceError, ValueError) as error:
            raise BundleError(f"{self.directory} can't be used. {error}") from error
        return assessor
