"""Many rows are taken in blocks, which give the same answers in a few times the rows' own room."""

import json
import tracemalloc
from dataclasses import fields

import numpy as np
import pytest

import demur
from demur.core.maths import blocks
from demur.engine.choices import ON_CPU
from demur.files import sources
from demur.files.labelled import Labelled
from demur.holdout import duplicates, in_blocks
from demur.pipeline.ensemble import Ensemble
from support import labelled, panels
from support.commands import run

MODELS = {
    "numbers": (labelled.regressor, labelled.number_rows, ["--tolerance", 3]),
    # With other shares of the classes than in training, offsets are fitted too.
    "classes": (labelled.classifier, lambda count: labelled.class_rows(count, bias=1.0), []),
}


def calibration(kind, count, folder):
    """The arguments of the command."""
    model, rows, options = MODELS[kind]
    frame = rows(count).assign(site=np.resize(["the northern site", "the southern site"], count))
    data = labelled.saved(frame, folder / "rows.csv")
    options = ["--target", "y", "--by", "site", "--max-error", 0.2, *options]
    return ["calibrate", model(folder / "m"), data, *options]


def numbers_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers_in(item)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize("kind", MODELS)
def test_small_blocks_give_the_same_bundle_in_a_few_hundred_bytes_a_row(
    kind, tmp_path, monkeypatch
):
    count = 5000
    command = calibration(kind, count, tmp_path)
    run(*command)
    # Whatever has a fixed size is made small, as it would be beside millions of rows.
    monkeypatch.setattr(blocks, "_VALUES", 2**13)
    monkeypatch.setattr(sources, "_CHUNK_ROWS", 500)
    monkeypatch.setattr(duplicates, "_SLICE_ROWS", 500)
    tracemalloc.start()
    try:
        run(*command)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / count < 500
    whole, by_blocks = (
        numbers_in(json.loads((tmp_path / f"m/{version}/manifest.json").read_text()))
        for version in (2, 3)
    )
    assert by_blocks == pytest.approx(whole, rel=1e-6, abs=1e-9)


def test_blocks_are_joined_into_the_assessment_of_the_whole(tmp_path, monkeypatch):
    rows = panels.site_rows(200)
    version = demur.calibrate(
        labelled.regressor(tmp_path / "m"), rows, target="y", by="site", edge=0.1
    )
    context = {"site": rows.site.to_numpy(), "cost": np.resize(["0.1", "-1", "9"], len(rows))}
    data = Labelled("", rows[labelled.FEATURES].to_numpy(), rows[["y"]].to_numpy(), context=context)
    ensemble = Ensemble(version, ON_CPU)
    monkeypatch.setattr(blocks, "_VALUES", 1)
    outputs = in_blocks.outputs_of(ensemble, data)
    assert outputs == pytest.approx(ensemble.outputs(data.batch(ensemble.input)), abs=1e-5)
    whole = ensemble.judge(data.batch(ensemble.input), outputs)
    joined = in_blocks.assess(ensemble, data, outputs, by_member=True)
    for field in fields(whole.estimate):
        by_blocks, expected = (
            getattr(assessment.estimate, field.name) for assessment in (joined, whole)
        )
        np.testing.assert_equal(by_blocks, expected, field.name)
    np.testing.assert_allclose(joined.matrix, whole.matrix)
    np.testing.assert_array_equal(joined.gate_result.decisions, whole.gate_result.decisions)
    np.testing.assert_equal(joined.gate_result.holds, whole.gate_result.holds)
