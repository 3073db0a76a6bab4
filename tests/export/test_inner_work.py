"""What export finds inside the members: work that they share, and their features."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import demur
from demur.bundle import store
from demur.engine.fusion import fuse
from demur.export import export
from support import onnx_members as members

ROWS = members.normal_rows(200, 6).astype(np.float32)
NOISE = {"head": "mean", "noise_variance": 1}


def backbone():
    return nn.Sequential(nn.Linear(6, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())


def products(bundle):
    nodes = onnx.load_from_string(fuse(bundle.graphs)).graph.node
    return sum(node.op_type == "Gemm" for node in nodes)


def test_heads_on_copies_of_one_backbone_keep_and_run_it_once(out):
    shared = backbone()
    heads = [nn.Sequential(copy.deepcopy(shared), nn.Linear(256, 1)) for _ in range(5)]
    version = export(heads, out, data=ROWS, **NOISE)
    bundle = store.read(version)
    assert products(bundle) == 2 + 5
    weights = sum(4 * weight.numel() for weight in heads[0].parameters())
    assert (
        sum(len(content) for name, content in bundle.files.items() if "onnx" in name)
        < 1.2 * weights
    )
    expected = torch.stack([head(torch.tensor(ROWS)) for head in heads]).mean(0)[:, 0].tolist()
    for fanout in ("auto", "threads"):
        model = demur.load(version, fanout=fanout)
        assert [prediction.mean for prediction in model.predict(ROWS).predictions] == pytest.approx(
            expected, abs=1e-5
        )
    assert demur.load(version).metadata()["fanout"] == "fused"
    (version / "shared.onnx").write_bytes(bundle.files["shared.onnx"][:-1] + b"\1")
    with pytest.raises(demur.DemurError, match=r"shared\.onnx doesn't match its hash"):
        demur.load(version)


def test_under_dropout_all_weights_are_kept_once_and_what_precedes_it_runs_once(out):
    network = nn.Sequential(backbone(), nn.Dropout(), nn.Linear(256, 256), nn.Linear(256, 1))
    bundle = store.read(export(network, out, method="mc-dropout", count=6, data=ROWS, **NOISE))
    assert products(bundle) == 2 + 6 * 2
    weights = sum(4 * weight.numel() for weight in network.parameters())
    assert (
        sum(len(content) for name, content in bundle.files.items() if "onnx" in name)
        < 1.2 * weights
    )


def test_one_differing_weight_ends_the_sharing_of_all_that_follows_it(out):
    first = nn.Sequential(backbone(), nn.Linear(256, 1))
    second = copy.deepcopy(first)
    with torch.no_grad():
        second[0][0].bias[7] += 1
    version = export([first, second], out, input_shape=6, **NOISE)
    assert products(store.read(version)) == 6
    assert (
        max(
            prediction.epistemic_variance
            for prediction in demur.load(version).predict(ROWS).predictions
        )
        > 0
    )


def two_clusters(count, seed):
    rows = members.normal_rows(count, 6, seed) / 4
    return rows + np.resize([[2], [-2]], (count, 1))


def held(model, rows):
    predictions = (model.predict([row]).predictions[0] for row in rows.tolist())
    return [
        reason
        for prediction in predictions
        for reason in prediction.reasons
        if reason.code == "novelty"
    ]


@pytest.mark.parametrize("features", [None, list("abcdef")])
def test_a_row_between_two_clusters_is_novel_though_it_lies_at_their_mean(tmp_path, features):
    options = {"data": two_clusters(1000, 0), "features": features}
    deep, shallow = (
        demur.load(members.bundle(members.mlps(*sizes), tmp_path / "m", "mean,logvar", **options))
        for sizes in [(6, 32, 32, 2), (6, 32, 2)]
    )
    between = members.normal_rows(100, 6, 1) / 8
    usual = two_clusters(1000, 2)
    assert not held(shallow, between)
    reasons = held(deep, between)
    assert len(reasons) == 100
    assert {reason.feature for reason in reasons} <= set(features or ["unfamiliar content"])
    assert 5 <= len(held(deep, usual)) <= 40
    batch = deep.predict(between, detail=True).predictions
    assert [reason.value for reason in reasons] == pytest.approx(
        [prediction.signals["novelty"] for prediction in batch], 1e-4
    )


def test_deep_members_count_beside_shallow_ones_and_calibration_keeps_them(out):
    graphs = [*members.mlps(6, 2, members=1), *members.mlps(6, 32, 32, 2, members=2)]
    version = members.bundle(graphs, out, "mean,logvar", data=two_clusters(500, 0))
    assert store.read(version).manifest.likeness.members == (1, 2)
    rows = two_clusters(500, 1)
    mean, *_ = members.gaussian_reference(graphs, rows)
    model = demur.load(
        demur.calibrate(out, {"x": rows, "y": mean + members.normal_rows(500, 1)[:, 0]}, target="y")
    )
    assert [prediction.mean for prediction in model.predict(rows).predictions] == pytest.approx(
        mean, abs=1e-5
    )
    assert len(held(model, np.zeros((1, 6)))) == 1
