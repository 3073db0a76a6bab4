"""Loads one version of a model: checks its hashes, places its members, and tests their answers."""

from dataclasses import replace
from pathlib import Path

from demur.arrays import Floats
from demur.bundle import rollout, store
from demur.bundle.manifest import REPLAY_FILE, SHARED_FILE
from demur.engine.choices import EngineOptions, Provider
from demur.engine.engine import Engine, Opener, open_engine
from demur.engine.providers import gpus_present
from demur.engine.split import quicker_of
from demur.errors import BundleError, DeviceLostError, GateError, InferenceError, ProviderError
from demur.inputs import input_of
from demur.pipeline import self_check
from demur.pipeline.predictor import Predictor


class Ensemble(Predictor):
    def __init__(
        self, directory: Path, options: EngineOptions, opener: Opener = open_engine
    ) -> None:
        bundle = store.read(directory)
        self.directory, self.sha256, schema = directory, bundle.sha256, bundle.manifest.input_schema
        self.signature = rollout.signature(bundle.name, bundle.version, bundle.manifest.fingerprint)
        stored = bundle.arrays(REPLAY_FILE)
        self.sample: Floats = stored["rows"]
        if self.sample.shape[1] != schema.width:
            raise BundleError(f"{directory} has a manifest that doesn't fit its stored rows.")
        options = replace(options, overlapping=SHARED_FILE in bundle.files)

        kind = input_of(schema)

        def tested(provider: Provider) -> Engine:
            try:
                tensors = kind.tensors(self.sample)
                engine = opener(bundle.graphs, tensors, replace(options, provider=provider))
                self_check.check(Predictor(bundle, engine), stored, directory)
            except (GateError, InferenceError, ValueError) as error:
                raise BundleError(f"{directory} can't be used. {error}") from error
            return engine

        self.passed_over: list[str] = []  # why `auto` couldn't take each GPU provider
        self.outran: Provider | None = None  # one that worked, and was slower than the CPU
        auto = options.provider is Provider.AUTO
        engine = tested(Provider.CPU if auto else options.provider)
        for gpu in gpus_present() if auto else ():
            try:
                engine = quicker_of(engine, tested(gpu), kind.tensors(self.sample))
            except (ProviderError, BundleError, InferenceError, DeviceLostError) as error:
                self.passed_over.append(str(error))
                continue
            self.outran = gpu if engine.provider is Provider.CPU else None
            break
        super().__init__(bundle, engine)
        self.sample_signals = self.assess(self.sample).matrix  # here, off the event loop
