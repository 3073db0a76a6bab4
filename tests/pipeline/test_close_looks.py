"""Neither padding nor a large input beside it may hide an impossible value."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import demur
from support import onnx_members as members

PULSE, SATURATION = range(2)


def blind(*shapes):
    """Members that barely look at their inputs, so that only novelty can hold a row back."""
    graphs = []
    for bias in (0.0, 1.0):
        nodes = [("Flatten", ["x"], "flat"), ("Gemm", ["flat", "w", "b"], "y")]
        weights = {"w": np.zeros((np.prod(shapes[0]), 2)), "b": [bias, 0.0]}
        graphs.append(members.graph(nodes, weights, shapes[0]))
    return graphs


def held_for_novelty(model, rows):
    said = model.predict(rows).predictions
    held = [own for own in said if own.decision in ("human-review", "abstain")]
    features = [why.feature for own in held for why in own.reasons if why.code == "novelty"]
    return len(features) / len(said), features


def stays(count, seed, padding):
    random = np.random.default_rng(seed)
    vitals = random.normal([80, 96], [12, 1.5], (count, 24, 2))
    vitals[np.arange(24) >= random.integers(4, 25, (count, 1))] = padding
    return vitals


@pytest.mark.parametrize("padding", [0, -1])
@pytest.mark.parametrize("steps", [slice(1), slice(4)], ids=["once", "throughout"])
def test_a_low_saturation_is_novel_among_padded_vitals(tmp_path, padding, steps):
    version = members.bundle(
        blind((24, 2)), tmp_path / "m", "mean,logvar", data=stays(1000, 0, padding)
    )
    model, fresh = demur.load(version), stays(200, 1, padding)
    assert held_for_novelty(model, fresh)[0] < 0.15
    fresh[:, steps, SATURATION] = 60
    assert held_for_novelty(model, fresh)[0] == 1


def test_a_picture_does_not_drown_the_values_beside_it(tmp_path):
    graphs = blind((1, 24, 24))
    for model in graphs:
        model.graph.input.append(helper.make_tensor_value_info("labs", TensorProto.FLOAT, ["n", 3]))
        model.graph.node.append(helper.make_node("Gemm", ["labs", "v", "y"], ["both"]))
        model.graph.initializer.append(
            helper.make_tensor("v", TensorProto.FLOAT, (3, 2), [0.0] * 6)
        )
        model.graph.output[0].name = "both"
    random = np.random.default_rng(0)
    scans, labs = random.random((700, 1, 24, 24)), random.normal(4, 0.5, (700, 3))
    data = {"x": scans[:600], "labs": labs[:600]}
    model = demur.load(members.bundle(graphs, tmp_path / "m", "mean,logvar", data=data))
    assert held_for_novelty(model, {"x": scans[600:], "labs": labs[600:]})[0] < 0.15
    labs[:, 1] = 8
    share, features = held_for_novelty(model, {"x": scans[600:], "labs": labs[600:]})
    assert (share, set(features)) == (1, {"labs[1]"})
