"""Students that are the members themselves with known faults, so that none need be trained."""

import contextlib
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

from demur.bundle import repository, store
from demur.bundle.manifest import REPLAY_FILE, STUDENT_FILE
from demur.calibration.steps import write_next
from demur.core.records import Student
from demur.engine.choices import ON_CPU
from demur.pipeline import self_check
from demur.pipeline.ensemble import Ensemble, open_student
from demur.pipeline.predictor import Predictor
from demur_export.compression import trunks


def blurred(weights, member):
    """Moves each weight by a little, and alike in every member."""
    return weights + np.random.default_rng(weights.size).normal(0, 0.01, weights.shape)


def off_the_mean(weights, member):
    """Its decisions are the members', and its mean is off by a multiple of one feature."""
    changed = weights.copy()
    changed[1, 0] += 0.45
    return changed


def graph_of(bundle, change):
    graphs = []
    for member, graph in enumerate(bundle.graphs):
        model = onnx.load_from_string(graph)
        for weight in model.graph.initializer:
            values = numpy_helper.to_array(weight)
            if values.dtype == np.float32 and values.ndim == 2:
                changed = change(values, member).astype(np.float32)
                weight.CopyFrom(numpy_helper.from_array(changed, weight.name))
        graphs.append(model.SerializeToString())
    return trunks.of_members(graphs)


def add_student(model, change=blurred, provider=None):
    """Writes the next version of an uncalibrated model. Its student rests until calibration."""
    old = Ensemble(repository.highest(model), ON_CPU)
    source = store.read(old.directory)
    settings = Student(way="by hand", provider=provider, agreement=0.99, cost=0.1)
    files = {**source.files, STUDENT_FILE: graph_of(source, change)}
    bundle = store.Bundle(source.manifest.changed(student=settings), files)
    student = open_student(bundle, old.input.sample_tensors(old.sample_batch), ON_CPU)
    replay = self_check.record(Predictor(bundle, old.engine, student), old.sample_batch)
    files[REPLAY_FILE] = store.pack(replay)
    return write_next(old, bundle)


def briefly(rows=4000, steps=200):
    """A context in which a student learns from few rows, in few steps."""
    patches = [
        mock.patch("demur_export.compression.lessons._MOST_ROWS", rows),
        mock.patch("demur_export.compression.distil._MOST_STEPS", steps),
    ]
    stack = contextlib.ExitStack()
    for patch in patches:
        stack.enter_context(patch)
    return stack
