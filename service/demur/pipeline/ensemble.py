"""Loads one version of a model: checks its hashes, places its members, and tests their answers."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from demur.arrays import Array
from demur.bundle import rollout, store
from demur.bundle.manifest import REPLAY_FILE, SHARED_FILE, STUDENT_FILE
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.engine import Engine, Opener
from demur.engine.placement import open_engine, quicker_of
from demur.engine.providers import gpus_present
from demur.errors import (
    BundleError,
    DeviceLostError,
    GateError,
    InferenceError,
    ProviderError,
    RequestError,
)
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur.pipeline import self_check
from demur.pipeline.drift import usual_inputs
from demur.pipeline.predictor import Predictor


class Ensemble(Predictor):
    """A predictor for a bundle on disk, whose members gave their stored answers as it loaded.

    Attributes:
        sample_batch: A few ordinary rows that the bundle stores.
        usual_inputs: What the test for drift compares live inputs with, if it can test them.
        passed_over: Why the provider `auto` couldn't take each GPU provider that is present.
        outran: A GPU provider that worked, and was slower than the CPU.
    """

    def __init__(
        self, directory: Path, options: EngineOptions, opener: Opener = open_engine
    ) -> None:
        bundle = store.read(directory)
        self.directory = directory
        self.sha256 = bundle.sha256
        self.signature = rollout.signature(bundle.name, bundle.version, bundle.manifest.fingerprint)
        self.passed_over: list[str] = []
        self.outran: Provider | None = None

        kind = input_of(bundle.manifest.input_schema)
        kind.load(bundle.files)
        replay = bundle.arrays(REPLAY_FILE)
        try:
            self.sample_batch = kind.from_arrays(replay)
        except (ValueError, RequestError):
            problem = f"{directory} has a manifest that doesn't fit its stored rows."
            raise BundleError(problem) from None
        overlapping = SHARED_FILE in bundle.files
        options = replace(options, overlapping=overlapping, steps_axes=kind.steps_axes)

        @functools.cache
        def student_beside(provider: Provider) -> Engine | None:
            """Opens any student in this process, even if the members are on other hosts."""
            if opener is not open_engine:
                provider = Provider.CPU
            sample = kind.sample_tensors(self.sample_batch)
            return open_student(bundle, sample, replace(options, provider=provider))

        def open_and_test(provider: Provider) -> Engine:
            try:
                tensors = kind.sample_tensors(self.sample_batch)
                engine = opener(bundle.graphs, tensors, replace(options, provider=provider))
                predictor = Predictor(bundle, engine, student_beside(provider))
                self_check.check(predictor, replay, directory)
            except (GateError, InferenceError, ValueError) as error:
                raise BundleError(f"{directory} can't be used. {error}") from error
            return engine

        if options.provider is Provider.AUTO:
            engine = self._quickest(open_and_test, kind)
        else:
            engine = open_and_test(options.provider)
        student = student_beside(engine.provider)
        if options.provider is Provider.AUTO and student and student.provider is not Provider.CPU:
            # A student is small, so the CPU may suit it where a GPU suits the members.
            sample = kind.sample_tensors(self.sample_batch)
            student = quicker_of(student_beside(Provider.CPU) or student, student, sample)
        super().__init__(bundle, engine, student)
        self.usual_inputs = usual_inputs.of_bundle(bundle, self)
        # For the metrics. They are measured here, since loading runs off the event loop.
        self.sample_signals = self.assess(self.sample_batch).matrix

    def _quickest(self, open_and_test: Callable[[Provider], Engine], kind: InputKind) -> Engine:
        """Times the CPU against the first GPU provider that works."""
        cpu = open_and_test(Provider.CPU)
        sample = kind.sample_tensors(self.sample_batch)
        for provider in gpus_present():
            try:
                engine = quicker_of(cpu, open_and_test(provider), sample)
            except (ProviderError, BundleError, InferenceError, DeviceLostError) as error:
                self.passed_over.append(str(error))
                continue
            if engine.provider is Provider.CPU:
                self.outran = provider
            return engine
        return cpu


def open_student(
    bundle: store.Bundle, sample: Sequence[Array], options: EngineOptions
) -> Engine | None:
    """Opens a bundle's student on its own provider, if it has one, and else as `options` say."""
    student = bundle.manifest.student
    if student is None:
        return None
    if student.provider not in (None, options.provider):
        provider = Provider(student.provider)
        options = EngineOptions(provider, threads=options.threads, steps_axes=options.steps_axes)
    alone = replace(options, fanout=Fanout.FUSED, devices=options.devices[:1])
    return open_engine([bundle.files[STUDENT_FILE]], sample, alone)
