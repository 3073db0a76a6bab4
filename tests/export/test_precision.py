"""Members are judged by their answers, at their own precision and on enough rows."""

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import demur
from demur.export import export
from export.reference import assert_refused, field, normal
from support import onnx_members

MEAN = {"head": "mean", "noise_variance": 1}
NOW = 1.7e9


def typed(dtype, nodes, width=1, **weights):
    model = onnx_members.graph(nodes, {}, (width,), helper.np_dtype_to_tensor_dtype(dtype))
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[
        0
    ].type.tensor_type.elem_type
    arrays = (
        numpy_helper.from_array(np.array(values, dtype), name) for name, values in weights.items()
    )
    model.graph.initializer.extend(arrays)
    return model


def since(starts, folder):
    nodes = [("Sub", ["x", "start"], "y")]
    return onnx_members.save(
        [typed(np.dtype(float), nodes, start=start) for start in starts], folder
    )


class Since(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("start", torch.tensor(start, dtype=torch.float64))

    def forward(self, x):
        return x - self.start


@pytest.mark.parametrize("framework", ["onnx", "torch"])
def test_inputs_that_float32_would_change_are_refused(framework, tmp_path, out):
    starts = (NOW - 1, NOW + 1)
    members = since(starts, tmp_path) if framework == "onnx" else list(map(Since, starts))
    assert_refused(
        "float32 .*'t' loses most", members, out, data={"t": NOW + np.arange(200)}, **MEAN
    )


def test_answers_that_float32_would_merge_are_refused(tmp_path, out):
    members = since((-NOW - 1, -NOW + 1), tmp_path)
    assert_refused("too little for the float32", members, out, data=normal(50, 1), **MEAN)


@pytest.mark.parametrize(
    ("start", "data", "warns"),
    [
        (NOW, NOW + np.linspace(0, 3e7, 50), True),
        (0, np.linspace(0, 1, 50), False),
    ],
    ids=["a year of seconds", "small values"],
)
def test_float64_gets_a_warning_unless_the_data_clears_it(
    start, data, warns, tmp_path, out, caplog
):
    export(since((start - 1e4, start + 1e4), tmp_path), out, data=data, **MEAN)
    assert ("float32" in caplog.text) == warns


@pytest.mark.parametrize("fanout", ["fused", "threads"])
def test_float16_members_are_served_within_their_own_rounding(fanout, out):
    half = np.dtype(np.float16)
    rows = normal(60, 4)
    nodes = [("MatMul", ["x", "w"], "h"), ("Tanh", ["h"], "t"), ("MatMul", ["t", "v"], "y")]
    weights = [{"w": normal(4, 8, seed=seed), "v": normal(8, 1, seed=seed + 5)} for seed in (1, 2)]
    onnx_members.bundle(
        [typed(half, nodes, 4, **layers) for layers in weights], out, data=rows, **MEAN
    )
    expected = np.mean(
        [np.tanh(rows @ layers["w"]) @ layers["v"] for layers in weights], axis=0
    ).ravel()
    served = field(demur.load(out, fanout=fanout).predict(rows), "mean")
    np.testing.assert_allclose(served, expected, atol=0.01)


def test_float16_is_no_excuse_for_mixing_rows(tmp_path, out):
    nodes = [("Mul", ["x", "w"], "z"), ("Softmax", ["z"], "y", {"axis": 0})]
    members = [typed(np.dtype(np.float16), nodes, w=weight) for weight in (1, 2)]
    assert_refused("other rows", onnx_members.save(members, tmp_path), out, **MEAN)


@pytest.mark.parametrize("outputs", [(-1.2e-7, 1.0000001), (1.0000001,)])
def test_a_probability_rounded_past_its_bounds_is_still_one(outputs, out):
    unsure = (0.2, 0.8)[-len(outputs) :]
    members = [onnx_members.constant(*outputs), onnx_members.constant(*unsure)]
    onnx_members.bundle(members, out, "probabilities")
    (answer,) = demur.load(out).predict([[0.0]]).predictions
    assert (answer.label, answer.mean["0"]) == ("1", pytest.approx(0.1))
    assert np.isfinite(answer.entropy)


@pytest.mark.parametrize("place", [0, 1234, 4999])
def test_members_that_differ_on_one_row_have_spread(place, out):
    nodes = [("Relu", ["x"], "h"), ("Mul", ["h", "k"], "y")]
    rows = np.linspace(-9, -1, 5000)
    rows[place] = 1
    members = [onnx_members.graph(nodes, {"k": slope}) for slope in (1.0, 2.0)]
    onnx_members.bundle(members, out, data=rows, **MEAN)
    assert demur.load(out).predict([[1.0]]).predictions[0].epistemic_variance == 0.25


def test_a_gate_for_float64_members_needs_data_to_clear_the_rounding(tmp_path, out):
    with pytest.raises(demur.DemurError, match="give `data=` too"):
        export(since((-1e4, 1e4), tmp_path), out, gate={"risk": {"reduce": 1}}, **MEAN)
