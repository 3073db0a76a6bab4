"""Each quicker way through a batch gives what the plain way does."""

import copy
import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS, Reason
from demur.core.results import Field, Results
from demur.engine.choices import ON_CPU
from demur.heads.estimate import finite_or_nan
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import Gate
from demur.transports.inference_protocol import tensors
from demur_export.assembly.reference import fit_reference
from support import onnx_members as members

WIDTH = 600


def smooth_pictures(count, seed):
    """Levels from 0 to 255, in which a few patterns hold nearly all of the variance."""
    patterns = np.random.default_rng(0).normal(size=(4, WIDTH))
    random = np.random.default_rng(seed)
    levels = 128 + 15 * random.normal(size=(count, 4)) @ patterns
    return np.rint(levels + random.normal(0, 2, levels.shape)).clip(0, 255)


@pytest.fixture(scope="module")
def wide_reference():
    reference, _ = fit_reference(smooth_pictures(200, 1))
    return reference


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, np.float64])
def test_wide_rows_have_their_distance_in_any_type(wide_reference, dtype):
    rows = smooth_pictures(500, 2)
    found = wide_reference.distance_by(wide_reference.projector(), rows.astype(dtype))
    np.testing.assert_allclose(found, wide_reference.distance(rows), rtol=1e-4)


@np.errstate(all="ignore")
def test_wild_wide_rows_have_their_distance_and_move_no_neighbour(wide_reference):
    reference, projector = wide_reference, wide_reference.projector()
    rows = smooth_pictures(60, 3)
    usual = reference.distance_by(projector, rows)
    sizes = np.geomspace(1e-3, 1e36, 40)[:, None]
    rows[:40] = reference.centre + sizes * reference.scale * reference.axes[:, 0]
    rows[40] = reference.centre
    rows[41:46, 7] = np.nan, np.inf, -np.inf, 3e38, 1e19
    found = reference.distance_by(projector, rows)
    np.testing.assert_allclose(found, reference.distance(rows), rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(found[46:], usual[46:])


@pytest.mark.parametrize(("factor", "shift"), [(1, 1e7), (1e-30, 0), (1e25, 0)])
def test_rows_that_float32_would_blur_stay_in_float64(factor, shift):
    reference, _ = fit_reference(smooth_pictures(40, 1) * factor + shift)
    assert reference.projector() is None


def test_a_wide_model_gives_the_same_reasons_either_way(tmp_path):
    data = smooth_pictures(200, 1) / 255
    graphs = members.mlps(WIDTH, 8, 8, 2, members=2)
    quick = Ensemble(members.bundle(graphs, tmp_path / "m", "mean,logvar", data=data), ON_CPU)
    plain = Ensemble(quick.directory, ON_CPU)
    assert quick.signals["novelty"]._of_inputs._projector
    plain.signals["novelty"]._of_inputs._projector = None
    rows = smooth_pictures(100, 4) / 255
    rows[range(30), range(30)] = 9
    found, expected = (model.predict(model.input.from_flat(rows)) for model in (quick, plain))
    assert found.results.reasons.features == expected.results.reasons.features
    assert found.results.reasons.values == pytest.approx(expected.results.reasons.values, rel=1e-4)
    for row in range(3):
        (alone,) = quick.predict(quick.input.from_flat(rows[[row]])).predictions
        assert alone.reasons[-1].feature == expected.predictions[row].reasons[-1].feature


@pytest.mark.parametrize("width", [1, 3, 40])
def test_one_matrix_blames_the_column_that_the_steps_do(width):
    random = np.random.default_rng(width)
    mixing = random.normal(size=(width, width)) * np.geomspace(1e-4, 1e4, width)
    reference, _ = fit_reference(random.normal(size=(900, width)) @ mixing + 37)
    rows = random.standard_cauchy(size=(900, width)) @ mixing + 37
    by_steps = copy.copy(reference)
    by_steps._axes_span_all = False
    np.testing.assert_array_equal(reference.blame(rows), by_steps.blame(rows))
    one_by_one = [reference.distance_of_one(row[None]) for row in rows]
    np.testing.assert_allclose(reference.distance(rows), one_by_one)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 9, 3), (2, 4, 40)])
def test_outputs_keep_their_places_however_they_lie_in_memory(shape):
    outputs = np.random.default_rng(0).choice(np.float32([1, -2, np.nan, np.inf, -np.inf]), shape)
    expected = np.where(np.isfinite(outputs), outputs, np.nan)
    np.testing.assert_array_equal(finite_or_nan(outputs), expected)


def test_each_reason_has_the_threshold_of_its_own_subgroup():
    signal = SimpleNamespace(of_outputs=False, names_features=False)
    by_subgroup = [
        {"risk": {"reduce": 1.0, "abstain": 3.0}, "novelty": {"human-review": 2.0}},
        {"risk": {"human-review": 0.5}, "novelty": {"reduce": 0.1, "abstain": 0.2}},
    ]
    gate = Gate(by_subgroup[0], {"risk": signal, "novelty": signal}, ["y"], by_subgroup)
    random = np.random.default_rng(0)
    signals = random.choice([0, 0.15, 0.7, 1.5, 2.5, 9, np.inf, np.nan], (300, 2))
    subgroups = random.integers(1, 3, 300)
    decided = gate.decide(signals, subgroups)
    found = gate.reasons(None, signals, decided, np.ones(300, bool)).by_row()
    for row, subgroup in enumerate(subgroups):
        expected = []
        for (code, limits), value in zip(
            by_subgroup[subgroup - 1].items(), signals[row], strict=True
        ):
            passed = [decision for decision, limit in limits.items() if value > limit]
            if not np.isfinite(value):
                expected.append(Reason(code, "abstain", None, limits.get("abstain")))
            elif passed:
                expected.append(Reason(code, passed[-1], value, limits[passed[-1]]))
        assert found.get(row, []) == expected


ODD_TEXT = st.text('a"\\\n\r\x00\x85\u2028é😀],', max_size=4)
REASONS = st.builds(
    Reason,
    code=ODD_TEXT,
    decision=st.sampled_from(DECISIONS),
    value=st.none() | st.floats(),
    feature=ODD_TEXT,
)


@given(st.lists(st.tuples(ODD_TEXT, st.booleans(), st.lists(REASONS, max_size=3)), min_size=1))
@settings(max_examples=30)
def test_texts_reach_the_wire_row_by_row(rows):
    labels, valid, reasons = zip(*rows, strict=True)
    results = Results(
        fields={"label": Field(str)},
        values={"label": np.array(labels, object)},
        valid=np.array(valid),
        decisions=np.zeros(len(rows), np.int8),
        sizes=np.ones(len(rows)),
        reasons=Reasons.of_rows(reasons),
    )

    def sent(name):
        raw = tensors.to_raw(results.tensors()[name])
        return [text.decode() for text in tensors.from_raw(name, "BYTES", [len(rows)], raw)]

    assert sent("label") == [label if is_valid else "" for label, is_valid, _ in rows]
    assert list(map(json.loads, sent("reasons"))) == json.loads(msgspec.json.encode(reasons))
    assert results.values["label"].tolist() == list(labels)
